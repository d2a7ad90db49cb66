"""Quantised and 2:4-sparse layers for PyTorch 2.10 and later, and the means to put them into a model."""

from . import _saving as _saving  # It registers a hook.
from ._densify import densify
from ._experts import CompressedExperts
from ._gate import _new_fused as _new_fused  # Pickles record this name.
from ._graphs import enable_cuda_graphs
from ._linear import CompressedLinear, SparseLinear
from ._parallel import ColumnParallelLinear, RowParallelLinear
from ._pretrained import from_pretrained
from ._quantize import quantize
from ._quantized_linear import Activations, QuantizedLinear
from ._report import SparsifyReport
from ._sparsify import sparsify
from ._weight import CompressedWeight
from ._weight import _restore_weight as _restore_weight  # Pickles record this name.

__all__ = [
    "Activations",
    "ColumnParallelLinear",
    "CompressedExperts",
    "CompressedLinear",
    "CompressedWeight",
    "QuantizedLinear",
    "RowParallelLinear",
    "SparseLinear",
    "SparsifyReport",
    "densify",
    "enable_cuda_graphs",
    "from_pretrained",
    "quantize",
    "sparsify",
]
