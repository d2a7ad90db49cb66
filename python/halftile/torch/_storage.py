"""A layer's weight as one tensor of bytes.

Where the kernels multiply the type, these are the device's packed bytes. Elsewhere, as for float32 on a GPU or on the
meta device, they are the kept values followed by the bitmask, so that `.to()` works in any order and loses nothing.
"""

import torch
from torch import Tensor

from .._frameworks import find_framework
from .._sparse import SparseMatrix, bitmask_shapes, pack, wrap

FRAMEWORK = find_framework("torch")


def has_kernel(dtype: torch.dtype, device: torch.device) -> bool:
    if dtype == torch.float32:
        return device.type == "cpu"
    return dtype in (torch.float16, torch.bfloat16) and device.type in ("cpu", "cuda")


def as_matrix(packed: Tensor, dtype: torch.dtype, rows: int, cols: int) -> SparseMatrix:
    return wrap(packed, (rows, cols), dtype, FRAMEWORK.device(packed))


def from_bitmask(values: Tensor, bitmask: Tensor, cols: int) -> Tensor:
    """Raises ValueError if the bitmask is not 2:4."""
    if has_kernel(values.dtype, values.device):
        packed: Tensor = pack(values.detach(), bitmask, cols)._packed
        return packed
    if has_kernel(torch.bfloat16, values.device):
        pack(_non_zeros(values), bitmask, cols)
    return torch.cat([values.detach().contiguous().flatten().view(torch.uint8), bitmask.flatten()])


def from_dense(weight: Tensor) -> Tensor:
    """Raises ValueError if the weight is not 2:4."""
    weight = weight.detach()
    cols = weight.shape[1]
    if has_kernel(weight.dtype, weight.device):
        packed: Tensor = pack(weight, None, cols)._packed
        return packed
    pattern, bitmask = pack(_non_zeros(weight), None, cols)._to_bitmask()
    values = torch.nn.functional.pad(weight, (0, -cols % 4))[_kept(bitmask, cols)]
    return from_bitmask(values.view(pattern.shape), bitmask, cols)


def zeros(rows: int, cols: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    values_shape, bitmask_shape = bitmask_shapes(rows, cols)
    bitmask = torch.full(bitmask_shape, 0b0011_0011, dtype=torch.uint8, device=device)
    if 0 < cols % 8 <= 4:
        bitmask[:, -1] = 0b0011
    return from_bitmask(torch.zeros(values_shape, dtype=dtype, device=device), bitmask, cols)


def to_bitmask(packed: Tensor, dtype: torch.dtype, rows: int, cols: int) -> tuple[Tensor, Tensor]:
    """New tensors of the kept values and the bitmask."""
    if has_kernel(dtype, packed.device):
        return as_matrix(packed, dtype, rows, cols)._to_bitmask()
    values_shape, bitmask_shape = bitmask_shapes(rows, cols)
    value_bytes = rows * values_shape[1] * dtype.itemsize
    return packed[:value_bytes].view(dtype).view(values_shape).clone(), packed[value_bytes:].view(bitmask_shape).clone()


def to_dense(packed: Tensor, dtype: torch.dtype, rows: int, cols: int) -> Tensor:
    """A new contiguous matrix. This does not synchronise, so a CUDA graph can hold it."""
    if has_kernel(dtype, packed.device):
        dense: Tensor = as_matrix(packed, dtype, rows, cols).to_dense()
        return dense
    return expand(*to_bitmask(packed, dtype, rows, cols), cols)


def expand(values: Tensor, bitmask: Tensor, cols: int) -> Tensor:
    kept = _kept(bitmask, cols)
    return values.new_zeros(kept.shape).masked_scatter_(kept, values)[:, :cols].contiguous()


def _kept(bitmask: Tensor, cols: int) -> Tensor:
    """One boolean for each column, up to the end of the last group."""
    bits = bitmask.unsqueeze(-1) >> torch.arange(8, dtype=torch.uint8, device=bitmask.device) & 1
    return bits.flatten(1)[:, : cols + -cols % 4].bool()


def _non_zeros(matrix: Tensor) -> Tensor:
    """The same pattern, in a type that every device packs."""
    return (matrix != 0).to(torch.bfloat16)
