"""Swaps a model's 2:4 layers for sparse ones."""

import fnmatch
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .. import _sparse
from . import _storage
from ._linear import SparseLinear, dense_weight, is_conv1d
from ._weight_readers import find_reader

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


@dataclass
class SparsifyReport:
    """What `sparsify` did. Printing it gives a summary."""

    swapped: list[str] = field(default_factory=list)
    """The names of the layers that it made sparse."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each linear layer that it left alone."""

    def __str__(self) -> str:
        lines = [f"swapped {len(self.swapped)} of {len(self.swapped) + len(self.skipped)} linear layers"]
        for reason, count in Counter(self.skipped.values()).items():
            first = next(name for name, why in self.skipped.items() if why == reason) or "the model"
            lines.append(f"skipped {first}{f' and {count - 1} more' if count > 1 else ''}: {reason}")
        return "\n".join(lines)


def sparsify(
    model: nn.Module, *, prune: bool = False, calibration: Iterable[Any] | None = None, exclude: Iterable[str] = ()
) -> SparsifyReport:
    """Replaces, in place, each `nn.Linear` and GPT-2 `Conv1D` whose weight is 2:4 by a `SparseLinear`.

    Args:
        model: Its dense weights are freed one by one. Tied weights, and those that another module reads, stay.
        prune: First prunes each weight to 2:4 by magnitude. This costs accuracy until the model is fine-tuned. The
            heads of a Hugging Face model, which lie outside its numbered blocks, are not pruned.
        calibration: Batches for the model: tensors, tuples of arguments, or mappings of keywords. Prunes by
            |weight| times the norm of the input that the weight meets, which loses less.
        exclude: Names of layers to leave alone, with `*` for any text.
    """
    reasons = find_layers(model)
    for pattern in [exclude] if isinstance(exclude, str) else exclude:
        matches = fnmatch.filter(reasons, pattern)
        if not matches:
            raise ValueError(f"exclude has {pattern!r}, which matches no linear layer")
        reasons.update(dict.fromkeys(matches, "excluded"))
    names = [name for name, reason in reasons.items() if reason is None]
    prunable = {name for name in names if (prune or calibration is not None) and not _is_head(model, name)}
    norms = {} if calibration is None else _input_norms(model, prunable, calibration)

    report = SparsifyReport(skipped={name: reason for name, reason in reasons.items() if reason is not None})
    try:
        for name in names:
            if _swap(model, name, name in prunable, norms.get(name)):
                report.swapped.append(name)
            else:
                report.skipped[name] = "not 2:4" + (", and heads are not pruned" if prunable else "")
    finally:
        declare_format(model)
    return report


def find_layers(model: nn.Module) -> dict[str, str | None]:
    """Each linear layer's name, with the reason why it cannot be swapped whatever its values, or None."""
    tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    uses = Counter(_identity(tensor) for _, tensor in tensors)
    return {
        name: _obstacle(model, name, layer, uses)
        for name, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, nn.Linear) or is_conv1d(layer)
    }


