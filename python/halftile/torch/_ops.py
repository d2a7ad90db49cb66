"""The kernels on a packed 2:4 matrix as PyTorch operators, for autograd, torch.compile and torch.export."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._frameworks import find_framework
from .._sparse import SparseMatrix, wrap

FRAMEWORK = find_framework("torch")

KERNEL_DTYPES = {dtype: FRAMEWORK.dtype_name(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float32)}


def as_matrix(packed: Tensor, dtype: torch.dtype, rows: int, cols: int) -> SparseMatrix:
    """The matrix on these very bytes."""
    return wrap(packed, (rows, cols), dtype, FRAMEWORK.device(packed))


def launch_linear(
    x: Tensor,
    packed: Tensor,
    dtype: torch.dtype,
    rows: int,
    cols: int,
    bias: Tensor | None,
    addend: Tensor | None,
    activation: str | None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """A short way to the kernel, unseen by autograd. In eager decoding the time spent here is what counts."""
    shape = [*x.shape]
    shape[-1] = rows
    y = x.new_empty(size=shape) if out_dtype is None else x.new_empty(size=shape, dtype=out_dtype)
    if addend is not None:
        addend = FRAMEWORK.as_rows(addend)
    weight = _core.Sparse(packed, KERNEL_DTYPES[dtype], rows, cols, None)
    allocate = partial(FRAMEWORK.lend_workspace, x)
    _core.linear(FRAMEWORK.as_rows(x), weight, y, bias, addend, activation, 1.0, 1.0, None, allocate)
    return y


def _fake_linear(
    x: Tensor,
    packed: Tensor,
    dtype: torch.dtype,
    rows: int,
    cols: int,
    bias: Tensor | None,
    addend: Tensor | None,
    activation: str | None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    return x.new_empty((*x.shape[:-1], rows), dtype=out_dtype)


def _launch_to_dense(packed: Tensor, dtype: torch.dtype, rows: int, cols: int) -> Tensor:
    dense = packed.new_empty((rows, cols), dtype=dtype)
    _core.decompress(_core.Sparse(packed, KERNEL_DTYPES[dtype], rows, cols, None), dense, None)
    return dense


def _fake_to_dense(packed: Tensor, dtype: torch.dtype, rows: int, cols: int) -> Tensor:
    return packed.new_empty((rows, cols), dtype=dtype)


def refuse_fused_activation(activation: str | None) -> None:
    if activation is not None:
        raise RuntimeError("a fused activation has no gradient: trace or export the layer with gradients enabled")


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, packed, dtype, rows, cols, _, _, activation, _ = inputs
    refuse_fused_activation(activation)
    ctx.save_for_backward(packed)
    ctx.matrix, ctx.input_dtype = (dtype, rows, cols), x.dtype


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    # Arguments at the end that have their defaults are not listed.
    needs_x, _, _, _, _, needs_bias, needs_addend, *rest = ctx.needs_input_grad
    grad_x = None
    if needs_x:  # The transposed weight is not 2:4, so this product is dense.
        grad_x = grad.to(ctx.input_dtype) @ to_dense(*ctx.saved_tensors, *ctx.matrix).to(ctx.input_dtype)
    grad_bias = grad.sum_to_size(grad.shape[-1]) if needs_bias else None
    return grad_x, None, None, None, None, grad_bias, grad if needs_addend else None, *(None for _ in rest)


_MATRIX = "Tensor packed, ScalarType dtype, SymInt rows, SymInt cols"
_EPILOGUE = "Tensor? bias, Tensor? addend, str? activation, ScalarType? out_dtype=None"

torch.library.define("halftile::linear", f"(Tensor x, {_MATRIX}, {_EPILOGUE}) -> Tensor")
torch.library.impl("halftile::linear", "default", launch_linear)
torch.library.register_fake("halftile::linear", _fake_linear)
torch.library.register_autograd("halftile::linear", _backward, setup_context=_save_for_backward)

torch.library.define("halftile::to_dense", f"({_MATRIX}) -> Tensor")
torch.library.impl("halftile::to_dense", "default", _launch_to_dense)
torch.library.register_fake("halftile::to_dense", _fake_to_dense)

linear = torch.ops.halftile.linear.default
to_dense = torch.ops.halftile.to_dense.default
