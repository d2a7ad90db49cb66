"""The bitmask form of a 2:4 matrix, in any floating-point type: the kept values, and one bit for each column."""

import torch
from torch import Tensor

from .._sparse import bitmask_shapes, pack


def check(values: Tensor, bitmask: Tensor, cols: int) -> None:
    """Raises ValueError unless the bitmask is 2:4."""
    pack(_pattern(values), bitmask.to(_packing_device(values)), cols)


def find(dense: Tensor) -> Tensor:
    """The bitmask of a dense matrix. Raises ValueError unless that is 2:4."""
    bitmask: Tensor = pack(_pattern(dense), None, dense.shape[1])._to_bitmask()[1]
    return bitmask.to(dense.device)


def gather(dense: Tensor, bitmask: Tensor) -> Tensor:
    """The kept values."""
    rows, cols = dense.shape
    return torch.nn.functional.pad(dense, (0, -cols % 4))[_kept(bitmask, cols)].view(bitmask_shapes(rows, cols)[0])


def scatter(values: Tensor, bitmask: Tensor, cols: int) -> Tensor:
    """The dense matrix."""
    kept = _kept(bitmask, cols)
    return values.new_zeros(kept.shape).masked_scatter_(kept, values)[:, :cols].contiguous()


def _kept(bitmask: Tensor, cols: int) -> Tensor:
    """One boolean for each column, up to the end of the last group."""
    bits = bitmask.unsqueeze(-1) >> torch.arange(8, dtype=torch.uint8, device=bitmask.device) & 1
    return bits.flatten(1)[:, : cols + -cols % 4].bool()


def _pattern(matrix: Tensor) -> Tensor:
    """Ones for the non-zeros, in a type and on a device that the library packs."""
    return (matrix != 0).to(_packing_device(matrix), torch.bfloat16)


def _packing_device(tensor: Tensor) -> torch.device:
    return tensor.device if tensor.is_cuda else torch.device("cpu")
