"""Puts a compressed layer in the place of another."""

from torch import nn

from . import _formats
from ._linear import SparseLinear, dense_weight
from ._quantized_format import Prepacked
from ._quantized_linear import AnyActivations, QuantizedLinear


def replace(model: nn.Module, name: str, weight: _formats.Encoded, activations: AnyActivations = None) -> None:
    """`activations` are for a quantised weight."""
    old = model.get_submodule(name)
    if isinstance(weight[0], Prepacked):
        model.set_submodule(name, QuantizedLinear._like(old, weight)._set_activations(activations))
    else:
        model.set_submodule(name, SparseLinear._like(old, weight))


def swap_if_two_of_four(model: nn.Module, name: str) -> bool:
    encoded = _formats.try_from_dense(dense_weight(model.get_submodule(name)))
    if encoded is not None:
        replace(model, name, encoded)
    return encoded is not None
