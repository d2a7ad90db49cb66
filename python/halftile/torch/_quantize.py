"""Swaps a model's linear layers for quantised ones."""

from collections.abc import Iterable

import torch
from torch import nn

from .. import _sparse
from .._quantized import CodeType, Granularity
from ._candidates import choose_layers, free_layers, is_head
from ._linear import dense_weight
from ._quantized_format import from_quantized, round_weight
from ._quantized_linear import AnyActivations, choose_activations, choose_scheme
from ._sparsify import SparsifyReport, replace


def quantize(
    model: nn.Module,
    weights: CodeType = "int4",
    *,
    granularity: Granularity | None = None,
    activations: AnyActivations = None,
    sparse: bool = False,
    exclude: Iterable[str] = (),
) -> SparsifyReport:
    """Replaces, in place, each `nn.Linear`, `SparseLinear` and GPT-2 `Conv1D` by a `QuantizedLinear`.

    Each weight is rounded to the nearest codes. A bad argument, or a weight that is not finite, raises ValueError
    before any layer has changed.

    Args:
        model: Its dense weights are freed one by one. Tied weights stay, as do those whose dense values it needs, and
            the heads of a Hugging Face model, which lie outside its numbered blocks.
        weights: "int4", "int8" or "fp8".
        granularity: As in `halftile.quantize`. By default "row", but int4 takes the first of 128, 64 and 32 that
            divides a layer's inputs.
        activations: The type of the weights, if that is "int8" or "fp8", to quantise each token of a layer's input too:
            in groups of 128 where fp8 weights have blocks. An `Activations` says more.
        sparse: First prunes each weight to 2:4 by magnitude, which costs much accuracy. A weight that is 2:4 already
            gets the sparse kernel without this.
        exclude: Names of layers to leave alone, with `*` for any text.
    """
    if not isinstance(sparse, bool):
        raise TypeError(f"sparse must be True or False, but is {sparse!r}")
    choose_activations(activations, choose_scheme(weights, granularity, 0, torch.float32), 0)  # Even with no layer.
    reasons = choose_layers(model, exclude, sparse_too=True)
    reasons.update({name: "heads are not quantised" for name in free_layers(reasons) if is_head(model, name)})

    schemes = {}
    for name in free_layers(reasons):
        weight = dense_weight(model.get_submodule(name))
        schemes[name] = choose_scheme(weights, granularity, weight.shape[1], weight.dtype)
        choose_activations(activations, schemes[name], weight.shape[1])
        if not weight.isfinite().all():
            raise ValueError(f"the weight of {name} is not finite, so it cannot be quantised")
    for name, scheme in schemes.items():
        weight = dense_weight(model.get_submodule(name))
        rounded = round_weight(_sparse.prune(weight) if sparse else weight, scheme)
        replace(model, name, from_quantized(rounded, weight.dtype), activations)
    return SparsifyReport(list(schemes), {name: reason for name, reason in reasons.items() if reason is not None})
