"""Swaps a model's linear layers for quantised ones."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from .._prepacked import Scheme
from .._quantized import CodeType, Granularity
from ._candidates import choose_layers, free_layers, is_head
from ._compress import Options, compress
from ._experts import is_experts, weights_of
from ._linear import is_conv1d
from ._quantized_linear import AnyActivations, choose_activations, choose_scheme
from ._report import SparsifyReport


def quantize(
    model: nn.Module,
    weights: CodeType = "int4",
    *,
    granularity: Granularity | None = None,
    activations: AnyActivations = None,
    sparse: bool | float = False,
    calibration: Iterable[Any] | None = None,
    refine: int = 0,
    exclude: Iterable[str] = (),
    device: torch.device | str | int | None = None,
    progress: bool = True,
) -> SparsifyReport:
    """Replaces, in place, each `nn.Linear`, `SparseLinear` and GPT-2 `Conv1D` by a `QuantizedLinear`.

    The experts of a Hugging Face mixture become `CompressedExperts`, which count as one layer.
    No layer changes until the arguments are checked, the weights are found finite, and any calibration is over.

    Args:
        model: Its dense weights are freed one by one. Tied weights stay, as do those whose dense values it needs, and
            the heads of a Hugging Face model, which lie outside its numbered blocks.
        weights: "int4", "int8" or "fp8".
        granularity: As in `halftile.quantize`. By default "row", but int4 takes the first of 128, 64 and 32 that
            divides a layer's inputs.
        activations: The type of the weights, if that is "int8" or "fp8", to quantise each token of a layer's input too:
            in groups of 128 where fp8 weights have blocks. An `Activations` says more.
        sparse: Also prunes each weight to 2:4, which costs much accuracy; a fraction prunes that share of the weights,
            in the layers that it harms least. A weight that is 2:4 already gets the sparse kernel without this.
        calibration: Batches for the model: tensors, arrays or lists of numbers, tuples of arguments, or mappings of
            keywords, whose `attention_mask` says what is padding. The weights are then chosen so that the model's
            results on these change least. Without them, weights are rounded to the nearest codes, and pruned by
            magnitude.
        refine: Steps in which each block's kept weights are then trained towards the original block's output.
        exclude: Names of layers to leave alone, with `*` for any text.
        device: Where to calibrate, one block at a time, while the model stays where it is.
        progress: Whether calibration shows its progress on standard error.
    """
    options = Options(sparse, calibration, refine, device, progress, activations)
    choose_activations(activations, choose_scheme(weights, granularity, 0, torch.float32), 0)  # Even with no layer.
    reasons = choose_layers(model, exclude, sparse_too=True)
    reasons.update({name: "heads are not quantised" for name in free_layers(reasons) if is_head(model, name)})

    schemes = choose_schemes(model, free_layers(reasons), weights, granularity, activations)
    return compress(model, reasons, schemes, options)


def choose_schemes(
    model: nn.Module, names: list[str], weights: CodeType, granularity: Granularity | None, activations: AnyActivations
) -> dict[str, Scheme]:
    layers = {name: model.get_submodule(name) for name in names}
    # transformers loads all of a model's experts by one scheme, so their groups must divide all their inputs.
    shared = math.gcd(*(cols for layer in layers.values() if is_experts(layer) for cols in _input_sizes(layer)))
    schemes = {}
    for name, layer in layers.items():
        sizes, dtype = _input_sizes(layer), next(iter(weights_of(layer).values())).dtype
        schemes[name] = choose_scheme(weights, granularity, shared if is_experts(layer) else sizes[0], dtype)
        choose_activations(activations, schemes[name], max(sizes))
    return schemes


def _input_sizes(layer: nn.Module) -> list[int]:
    is_transposed = is_conv1d(layer) or (is_experts(layer) and layer.is_transposed)
    return [weight.shape[-2 if is_transposed else -1] for weight in weights_of(layer).values()]
