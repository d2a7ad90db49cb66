"""How a weight is held. A format is a value that gives meaning to one plain tensor, its `data`."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .._matrix import PackedMatrix
from .._sparse import SparseMatrix, bitmask_shapes, pack
from . import _bitmask, _ops

ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda y: y,
    "relu": torch.relu,
    "gelu": nn.functional.gelu,
    "gelu_tanh": partial(nn.functional.gelu, approximate="tanh"),
    "silu": nn.functional.silu,
}

Encoded: TypeAlias = tuple["Format", Tensor]


@dataclass(frozen=True)
class Format(ABC):
    """The type and the shape are those of the dense matrix."""

    is_frozen: ClassVar[bool] = True

    dtype: torch.dtype
    rows: int
    cols: int

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the weight, which may divide the rows among experts."""
        return self.rows, self.cols

    @abstractmethod
    def encode(self, data: Tensor, dense: Tensor) -> Encoded:
        """Other values under the same constraint, such as 2:4. Raises ValueError if they break it."""

    @abstractmethod
    def expand(self, data: Tensor) -> Tensor:
        """The contiguous dense matrix, which may be `data` itself. A CUDA graph can capture this."""

    @abstractmethod
    def convert(self, data: Tensor, dtype: torch.dtype, device: torch.device) -> Encoded:
        """A copy in another type or on another device."""

    @abstractmethod
    def to_portable(self, data: Tensor) -> dict[str, Any]:
        """What a pickle holds: parts from which `from_portable` makes this weight on any device, in any release."""

    @abstractmethod
    def linear(
        self,
        data: Tensor,
        x: Tensor,
        bias: Tensor | None,
        addend: Tensor | None = None,
        activation: str | None = None,
        out_dtype: torch.dtype | None = None,
    ) -> Tensor:
        """`activation(x @ matrix.T + addend + bias)`, with gradients for the input, the bias and the addend."""

    def as_matrix(self, data: Tensor) -> PackedMatrix | None:
        """The same bytes as the array interface takes them, if they are packed."""
        return None


@dataclass(frozen=True)
class TwoOfFour(Format):
    """A 2:4 matrix, which can pass through the bitmask form."""

    @abstractmethod
    def to_bitmask(self, data: Tensor) -> tuple[Tensor, Tensor]:
        """New tensors of the kept values and the bitmask."""

    def encode(self, data: Tensor, dense: Tensor) -> Encoded:
        return from_dense(dense)

    def convert(self, data: Tensor, dtype: torch.dtype, device: torch.device) -> Encoded:
        if data.is_meta or device.type == "meta":
            return zeros(self.rows, self.cols, dtype, device)
        if not has_kernel(dtype, device):
            return Unpacked(dtype, self.rows, self.cols), self.expand(data).to(device, dtype, copy=True)
        values, bitmask = self.to_bitmask(data)
        return from_bitmask(values.to(device, dtype), bitmask.to(device), self.cols)

    def to_portable(self, data: Tensor) -> dict[str, Any]:
        values, bitmask = self.to_bitmask(data)
        return {"compressed": values, "bitmask": bitmask, "cols": self.cols}


@dataclass(frozen=True)
class Packed(TwoOfFour):
    """The data is the bytes that the device's kernels read."""

    on_gpu: bool

    def as_matrix(self, data: Tensor) -> SparseMatrix:
        return _ops.as_matrix(check_place(data, self.on_gpu), self.dtype, self.rows, self.cols)

    def to_bitmask(self, data: Tensor) -> tuple[Tensor, Tensor]:
        return self.as_matrix(data)._to_bitmask()

    def expand(self, data: Tensor) -> Tensor:
        dense: Tensor = _ops.to_dense(check_place(data, self.on_gpu), self.dtype, self.rows, self.cols)
        return dense

    def linear(
        self,
        data: Tensor,
        x: Tensor,
        bias: Tensor | None,
        addend: Tensor | None = None,
        activation: str | None = None,
        out_dtype: torch.dtype | None = None,
    ) -> Tensor:
        data, dtype = check_place(data, self.on_gpu), self.dtype
        if is_unobserved(x, bias, addend):
            return _ops.launch_linear(x, data, dtype, self.rows, self.cols, bias, addend, activation, out_dtype)
        if torch.is_autocast_enabled(data.device.type):
            dtype = torch.get_autocast_dtype(data.device.type)
            if dtype != self.dtype:
                warn_of_no_kernel(self.dtype, dtype, data.device)
                return dense_linear(x, self.expand(data), bias, addend, activation, out_dtype)
            x = x.to(dtype)
            bias = None if bias is None else bias.to(dtype)
            addend = None if addend is None else addend.to(dtype)
        fused = None if needs_grad(x, bias, addend) else activation
        y: Tensor = _ops.linear(x, data, dtype, self.rows, self.cols, bias, addend, fused, out_dtype)
        return y if fused else ACTIVATIONS[activation](y)


