"""The format of a quantised weight, dense or 2:4."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .. import _core, _prepacked
from .._frameworks import check_matrix, memory_of
from .._prepacked import QuantizedMatrix, Scheme, prepack
from .._quantized import Quantized, empty_scaling, encode
from . import _quantized_ops
from ._formats import ACTIVATIONS, Encoded, Format, check_place, dense_linear, is_real, is_unobserved, needs_grad
from ._ops import FRAMEWORK

#: Quantising a dequantised weight again moves a value by at most five roundings to bfloat16: two of the value, one of
#: its block's largest, and two of the scale. Values that move further were not this format's.
_RELATIVE_DRIFT = 5 * 2**-8
_SMALLEST_FLOAT16 = 2**-24


@dataclass(frozen=True)
class Prepacked(Format):
    """The data is the bytes that the device's kernels read. They do not depend on the type of the values."""

    spec: str
    on_gpu: bool

    @property
    def scheme(self) -> Scheme:
        return _quantized_ops.parse_spec(self.spec)

    def encode(self, data: Tensor, dense: Tensor) -> Encoded:
        """It takes only values that it can hold, as rounding others would undo a merged adapter or a training step."""
        dense = dense.detach().resolve_neg()
        if not is_real(dense.dtype):
            raise TypeError(f"the values are {dense.dtype}, but codes mean nothing without their scales")
        if dense.is_meta:
            return zeros(len(dense), dense.shape[1], dense.dtype, dense.device, self.scheme)
        values, close = dense.float(), None
        for quantized in self._roundings(data, values):
            rounded = quantized.dequantize(torch.float32)
            if torch.equal(rounded.to(dense.dtype), dense):
                close = quantized
                break
            if torch.allclose(rounded, values, rtol=_RELATIVE_DRIFT, atol=_SMALLEST_FLOAT16):
                close = quantized
        if close is None:
            raise ValueError(f"rounding them to its {self.scheme.dtype} would change them")
        return from_quantized(close, dense.dtype, self.scheme.sparse)

    def _roundings(self, data: Tensor, values: Tensor) -> Iterator[Quantized]:
        """With the scales that it has, which another tool may have chosen, and then with new ones."""
        if data.device == values.device and values.shape == (self.rows, self.cols):
            scaling = self.unpack(data)._scaling
            scaling.scales.masked_fill_(scaling.scales == 0, 1)
            yield encode(FRAMEWORK, values, values, self.scheme.dtype, scaling, given=True, check_finite=True)
        yield round_weight(values, self.scheme)

    def expand(self, data: Tensor) -> Tensor:
        dense: Tensor = _quantized_ops.to_dense(
            check_place(data, self.on_gpu), self.spec, self.dtype, self.rows, self.cols
        )
        return dense

    def convert(self, data: Tensor, dtype: torch.dtype, device: torch.device) -> Encoded:
        """The codes and the scales stay as they are."""
        if data.is_meta or device.type == "meta":
            return zeros(self.rows, self.cols, dtype, device, self.scheme)
        matrix = self._matrix(data)
        moved = matrix.to(device)
        data = data.clone() if moved is matrix else moved._packed
        return replace(self, dtype=dtype, on_gpu=data.is_cuda), data

    def to_portable(self, data: Tensor) -> dict[str, Any]:
        return _prepacked.to_portable(self.unpack(data), self.scheme.sparse) | {"weight_dtype": self.dtype}

    def unpack(self, data: Tensor) -> Quantized:
        if data.is_meta:
            return self.scheme.empty(FRAMEWORK, data, (self.rows, self.cols), self._float_dtype)
        return self._matrix(data).unpack()

    def as_matrix(self, data: Tensor) -> QuantizedMatrix | None:
        return None if data.is_meta else self._matrix(data)

    def _matrix(self, data: Tensor) -> QuantizedMatrix:
        device = FRAMEWORK.device(check_place(data, self.on_gpu))
        return _prepacked.wrap(data, (self.rows, self.cols), self.scheme, self._float_dtype, device)

    @property
    def _float_dtype(self) -> str:
        return FRAMEWORK.dtype_name(narrowed(self.dtype))

    def linear(
        self,
        data: Tensor,
        x: Tensor,
        bias: Tensor | None,
        addend: Tensor | None = None,
        activation: str | None = None,
        out_dtype: torch.dtype | None = None,
        inputs: tuple[str | None, Tensor | None, Tensor | None] = (None, None, None),
    ) -> Tensor:
        """`inputs` says how to quantise `x`: an `InputScheme` as JSON, and any fixed scale and zero point."""
        matrix = check_place(data, self.on_gpu), self.spec, self.rows, self.cols
        if self._has_kernel(x, inputs[0]) and not data.is_meta and is_unobserved(x, bias, addend):
            return _quantized_ops.launch_linear(x, *matrix, bias, addend, activation, out_dtype, *inputs)
        if not x.is_floating_point():
            raise TypeError(f"the input of a quantised weight must be floats, but is {x.dtype}")
        kind = data.device.type
        if not data.is_meta and torch.is_autocast_enabled(kind) and x.dtype != torch.float64:
            dtype = torch.get_autocast_dtype(kind)
            x = x.to(dtype)
            bias = None if bias is None else bias.to(dtype)
            addend = None if addend is None else addend.to(dtype)
        if not self._has_kernel(x, inputs[0]) and not data.is_meta:
            _warn_of_no_kernel(x)
            x = x if inputs[0] is None else _quantized_ops.round_input(x, inputs[0], *inputs[1:])
            return dense_linear(x, self.expand(data), bias, addend, activation, out_dtype)
        fused = None if needs_grad(x, bias, addend) else activation
        y: Tensor = _quantized_ops.linear(x, *matrix, bias, addend, fused, out_dtype, *inputs)
        return y if fused else ACTIVATIONS[activation](y)

    def _has_kernel(self, x: Tensor, inputs: str | None) -> bool:
        dtype = x.dtype
        if dtype is torch.bfloat16 or dtype is torch.float16:
            return True
        return dtype is torch.float32 and (inputs is not None or not self.on_gpu)


