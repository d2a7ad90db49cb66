"""Shows experts that lie in two tensors as ordinary linear layers, which is how they are calibrated and compressed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ._experts import activate, is_experts, mix, projections, split_rows
from ._linear import SparseLinear
from ._observe import patched
from ._stacked import matrices
from ._weight import CompressedWeight


class SplitExperts(nn.Module):
    """Its layers have names such as `3.up_proj`, and share the memory of the experts, which are dense or 2:4."""

    def __init__(self, experts: Any) -> None:
        super().__init__()
        vars(self)["_experts"] = experts  # Not as a child, whose weights would be moved with the block.
        for name, parts in projections(experts).items():
            biases = getattr(experts, f"{name}_bias").detach() if experts.has_bias else None
            for index, layer in enumerate(_as_layers(getattr(experts, name), len(parts), experts.is_transposed)):
                if biases is not None:
                    layer.bias = nn.Parameter(biases.view(-1, layer.out_features)[index], requires_grad=False)
                number, part = divmod(index, len(parts))
                if str(number) not in self._modules:
                    self.add_module(str(number), nn.ModuleDict())
                self.get_submodule(str(number)).add_module(parts[part], layer)

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        return mix(hidden_states, top_k_index, top_k_weights, len(self._modules), self._run)

    def _run(self, x: Tensor, offsets: Tensor, _: Tensor) -> Tensor:
        """Every layer is called, with no rows if need be, so that each pass makes the same calls."""
        *groups, rest = split_rows(x, offsets)
        layers = [list(expert.children()) for expert in self.children()]
        # All down projections come last, so that they are solved after the layers whose errors they can undo.
        hidden = [
            activate(self._experts, [layer(rows) for layer in own[:-1]])
            for own, rows in zip(layers, groups, strict=True)
        ]
        y = torch.cat([own[-1](rows) for own, rows in zip(layers, hidden, strict=True)])
        return nn.functional.pad(y, (0, 0, 0, len(rest)))


def _as_layers(weight: Any, parts: int, transposed: bool) -> Iterator[nn.Linear]:
    if isinstance(weight, CompressedWeight):
        form: Any = weight._format
        yield from (SparseLinear._from_encoded(member, None) for member in form.members(weight._data))
        return
    for matrix in matrices(weight.detach(), parts, transposed):
        layer = nn.Linear.__new__(nn.Linear)  # Its constructor would draw a weight.
        nn.Module.__init__(layer)
        layer.out_features, layer.in_features = matrix.shape
        layer.weight = nn.Parameter(matrix, requires_grad=False)
        layer.register_parameter("bias", None)
        yield layer


def linear_layers(model: nn.Module, name: str) -> dict[str, nn.Module]:
    """By their names: the layer itself, or if it holds experts their matrices, expert after expert."""
    layer = model.get_submodule(name)
    if not is_experts(layer):
        return {name: layer}
    return {key: child for key, child in SplitExperts(layer).named_modules(prefix=name) if isinstance(child, nn.Linear)}


@contextlib.contextmanager
def splitting(model: nn.Module, names: Iterable[str]) -> Iterator[None]:
    """Meanwhile the model has `SplitExperts` for those of these layers that are experts."""
    with contextlib.ExitStack() as stack:
        for name in names:
            if is_experts(layer := model.get_submodule(name)):
                parent, _, key = name.rpartition(".")
                stack.enter_context(patched(model.get_submodule(parent)._modules, key, SplitExperts(layer)))
        yield
