"""Swaps a model's linear layers for quantised ones."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from .._quantized import CodeType, Granularity
from ._candidates import choose_layers, free_layers, is_head
from ._compress import Options, compress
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

    schemes = {}
    for name in free_layers(reasons):
        layer = model.get_submodule(name)
        weight = layer.get_parameter("weight")
        cols = weight.shape[0 if is_conv1d(layer) else 1]
        schemes[name] = choose_scheme(weights, granularity, cols, weight.dtype)
        choose_activations(activations, schemes[name], cols)
    return compress(model, reasons, schemes, options)
