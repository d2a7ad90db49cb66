"""Which rows of a layer's input are a batch's padding."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from ._replay import Call

_IGNORED_LABEL = -100


class Padding:
    """A batch's masks of (sequences, tokens), which are matched to an input by its shape."""

    def __init__(self, model: nn.Module, batch: Call) -> None:
        parameters = inspect.signature(model.forward).parameters
        named: dict[str, Any] = dict(zip(parameters, batch.args, strict=False)) | batch.kwargs

        def mask(name: str, ignored: int | None) -> Tensor | None:
            given = named.get(name)
            if not isinstance(given, Tensor) or given.dim() != 2:
                return None
            return torch.ones(given.shape, dtype=torch.bool) if ignored is None else given.cpu() != ignored

        self._source = _first(mask("attention_mask", 0), mask("input_ids", None))
        self._target = mask("decoder_attention_mask", 0)
        if getattr(getattr(model, "config", None), "is_encoder_decoder", False):
            self._target = _first(self._target, mask("labels", _IGNORED_LABEL), mask("decoder_input_ids", None))

    def real_rows(self, x: Tensor, in_decoder: bool) -> Tensor | None:
        """The indices of the rows of `x` that are no padding, or None for all."""
        for mask in (self._target, self._source) if in_decoder else (self._source, self._target):
            if mask is None:
                continue
            # Some models flatten their tokens, and some put the sequences second.
            for view in (mask, mask.flatten(), mask.flatten()[None], mask.T):
                if x.shape[:-1] == view.shape:
                    return None if mask.all() else view.flatten().nonzero()[:, 0].to(x.device)
        return None

    def strip(self, x: Tensor, in_decoder: bool) -> Tensor:
        """A new matrix of the real tokens."""
        rows, matrix = self.real_rows(x, in_decoder), x.reshape(-1, x.shape[-1])
        return matrix.clone() if rows is None else matrix[rows]

    def blank(self, x: Tensor, in_decoder: bool) -> Tensor:
        """With zeros for the padding."""
        if (rows := self.real_rows(x, in_decoder)) is None:
            return x
        matrix = x.reshape(-1, x.shape[-1])
        return torch.zeros_like(matrix).index_copy(0, rows, matrix[rows]).view(x.shape)


def _first(*masks: Tensor | None) -> Tensor | None:
    return next((mask for mask in masks if mask is not None), None)