@dataclass(frozen=True)
class Unpacked(TwoOfFour):
    """The data is the dense matrix, as no kernel has this type on this device. `.to()` may pass through it."""

    def to_bitmask(self, data: Tensor) -> tuple[Tensor, Tensor]:
        if data.is_meta:
            values_shape, bitmask_shape = bitmask_shapes(self.rows, self.cols)
            return data.new_empty(values_shape), data.new_empty(bitmask_shape, dtype=torch.uint8)
        bitmask = _bitmask.find(data)
        return _bitmask.gather(data, bitmask), bitmask

    def expand(self, data: Tensor) -> Tensor:
        return data

    def linear(
        self,
        data: Tensor,
        x: Tensor,
        bias: Tensor | None,
        addend: Tensor | None = None,
        activation: str | None = None,
        out_dtype: torch.dtype | None = None,
    ) -> Tensor:
        if not data.is_meta:
            warn_of_no_kernel(self.dtype, self.dtype, data.device)
        return dense_linear(x, data, bias, addend, activation, out_dtype)


def check_place(data: Tensor, on_gpu: bool) -> Tensor:
    """Each kind of device has its own packing, which a tool that offloads a subclass's tensors cannot know."""
    if data.is_cuda != on_gpu:
        raise RuntimeError("a compressed weight's packed bytes were moved behind its back: move it with .to()")
    return data


def has_kernel(dtype: torch.dtype, device: torch.device) -> bool:
    if dtype == torch.float32:
        return device.type == "cpu"
    return dtype in (torch.float16, torch.bfloat16) and device.type in ("cpu", "cuda")


def is_real(dtype: torch.dtype) -> bool:
    """Whether a weight can have this type. The 8-bit floats are quantised values, which mean nothing without scales."""
    return dtype.is_floating_point and dtype.itemsize > 1


def from_dense(dense: Tensor) -> Encoded:
    """Raises ValueError unless the matrix is 2:4."""
    dense, (rows, cols) = dense.detach().resolve_neg(), dense.shape
    _check_real(dense.dtype)
    if has_kernel(dense.dtype, dense.device):
        return Packed(dense.dtype, rows, cols, dense.is_cuda), pack(dense, None, cols)._packed
    if not dense.is_meta:
        _bitmask.find(dense)
    return Unpacked(dense.dtype, rows, cols), dense.clone(memory_format=torch.contiguous_format)


def try_from_dense(dense: Tensor) -> Encoded | None:
    """None unless the matrix is 2:4."""
    try:
        from_dense(dense[:16])  # Most dense matrices fail here, before memory is taken for all of one.
        return from_dense(dense)
    except ValueError:
        return None


def from_bitmask(values: Tensor, bitmask: Tensor, cols: int) -> Encoded:
    """Raises ValueError unless the bitmask is 2:4."""
    values, rows = values.detach(), values.shape[0]
    _check_real(values.dtype)
    if values.is_meta:
        return zeros(rows, cols, values.dtype, values.device)
    if has_kernel(values.dtype, values.device):
        return Packed(values.dtype, rows, cols, values.is_cuda), pack(values, bitmask, cols)._packed
    _bitmask.check(values, bitmask, cols)
    return Unpacked(values.dtype, rows, cols), _bitmask.scatter(values, bitmask, cols)


def from_portable(parts: dict[str, Any]) -> Encoded:
    return from_bitmask(parts["compressed"], parts["bitmask"], parts["cols"])


def zeros(rows: int, cols: int, dtype: torch.dtype, device: torch.device) -> Encoded:
    return from_dense(torch.zeros((), dtype=dtype, device=device).expand(rows, cols))


def dense_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    addend: Tensor | None,
    activation: str | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    """`Format.linear` in PyTorch's own operators."""
    if out_dtype is None:
        y = nn.functional.linear(x, weight, bias)
    else:
        with torch.autocast(x.device.type, enabled=False):
            y = nn.functional.linear(
                x.to(out_dtype), weight.to(out_dtype), None if bias is None else bias.to(out_dtype)
            )
    return ACTIVATIONS[activation](y if addend is None else y + addend.to(y.dtype))


def warn_of_no_kernel(held: torch.dtype, computed: torch.dtype, device: torch.device) -> None:
    if not torch.compiler.is_compiling():
        warnings.warn(
            f"a SparseLinear that holds {held} and computes in {computed} on {device.type} has no kernel, so it is "
            "no faster than a dense layer: cast it to the 16-bit type that it is to run in",
            stacklevel=1,
        )


def _check_real(dtype: torch.dtype) -> None:
    if not is_real(dtype):
        raise TypeError(f"the weight is quantised to {dtype}; use the unquantised model that it was made from")


def needs_grad(x: Tensor, bias: Tensor | None, addend: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(term is not None and term.requires_grad for term in (x, bias, addend))


def is_unobserved(x: Tensor, bias: Tensor | None, addend: Tensor | None) -> bool:
    """Whether no part of PyTorch needs to see or change the call, so that it can bypass the dispatcher."""
    return not (
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or torch._C._is_any_autocast_enabled()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or needs_grad(x, bias, addend)
        or x.is_neg()
        or (bias is not None and (type(bias) not in (Tensor, nn.Parameter) or bias.is_neg()))
        or (addend is not None and (type(addend) is not Tensor or addend.is_neg()))
    )


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work, which know only PyTorch's own operators."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
