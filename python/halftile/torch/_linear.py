"""The sparse layer."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .. import _core
from .._frameworks import check_matrix, memory_of, type_name
from .._products import Activation
from .._sparse import SparseMatrix, bitmask_shapes
from . import _ops, _storage

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda y: y,
    "relu": torch.relu,
    "gelu": nn.functional.gelu,
    "gelu_tanh": partial(nn.functional.gelu, approximate="tanh"),
    "silu": nn.functional.silu,
}
_PARTS = ("compressed", "bitmask", "shape")


class SparseLinear(nn.Linear):
    """`activation(x @ weight.T + addend + bias)` in one kernel, with a frozen 2:4 weight.

    Make one with `from_dense`. The constructor gives zeros, for `load_state_dict` to fill. Gradients reach the input,
    the bias and the addend. `state_dict` and pickles hold the weight in the portable bitmask form.

    It derives from `nn.Linear` so that adapter libraries recognise it, but `weight` is a `SparseMatrix`.
    """

    __module__ = "halftile.torch"  # Pickles record this name.
    _is_hf_initialized = True  # Or transformers would try to fill the weight at random.

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        activation: Activation | None = None,
    ) -> None:
        nn.Module.__init__(self)
        offsets = torch.zeros(out_features, device=device, dtype=dtype)
        if not offsets.is_floating_point():
            raise TypeError(f"the weight must be float16, bfloat16 or float32, but is {offsets.dtype}")
        self.in_features = in_features
        self.out_features = out_features
        self.activation = None if activation is None or _core.find_activation(activation) == "none" else activation
        self._transposed = False  # It replaces a Conv1D, whose dense weight is in x out.
        self.register_parameter("bias", nn.Parameter(offsets) if bias else None)
        self._hold(_storage.zeros(out_features, in_features, offsets.dtype, offsets.device), offsets.dtype)

    @classmethod
    def from_dense(
        cls,
        source: nn.Module | Tensor | SparseMatrix,
        bias: Tensor | None = None,
        *,
        activation: Activation | None = None,
    ) -> SparseLinear:
        """The sparse twin of an `nn.Linear`, a GPT-2 `Conv1D`, or an (out, in) weight with an optional bias.

        Raises ValueError, naming the row and columns, if the weight is not 2:4. A bias that is a parameter is shared.
        """
        weight = dense_weight(source)
        check_matrix(weight, "the weight")
        if isinstance(source, nn.Module) and bias is None:
            bias = getattr(source, "bias", None)
        if isinstance(source, SparseLinear):
            activation = activation or source.activation
        layer = cls._from_bytes(_storage.from_dense(weight), weight.dtype, weight.shape, bias, activation)
        layer._transposed = is_conv1d(source)
        return layer.train(source.training) if isinstance(source, nn.Module) else layer

    @classmethod
    def _from_bytes(
        cls, packed: Tensor, dtype: torch.dtype, shape: Any, bias: Tensor | None, activation: Activation | None = None
    ) -> SparseLinear:
        layer = cls(0, 0, False, "cpu", dtype, activation=activation)
        layer.out_features, layer.in_features = shape
        layer._hold(packed, dtype)
        if bias is not None:
            if bias.shape != (layer.out_features,):
                raise ValueError(f"bias must have the shape ({layer.out_features},), but has {tuple(bias.shape)}")
            layer.bias = bias if isinstance(bias, nn.Parameter) else nn.Parameter(bias, bias.requires_grad)
        return layer

    @property
    def weight(self) -> SparseMatrix:  # type: ignore[override]
        """The weight, of shape (out, in), on the layer's own bytes."""
        return _storage.as_matrix(*self._stored())

    def to_dense(self) -> Tensor:
        """A new dense (out, in) weight."""
        return _storage.to_dense(*self._stored())

    def forward(self, input: Tensor, addend: Tensor | None = None) -> Tensor:
        """`input` has the shape (..., in). `addend` has that of the result, (..., out)."""
        if not input.dim() or input.shape[-1] != self.in_features:
            raise ValueError(f"the input must have the shape (..., {self.in_features}), but has {tuple(input.shape)}")
        if addend is not None and addend.shape != (shape := (*input.shape[:-1], self.out_features)):
            raise ValueError(f"addend must have the shape of the result, {shape}, but has {tuple(addend.shape)}")
        bias = self.bias
        if self._has_kernel and _is_unobserved(input, bias, addend):
            return _ops.multiply(input, *self._stored(), bias, addend, self.activation)
        return self._forward_through_operators(input, bias, addend)

    def _forward_through_operators(self, x: Tensor, bias: Tensor | None, addend: Tensor | None) -> Tensor:
        if forward_ad._current_level >= 0:
            return self._forward_densely(x, bias, addend, self._dtype)
        dtype, kind = self._dtype, self._device_type
        if kind != "meta" and torch.is_autocast_enabled(kind) and dtype != torch.float64:
            dtype = torch.get_autocast_dtype(kind)
            x = x.to(dtype)
            bias = None if bias is None else bias.to(dtype)
            addend = None if addend is None else addend.to(dtype)
        if not self._has_kernel or dtype != self._dtype:
            if kind != "meta" and not torch.compiler.is_compiling():
                warnings.warn(
                    f"a SparseLinear that holds {self._dtype} and computes in {dtype} on {kind} expands its weight in "
                    "every call, which is slower than a dense layer: cast it to the 16-bit type that it is to run in",
                    stacklevel=1,
                )
            return self._forward_densely(x, bias, addend, dtype)
        fused = None if _needs_grad(x, bias, addend) else self.activation
        y: Tensor = _ops.linear(x, *self._stored(), bias, addend, fused)
        return y if fused else ACTIVATIONS[self.activation](y)

    def _forward_densely(self, x: Tensor, bias: Tensor | None, addend: Tensor | None, dtype: torch.dtype) -> Tensor:
        y = nn.functional.linear(x, _ops.to_dense(*self._stored()).to(dtype), bias)
        return ACTIVATIONS[self.activation](y if addend is None else y + addend)

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", activation={self.activation}" if self.activation else "")

    def _hold(self, packed: Tensor, dtype: torch.dtype) -> None:
        # As a buffer it counts in a model's footprint, and CUDA graphs read it in place.
        self.register_buffer("_packed", packed, persistent=False)
        self._dtype = dtype
        self._device_type = packed.device.type
        self._has_kernel = _storage.has_kernel(dtype, packed.device)

    def _stored(self) -> tuple[Tensor, torch.dtype, int, int]:
        packed = self._buffers["_packed"]
        if packed is None or packed.is_cuda != (self._device_type == "cuda"):
            raise RuntimeError("a SparseLinear's packed bytes were moved behind its back: move the layer with .to()")
        return packed, self._dtype, self.out_features, self.in_features

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> SparseLinear:
        """Serves `.to()`, `.half()` and the like. Each device and type has its own packing."""
        packed, dtype, rows, cols = self._stored()
        target = fn(packed.new_empty(0, dtype=dtype))
        if (target.device, target.dtype) != (packed.device, dtype):
            if packed.is_meta:
                packed = _storage.zeros(rows, cols, target.dtype, target.device)
            else:
                values, bitmask = _storage.to_bitmask(*self._stored())
                packed = _storage.from_bitmask(values.to(target), bitmask.to(target.device), cols)
        old, self._buffers["_packed"] = self._buffers["_packed"], None
        try:
            super()._apply(fn, recurse)
        finally:
            self._buffers["_packed"] = old
        self._hold(packed, target.dtype)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        state["compressed"], state["bitmask"] = _storage.to_bitmask(*self._stored())
        state["_buffers"] = {**self._buffers, "_packed": None}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        values, bitmask = state.pop("compressed"), state.pop("bitmask")
        super().__setstate__(state)
        self._hold(_storage.from_bitmask(values, bitmask, self.in_features), values.dtype)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        shape = torch.tensor([[self.out_features], [self.in_features]], device="cpu")
        for part, tensor in zip(_PARTS, (*_storage.to_bitmask(*self._stored()), shape), strict=True):
            destination[prefix + part] = tensor
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Takes the bitmask form, or the state of the dense layer if its weight is 2:4."""
        dense = prefix + "weight" in state_dict
        keys = [prefix + part for part in (("weight",) if dense else _PARTS)]
        missing_keys += [key for key in keys if key not in state_dict]
        if all(key in state_dict for key in keys):
            try:
                self._load([state_dict[key] for key in keys], local_metadata.get("assign_to_params_buffers", False))
            except (TypeError, ValueError) as error:
                error_msgs.append(f"{prefix}weight: {error}")
        rest = {key: tensor for key, tensor in state_dict.items() if key not in keys}
        super()._load_from_state_dict(rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)

    def _load(self, tensors: list[Tensor], assign: bool) -> None:
        held, dtype, rows, cols = self._stored()
        if not tensors[0].is_floating_point() or tensors[0].itemsize == 1:
            raise TypeError(f"it is quantised to {tensors[0].dtype}; use the unquantised model that it was made from")
        values = tensors[0] if assign else tensors[0].to(held.device, dtype)
        if len(tensors) == 1:
            values = values.t() if self._transposed else values
            _check_shapes([tuple(values.shape)], [(rows, cols)])
            packed = _storage.from_dense(values)
        else:
            found = [tuple(tensors[2].flatten().tolist()), tuple(values.shape), tuple(tensors[1].shape)]
            _check_shapes(found, [(rows, cols), *bitmask_shapes(rows, cols)])
            packed = _storage.from_bitmask(values, tensors[1].to(values.device), cols)
        if assign:
            self._hold(packed, values.dtype)
        else:
            held.copy_(packed)  # In place, as for a parameter: a captured graph sees the new weight.


def is_conv1d(module: object) -> bool:
    """By name, as transformers is optional."""
    return type_name(module) == "transformers.pytorch_utils.Conv1D"


def dense_weight(source: object) -> Tensor:
    """The (out, in) weight of anything that `from_dense` takes."""
    weight: object = source
    if isinstance(source, SparseLinear):
        weight = source.to_dense()
    elif isinstance(source, SparseMatrix):
        dense, framework = source.to_dense(), source._framework
        dtype = framework.dtype_name(source.dtype)
        if not isinstance(weight := dense, Tensor):
            weight = _storage.FRAMEWORK.from_bytes(
                framework.to_bytes(dense), dtype, source.shape, memory_of(source.device)
            )
    elif isinstance(source, nn.Linear):
        weight = source.weight
    elif isinstance(source, nn.Module) and is_conv1d(source):
        weight = source.get_parameter("weight").t()
    if not isinstance(weight, Tensor):
        raise TypeError(f"expected an nn.Linear, a Conv1D, a tensor or a SparseMatrix, but got a {type_name(source)}")
    return weight.detach()


def _check_shapes(found: list[tuple[int, ...]], wanted: list[tuple[int, int]]) -> None:
    for name, shape, expected in zip(("shape", "kept values", "bitmask"), found, wanted, strict=False):
        if shape != expected:
            raise ValueError(f"its {name} must be {expected}, not {shape}")


def _needs_grad(x: Tensor, bias: Tensor | None, addend: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(term is not None and term.requires_grad for term in (x, bias, addend))


def _is_unobserved(x: Tensor, bias: Tensor | None, addend: Tensor | None) -> bool:
    """Whether no part of PyTorch needs to see or change the call, so that it can bypass the dispatcher."""
    return not (
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or torch._C._is_any_autocast_enabled()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _needs_grad(x, bias, addend)
        or x.is_neg()
        or (bias is not None and bias.is_neg())
        or (addend is not None and addend.is_neg())
    )
