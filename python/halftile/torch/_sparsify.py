"""Swaps a model's 2:4 layers for sparse ones, and prunes others on request."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ._candidates import choose_layers
from ._compress import Options, compress
from ._report import SparsifyReport


def sparsify(
    model: nn.Module,
    *,
    prune: bool | float | None = None,
    calibration: Iterable[Any] | None = None,
    refine: int = 0,
    exclude: Iterable[str] = (),
    device: torch.device | str | int | None = None,
    progress: bool = True,
) -> SparsifyReport:
    """Replaces, in place, each `nn.Linear` and GPT-2 `Conv1D` whose weight is 2:4 by a `SparseLinear`.

    The experts of a Hugging Face mixture count as one layer, and become `CompressedExperts` if all of them are 2:4.

    Args:
        model: Its dense weights are freed one by one. Tied weights, and those whose dense values it needs, stay.
        prune: First prunes each weight to 2:4, which costs accuracy; a fraction prunes that share of the weights, in
            the layers that it harms least. The heads of a Hugging Face model, which lie outside its numbered blocks,
            are not pruned.
        calibration: Batches for the model, as in `quantize`. They lose far less than pruning by magnitude does, and
            imply `prune` unless that is given.
        refine: As in `quantize`, like `device` and `progress`.
        exclude: Names of layers to leave alone, with `*` for any text.
    """
    share = calibration is not None if prune is None else prune
    options = Options(share, calibration, refine, device, progress)
    return compress(model, choose_layers(model, exclude), {}, options)
