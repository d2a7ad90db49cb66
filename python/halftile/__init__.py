"""Quantised, 2:4-sparse and fused matrix kernels for NumPy, PyTorch and CuPy arrays.

An operation runs where its operands are, and returns an array of their framework on their device.
`halftile.torch` has the layers and loaders for PyTorch models.
"""

import importlib as _importlib
import typing as _typing

from . import _core, packed
from ._bytes import match_blocks, quantize_u8
from ._checkpoint import load, save
from ._devices import devices
from ._layers import gated_linear, grouped_linear
from ._prepacked import QuantizedMatrix, prepack
from ._products import linear, matmul
from ._quantized import Quantized, quantize
from ._reductions import argmax, argmin, max, mean, min, sum
from ._sparse import SparseMatrix, compress, prune
from ._stack import MatrixStack

__all__ = [
    "MatrixStack",
    "Quantized",
    "QuantizedMatrix",
    "SparseMatrix",
    "argmax",
    "argmin",
    "compress",
    "devices",
    "gated_linear",
    "grouped_linear",
    "linear",
    "load",
    "match_blocks",
    "matmul",
    "max",
    "mean",
    "min",
    "packed",
    "prepack",
    "prune",
    "quantize",
    "quantize_u8",
    "save",
    "sum",
]
__version__ = _core.version

if _typing.TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # PyTorch is optional, and takes seconds to import.
        if name == "torch":
            return _importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
