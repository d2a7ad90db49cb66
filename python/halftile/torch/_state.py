"""A compressed weight in a state dict, and the forms from which one is loaded."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .._frameworks import memory_of
from .._prepacked import QuantizedMatrix
from .._sparse import SparseMatrix, bitmask_shapes
from . import _formats, _quantized_format
from ._ops import FRAMEWORK
from ._weight import CompressedWeight

#: The keys that hold a weight in format version 1.
BITMASK_PARTS = ("compressed", "bitmask", "shape")


@dataclass
class _Outline:
    """Of a storage, only its size and what tells it from others. A saver that tries to read it fails."""

    address: int
    count: int

    def data_ptr(self) -> int:
        return self.address

    def nbytes(self) -> int:
        return self.count

    size = nbytes


class _Absent:
    def __get__(self, *_: object) -> Any:
        raise AttributeError


class StateWeight(CompressedWeight):
    """Shares the layer's data, but looks dense to whatever saves it, so that any loader reads the file rightly.

    It is expanded only when it is written, so a saver that works shard by shard never holds the dense model.
    """

    _dense: Tensor | None = None
    # Or huggingface_hub would fill each shard by the size of the packed bytes.
    __tensor_flatten__ = _Absent()

    def requires_grad_(self, mode: bool = True) -> Any:
        """As for a dense tensor. The layer's own weight stays frozen."""
        return Tensor.requires_grad_(self, mode)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # In host memory, as torch.save keeps every tensor until it has seen the last.
        return self._read().to("cpu", copy=True).__reduce_ex__(protocol)

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self.numel() * self.itemsize

    def data_ptr(self) -> Any:
        """safetensors reads the values at this address, so it is that of a dense copy, which lives as long as this."""
        matrix = self._format.expand(self._data)
        if self._dense is None:
            self._dense = matrix.clone() if matrix is self._data else matrix
        else:
            self._dense.copy_(matrix)  # The weight may have changed.
        return self._view_of(self._dense).data_ptr()

    def untyped_storage(self) -> Any:
        """Savers first look at every storage, to find tied weights and to fill shards. That must expand nothing."""
        if self._dense is not None:
            return self._dense.untyped_storage()
        form = self._format
        return _Outline(self._data.data_ptr(), form.rows * form.cols * form.dtype.itemsize)


def _expand_assigned_weight(module: nn.Module, name: str, parameter: nn.Parameter | None) -> nn.Parameter | None:
    """`load_state_dict(assign=True)` makes a dense layer's parameter of a `StateWeight`."""
    if isinstance(parameter, StateWeight):
        return nn.Parameter(parameter.detach().to_dense().contiguous(), parameter.requires_grad)
    return None


nn.modules.module.register_module_parameter_registration_hook(_expand_assigned_weight)  # type: ignore[arg-type]


def from_bitmask_parts(parts: Iterable[Tensor], wanted: tuple[int, int]) -> CompressedWeight:
    values, bitmask, shape = parts
    found = tuple(shape.flatten().tolist()), tuple(values.shape), tuple(bitmask.shape)
    for name, got, expected in zip(
        ("shape", "kept values", "bitmask"), found, (wanted, *bitmask_shapes(*wanted)), strict=True
    ):
        if got != expected:
            raise ValueError(f"its {name} must be {expected}, not {got}")
    return CompressedWeight._wrap(*_formats.from_bitmask(values, bitmask.to(values.device), wanted[1]))


def from_matrix(matrix: SparseMatrix | QuantizedMatrix, dtype: torch.dtype | None = None) -> CompressedWeight:
    """A copy of a matrix of any framework. `dtype` is for a quantised one, whose values can have any."""
    if isinstance(matrix, QuantizedMatrix):
        dtype = dtype or FRAMEWORK.dtype(matrix._float_dtype)
        return CompressedWeight._wrap(*_quantized_format.from_quantized(matrix, dtype))
    values, bitmask = (
        part if isinstance(part, Tensor) else matrix._move(part, FRAMEWORK, memory_of(matrix.device))
        for part in matrix._to_bitmask()
    )
    return CompressedWeight._wrap(*_formats.from_bitmask(values, bitmask, matrix.shape[1]))
