"""2:4-sparse layers for PyTorch 2.10 and later, and the means to put them into a model."""

from ._linear import SparseLinear
from ._parallel import ColumnParallelLinear, RowParallelLinear
from ._pretrained import from_pretrained
from ._sparsify import SparsifyReport, sparsify

__all__ = [
    "ColumnParallelLinear",
    "RowParallelLinear",
    "SparseLinear",
    "SparsifyReport",
    "from_pretrained",
    "sparsify",
]
