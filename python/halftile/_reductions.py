"""Reductions, with the same bits on every device."""

import operator
from functools import partial
from typing import Any

from . import _core
from ._frameworks import Array, framework_of


def sum(x: Array, axis: int | None = None, *, device: str | None = None) -> Array:
    """The sum of all elements, or along one axis: float32 for floats, and int64 for int32 and uint8.

    Additions follow a fixed tree, so the bits depend on neither the device, the strides nor the threads. An empty sum
    is 0. The result of a whole array has no dimensions. `device` names an emulator that is to run this on a host array.
    """
    return _reduce(_core.Reduction.sum, x, axis, device)


def min(x: Array, axis: int | None = None, *, device: str | None = None) -> Array:
    """The least element, or NaN if there is one. The arguments are those of `sum`."""
    return _reduce(_core.Reduction.min, x, axis, device)


def max(x: Array, axis: int | None = None, *, device: str | None = None) -> Array:
    """The greatest element, or NaN if there is one. The arguments are those of `sum`."""
    return _reduce(_core.Reduction.max, x, axis, device)


def argmin(x: Array, axis: int | None = None, *, device: str | None = None) -> Array:
    """The int64 index of the first NaN, else of the first least element. Without an axis it counts row by row."""
    return _reduce(_core.Reduction.argmin, x, axis, device)


def argmax(x: Array, axis: int | None = None, *, device: str | None = None) -> Array:
    """The int64 index of the first NaN, else of the first greatest element. Without an axis it counts row by row."""
    return _reduce(_core.Reduction.argmax, x, axis, device)


def _reduce(reduction: _core.Reduction, x: Array, axis: int | None, device: str | None) -> Array:
    framework = framework_of(x, "x")
    source: Any = x
    lent = framework.lend(source, "x")
    shape = []
    if axis is not None:
        axis, shape = operator.index(axis), list(source.shape)
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"x has the shape {tuple(shape)}, which has no axis {axis}")
        del shape[axis]
    dtype = framework.dtype(_core.result_dtype(reduction, framework.dtype_name(source.dtype)))
    result: Array = framework.empty(source, shape, dtype)
    allocate = partial(framework.lend_workspace, source)
    _core.reduce(reduction, lent, framework.describe(result), axis, device, allocate)
    return result
