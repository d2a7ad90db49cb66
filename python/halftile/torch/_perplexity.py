"""A causal language model's perplexity, with one block on the device at a time."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ._block import Block
from ._linear import CompressedLinear, dense_weight
from ._observe import evaluating
from ._padding import Padding
from ._progress import progress
from ._replay import Call, Pass, Replayer, find_blocks, is_linear


def perplexity(model: nn.Module, sequences: list[list[int]], device: torch.device, visible: bool) -> float:
    """Over every token but each sequence's first."""
    losses = []

    def score(tokens: Tensor, output: Any) -> None:
        logits = output.logits[0, :-1].to(device)
        losses.append(nn.functional.cross_entropy(logits.float(), tokens[1:].to(device), reduction="none"))

    blocks = {module: name for name, module in find_blocks(model)}
    replayer = Replayer(model, list(blocks))
    with (
        evaluating(model),
        replayer.installed(skips_head=False),
        progress("Evaluating, block", len(blocks), visible) as advance,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".* has no kernel")  # Speed does not matter here.
        passes = [Pass(replayer, Call.of(row[None]), partial(score, row)) for row in map(torch.tensor, sequences)]
        while (module := next((each.waiting.block for each in passes if each.waiting), None)) is not None:
            dense = {name: layer for name, layer in module.named_modules() if _is_dense(layer)}
            block = Block("", module, dense, device)
            with block.on_device({name: dense_weight(layer) for name, layer in dense.items()}.__getitem__):
                for each in passes:
                    if call := each.waits_at(module):
                        each.resume(block.answer(call, Padding(model, Call((), {})), {}))
            advance()
    return float(torch.cat(losses).double().mean().exp())


def _is_dense(layer: nn.Module) -> bool:
    return is_linear(layer) and not isinstance(layer, CompressedLinear)