def _identity(tensor: Tensor) -> object:
    """Two parameters on the same memory are tied too."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return (tensor.device, tensor.data_ptr()) if is_plain and tensor.data_ptr() else id(tensor)


def _obstacle(model: nn.Module, name: str, layer: nn.Module, uses: Counter[object]) -> str | None:
    weight = layer._parameters.get("weight")
    if isinstance(layer, SparseLinear):
        return "sparse already"
    if not name:
        return "it has no parent to be swapped in; use SparseLinear.from_dense"
    if reader := find_reader(model, name):
        return f"{reader} reads its weight"
    if type(weight) is not nn.Parameter:
        return "its weight is not a plain parameter; make any pruning mask or parametrization permanent first"
    if "forward" in vars(layer) or not (type(layer).forward is nn.Linear.forward or is_conv1d(layer)):
        return "it has a forward of its own"
    if any(getattr(layer, hooks) for hooks in _HOOKS):
        return "it has hooks, which would be lost"
    if uses[_identity(weight)] > 1:
        return "its weight is tied"
    if not _storage.has_kernel(weight.dtype, torch.device("cpu")):
        return f"its weight is {weight.dtype}"
    if not _storage.has_kernel(torch.bfloat16, weight.device):
        return f"its weight is on {weight.device.type}"
    return None


def _is_head(model: nn.Module, name: str) -> bool:
    """Whether the layer lies in a Hugging Face model, but outside its numbered blocks."""
    path = name.split(".")
    for depth in range(len(path)):
        if _is_hugging_face(model.get_submodule(".".join(path[:depth]))):
            return not any(part.isdigit() for part in path[depth:-1])
    return False


def _is_hugging_face(module: nn.Module) -> bool:
    return any(base.__name__ == "PreTrainedModel" for base in type(module).__mro__)


def _swap(model: nn.Module, name: str, prune: bool, input_norm: Tensor | None) -> bool:
    layer = model.get_submodule(name)
    weight = dense_weight(layer)
    if prune:
        weight = _sparse.prune(weight, None if input_norm is None else weight.abs() * input_norm)
    try:
        packed = _storage.from_dense(weight)
    except ValueError:
        return False
    replace(model, name, packed, weight.dtype)
    return True


def replace(model: nn.Module, name: str, packed: Tensor, dtype: torch.dtype) -> None:
    """Puts a sparse layer with this weight in the place of a dense one."""
    dense = model.get_submodule(name)
    sparse = SparseLinear._from_bytes(packed, dtype, dense_weight(dense).shape, getattr(dense, "bias", None))
    sparse._transposed = is_conv1d(dense)
    model.set_submodule(name, sparse.train(dense.training))


@torch.no_grad()
def _input_norms(model: nn.Module, names: set[str], batches: Iterable[Any]) -> dict[str, Tensor]:
    """The 2-norm of each input feature over all tokens. A layer that no batch reaches has none."""
    if isinstance(batches, Tensor | Mapping):
        raise TypeError("calibration must be a list of batches, but is one batch: put it in a list")
    squares: dict[str, Tensor] = {}

    def observe(name: str, layer: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
        x = args[0] if args else next(iter(kwargs.values()))
        squares[name] = x.reshape(-1, x.shape[-1]).float().square().sum(0) + squares.get(name, 0)

    modes = {module: module.training for module in model.modules()}
    hooks = [model.get_submodule(n).register_forward_pre_hook(partial(observe, n), with_kwargs=True) for n in names]
    try:
        model.eval()
        for batch in batches:
            if isinstance(batch, Mapping):
                model(**batch)
            else:
                model(*batch) if isinstance(batch, tuple | list) else model(batch)
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    if names and not squares:
        raise ValueError("calibration has no batch that reaches a linear layer")
    for name, total in squares.items():
        if not total.isfinite().all():
            raise ValueError(f"calibration gives {name} an input that is not finite: check the batches and the type")
    # A feature that is always zero must still rank above a weight that is zero.
    return {name: total.sqrt().clamp_min(1e-12) for name, total in squares.items()}


def declare_format(model: nn.Module) -> None:
    """Makes `save_pretrained` write a config that names the stored form, so that no loader takes it for dense."""
    if not _is_hugging_face(model):
        for child in model.children():
            declare_format(child)
        return
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, SparseLinear)}
    if not layers:
        return
    sparse = sum(layer.in_features * layer.out_features for layer in layers.values())
    pretrained: Any = model
    pretrained.config.quantization_config = {
        "quant_method": "compressed-tensors",
        "version": "0.14.0.1",
        "sparsity_config": {
            "format": "sparse-24-bitmask",
            "sparsity_structure": "2:4",
            "global_sparsity": sparse / 2 / max(1, sparse + sum(tensor.numel() for tensor in model.parameters())),
            "targets": list(layers),
            "ignore": [],
        },
    }
    # Saving would otherwise rename, split or fuse tensors back to an older layout, by rules made for dense weights.
    pretrained._weight_conversions = []
