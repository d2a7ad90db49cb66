"""2:4-sparse layers for PyTorch 2.10 and later, and the means to put them into a model."""

from ._linear import SparseLinear
from ._parallel import ColumnParallelLinear, RowParallelLinear
from ._pretrained import from_pretrained
from ._sparsify import SparsifyReport, sparsify
from ._weight import CompressedWeight
from ._weight import _restore_weight as _restore_weight  # Pickles record this name.

__all__ = [
    "ColumnParallelLinear",
    "CompressedWeight",
    "RowParallelLinear",
    "SparseLinear",
    "SparsifyReport",
    "from_pretrained",
    "sparsify",
]
