"""Packed matrices of one shape and format in one array: the experts of a mixture."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from . import _core
from ._devices import find_device
from ._matrix import PackedMatrix

#: Each matrix starts on a cache line.
ALIGNMENT = 128


class MatrixStack(PackedMatrix):
    """An immutable (experts, out, in) stack, packed for one device. `compress` and `prepack` make one.

    `stack[i]` is a `SparseMatrix` or a `QuantizedMatrix` on the same bytes.
    """

    __module__ = "halftile"  # Pickles record this name.
    _HINT = "it can only be weights for grouped_linear or gated_linear, or a in matmul; stack[i] is one of its matrices"

    _first: Any
    _count: int
    _stride: int

    def __init__(self, *arguments: object) -> None:
        raise TypeError("a MatrixStack is made by halftile.compress or halftile.prepack")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._count, *self._shape

    @property
    def dtype(self) -> Any:
        """That of each matrix."""
        return self._first.dtype

    @property
    def sparse(self) -> bool:
        """Whether it is packed as 2:4."""
        return bool(getattr(self._first, "sparse", True))

    @property
    def granularity(self) -> Any:
        """That of each quantised matrix."""
        return self._first.granularity

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Any:
        if not hasattr(index, "__index__"):
            raise TypeError(f"a stack is indexed by one integer, but got {index!r}")
        index = operator.index(index)
        if not -self._count <= index < self._count:
            raise IndexError(f"a stack of {self._count} has no matrix {index}")
        return self._first._on(self._packed[index % self._count * self._stride :][: self._first.nbytes])

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self._count))

    def to(self, device: object) -> MatrixStack:
        """This stack on another device, as its matrices move."""
        name = find_device(device, self._framework)
        return self if name == self._device else stack(self._count, lambda index: self[index].to(name))

    def to_dense(self, *dtype: Any) -> Any:
        """A new array of the values. A quantised stack takes their type, as its matrices do."""
        dense = None
        for index, matrix in enumerate(self):
            values = matrix.to_dense(*dtype)
            if dense is None:
                dense = self._framework.empty(values, self.shape, values.dtype)
            dense[index] = values
        return dense

    def __repr__(self) -> str:
        return f"MatrixStack({self._count} x {self._first!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {"matrices": list(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(stack(len(state["matrices"]), state["matrices"].__getitem__)))

    @functools.cached_property
    def _view(self) -> _core.Stack:
        return _core.Stack(self._first._view, self._count, self._stride)


def is_stack(weights: Any) -> bool:
    """Whether an argument of `compress` or `prepack` holds several weights."""
    return isinstance(weights, list | tuple) or len(getattr(weights, "shape", ())) == 3


def stack(count: int, make: Callable[[int], PackedMatrix]) -> MatrixStack:
    """Gathers the matrices as `make` gives them, so that only one is held twice."""
    if count == 0:
        raise ValueError("a stack needs at least one weight")
    result = MatrixStack.__new__(MatrixStack)
    for index in range(count):
        try:
            matrix = make(index)
        except ValueError as error:
            raise ValueError(f"in weight {index} of the stack, {error}") from None
        if isinstance(matrix, MatrixStack):
            raise ValueError(f"weight {index} of the stack must be a matrix, but has the shape {matrix.shape}")
        if index == 0:
            result._framework, result._shape, result._device = matrix._framework, matrix._shape, matrix._device
            result._count, result._stride = count, -(-matrix.nbytes // ALIGNMENT) * ALIGNMENT
            result._packed = matrix._framework.empty_bytes(matrix._packed, count * result._stride)
            result._first = matrix._on(result._packed[: matrix.nbytes])
        elif _form(matrix) != _form(result._first):
            raise ValueError(f"weight {index} is {_form(matrix)}, but the first of the stack is {_form(result._first)}")
        elif getattr(matrix, "_float_dtype", None) != getattr(result._first, "_float_dtype", None):
            result._first._float_dtype = "float32"  # It holds the values of every weight.
        result._packed[index * result._stride :][: matrix.nbytes] = matrix._packed
    result._framework.synchronize(result._packed)  # It is immutable, so any stream may use it at once.
    return result


def _form(matrix: Any) -> str:
    """All in which the matrices of a stack must agree."""
    text = f"{matrix!r} from {matrix._framework.name}"
    if scheme := getattr(matrix, "_scheme", None):
        text += f", with {scheme.scale_dtype} scales and {'' if scheme.zero_points else 'no '}zero points"
    return text
