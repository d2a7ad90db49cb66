"""Layers of several weights that run as one kernel: experts, and a gate."""

from functools import partial
from typing import Any

from . import _core
from ._frameworks import Framework
from ._matrix import PackedMatrix
from ._products import Activation, as_scales, inspect_tokens, lend_packed, lend_terms, lend_tokens, make_result
from ._quantized import ROW
from ._sparse import as_operand


def grouped_linear(
    x: Any,
    weights: Any,
    offsets: Any,
    bias: Any = None,
    *,
    addend: Any = None,
    activation: Activation | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    out: Any = None,
    out_dtype: Any = None,
    fast_accumulation: bool = False,
    device: str | None = None,
) -> Any:
    """`linear` of each group of rows with its own expert's weight. The other arguments are those of `linear`.

    Args:
        x: (rows, in), sorted by expert.
        weights: (experts, out, in): a dense array, or a `MatrixStack` from `compress` or `prepack`.
        offsets: int32 on the device of `x`: for each expert, its last row plus one. The host never reads them on a
            GPU, so a graph can be replayed with others. One that falls counts as the largest before it, and one past
            the end as the end. The rows after the last group are zero.
        bias: (experts, out), or (out,) for all.
    """
    if offsets is None:
        raise TypeError("offsets must be an int32 array, but is None")
    epilogue = bias, addend, activation, alpha, beta
    return _run(x, {"weights": weights}, offsets, epilogue, out, out_dtype, fast_accumulation, device)


def gated_linear(
    x: Any,
    gate: Any,
    up: Any,
    activation: Activation | None = "silu",
    *,
    offsets: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    fast_accumulation: bool = False,
    device: str | None = None,
) -> Any:
    """`activation(x @ gate.T) * (x @ up.T)` in one kernel, computed in float32 and rounded once.

    `gate` and `up` have one shape and format, and if dense the same strides. With `offsets`, both are stacks of experts
    as in `grouped_linear`. The other arguments mean what they do in `linear`. There is no bias, addend or alpha.
    """
    epilogue = None, None, activation, 1.0, 1.0
    return _run(x, {"gate": gate, "up": up}, offsets, epilogue, out, out_dtype, fast_accumulation, device)


def _run(
    x: Any,
    named: dict[str, Any],
    offsets: Any,
    epilogue: tuple[Any, Any, Activation | None, float, float],
    out: Any,
    out_dtype: Any,
    fast_accumulation: bool,
    device: str | None,
) -> Any:
    framework, array, out_dtype = inspect_tokens(x, "x", out, out_dtype)
    weights = {name: as_operand(weight) for name, weight in named.items()}
    lent = []
    for name, weight in weights.items():
        view, device = _lend_weights(framework, weight, name, offsets is not None, device)
        lent.append(view)
    first = next(iter(weights.values()))
    tokens = lend_tokens(framework, ROW, x, device)
    result = make_result(framework, array, first, (*array.shape[:-1], first.shape[-2]), out, out_dtype)
    bias, addend, activation, alpha, beta = epilogue
    if getattr(bias, "ndim", 0) > 2:
        raise ValueError(f"bias must be (experts, out) or (out,), but has the shape {tuple(bias.shape)}")
    layer = lent[0], lent[1] if len(lent) > 1 else None, None if offsets is None else framework.lend(offsets, "offsets")
    terms = lend_terms(framework, result, out, bias, addend)
    allocate = partial(framework.lend_workspace, array)
    _core.layer(*tokens, *layer, *terms, activation, *as_scales(alpha, beta), bool(fast_accumulation), device, allocate)
    return result


def _lend_weights(
    framework: Framework, weight: Any, name: str, is_grouped: bool, device: str | None
) -> tuple[object, str | None]:
    """Also gives the device of the call."""
    if isinstance(weight, list | tuple):
        raise TypeError(f"{name} is a {type(weight).__name__}: stack the arrays, or give them to compress or prepack")
    lent = lend_packed(weight, device) if isinstance(weight, PackedMatrix) else (framework.lend(weight, name), device)
    if len(weight.shape) != 2 + is_grouped:
        wanted = "(experts, out, in)" if is_grouped else "(out, in), or come with offsets"
        raise ValueError(f"{name} must be {wanted}, but has the shape {tuple(weight.shape)}")
    return lent