def narrowed(dtype: torch.dtype) -> torch.dtype:
    """The library's nearest type."""
    return torch.float32 if dtype == torch.float64 else dtype


def round_weight(dense: Tensor, scheme: Scheme) -> Quantized:
    """To the nearest codes, with new scales. Raises ValueError unless the weight is finite."""
    dense = dense.detach().resolve_neg().to(narrowed(dense.dtype))
    if dense.is_meta:
        return scheme.empty(FRAMEWORK, dense, (len(dense), dense.shape[1]), FRAMEWORK.dtype_name(dense.dtype))
    scaling = empty_scaling(FRAMEWORK, dense, dense.shape, scheme.block, scheme.scale_dtype, scheme.zero_points)
    return encode(FRAMEWORK, dense, FRAMEWORK.lend(dense, "the weight"), scheme.dtype, scaling, False, True)


def from_quantized(source: Quantized | QuantizedMatrix, dtype: torch.dtype, sparse: bool | None = None) -> Encoded:
    """A copy of a weight of any framework, whose values are to have this type. `sparse` is as in `prepack`."""
    if not is_real(dtype):
        raise TypeError(f"the values of a weight must be float16, bfloat16 or float32, but dtype is {dtype}")
    if isinstance(source, Quantized) and getattr(source.codes, "is_meta", False):
        check_matrix(source, "a weight")
        rows, cols = source.shape
        return zeros(rows, cols, dtype, source.codes.device, Scheme.of(source, bool(sparse)))
    matrix: QuantizedMatrix = source if isinstance(source, QuantizedMatrix) else prepack(source, sparse)
    if matrix is source or matrix._framework is not FRAMEWORK:
        matrix = matrix._copy(FRAMEWORK, memory_of(matrix.device))
    return Prepacked(dtype, *matrix._shape, json.dumps(matrix._scheme), matrix._packed.is_cuda), matrix._packed


def from_portable(parts: dict[str, Any]) -> Encoded:
    return from_quantized(_prepacked.from_portable(parts), parts["weight_dtype"], parts["sparse"])


def zeros(rows: int, cols: int, dtype: torch.dtype, device: torch.device, scheme: Scheme) -> Encoded:
    if device.type == "meta":
        data = torch.empty(_core.prepacked_bytes(rows, cols, scheme, "cpu"), dtype=torch.uint8, device=device)
        return Prepacked(dtype, rows, cols, json.dumps(scheme), False), data
    dense = torch.zeros((), dtype=torch.float32, device=device).expand(rows, cols)
    return from_quantized(round_weight(dense, scheme), dtype, scheme.sparse)


def _warn_of_no_kernel(x: Tensor) -> None:
    if not torch.compiler.is_compiling():
        warnings.warn(
            f"a quantised weight has no kernel for {x.dtype} on {x.device.type}, so it is expanded at every call: cast "
            "the layer and its input to a 16-bit type",
            stacklevel=1,
        )
