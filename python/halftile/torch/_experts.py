"""A mixture's experts with compressed weights, in the place of those that transformers holds in two tensors."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._quantized import name_granularity, parse_granularity
from . import _layer_ops
from ._formats import Encoded, is_transformed, is_unobserved, needs_grad
from ._gate import name_activation
from ._linear import CompressedModule
from ._quantized_format import Prepacked
from ._quantized_linear import Activations, AnyActivations, choose_activations
from ._quantized_ops import InputScheme, parse_inputs, round_input
from ._stacked import Stacked, member_of
from ._weight import CompressedWeight, as_parameter

#: Takes tokens that are sorted by expert, each expert's last row plus one, and each row's expert.
Run = Callable[[Tensor, Tensor, Tensor], Tensor]


def is_experts(module: nn.Module) -> bool:
    """Whether it follows transformers' interface for experts, which sets these."""
    return hasattr(type(module), "_apply_gate") and "is_transposed" in vars(module)


def projections(experts: Any) -> dict[str, tuple[str, ...]]:
    """The names of its two weights, each with those of the matrices that one expert has in it."""
    if not getattr(experts, "has_gate", True):
        return {"up_proj": ("up_proj",), "down_proj": ("down_proj",)}
    parts = ("gate_proj", "up_proj") if getattr(experts, "is_concatenated", True) else ("gate_up_proj",)
    return {"gate_up_proj": parts, "down_proj": ("down_proj",)}


def weights_of(layer: nn.Module) -> dict[str, Any]:
    """Those of a linear layer or of experts."""
    return {name: getattr(layer, name) for name in (projections(layer) if is_experts(layer) else ["weight"])}


def activate(experts: Any, products: list[Tensor]) -> Tensor:
    """What the down projection takes, from the products with the first weight's parts."""
    joined = products[0] if len(products) == 1 else torch.cat(products, -1)
    hidden: Tensor = experts._apply_gate(joined) if getattr(experts, "has_gate", True) else experts.act_fn(joined)
    return hidden


