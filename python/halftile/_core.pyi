# An `object` is an array as `Framework.lend` gives it. `_Allocate` returns that many bytes in the same form.

import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Allocate: TypeAlias = Callable[[int], object]
_Bytes: TypeAlias = NDArray[np.uint8]

version: str

def devices() -> list[str]: ...
def find_device(name: str, /) -> str: ...
def find_activation(name: str, /) -> str: ...

class Sparse:
    def __init__(self, packed: object, dtype: str, rows: int, cols: int, device: str | None) -> None: ...

def packed_bytes(rows: int, cols: int, dtype: str, device: str) -> int: ...
def prune(weight: object, out: object, importance: object, device: str | None) -> None: ...
def compress(values: object, bitmask: object, cols: int, packed: object, device: str | None) -> None: ...
def decompress(sparse: Sparse, values: object, bitmask: object) -> None: ...
def linear(
    x: object,
    weight: object,
    out: object,
    bias: object,
    addend: object,
    activation: str | None,
    alpha: float,
    beta: float,
    device: str | None,
    allocate: _Allocate,
) -> None: ...

matmul = linear

class TensorInfo:
    name: str
    dtype: str
    shape: list[int]
    sparse: bool
    transposed: bool
    def __init__(self, name: str, dtype: str, shape: Sequence[int], sparse: bool, transposed: bool, /) -> None: ...

class Reader:
    def __init__(self, path: str | os.PathLike[str], /) -> None: ...
    def tensors(self) -> list[TensorInfo]: ...
    def read(self, name: str, /) -> tuple[_Bytes, _Bytes]: ...

class Writer:
    def __init__(self, path: str | os.PathLike[str], tensors: Sequence[TensorInfo], overwrite: bool, /) -> None: ...
    def write_dense(self, name: str, data: _Bytes, /) -> None: ...
    def write_sparse(self, name: str, matrix: Sparse, /) -> None: ...
    def commit(self) -> None: ...
