# An `object` is an array as `Framework.lend` gives it. `_Allocate` returns that many bytes in the same form.

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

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

# A `scaling` goes with an array of codes, as `Quantized._lend` gives the two.

_Scheme: TypeAlias = tuple[str, int, int, str, bool, bool]

class Prepacked:
    def __init__(self, packed: object, scheme: _Scheme, rows: int, cols: int, device: str | None) -> None: ...

def prepacked_bytes(rows: int, cols: int, scheme: _Scheme, device: str, /) -> int: ...
def quantize(
    x: object,
    codes: object,
    scaling: object,
    row_scales: object,
    given_scales: bool,
    check_finite: bool,
    device: str | None,
    allocate: _Allocate,
) -> None: ...
def dequantize(codes: object, scaling: object, out: object, device: str | None) -> None: ...
def packs_sparse(codes: object, scaling: object, sparse: bool | None, device: str | None) -> bool: ...
def prepack(codes: object, scaling: object, sparse: bool, packed: object, device: str | None) -> None: ...
def unpack(weight: Prepacked, codes: object, scaling: object, /) -> None: ...
def expand(weight: Prepacked, out: object, /) -> None: ...
def quantized_linear(
    x: object,
    scaling: object,
    weight: Prepacked,
    out: object,
    bias: object,
    addend: object,
    activation: str | None,
    alpha: float,
    beta: float,
    fast_accumulation: bool,
    device: str | None,
    allocate: _Allocate,
) -> None: ...

quantized_matmul = quantized_linear

class Stack:
    def __init__(self, first: Sparse | Prepacked, count: int, stride_bytes: int, /) -> None: ...

def batched_matmul(
    a: object,
    b: object,
    out: object,
    bias: object,
    addend: object,
    activation: str | None,
    alpha: float,
    beta: float,
    device: str | None,
    allocate: _Allocate,
) -> None: ...
def layer(
    x: object,
    scaling: object,
    weights: object,
    up: object,
    offsets: object,
    out: object,
    bias: object,
    addend: object,
    activation: str | None,
    alpha: float,
    beta: float,
    fast_accumulation: bool,
    device: str | None,
    allocate: _Allocate,
) -> None: ...

class Reduction(enum.Enum):
    sum = ...
    min = ...
    max = ...
    argmin = ...
    argmax = ...
    mean = ...

def result_dtype(reduction: Reduction, dtype: str, /) -> str: ...
def is_contiguous_and_apart(out: object, x: object, /) -> bool: ...
def reduce(
    reduction: Reduction, x: object, out: object, axes: list[int] | None, device: str | None, allocate: _Allocate
) -> None: ...
def sad_u8(a: object, b: object, acc: object, out: object, device: str | None, /) -> None: ...
def udot4(a: object, b: object, acc: object, out: object, device: str | None, clamp: bool, /) -> None: ...

sad_hi_u8 = sad_u8
msad_u8 = sad_u8
qsad_pk_u16_u8 = sad_u8
mqsad_pk_u16_u8 = sad_u8
fdot2 = sad_u8
sdot4 = udot4

def cvt_pk_u8_f32(x: object, byte: object, word: object, out: object, device: str | None) -> None: ...
def quantize_u8(x: object, out: object, scale: float, zero_point: int, device: str | None) -> None: ...
def match_blocks(
    current: object,
    reference: object,
    offsets: object,
    costs: object,
    block: int,
    radius: int,
    masked: bool,
    device: str | None,
) -> None: ...

class TensorInfo:
    name: str
    dtype: str
    shape: list[int]
    sparse: bool
    transposed: bool
    scheme: tuple[Any, ...] | None
    inputs: tuple[Any, ...] | None
    def __init__(
        self,
        name: str,
        dtype: str,
        shape: Sequence[int],
        sparse: bool,
        transposed: bool,
        scheme: tuple[Any, ...] | None = None,
        inputs: tuple[Any, ...] | None = None,
    ) -> None: ...

class Reader:
    def __init__(self, path: str | os.PathLike[str], variant: str = "", apply_masks: bool = False) -> None: ...
    def tensors(self) -> list[TensorInfo]: ...
    def read(self, name: str, /) -> tuple[_Bytes, _Bytes, _Bytes, _Bytes]: ...

class Writer:
    def __init__(self, path: str | os.PathLike[str], tensors: Sequence[TensorInfo], overwrite: bool, /) -> None: ...
    def write_dense(self, name: str, data: _Bytes, /) -> None: ...
    def write_sparse(self, name: str, matrix: Sparse, /) -> None: ...
    def write_quantized(self, name: str, weight: Prepacked, /) -> None: ...
    def commit(self) -> None: ...

def quantized_parts(info: TensorInfo, codes: object, scaling: object, /) -> list[tuple[TensorInfo, _Bytes]]: ...
def quantization_config(tensors: Sequence[TensorInfo], /) -> str: ...
