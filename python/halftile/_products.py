"""Matrix products with a fused epilogue."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeAlias

from . import _core
from ._frameworks import Array, Framework, check_matrix, framework_of, memory_of
from ._sparse import SparseMatrix

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu"]


def matmul(
    a: Array | SparseMatrix,
    b: Array,
    *,
    addend: Array | None = None,
    bias: Array | None = None,
    activation: Activation | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Array | None = None,
    out_dtype: Any = None,
    device: str | None = None,
) -> Array:
    """`activation(alpha * a @ b + beta * addend + bias)`, accumulated in float32 and rounded once.

    Args:
        a: M x K, dense or sparse.
        b: K x N. Both are float16 or both bfloat16. On the CPU both may be float32, or only the dense one.
        addend: Shaped as the result, and may be `out`. Not read if `beta` is 0.
        bias: Of shape (N,), (1, N) or (M, 1).
        activation: "relu", "gelu" (the erf form), "gelu_tanh" or "silu".
        alpha: Scales the product.
        beta: Scales the addend.
        out: Receives the result, and is returned.
        out_dtype: float32, for a float32 result of 16-bit inputs.
        device: An emulator that is to run this on host arrays.
    """
    framework = framework_of(b, "b")
    check_matrix(b, "b")
    operand, device = _lend_operand(framework, a, "a", device)
    sides: tuple[Any, Any] = a, b
    shape = sides[0].shape[0], sides[1].shape[1]
    result: Array = _result(framework, b, a, shape, out, out_dtype)
    terms = bias, addend, activation, alpha, beta
    _multiply(_core.matmul, framework, b, "b", operand, result, out is not None, *terms, device)
    return result


def linear(
    x: Array,
    weight: Array | SparseMatrix,
    bias: Array | None = None,
    *,
    addend: Array | None = None,
    activation: Activation | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Array | None = None,
    out_dtype: Any = None,
    device: str | None = None,
) -> Array:
    """`activation(alpha * x @ weight.T + beta * addend + bias)`, accumulated in float32 and rounded once.

    `x` has the shape (..., in), `weight` (out, in), `bias` (out,) and the result (..., out). The weight is dense or
    sparse, and on the CPU a 16-bit weight also takes a float32 `x`. The other arguments are those of `matmul`.
    """
    framework = framework_of(x, "x")
    operand, device = _lend_operand(framework, weight, "weight", device)
    sides: tuple[Any, Any] = x, weight
    shape = list(sides[0].shape)
    if not shape:
        raise ValueError("x must have at least one dimension")
    shape[-1] = sides[1].shape[0]
    result: Array = _result(framework, x, weight, tuple(shape), out, out_dtype)
    terms = bias, addend, activation, alpha, beta
    _multiply(_core.linear, framework, framework.as_rows(x), "x", operand, result, out is not None, *terms, device)
    return result


def _lend_operand(framework: Framework, operand: object, name: str, device: str | None) -> tuple[object, str | None]:
    """Also gives the device of the call, as a sparse matrix on an emulator takes the host arrays along."""
    if not isinstance(operand, SparseMatrix):
        lent = framework.lend(operand, name)
        check_matrix(operand, name)
        return lent, device
    if device is None:
        return operand._lend(), operand.device if operand.device.startswith("emulator") else None
    if memory_of(device) == memory_of(operand.device):
        operand = operand.to(device)
    return operand._lend(), device


def _result(framework: Framework, dense: Any, other: Any, shape: tuple[int, ...], out: Any, out_dtype: Any) -> Any:
    dtype = None if out_dtype is None else framework.dtype(out_dtype)
    if out is None:
        if dtype is None:
            dtype = other.dtype if not isinstance(other, SparseMatrix) and other.itemsize == 4 else dense.dtype
        return framework.empty(dense, shape, dtype)
    _check_shape(framework, out, "out", shape)
    if dtype is not None and dtype != out.dtype:
        raise TypeError(f"out is {out.dtype}, but out_dtype is {dtype}: leave out one of them")
    return out


def _check_shape(framework: Framework, array: Any, name: str, shape: tuple[int, ...]) -> None:
    framework.check(array, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape of the result, {tuple(shape)}, but has {tuple(array.shape)}")


def _multiply(
    product: Callable[..., None],
    framework: Framework,
    dense: Any,
    name: str,
    operand: object,
    result: Any,
    result_is_callers: bool,
    bias: Any,
    addend: Any,
    activation: str | None,
    alpha: float,
    beta: float,
    device: str | None,
) -> None:
    if addend is not None:
        _check_shape(framework, addend, "addend", result.shape)
        addend = framework.as_rows(addend)
    product(
        framework.lend(dense, name),
        operand,
        framework.lend_output(result, "out") if result_is_callers else framework.lend(result, "out"),
        None if bias is None else framework.lend(bias, "bias"),
        None if addend is None else framework.lend(addend, "addend"),
        activation,
        alpha,
        beta,
        device,
        partial(framework.lend_workspace, dense),
    )
