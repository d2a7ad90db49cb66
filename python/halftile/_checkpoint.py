"""safetensors checkpoints, with 2:4 and quantised matrices in the forms of compressed-tensors."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from . import _core
from ._devices import find_device
from ._frameworks import Framework, find_framework, framework_of, memory_of
from ._prepacked import QuantizedMatrix, Scheme, prepack
from ._quantized import CodeType, Quantized, name_granularity, scales_shape
from ._sparse import SparseMatrix, as_operand, bitmask_shapes, pack

DTYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_SPELLINGS = {dtype: spelling for spelling, dtype in DTYPES.items()}
_SCALES = (".weight_scale", ".weight_scale_inv")


class StoredInputs(NamedTuple):
    """How a layer quantises its input: `InputQuantization` in C++."""

    dtype: CodeType
    block_rows: int
    block_cols: int
    zero_points: bool
    scale: float | None  # None if each input gets its own.
    zero_point: int


def load(
    path: str | os.PathLike[str], *, framework: Literal["numpy", "torch", "cupy"] = "numpy", device: str = "cpu"
) -> dict[str, Any]:
    """Reads a safetensors file or a model folder, sharded or not, as arrays of a framework on a device.

    A tensor in the bitmask form becomes a `SparseMatrix` of shape (out, in), under the name of its dense weight. A
    quantised one becomes a `QuantizedMatrix` likewise, packed as 2:4 if its values are. If its layer has a static scale
    for inputs, that is the array `LAYER.input_scale`, with `LAYER.input_zero_point` if it has one.
    Codes that no config describes are plain arrays, with a warning.

    Raises ValueError for a checkpoint that is damaged or that halftile cannot run, and OSError for one that cannot be
    read.
    """
    chosen = find_framework(framework)
    name = find_device(device, chosen)
    reader = _core.Reader(path)
    if fault := find_undescribed_codes(reader, path):
        warnings.warn(f"{fault}. They are loaded as they are stored, without their scales applied", stacklevel=2)
    tensors = {}
    for info in reader.tensors():
        tensor: Any
        if info.scheme:
            with naming(info):
                tensor = prepack(read_quantized(reader, info, chosen, memory_of(name)), device=name)
        else:
            tensor, bitmask = read(reader, info, chosen, memory_of(name))
            tensor = pack(tensor, bitmask, info.shape[1], name) if info.sparse else tensor
        if info.transposed:
            tensor._transposed = True
        tensors[info.name] = tensor
        tensors.update(_static_inputs(info, chosen, memory_of(name)))
    return tensors


def find_undescribed_codes(reader: _core.Reader, path: str | os.PathLike[str]) -> str | None:
    """A message, if the checkpoint has codes without the config that gives them their meaning."""
    tensors = reader.tensors()
    scaled = {info.name.removesuffix("_inv") for info in tensors if info.name.endswith(_SCALES)}
    for info in tensors:
        may_be_codes = not info.scheme and info.dtype.startswith(("I8", "U8", "I32", "F8"))
        if may_be_codes and (f"{info.name}_scale" in scaled or info.name.endswith((".weight_packed", ".qweight"))):
            return f"{os.fspath(path)}: tensor {info.name!r} holds quantised codes, " + (
                "but no config.json has their quantization_config; restore that, or save the model again"
                if os.path.isdir(path)
                else "which only its model's config.json describes; name the model's folder"
            )
    return None


@contextlib.contextmanager
def naming(info: _core.TensorInfo) -> Iterator[None]:
    """Says which tensor an error is about, unless it does so itself."""
    try:
        yield
    except ValueError as error:
        raise ValueError(str(error) if info.name in str(error) else f"tensor {info.name!r}: {error}") from None


def _static_inputs(info: _core.TensorInfo, framework: Framework, device: str) -> Iterator[tuple[str, Any]]:
    inputs = StoredInputs(*info.inputs) if info.inputs else None
    if inputs is None or inputs.scale is None:
        return
    parts = [("input_scale", inputs.scale, "float32"), ("input_zero_point", inputs.zero_point, "int8")]
    for suffix, value, dtype in parts[: 1 + inputs.zero_points]:
        array = framework.from_bytes(np.array([value], dtype).view(np.uint8), dtype, (1,), device)
        yield f"{info.name.removesuffix('.weight')}.{suffix}", array


def read_quantized(reader: _core.Reader, info: _core.TensorInfo, framework: Framework, device: str) -> Quantized:
    assert info.scheme
    scheme, shape = Scheme(*info.scheme), tuple(info.shape)
    codes, _, scales, zero_points = reader.read(info.name)
    blocks = scales_shape(shape, scheme.block)
    result = Quantized(
        framework.from_bytes(codes, "uint8" if scheme.dtype == "fp8" else "int8", shape, device),
        framework.from_bytes(scales, scheme.scale_dtype, blocks, device),
        framework.from_bytes(zero_points, "int8", blocks, device) if scheme.zero_points else None,
        dtype=scheme.dtype,
        granularity=name_granularity(scheme.block, shape),
    )
    result._float_dtype = scheme.scale_dtype
    return result


def read(reader: _core.Reader, info: _core.TensorInfo, framework: Framework, device: str) -> tuple[Any, Any]:
    """A dense tensor and None, or the kept values of a sparse one and its bitmask."""
    if info.dtype not in DTYPES:
        raise ValueError(f"tensor {info.name!r} is {info.dtype}, for which {framework.name} has no type")
    data, bitmask, *_ = reader.read(info.name)
    if not info.sparse:
        return framework.from_bytes(data, DTYPES[info.dtype], info.shape, device), None
    values_shape, bitmask_shape = bitmask_shapes(*info.shape)
    values = framework.from_bytes(data, DTYPES[info.dtype], values_shape, device)
    return values, framework.from_bytes(bitmask, "uint8", bitmask_shape, device)


def save(tensors: Mapping[str, Any], path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes arrays, and sparse and quantised matrices, from any device to one safetensors file.

    The file appears only once it is whole. An existing one is refused unless `overwrite` is set.
    """
    tensors = {name: as_operand(tensor, transposed_too=True) for name, tensor in tensors.items()}
    writer = _core.Writer(path, [_describe(name, tensor) for name, tensor in tensors.items()], overwrite)
    try:
        for name, tensor in tensors.items():
            if isinstance(tensor, SparseMatrix):
                writer.write_sparse(name, tensor._view)
            elif isinstance(tensor, QuantizedMatrix):
                writer.write_quantized(name, tensor._view)
            else:
                writer.write_dense(name, framework_of(tensor, name).to_bytes(tensor))
        writer.commit()
    finally:
        del writer  # Removes an unfinished file now: a traceback would keep the writer alive.


def describe_quantized(
    name: str, shape: tuple[int, ...], scheme: Scheme, inputs: StoredInputs | None = None, transposed: bool = False
) -> _core.TensorInfo:
    codes = "F8_E4M3" if scheme.dtype == "fp8" else "I8"
    return _core.TensorInfo(name, codes, shape, False, transposed, scheme._replace(sparse=False), inputs)


def _describe(name: object, tensor: Any) -> _core.TensorInfo:
    if not isinstance(name, str):
        raise TypeError(f"a tensor's name must be a string, but is {name!r}")
    if isinstance(tensor, QuantizedMatrix):
        return describe_quantized(name, tensor.shape, tensor._scheme, transposed=tensor._transposed)
    sparse = isinstance(tensor, SparseMatrix)
    framework = tensor._framework if sparse else framework_of(tensor, f"tensor {name!r}")
    dtype = framework.dtype_name(tensor.dtype)
    if dtype not in _SPELLINGS:
        raise TypeError(f"tensor {name!r} is {dtype}, which safetensors cannot hold: convert it")
    return _core.TensorInfo(name, _SPELLINGS[dtype], tuple(tensor.shape), sparse, sparse and tensor._transposed)
