"""safetensors checkpoints, with 2:4 matrices in the `sparse-24-bitmask` form."""

import os
from collections.abc import Mapping
from typing import Any, Literal

from . import _core
from ._devices import find_device
from ._frameworks import Framework, find_framework, framework_of, memory_of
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


def load(
    path: str | os.PathLike[str], *, framework: Literal["numpy", "torch", "cupy"] = "numpy", device: str = "cpu"
) -> dict[str, Any]:
    """Reads a safetensors file or a model folder, sharded or not, as arrays of a framework on a device.

    A tensor in the bitmask form becomes a `SparseMatrix` of shape (out, in), under the name of its dense weight.
    Raises ValueError for a damaged or quantised checkpoint, and OSError for one that cannot be read.
    """
    chosen = find_framework(framework)
    name = find_device(device, chosen)
    reader = _core.Reader(path)
    tensors = {}
    for info in reader.tensors():
        tensor, bitmask = read(reader, info, chosen, memory_of(name))
        if info.sparse:
            tensor = pack(tensor, bitmask, info.shape[1], name)
            tensor._transposed = info.transposed
        tensors[info.name] = tensor
    return tensors


def read(reader: _core.Reader, info: _core.TensorInfo, framework: Framework, device: str) -> tuple[Any, Any]:
    """A dense tensor and None, or the kept values of a sparse one and its bitmask."""
    if info.dtype not in DTYPES:
        raise ValueError(f"tensor {info.name!r} is {info.dtype}, for which {framework.name} has no type")
    data, bitmask = reader.read(info.name)
    if not info.sparse:
        return framework.from_bytes(data, DTYPES[info.dtype], info.shape, device), None
    values_shape, bitmask_shape = bitmask_shapes(*info.shape)
    values = framework.from_bytes(data, DTYPES[info.dtype], values_shape, device)
    return values, framework.from_bytes(bitmask, "uint8", bitmask_shape, device)


def save(tensors: Mapping[str, Any], path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Writes arrays and sparse matrices from any device to one safetensors file.

    The file appears only once it is whole. An existing one is refused unless `overwrite` is set.
    """
    tensors = {name: as_operand(tensor, transposed_too=True) for name, tensor in tensors.items()}
    writer = _core.Writer(path, [_describe(name, tensor) for name, tensor in tensors.items()], overwrite)
    try:
        for name, tensor in tensors.items():
            if isinstance(tensor, SparseMatrix):
                writer.write_sparse(name, tensor._view)
            else:
                writer.write_dense(name, framework_of(tensor, name).to_bytes(tensor))
        writer.commit()
    finally:
        del writer  # Removes an unfinished file now: a traceback would keep the writer alive.


def _describe(name: object, tensor: Any) -> _core.TensorInfo:
    if not isinstance(name, str):
        raise TypeError(f"a tensor's name must be a string, but is {name!r}")
    sparse = isinstance(tensor, SparseMatrix)
    framework = tensor._framework if sparse else framework_of(tensor, f"tensor {name!r}")
    dtype = framework.dtype_name(tensor.dtype)
    if dtype not in _SPELLINGS:
        raise TypeError(f"tensor {name!r} is {dtype}, which safetensors cannot hold: convert it")
    return _core.TensorInfo(name, _SPELLINGS[dtype], tuple(tensor.shape), sparse, sparse and tensor._transposed)