def mix(tokens: Tensor, choices: Tensor, shares: Tensor, count: int, run: Run) -> Tensor:
    """Each token's sum over its experts, with no read-back to the host. A choice past the last expert is none."""
    chosen, order = choices.reshape(-1).sort(stable=True)
    numbers = torch.arange(count, dtype=chosen.dtype, device=chosen.device)
    offsets = torch.searchsorted(chosen, numbers, right=True, out_int32=True)
    y = run(tokens.index_select(0, order // choices.shape[-1]), offsets, chosen)
    # Adding by index would use atomics, and give other bits in each run.
    y = torch.empty_like(y).index_copy_(0, order, y).view(*choices.shape, y.shape[-1])
    return (y * shares.unsqueeze(-1)).sum(-2).to(tokens.dtype)


def split_rows(x: Tensor, offsets: Tensor) -> tuple[Tensor, ...]:
    """Each expert's rows, and then those of none. It waits for the device."""
    return x.tensor_split(offsets.tolist())


class CompressedExperts(CompressedModule):
    """A mixture's experts on `grouped_linear` and `gated_linear`. `sparsify`, `quantize` and `from_pretrained` make it.

    It has the attributes and the state dict of the module that it was, and its weights are frozen parameters of the
    class `CompressedWeight`. The host never reads the routing. Gradients reach the input, the routing weights and any
    biases.
    """

    __module__ = "halftile.torch"  # Pickles record this name.

    _origin: Any  # The class that it had.
    _inputs: str | None  # How it quantises the input of each product.

    def __init__(self, *arguments: object) -> None:
        raise TypeError("CompressedExperts are made by sparsify, quantize or from_pretrained")

    @classmethod
    def _adopt(cls, experts: Any, weights: Mapping[str, Encoded], activations: AnyActivations) -> CompressedExperts:
        """In place, so that it keeps the settings that its own gate reads."""
        inputs, first = None, member_of(next(iter(weights.values()))[0])
        if isinstance(first, Prepacked) and (chosen := choose_activations(activations, first.scheme, first.cols)):
            # A fixed scale would have to be each expert's own, and one for each token loses less.
            block = parse_granularity(chosen.granularity if chosen.scale is None else "row")
            inputs = json.dumps(InputScheme(chosen.dtype, *block, not chosen.symmetric))
        if not isinstance(experts, cls):
            experts._origin, experts.__class__ = type(experts), cls
        adopted: CompressedExperts = experts
        adopted._inputs = inputs
        for name, weight in weights.items():
            setattr(adopted, name, as_parameter(weight))
        return adopted

    def _restore(self) -> None:
        """Undoes `_adopt`, once the weights are dense."""
        del self._inputs
        self.__class__ = vars(self).pop("_origin")

    @property
    def activations(self) -> Activations | None:
        """How the input of each product is quantised, if it is."""
        if self._inputs is None:
            return None
        scheme = parse_inputs(self._inputs)
        return Activations(scheme.dtype, name_granularity(scheme.block, ()), not scheme.zero_points)  # type: ignore[arg-type]

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        """`hidden_states` is (tokens, in). The others are (tokens, k): each token's experts, and their weights."""
        down: Any = self.down_proj
        return mix(hidden_states, top_k_index, top_k_weights, down.shape[0], self._run)

    def _apply_gate(self, gate_up: Tensor) -> Tensor:
        hidden: Tensor = self._origin._apply_gate(self, gate_up)
        return hidden

    def _run(self, x: Tensor, offsets: Tensor, chosen: Tensor) -> Tensor:
        first, down = projections(self)
        hidden = self._gated(first, x, offsets)
        if hidden is None:
            hidden = activate(self, [self._project(first, x, offsets, chosen)])
        return self._project(down, hidden, offsets, chosen)

    def _gated(self, name: str, x: Tensor, offsets: Tensor) -> Tensor | None:
        """None unless one kernel can do it."""
        is_usual = self._origin._apply_gate.__name__ == "_default_apply_gate" and len(projections(self)[name]) == 2
        if not is_usual or self.has_bias or needs_grad(x, None, None):
            return None
        activation = name_activation(getattr(self, "act_fn", None))
        return self._launch(getattr(self, name), x, offsets, 0, activation) if activation else None

    def _project(self, name: str, x: Tensor, offsets: Tensor, chosen: Tensor) -> Tensor:
        weight, parts = getattr(self, name), len(projections(self)[name])
        y = self._launch(weight, x, offsets, 0, None)
        if y is None:
            y = self._multiply_dense(weight, x, offsets)
        elif parts == 2:
            up: Any = self._launch(weight, x, offsets, 1, None)
            y = torch.cat([y, up], -1)
        if self.has_bias:
            bias = getattr(self, f"{name}_bias")
            y = y + bias[chosen.clamp(max=len(bias) - 1)].to(y.dtype)
        return y

    def _launch(self, weight: Any, x: Tensor, offsets: Tensor, part: int, gate: str | None) -> Tensor | None:
        """None if no kernel takes the weight, which an adapter or `functional_call` may have replaced."""
        if type(weight) is not CompressedWeight or not weight._is_whole or is_transformed():
            return None
        form, data = weight._format, weight._data
        if not isinstance(form, Stacked):
            return None
        member, kind = form.member, x.device.type
        # As in transformers, the weight's type counts. But codes suit any type.
        follows_autocast = isinstance(member, Prepacked) and torch.is_autocast_enabled(kind)
        x = x.to(torch.get_autocast_dtype(kind) if follows_autocast else form.dtype)
        if (spec := _layer_ops.find_spec(member, data, x, self._inputs)) is None:
            return None
        launch = _layer_ops.launch_grouped if is_unobserved(x, None, None) else _layer_ops.grouped
        size = form.member_shape[0]
        y: Tensor = launch(x, data, spec, member.rows, member.cols, size, offsets, part, gate, self._inputs)
        return y

    def _multiply_dense(self, weight: Tensor, x: Tensor, offsets: Tensor) -> Tensor:
        if isinstance(weight, CompressedWeight):
            if not is_transformed():
                warnings.warn(
                    f"compressed experts have no kernel for {weight.dtype} on {weight.device.type}, so they are "
                    "expanded at every call: cast the model to a 16-bit type",
                    stacklevel=1,
                )
            weight = weight.to_dense()
        x = x.to(weight.dtype)
        *groups, rest = split_rows(x if self._inputs is None else round_input(x, self._inputs, None, None), offsets)
        weight = weight if self.is_transposed else weight.mT
        products = [rows @ matrix for rows, matrix in zip(groups, weight, strict=True)]
        return nn.functional.pad(torch.cat(products), (0, 0, 0, len(rest)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        from ._saving import wrap_if_imported  # That module imports this one.

        super().__setstate__(state)
        wrap_if_imported()

    def extra_repr(self) -> str:
        lines = []
        for name, weight in weights_of(self).items():
            form = member_of(getattr(weight, "_format", None))
            text = f"{name}: {tuple(weight.shape)}"
            if isinstance(form, Prepacked):
                granularity = name_granularity(form.scheme.block, (form.rows, form.cols))
                text += f", weights={form.scheme.dtype}, granularity={granularity}, sparse={form.scheme.sparse}"
            lines.append(text + (f", activations={parse_inputs(self._inputs).dtype}" if self._inputs else ""))
        return "\n".join(lines)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, metadata: Any, *arguments: Any) -> None:
        """An assigned weight is compressed, and shares no memory."""
        *_, errors = arguments
        state = dict(state_dict)
        for name, weight in weights_of(self).items():
            if metadata.get("assign_to_params_buffers") and isinstance(weight, CompressedWeight):
                try:
                    if (key := prefix + name) in state:
                        state[key] = CompressedWeight._wrap(*weight._encode(state[key]))
                except (TypeError, ValueError) as error:
                    errors.append(f"{key}: {error}")
                    state[key] = weight
        super()._load_from_state_dict(state, prefix, metadata, *arguments)
