"""Runs the first half of a Llama-like MLP as one kernel, in the calls where nothing could tell the difference."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._frameworks import type_name
from . import _layer_ops
from ._formats import is_transformed, is_unobserved, needs_grad
from ._linear import CompressedLinear, has_hooks
from ._weight import CompressedWeight

_ACTIVATIONS = {
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
    "transformers.activations.SiLUActivation": "silu",
}


def fusing_pays(x: Tensor, rows: int) -> bool:
    """Whether the gated kernel beats two products.

    A GPU's portable one does not. Hopper's own writes only 16-bit results, in rows of whole 16 bytes.
    """
    if not x.is_cuda:
        return x.is_cpu
    is_hopper = torch.version.hip is None and torch.cuda.get_device_capability(x.device) == (9, 0)
    return is_hopper and x.element_size() <= 2 and rows % 8 == 0


def name_activation(module: Any) -> str | None:
    """As the kernels call it, or None if they lack it or something watches it."""
    name = _ACTIVATIONS.get(type_name(module))
    return name if name and _is_unwatched(module) else None


def _is_unwatched(module: nn.Module) -> bool:
    return not (has_hooks(module) or "forward" in module.__dict__ or nn.modules.module._has_any_global_hook())


class _Roles(NamedTuple):
    """The names of an MLP's children."""

    gate: str
    up: str
    activation: str
    down: str


class _FusedGate(nn.Module):
    """Mixed into an MLP's own class. Its children stay as they are, so each call looks at what they now are."""

    _plain: type[nn.Module]
    _roles: _Roles

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        children: Any = self._modules
        gate, up, activation, down = self._roles
        if len(args) == 1 and not kwargs:
            hidden = run_gated(args[0], children[gate], children[up], children.get(activation))
            if hidden is not None:
                return children[down](hidden)
        return super().forward(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _new_fused, (self._plain,), self.__getstate__()


def fusable_weights(x: Tensor, gate: Any, up: Any) -> tuple[CompressedWeight, CompressedWeight] | None:
    """Those of two layers, if one kernel should multiply `x` by both."""
    if type(gate) is not type(up) or type(gate).forward is not CompressedLinear.forward:
        return None
    first, second = _plain_weight(gate), _plain_weight(up)
    if first is None or second is None or gate._inputs != up._inputs or first._format != second._format:
        return None
    return (first, second) if fusing_pays(x, first._format.rows) else None


def run_gated(x: Any, gate: Any, up: Any, activation: Any) -> Tensor | None:
    """None if the layers must be called one by one."""
    weights, name = fusable_weights(x, gate, up), name_activation(activation)
    if weights is None or name is None:
        return None
    if needs_grad(x, None, None) or torch.is_autocast_enabled(x.device.type) or is_transformed():
        return None
    first, second = weights
    form = first._format
    spec = _layer_ops.find_spec(form, first._data, x, gate._inputs)
    if spec is None or x.dim() == 0 or x.shape[-1] != form.cols:
        return None
    launch = _layer_ops.launch_gated if is_unobserved(x, None, None) else _layer_ops.gated
    hidden: Tensor = launch(x, first._data, spec, form.rows, form.cols, second._data, name, gate._inputs)
    return hidden


def _plain_weight(layer: Any) -> CompressedWeight | None:
    """None if a call of the layer does more than multiply by it, with scales that the input alone decides."""
    weight = layer._parameters.get("weight")
    if type(weight) is not CompressedWeight or not weight._is_whole or not _is_unwatched(layer):
        return None
    is_bare = layer.bias is None and layer.activation is None and layer._buffers.get("input_scale") is None
    return weight if is_bare else None


def fuse_gates(model: nn.Module) -> None:
    """In each MLP of transformers whose gate and up projection are compressed. Nobody else's code is run."""
    for module in model.modules():
        compressed = {name for name, child in module.named_children() if isinstance(child, CompressedLinear)}
        if len(compressed) > 1 and type_name(module).startswith("transformers."):
            plain: Any = type(module)
            roles = _find_roles(plain)
            if roles and {roles.gate, roles.up} <= compressed and roles.down in module._modules:
                module.__class__ = _fused_class(plain)


def unfuse_gate(module: nn.Module) -> None:
    if isinstance(module, _FusedGate):
        module.__class__ = module._plain  # type: ignore[assignment]


@functools.cache
def _fused_class(plain: Any) -> type[nn.Module]:
    """It keeps the name, by which tools find the modules to wrap or to keep whole."""
    return type(plain.__name__, (_FusedGate, plain), {"_plain": plain, "_roles": _find_roles(plain)})


def _new_fused(plain: Any) -> Any:
    return object.__new__(plain if _find_roles(plain) is None else _fused_class(plain))


_new_fused.__module__ = "halftile.torch"  # Pickles record this name.


class _Term:
    """Records the calls and products in a `forward`. Any other use of it raises."""

    def __init__(self, *parts: object) -> None:
        self.parts = parts

    def __call__(self, argument: _Term) -> _Term:
        return _Term(*self.parts, argument.parts)

    def __mul__(self, other: _Term) -> _Term:
        return _Term("*", self.parts, other.parts)

    def __bool__(self) -> bool:
        raise TypeError

    def __eq__(self, other: object) -> bool:
        raise TypeError


class _Symbols:
    """Stands for a module, and notes which of its attributes are read."""

    def __init__(self, read: list[str]) -> None:
        self._read = read

    def __getattr__(self, name: str) -> _Term:
        self._read.append(name)
        return _Term(name)


@functools.cache
def _find_roles(module_class: Any) -> _Roles | None:
    """None unless its `forward` is `down(activation(gate(x)) * up(x))` and nothing else, whatever the names."""
    read: list[str] = []
    try:
        parts = module_class.forward(_Symbols(read), _Term()).parts
    except Exception:
        return None
    match parts:
        case (down, ("*", (activation, (gate, ())), (up, ())) | ("*", (up, ()), (activation, (gate, ())))):
            return _Roles(gate, up, activation, down) if len(read) == len(_Roles._fields) else None
    return None
