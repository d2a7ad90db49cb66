"""Pruning, and the packed 2:4 matrix."""

from __future__ import annotations

import functools
from typing import Any

from . import _core
from ._devices import find_device
from ._frameworks import Array, check_matrix, framework_of, is_compressed_weight
from ._matrix import PackedMatrix
from ._stack import is_stack, stack


class SparseMatrix(PackedMatrix):
    """An immutable 2:4 matrix, packed for one device. `compress` and `load` make one.

    Its bytes are an array of the framework that it was made from. A pickle holds the portable bitmask form.
    """

    __module__ = "halftile"  # Pickles record this name.

    _dtype: Any

    def __init__(self, *arguments: object) -> None:
        raise TypeError("a SparseMatrix is made by halftile.compress or halftile.load")

    @property
    def dtype(self) -> Any:
        """The type of the values, as the framework's own object."""
        return self._dtype

    def to(self, device: object) -> SparseMatrix:
        """This matrix on another device, given by its name or as a `torch.device`.

        NumPy has no GPU arrays, so on a GPU its matrices become CuPy's, or PyTorch's if CuPy is not installed.
        """
        name = find_device(device, self._framework)
        if name == self._device:
            return self
        framework = self._framework_on(name)
        values, bitmask = (self._move(part, framework, name) for part in self._to_bitmask())
        moved = pack(values, bitmask, self._shape[1], name)
        moved._transposed = self._transposed
        return moved

    def to_dense(self) -> Any:
        """A new dense array with the same values."""
        dense = self._framework.empty(self._packed, self._shape, self._dtype)
        _core.decompress(self._view, self._framework.lend(dense, "the result"), None)
        return dense

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={self._shape}, dtype={self._dtype}, device={self._device!r})"

    def __getstate__(self) -> dict[str, Any]:
        values, bitmask = self._to_bitmask()
        state = {"compressed": values, "bitmask": bitmask, "shape": self._shape}
        return state | {"emulator": self._emulator, "transposed": self._transposed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(pack(state["compressed"], state["bitmask"], state["shape"][1], state["emulator"])))
        self._transposed = state.get("transposed", False)

    @functools.cached_property
    def _view(self) -> _core.Sparse:
        framework = self._framework
        return _core.Sparse(
            framework.describe(self._packed), framework.dtype_name(self._dtype), *self._shape, self._device
        )

    def _to_bitmask(self) -> tuple[Any, Any]:
        framework = self._framework
        values_shape, bitmask_shape = bitmask_shapes(*self._shape)
        values = framework.empty(self._packed, values_shape, self._dtype)
        bitmask = framework.empty(self._packed, bitmask_shape, self._packed.dtype)
        _core.decompress(self._view, framework.describe(values), framework.describe(bitmask))
        return values, bitmask


def wrap(packed: Any, shape: tuple[int, int], dtype: Any, device: str) -> SparseMatrix:
    """The matrix whose packed bytes these are."""
    matrix = SparseMatrix.__new__(SparseMatrix)
    matrix._framework = framework_of(packed, "the packed matrix")
    matrix._packed, matrix._shape, matrix._dtype, matrix._device = packed, shape, dtype, device
    return matrix


def as_operand(array: Any, transposed_too: bool = False) -> Any:
    """A layer's weight as a matrix on the same bytes, for one call. Anything else stays as it is."""
    matrix = array._as_matrix() if type(array) is not SparseMatrix and is_compressed_weight(array) else None
    return matrix if matrix is not None and (transposed_too or not matrix._transposed) else array


def bitmask_shapes(rows: int, cols: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The shapes of the kept values and of the bitmask."""
    return (rows, (cols + 3) // 4 * 2), (rows, (cols + 7) // 8)


def pack(values: Any, bitmask: Any, cols: int, device: object = None) -> SparseMatrix:
    """Packs the bitmask form, or a dense matrix if `bitmask` is None."""
    framework = framework_of(values, "weight")
    lent = framework.lend(values, "weight"), None if bitmask is None else framework.lend(bitmask, "bitmask")
    name = find_device(framework.device(values) if device is None else device)
    size = _core.packed_bytes(values.shape[0], cols, framework.dtype_name(values.dtype), name)
    packed = framework.empty_bytes(values, size)
    _core.compress(*lent, cols, framework.describe(packed), name)
    return wrap(packed, (values.shape[0], cols), values.dtype, name)


def prune(weight: Array, importance: Array | None = None, *, device: str | None = None) -> Array:
    """A copy of a matrix, or a stack of them, with all but the two most important of each four in a row set to zero.

    Importance is the magnitude, or else the value in `importance`, which has the same shape. The lower column wins a
    tie. `device` names an emulator that is to run this on host arrays.
    """
    framework = framework_of(weight, "weight")
    source: Any = weight
    if len(source.shape) != 3:
        check_matrix(source, "weight")
    lent = framework.lend(framework.as_rows(source), "weight")
    scores = None
    if importance is not None:
        framework.check_shape(importance, "importance", source.shape)
        scores = framework.lend(framework.as_rows(importance), "importance")
    result: Array = framework.empty(source, source.shape, source.dtype)
    _core.prune(lent, framework.describe(result), scores, device)
    return result


def compress(weight: Any, *, device: str | None = None) -> Any:
    """Packs a 2:4 matrix as a `SparseMatrix`, without changing a value.

    An (experts, out, in) array, or a list of matrices, gives a `MatrixStack`.

    Raises ValueError, naming the row and columns, if an aligned group of four holds more than two non-zeros. On a GPU
    it synchronises, to report that. `device` names an emulator that is to hold the result.
    """
    if is_stack(weight):
        return stack(len(weight), lambda index: compress(weight[index], device=device))
    framework_of(weight, "weight")
    check_matrix(weight, "weight")
    return pack(weight, None, weight.shape[1], device)
