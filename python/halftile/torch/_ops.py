"""The product as a PyTorch operator, for autograd, torch.compile and torch.export."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _core
from . import _storage
from ._storage import FRAMEWORK

_KERNEL_DTYPES = {dtype: FRAMEWORK.dtype_name(dtype) for dtype in (torch.float16, torch.bfloat16, torch.float32)}


def multiply(
    x: Tensor,
    packed: Tensor,
    dtype: torch.dtype,
    rows: int,
    cols: int,
    bias: Tensor | None,
    addend: Tensor | None,
    activation: str | None,
) -> Tensor:
    """A short way to the kernel, unseen by autograd. In eager decoding the time spent here is what counts."""
    shape = [*x.shape]
    shape[-1] = rows
    y = x.new_empty(size=shape)
    if addend is not None:
        addend = FRAMEWORK.as_rows(addend)
    weight = _core.Sparse(packed, _KERNEL_DTYPES[dtype], rows, cols, None)
    allocate = partial(FRAMEWORK.lend_workspace, x)
    _core.linear(FRAMEWORK.as_rows(x), weight, y, bias, addend, activation, 1.0, 1.0, None, allocate)
    return y


def _fake_multiply(x: Tensor, packed: Tensor, dtype: torch.dtype, rows: int, *_: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], rows))


def _fake_to_dense(packed: Tensor, dtype: torch.dtype, rows: int, cols: int) -> Tensor:
    return packed.new_empty((rows, cols), dtype=dtype)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, packed, dtype, rows, cols, _, _, activation = inputs
    if activation is not None:
        raise RuntimeError("a fused activation has no gradient: trace or export the layer with gradients enabled")
    ctx.save_for_backward(packed)
    ctx.layout = dtype, rows, cols


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    needs_x, _, _, _, _, needs_bias, needs_addend, _ = ctx.needs_input_grad
    # The transposed weight is not 2:4, so this product is dense.
    grad_x = grad @ to_dense(*ctx.saved_tensors, *ctx.layout).to(grad.dtype) if needs_x else None
    grad_bias = grad.sum_to_size(grad.shape[-1]) if needs_bias else None
    return grad_x, None, None, None, None, grad_bias, grad if needs_addend else None, None


_WEIGHT = "Tensor packed, ScalarType dtype, SymInt rows, SymInt cols"

torch.library.define(
    "halftile::linear", f"(Tensor x, {_WEIGHT}, Tensor? bias, Tensor? addend, str? activation) -> Tensor"
)
torch.library.impl("halftile::linear", "default", multiply)
torch.library.register_fake("halftile::linear", _fake_multiply)
torch.library.register_autograd("halftile::linear", _backward, setup_context=_save_for_backward)

torch.library.define("halftile::to_dense", f"({_WEIGHT}) -> Tensor")
torch.library.impl("halftile::to_dense", "default", _storage.to_dense)
torch.library.register_fake("halftile::to_dense", _fake_to_dense)

linear = torch.ops.halftile.linear.default
to_dense = torch.ops.halftile.to_dense.default
