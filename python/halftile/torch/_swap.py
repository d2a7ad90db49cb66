"""Puts a compressed layer in the place of another."""

from collections.abc import Iterable, Sequence

from torch import nn

from . import _formats, _saving
from ._experts import CompressedExperts, is_experts, projections, weights_of
from ._linear import CompressedModule, SparseLinear, dense_weight
from ._quantized_format import Prepacked
from ._quantized_linear import AnyActivations, QuantizedLinear
from ._split import linear_layers
from ._stacked import stack


def replace(
    model: nn.Module, name: str, weights: Sequence[_formats.Encoded], activations: AnyActivations = None
) -> None:
    """`weights` has one for each of `linear_layers`. `activations` are for quantised ones."""
    old = model.get_submodule(name)
    if is_experts(old):
        stacks, start = {}, 0
        width = sum(map(len, projections(old).values()))
        for projection, parts in projections(old).items():
            members = [weight for index, weight in enumerate(weights) if 0 <= index % width - start < len(parts)]
            stacks[projection] = stack(members, len(parts), bool(old.is_transposed))
            start += len(parts)
        CompressedExperts._adopt(old, stacks, activations)
        _saving.wrap_if_imported()
    elif isinstance(weights[0][0], Prepacked):
        model.set_submodule(name, QuantizedLinear._like(old, weights[0])._set_activations(activations))
    else:
        model.set_submodule(name, SparseLinear._like(old, weights[0]))


def swap_if_two_of_four(model: nn.Module, name: str) -> bool:
    weights = []
    for layer in linear_layers(model, name).values():
        if (encoded := _formats.try_from_dense(dense_weight(layer))) is None:
            return False
        weights.append(encoded)
    replace(model, name, weights)
    return True


def count_weights(model: nn.Module, names: Iterable[str]) -> int:
    return sum(weight.numel() for name in names for weight in weights_of(model.get_submodule(name)).values())


def compressed_share(model: nn.Module) -> float:
    """Of all its parameters, with embeddings and norms."""
    names = [name for name, layer in model.named_modules() if isinstance(layer, CompressedModule)]
    return count_weights(model, names) / max(sum(weight.numel() for weight in model.parameters()), 1)
