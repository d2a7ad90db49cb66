"""The kernels of experts and gates as PyTorch operators, for autograd, torch.compile and torch.export.

`spec` is a quantised weight's `Scheme` as JSON, or a 2:4 weight's type. `inputs` is an `InputScheme` as JSON.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _core
from ._formats import Format, Packed, check_place
from ._ops import FRAMEWORK, KERNEL_DTYPES, refuse_fused_activation
from ._quantized_format import Prepacked
from ._quantized_ops import lend_input, parse_spec


def find_spec(form: Format, data: Tensor, x: Tensor, inputs: str | None) -> str | None:
    """None unless a kernel multiplies `x` by a matrix of this format."""
    if isinstance(form, Prepacked) and form._has_kernel(x, inputs):
        check_place(data, form.on_gpu)
        return form.spec
    if isinstance(form, Packed) and x.dtype == form.dtype:
        check_place(data, form.on_gpu)
        return KERNEL_DTYPES[form.dtype]
    return None


def _lend(packed: Tensor, spec: str, rows: int, cols: int) -> Any:
    if spec.startswith("["):
        return _core.Prepacked(packed, parse_spec(spec), rows, cols, None)
    return _core.Sparse(packed, spec, rows, cols, None)


def _launch(
    x: Tensor,
    weights: object,
    up: object,
    offsets: Tensor | None,
    rows: int,
    activation: str | None,
    inputs: str | None,
) -> Tensor:
    y = x.new_empty(size=(*x.shape[:-1], rows))
    tokens, scaling = lend_input(x, inputs, None, None)
    allocate = partial(FRAMEWORK.lend_workspace, x)
    _core.layer(tokens, scaling, weights, up, offsets, y, None, None, activation, 1.0, 1.0, False, None, allocate)
    return y


def launch_gated(
    x: Tensor, gate: Tensor, spec: str, rows: int, cols: int, up: Tensor, activation: str, inputs: str | None
) -> Tensor:
    """`activation(x @ gate.T) * (x @ up.T)`. It has no gradient."""
    return _launch(x, _lend(gate, spec, rows, cols), _lend(up, spec, rows, cols), None, rows, activation, inputs)


def launch_grouped(
    x: Tensor,
    packed: Tensor,
    spec: str,
    rows: int,
    cols: int,
    size: int,
    offsets: Tensor,
    part: int,
    gate: str | None,
    inputs: str | None,
) -> Tensor:
    """With one part of a `Stacked`, whose matrices have `size` bytes.

    `gate` is an activation for that product, which is then multiplied by the product with the next part.
    """

    def lend(index: int) -> _core.Stack:
        return _core.Stack(_lend(packed[0, index, :size], spec, rows, cols), len(packed), packed.stride(0))

    return _launch(x, lend(part), lend(part + 1) if gate else None, offsets, rows, gate, inputs)


def _launch_transposed(
    grad: Tensor, packed: Tensor, spec: str, rows: int, cols: int, size: int, offsets: Tensor, part: int
) -> Tensor:
    """No kernel takes a packed weight the other way round, so this expands the experts."""
    is_quantized = spec.startswith("[")
    dense = grad.new_empty((len(packed), rows, cols), dtype=grad.dtype)
    for matrix, values in zip(packed[:, part, :size], dense, strict=True):
        if is_quantized:
            _core.expand(_lend(matrix, spec, rows, cols), values)
        else:
            _core.decompress(_lend(matrix, spec, rows, cols), values, None)
    if (
        grad.is_cuda and grad.dtype == torch.float32
    ):  # Only a quantised input can be that, and no dense kernel takes it.
        return _launch(grad.bfloat16(), dense.bfloat16().mT, None, offsets, cols, None, None).float()
    return _launch(grad, dense.mT, None, offsets, cols, None, None)


def _fake_product(x: Tensor, packed: Tensor, spec: str, rows: int, *_: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], rows))


def _fake_transposed(grad: Tensor, packed: Tensor, spec: str, rows: int, cols: int, *_: object) -> Tensor:
    return grad.new_empty((len(grad), cols))


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, packed, *ctx.matrix, offsets, ctx.part, gate, _ = inputs
    refuse_fused_activation(gate)
    ctx.save_for_backward(packed, offsets)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """The gradient passes straight through the rounding of a quantised input."""
    packed, offsets = ctx.saved_tensors
    grad_x = torch.ops.halftile.grouped_linear_backward.default(grad, packed, *ctx.matrix, offsets, ctx.part)
    return grad_x, *(None for _ in ctx.needs_input_grad[1:])


_MATRIX = "Tensor x, Tensor packed, str spec, SymInt rows, SymInt cols"
_STACK = f"{_MATRIX}, SymInt size, Tensor offsets, int part"

torch.library.define("halftile::gated_linear", f"({_MATRIX}, Tensor up, str activation, str? inputs) -> Tensor")
torch.library.impl("halftile::gated_linear", "default", launch_gated)
torch.library.register_fake("halftile::gated_linear", _fake_product)

torch.library.define("halftile::grouped_linear", f"({_STACK}, str? gate, str? inputs) -> Tensor")
torch.library.impl("halftile::grouped_linear", "default", launch_grouped)
torch.library.register_fake("halftile::grouped_linear", _fake_product)
torch.library.register_autograd("halftile::grouped_linear", _backward, setup_context=_save_for_backward)

torch.library.define("halftile::grouped_linear_backward", f"({_STACK}) -> Tensor")
torch.library.impl("halftile::grouped_linear_backward", "default", _launch_transposed)
torch.library.register_fake("halftile::grouped_linear_backward", _fake_transposed)

gated = torch.ops.halftile.gated_linear.default
grouped = torch.ops.halftile.grouped_linear.default
