"""Trains a block's kept weights and its scales towards the original block's output."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from ._block import Block, Sample
from ._solver import Solution, distance

#: Adam's first steps, as shares of how far the solver moved a weight. Larger ones fit the calibration too closely.
_WEIGHT_RATE = 0.022
_SCALE_RATE = 0.01


def refine(
    block: Block, samples: list[Sample], solutions: dict[str, Solution], others: dict[str, Tensor], steps: int
) -> dict[str, Solution]:
    """Each step takes one batch. `others` are compressed weights of the block that are not to be trained.

    If the block does not get better, the solutions come back as they are.
    """
    latents = {name: solution.latent.clone().requires_grad_() for name, solution in solutions.items()}
    growths = {
        name: torch.zeros_like(solution.scales, dtype=torch.float32, requires_grad=True)
        for name, solution in solutions.items()
        if solution.scales is not None
    }

    def trained(name: str) -> Solution:
        scales = solutions[name].scales
        scales = None if scales is None else (scales * growths[name].exp()).to(scales.dtype)
        return replace(solutions[name], latent=latents[name].clone(), scales=scales)

    def loss(sample: Sample, candidates: dict[str, Solution]) -> Tensor:
        weights = {name: block.working(name, found.values()) for name, found in candidates.items()}
        return block.losses(sample, others | weights).sum()

    moves = {name: distance(solution.values(), block.originals[name]) for name, solution in solutions.items()}
    rates = {x: _WEIGHT_RATE * moves[name] * float(x.square().mean().sqrt()) for name, x in latents.items()}
    rates |= {growth: _SCALE_RATE * moves[name] for name, growth in growths.items()}
    optimizer = torch.optim.Adam([{"params": [tensor], "lr": rate} for tensor, rate in rates.items()], eps=1e-12)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (1 + math.cos(math.pi * step / steps)) / 2)
    for step in range(steps):
        optimizer.zero_grad()
        with torch.enable_grad():
            # The factor keeps float16 gradients from underflowing, and means nothing to Adam.
            found = 64 * loss(samples[step % len(samples)], {name: trained(name) for name in solutions})
        if found.requires_grad:
            found.backward(inputs=list(rates))
        optimizer.step()
        schedule.step()

    refined = {name: trained(name) for name in solutions}
    before, after = (sum(loss(sample, each) for sample in a_few(samples)) for each in (solutions, refined))
    return refined if after < before else solutions


def a_few(samples: list[Sample]) -> list[Sample]:
    """Enough to compare two sets of weights."""
    return samples[:: max(1, len(samples) // 2)]
