"""Matrix products with a fused epilogue."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, TypeAlias, cast

from . import _core
from ._frameworks import Array, Framework, as_number, check_matrix, deliver, framework_of, memory_of
from ._matrix import PackedMatrix
from ._prepacked import QuantizedMatrix
from ._quantized import COLUMN, ROW, Block, Quantized
from ._sparse import as_operand
from ._stack import MatrixStack

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu"]


def matmul(
    a: Array | PackedMatrix,
    b: Array | Quantized,
    *,
    addend: Array | None = None,
    bias: Array | None = None,
    activation: Activation | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accumulation: bool = False,
    device: str | None = None,
) -> Array:
    """`activation(alpha * a @ b + beta * addend + bias)`, accumulated in float32 and rounded once.

    As in NumPy, leading dimensions are broadcast, a vector `a` is one row and a vector `b` one column, and the result
    lacks the dimension that a vector gained. A batch takes one kernel.

    Args:
        a: M x K: dense, sparse or quantised.
        b: K x N. Both are float16 or both bfloat16. On the CPU both may be float32, or only the dense one. An int8 or
            fp8 `a` also takes a `Quantized` of its own type, whose columns are the tokens.
        addend: Broadcast over the result, and may be `out`. Not read if `beta` is 0.
        bias: Of shape (N,), (1, N) or (M, 1). If `b` is a vector, (M,).
        activation: "relu", "gelu" (the erf form), "gelu_tanh" or "silu".
        alpha: Scales the product.
        beta: Scales the addend.
        out: Receives the result, and is returned.
        out_dtype: float32, for a float32 result of 16-bit inputs. With a `Quantized`, any float type; or int32, for
            the sums of int8 codes less their zero points, with no scale and no epilogue.
        fast_accumulation: Lets an fp8 x fp8 product keep its sums in Hopper's tensor cores, where they drift.
        device: An emulator that is to run this on host arrays.
    """
    a = as_operand(a)
    if _rank(a) != 2 or _rank(b) != 2 or (addend is not None and _is_broadcast(addend, a, b)):
        if not isinstance(b, Quantized):
            return cast(Array, _multiply_arrays(a, b, (bias, addend, activation, alpha, beta), out, out_dtype, device))
        if type(a) is MatrixStack or _rank(b) > 2:
            raise TypeError("a batch takes only floats as b: dequantize it, or call grouped_linear")
        if _rank(b) == 1:  # `linear` takes one token as it is.
            options: Any = {
                "alpha": alpha,
                "beta": beta,
                "out_dtype": out_dtype,
                "fast_accumulation": fast_accumulation,
            }
            return linear(b, a, bias, addend=addend, activation=activation, out=out, device=device, **options)
    if type(a) is QuantizedMatrix:
        epilogue = bias, addend, activation, alpha, beta
        return cast(Array, _multiply_quantized(COLUMN, b, a, epilogue, out, out_dtype, fast_accumulation, device))
    framework = framework_of(b, "b")
    check_matrix(b, "b")
    dense: Any = b
    factor, rows, device = _lend_factor(framework, a, "a", device)
    result: Array = make_result(framework, b, a, (rows, dense.shape[1]), out, out_dtype)
    arrays = framework.lend(b, "b"), factor, *lend_terms(framework, result, out, bias, addend)
    _core.matmul(*arrays, activation, *as_scales(alpha, beta), device, partial(framework.lend_workspace, b))
    return result


def linear(
    x: Array | Quantized,
    weight: Array | PackedMatrix,
    bias: Array | None = None,
    *,
    addend: Array | None = None,
    activation: Activation | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Array | None = None,
    out_dtype: Any = None,
    fast_accumulation: bool = False,
    device: str | None = None,
) -> Array:
    """`activation(alpha * x @ weight.T + beta * addend + bias)`, accumulated in float32 and rounded once.

    `x` has the shape (..., in), `weight` (out, in), `bias` (out,) and the result (..., out). The weight is dense,
    sparse or quantised, and on the CPU a 16-bit weight also takes a float32 `x`. An int8 or fp8 weight also takes a
    `Quantized` of its own type. The other arguments are those of `matmul`.
    """
    weight = as_operand(weight)
    if type(weight) is QuantizedMatrix:
        epilogue = bias, addend, activation, alpha, beta
        return cast(Array, _multiply_quantized(ROW, x, weight, epilogue, out, out_dtype, fast_accumulation, device))
    framework = framework_of(x, "x")
    dense: Any = x
    factor, rows, device = _lend_factor(framework, weight, "weight", device)
    shape = [*dense.shape]
    if not shape:
        raise ValueError("x must have at least one dimension")
    shape[-1] = rows
    result: Array = make_result(framework, x, weight, shape, out, out_dtype)
    arrays = framework.lend(framework.as_rows(x), "x"), factor, *lend_terms(framework, result, out, bias, addend)
    _core.linear(*arrays, activation, *as_scales(alpha, beta), device, partial(framework.lend_workspace, x))
    return result


def _rank(factor: Any) -> int:
    """What is no array counts as a matrix, whose checks then name it."""
    return len(getattr(factor, "shape", (0, 0)))


def _is_broadcast(addend: Any, a: Any, b: Any) -> bool:
    """For factors that are matrices. What is no array is left to their checks."""
    return all(hasattr(array, "shape") for array in (addend, a, b)) and addend.shape != (a.shape[0], b.shape[1])


def _multiply_arrays(
    a: Any,
    b: Any,
    epilogue: tuple[Any, Any, Activation | None, float, float],
    out: Any,
    out_dtype: Any,
    device: str | None,
) -> Any:
    """`matmul` with leading dimensions or vectors."""
    framework = framework_of(b, "b")
    left, device = lend_packed(a, device) if isinstance(a, PackedMatrix) else (framework.lend(a, "a"), device)
    right = framework.lend(b, "b")
    # Shapes that do not broadcast give some shape here, and are refused by the library.
    pairs = itertools.zip_longest(a.shape[:-2][::-1], b.shape[:-2][::-1], fillvalue=1)
    shape = [second if first == 1 else first for first, second in pairs][::-1]
    shape += [*a.shape[-2:-1], *b.shape[1:][-1:]]
    result = make_result(framework, b, a, shape, out, out_dtype)
    if out is not None:
        result = framework.stand_in(out, [right] if isinstance(a, PackedMatrix) else [left, right], b)
    bias, addend, activation, alpha, beta = epilogue
    terms = (
        None if term is None else framework.lend(term, name) for term, name in ((bias, "bias"), (addend, "addend"))
    )
    arrays = left, right, framework.describe(result), next(terms), next(terms)
    _core.batched_matmul(*arrays, activation, *as_scales(alpha, beta), device, partial(framework.lend_workspace, b))
    return deliver(result, out)


def _multiply_quantized(
    token: Block,
    tokens: Any,
    weight: QuantizedMatrix,
    epilogue: tuple[Any, Any, Activation | None, float, float],
    out: Any,
    out_dtype: Any,
    fast_accumulation: bool,
    device: str | None,
) -> Any:
    """`linear` if each token is a row, and `matmul` if it is a column."""
    multiply = _core.quantized_linear if token is ROW else _core.quantized_matmul
    framework, array, out_dtype = inspect_tokens(tokens, "x" if token is ROW else "b", out, out_dtype)
    factor, rows, device = _lend_factor(framework, weight, "weight", device)
    lent, scaling = lend_tokens(framework, token, tokens, device)
    shape = (*array.shape[:-1], rows) if token is ROW else (rows, array.shape[1])
    result = make_result(framework, array, weight, shape, out, out_dtype)
    bias, addend, activation, alpha, beta = epilogue
    arrays = lent, scaling, factor, *lend_terms(framework, result, out, bias, addend)
    allocate = partial(framework.lend_workspace, array)
    multiply(*arrays, activation, *as_scales(alpha, beta), bool(fast_accumulation), device, allocate)
    return result


def inspect_tokens(tokens: Any, name: str, out: Any, out_dtype: Any) -> tuple[Framework, Any, Any]:
    """Their framework, their array of floats or codes, and `out_dtype` with the default that codes need."""
    if not isinstance(tokens, Quantized):
        return framework_of(tokens, name), tokens, out_dtype
    is_unset = out is None and out_dtype is None
    return framework_of(tokens.codes, name), tokens.codes, tokens._float_dtype if is_unset else out_dtype


def lend_tokens(framework: Framework, token: Block, tokens: Any, device: str | None) -> tuple[object, object]:
    """Floats and None, or codes and their scaling. Each token is a row or a column."""
    name = "x" if token is ROW else "b"
    if token is COLUMN:
        check_matrix(tokens, name)
    elif not tokens.shape:
        raise ValueError("x must have at least one dimension")
    if isinstance(tokens, Quantized):
        if token is COLUMN and tokens._scaling.block == ROW and tokens.shape[0] > 1:
            raise ValueError("b is quantised by row, but its tokens are its columns: pass quantize(b.T, ...).T")
        return tokens._lend(framework, framework.lend, tokens._token_scaling(token, device))
    if tokens.itemsize == 1:
        raise TypeError(f"{name} is {tokens.dtype}, but codes need their scales: pass floats, or a Quantized")
    return framework.lend(framework.as_rows(tokens), name), None


def as_scales(alpha: float, beta: float) -> tuple[float, float]:
    if type(alpha) is type(beta) is float:
        return alpha, beta
    return as_number(alpha, "alpha"), as_number(beta, "beta")


def _lend_factor(framework: Framework, factor: Any, name: str, device: str | None) -> tuple[Any, int, str | None]:
    """Also gives its rows, and the device of the call."""
    if not isinstance(factor, PackedMatrix):
        lent = framework.lend(factor, name)
        check_matrix(factor, name)
        return lent, factor.shape[0], device
    if type(factor) is MatrixStack:
        raise ValueError(f"{name} must be a matrix, but is a stack of {len(factor)}: call grouped_linear, or index it")
    lent, device = lend_packed(factor, device)
    return lent, factor._shape[0], device


def lend_packed(factor: PackedMatrix, device: str | None) -> tuple[Any, str | None]:
    """Also gives the device of the call: a packed matrix on an emulator takes the host arrays along."""
    if device is None:
        device = factor._device if factor._device.startswith("emulator") else None
    elif memory_of(device) == memory_of(factor._device):
        factor = factor.to(device)
    return factor._view, device


def make_result(framework: Framework, dense: Any, factor: Any, shape: Sequence[int], out: Any, out_dtype: Any) -> Any:
    dtype = None if out_dtype is None else framework.dtype(out_dtype)
    if out is None:
        if dtype is None:
            dtype = factor.dtype if not isinstance(factor, PackedMatrix) and factor.itemsize == 4 else dense.dtype
        return framework.empty(dense, shape, dtype)
    framework.check_shape(out, "out", tuple(shape))
    if dtype is not None and dtype != out.dtype:
        raise TypeError(f"out is {out.dtype}, but out_dtype is {dtype}: leave out one of them")
    return out


def lend_terms(framework: Framework, result: Any, out: Any, bias: Any, addend: Any) -> tuple[object, object, object]:
    """The result, the bias and the addend."""
    if addend is not None:
        framework.check_shape(addend, "addend", result.shape)
        addend = framework.lend(framework.as_rows(addend), "addend")
    if getattr(bias, "ndim", 0) > 2:
        _check_leading_shape(tuple(bias.shape), tuple(result.shape))
    lent = framework.describe(result) if out is None else framework.lend_output(out, "out")
    return lent, None if bias is None else framework.lend(bias, "bias"), addend


def _check_leading_shape(bias: tuple[int, ...], result: tuple[int, ...]) -> None:
    """The library sees these dimensions as one, so it could not tell (3, 2) from (2, 3)."""
    leading = (1,) * (len(result) - len(bias)) + bias[:-1]
    if leading != result[:-1] and set(leading) != {1}:
        raise ValueError(f"bias has the shape {bias}, but the result has {result}")
