"""Reductions, with the same bits on every device."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from . import _core
from ._frameworks import Array, Framework, deliver, framework_of

Axes: TypeAlias = int | tuple[int, ...] | list[int] | None

_AxisError = getattr(np, "exceptions", np).AxisError  # It moved in NumPy 1.25.


def sum(
    x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None, device: str | None = None
) -> Array:
    """The sum: float64 for float64, float32 for the other floats, and int64 for integers and bool, which wraps.

    Additions follow a fixed tree, so the bits depend on neither the device, the strides nor the threads. An empty sum
    is 0.

    Args:
        x: float64, float32, float16, bfloat16, int64, int32, int8, uint8 or bool.
        axis: The axis or axes to reduce; by default all, which gives an array with no dimensions.
        keepdims: Leaves those axes in the result, with one element each.
        out: Receives the result, and is returned. It has the result's shape and type, and any strides.
        device: An emulator that is to run this on a host array.
    """
    return _reduce(_core.Reduction.sum, x, axis, keepdims, out, device)


def mean(
    x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None, device: str | None = None
) -> Array:
    """The mean: in the type of `x` for floats, and float64 for the others. That of no elements is NaN.

    The arguments are those of `sum`.
    """
    return _reduce(_core.Reduction.mean, x, axis, keepdims, out, device)


def min(
    x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None, device: str | None = None
) -> Array:
    """The least element, or NaN if there is one. The arguments are those of `sum`."""
    return _reduce(_core.Reduction.min, x, axis, keepdims, out, device)


def max(
    x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None, device: str | None = None
) -> Array:
    """The greatest element, or NaN if there is one. The arguments are those of `sum`."""
    return _reduce(_core.Reduction.max, x, axis, keepdims, out, device)


def argmin(
    x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array | None = None, device: str | None = None
) -> Array:
    """The int64 index of the first NaN, else of the first least element. Without an axis it counts row by row."""
    return _reduce(_core.Reduction.argmin, x, _one_axis(axis), keepdims, out, device)


def argmax(
    x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array | None = None, device: str | None = None
) -> Array:
    """The int64 index of the first NaN, else of the first greatest element. Without an axis it counts row by row."""
    return _reduce(_core.Reduction.argmax, x, _one_axis(axis), keepdims, out, device)


def _one_axis(axis: int | None) -> int | None:
    if isinstance(axis, (tuple, list)):
        raise TypeError(f"argmin and argmax take one axis or None, but axis is {axis}")
    return axis


def _reduce(reduction: _core.Reduction, x: Array, axis: Axes, keepdims: bool, out: Any, device: str | None) -> Array:
    source: Any = np.asarray(x) if isinstance(x, np.generic) else x
    framework = framework_of(source, "x")
    lent = framework.lend(source, "x")
    axes = None if axis is None else _checked_axes(axis, source.shape)
    shape = _result_shape(source.shape, axes, keepdims)
    dtype = framework.dtype(_core.result_dtype(reduction, framework.dtype_name(source.dtype)))
    if out is not None:
        _check_out(framework, out, shape, dtype, framework.device(source))
    result = framework.empty(source, shape, dtype) if out is None else framework.stand_in(out, [lent], source)
    _core.reduce(reduction, lent, framework.describe(result), axes, device, partial(framework.lend_workspace, source))
    return cast(Array, deliver(result, out))


def _checked_axes(axis: int | tuple[int, ...] | list[int], shape: Sequence[int]) -> list[int]:
    """Counted from the first. As in NumPy and PyTorch, an array with no dimensions takes 0 or -1 as a lone axis."""
    rank = len(shape)
    if rank == 0 and axis in (0, -1):
        return []
    axes = []
    for one in map(operator.index, axis if isinstance(axis, (tuple, list)) else [axis]):
        if not -rank <= one < rank:
            raise _AxisError(f"x has the shape {tuple(shape)}, which has no axis {one}")
        if one % rank in axes:
            raise ValueError(f"axis {one % rank} is given twice in {axis}")
        axes.append(one % rank)
    return axes


def _result_shape(shape: Sequence[int], axes: list[int] | None, keepdims: bool) -> list[int]:
    if keepdims:
        return [1 if axes is None or i in axes else size for i, size in enumerate(shape)]
    return [] if axes is None else [size for i, size in enumerate(shape) if i not in axes]


def _check_out(framework: Framework, out: Any, shape: list[int], dtype: Any, device: str) -> None:
    framework.check_shape(out, "out", tuple(shape))
    if out.dtype != dtype:
        raise TypeError(f"out must have the type of the result, {dtype}, but is {out.dtype}")
    if framework.device(out) != device:
        raise ValueError(f"out is on {framework.device(out)}, but x is on {device}: move all operands to one device")
