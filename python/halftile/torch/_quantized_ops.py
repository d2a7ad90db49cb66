"""The kernels on a packed quantised matrix as PyTorch operators, for autograd, torch.compile and torch.export.

An operator cannot take a record, so `spec` is a `Scheme` as JSON, and `inputs` an `InputScheme`.
"""

import functools
import json
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._prepacked import Scheme
from .._quantized import ROW, CodeType, Quantized, Scaling, empty_scaling, encode
from ._ops import FRAMEWORK, refuse_fused_activation


class InputScheme(NamedTuple):
    """How a layer quantises its input."""

    dtype: CodeType
    block_rows: int
    block_cols: int
    zero_points: bool

    @property
    def block(self) -> tuple[int, int]:
        return self.block_rows, self.block_cols


@functools.cache
def parse_spec(spec: str) -> Scheme:
    return Scheme(*json.loads(spec))


@functools.cache
def parse_inputs(inputs: str) -> InputScheme:
    return InputScheme(*json.loads(inputs))


def _quantize_input(x: Tensor, inputs: str, scale: Tensor | None, zero_point: Tensor | None) -> Quantized:
    scheme = parse_inputs(inputs)
    if scale is None:
        scaling = empty_scaling(FRAMEWORK, x, x.shape, scheme.block, torch.float32, scheme.zero_points)
    else:
        scaling = Scaling(scale, zero_point, scheme.block)
    return encode(FRAMEWORK, x, FRAMEWORK.as_rows(x), scheme.dtype, scaling, scale is not None, check_finite=False)


def lend_input(x: Tensor, inputs: str | None, scale: Tensor | None, zero_point: Tensor | None) -> tuple[object, object]:
    """Floats and None, or codes and their scaling."""
    if inputs is None:
        return FRAMEWORK.as_rows(x), None
    quantized = _quantize_input(x, inputs, scale, zero_point)
    return quantized._lend(FRAMEWORK, None, quantized._token_scaling(ROW, None))


def launch_linear(
    x: Tensor,
    packed: Tensor,
    spec: str,
    rows: int,
    cols: int,
    bias: Tensor | None,
    addend: Tensor | None,
    activation: str | None,
    out_dtype: torch.dtype | None,
    inputs: str | None,
    input_scale: Tensor | None,
    input_zero_point: Tensor | None,
) -> Tensor:
    """A short way to the kernel, unseen by autograd. In eager decoding the time spent here is what counts."""
    shape = [*x.shape]
    shape[-1] = rows
    y = x.new_empty(size=shape) if out_dtype is None else x.new_empty(size=shape, dtype=out_dtype)
    if addend is not None:
        addend = FRAMEWORK.as_rows(addend)
    tokens, scaling = lend_input(x, inputs, input_scale, input_zero_point)
    weight = _core.Prepacked(packed, parse_spec(spec), rows, cols, None)
    allocate = partial(FRAMEWORK.lend_workspace, x)
    _core.quantized_linear(tokens, scaling, weight, y, bias, addend, activation, 1.0, 1.0, False, None, allocate)
    return y


def _fake_linear(
    x: Tensor,
    packed: Tensor,
    spec: str,
    rows: int,
    cols: int,
    bias: Tensor | None,
    addend: Tensor | None,
    activation: str | None,
    out_dtype: torch.dtype | None,
    *inputs: object,
) -> Tensor:
    if x.device != packed.device:  # This also runs for a weight on the meta device.
        raise ValueError(f"x is on {x.device}, but the weight is on {packed.device}: move all operands to one device")
    return x.new_empty((*x.shape[:-1], rows), dtype=out_dtype)


def _launch_to_dense(packed: Tensor, spec: str, dtype: torch.dtype, rows: int, cols: int) -> Tensor:
    dense = packed.new_empty((rows, cols), dtype=torch.float32 if dtype == torch.float64 else dtype)
    _core.expand(_core.Prepacked(packed, parse_spec(spec), rows, cols, None), dense)
    return dense.to(dtype)


def _fake_to_dense(packed: Tensor, spec: str, dtype: torch.dtype, rows: int, cols: int) -> Tensor:
    return packed.new_empty((rows, cols), dtype=dtype)


def _launch_round(x: Tensor, inputs: str, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
    narrow = x.float() if x.dtype == torch.float64 else x
    quantized, values = _quantize_input(narrow, inputs, scale, zero_point), narrow.new_empty(x.shape)
    _core.dequantize(*quantized._lend(FRAMEWORK, None, quantized._by_row), values, None)
    return values.to(x.dtype)


def _fake_round(x: Tensor, *inputs: object) -> Tensor:
    return x.new_empty(x.shape)


def round_input(x: Tensor, inputs: str, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
    """The values that a quantised input has, for a product outside the kernel. Gradients pass straight through."""
    rounded: Tensor = torch.ops.halftile.round_input.default(x.detach(), inputs, scale, zero_point)
    return rounded + (x - x.detach())


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, packed, spec, rows, cols, _, _, activation, *_ = inputs
    refuse_fused_activation(activation)
    ctx.save_for_backward(packed)
    ctx.matrix, ctx.input_dtype = (spec, x.dtype, rows, cols), x.dtype


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The gradient passes straight through the rounding of a quantised input."""
    needs_x, _, _, _, _, needs_bias, needs_addend, *rest = ctx.needs_input_grad
    grad_x = grad.to(ctx.input_dtype) @ to_dense(*ctx.saved_tensors, *ctx.matrix) if needs_x else None
    grad_bias = grad.sum_to_size(grad.shape[-1]) if needs_bias else None
    return grad_x, None, None, None, None, grad_bias, grad if needs_addend else None, *(None for _ in rest)


_LINEAR = (
    "(Tensor x, Tensor packed, str spec, SymInt rows, SymInt cols, Tensor? bias, Tensor? addend, str? activation, "
    "ScalarType? out_dtype, str? inputs, Tensor? input_scale, Tensor? input_zero_point) -> Tensor"
)
torch.library.define("halftile::quantized_linear", _LINEAR)
torch.library.impl("halftile::quantized_linear", "default", launch_linear)
torch.library.register_fake("halftile::quantized_linear", _fake_linear)
torch.library.register_autograd("halftile::quantized_linear", _backward, setup_context=_save_for_backward)

_TO_DENSE = "(Tensor packed, str spec, ScalarType dtype, SymInt rows, SymInt cols) -> Tensor"
torch.library.define("halftile::dequantize", _TO_DENSE)
torch.library.impl("halftile::dequantize", "default", _launch_to_dense)
torch.library.register_fake("halftile::dequantize", _fake_to_dense)

torch.library.define("halftile::round_input", "(Tensor x, str inputs, Tensor? scale, Tensor? zero_point) -> Tensor")
torch.library.impl("halftile::round_input", "default", _launch_round)
torch.library.register_fake("halftile::round_input", _fake_round)

linear = torch.ops.halftile.quantized_linear.default
to_dense = torch.ops.halftile.dequantize.default
