"""Prunes, quantises or does both, so that a layer's output changes least on the inputs that it was seen to meet.

It is the method of SparseGPT (Frantar and Alistarh, 2023) and GPTQ (Frantar et al., 2022): the columns are fixed one
after another, and each one's error is made up for by those that are still free. It knows only matrices, not modules.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .._prepacked import Scheme
from .._quantized import CodeType
from . import _grid

#: Columns whose errors reach all later ones in one product.
_CHUNK = 128
#: The six ways to prune two of four.
_PRUNED = tuple(itertools.combinations(range(4), 2))
#: Few tokens show correlations that other text lacks, so the Hessian's diagonal is raised: by a share of itself,
#: and by so many imagined tokens for each column, whose features are uncorrelated and of the median size.
_DAMPING = 0.05
_PRIOR_TOKENS = 1.5
#: The share of earlier layers' error that a layer tries to undo. All of it would fit the calibration too closely.
_CORRECTION = 0.75


class Statistics:
    """Sums over the tokens that one input carried. All layers that take this input share them."""

    def __init__(self, cols: int, device: torch.device) -> None:
        self.tokens = 0
        self.hessian = torch.zeros(cols, cols, dtype=torch.float32, device=device)
        """x'x"""
        self.drift = torch.zeros_like(self.hessian)
        """(original - x)'x, where `original` is what the input was before earlier layers were compressed."""

    def add(self, x: Tensor, original: Tensor | None = None) -> None:
        """Both are (tokens, cols)."""
        x = x.float()
        self.tokens += len(x)
        self.hessian.addmm_(x.T, x)
        if original is not None:
            change = original.float() - x
            # After routing by value, a row may be another token altogether.
            is_other = change.norm(dim=1, keepdim=True) > x.norm(dim=1, keepdim=True)
            self.drift.addmm_(change.masked_fill_(is_other, 0).T, x)

    def error(self, values: Tensor, weight: Tensor) -> float:
        """By what share of its norm the output changes if `values` replace `weight`."""
        with torch.autocast(weight.device.type, enabled=False):
            lost, whole = (((m @ self.hessian) * m).sum().clamp_min(0) for m in (values - weight, weight))
        return float((lost / whole).sqrt()) if whole else 0.0


@dataclass
class Request:
    """What to make of one (out, in) float32 weight."""

    weight: Tensor
    scheme: Scheme | None
    prune: bool
    mask: Tensor | None = None
    """The two of each four to keep, if they are not to be chosen."""


@dataclass
class Solution:
    latent: Tensor
    """The values before the mask. With a scheme, the codes before that and before they are rounded."""
    mask: Tensor | None
    scheme: Scheme | None = None
    scales: Tensor | None = None

    def codes(self) -> Tensor:
        """Or the values, if there is no scheme. Gradients pass straight through the rounding."""
        codes = self.latent
        if self.scheme is not None:
            rounded = _grid.nearest_codes(codes.detach(), self.scheme.dtype)
            codes = rounded + (codes - codes.detach()) if codes.requires_grad else rounded
        return codes if self.mask is None else codes.where(self.mask, 0)

    def values(self) -> Tensor:
        if self.scheme is None or self.scales is None:
            return self.codes()
        return self.codes() * _grid.spread(self.scales, self.scheme, self.latent.shape)


def distance(values: Tensor, weight: Tensor) -> float:
    """As a share of the weight's norm."""
    lost, whole = (torch.linalg.vector_norm(each, dtype=torch.float32) for each in (values - weight, weight))
    return float(lost / whole) if whole else 0.0


def solve(requests: Sequence[Request], statistics: Statistics) -> list[Solution]:
    """For weights that share an input, and their type of codes. Rows are independent, so they are solved as one."""
    solutions: dict[int, Solution] = {}
    with torch.autocast(statistics.hessian.device.type, enabled=False):
        for prune in {request.prune for request in requests}:
            alike = {index: request for index, request in enumerate(requests) if request.prune == prune}
            solutions.update(zip(alike, _solve_alike(list(alike.values()), statistics, prune), strict=True))
    return [solutions[index] for index in range(len(requests))]


def _solve_alike(requests: list[Request], statistics: Statistics, prune: bool) -> list[Solution]:
    heights, cols = [len(request.weight) for request in requests], len(statistics.hessian)
    importance = statistics.hessian.diagonal()
    order = _order_columns(importance, 4 if prune else 1)
    places = order.argsort()[:cols]
    factor = _factorize(statistics, order)

    def arrange(matrix: Tensor, fill: float = 0) -> Tensor:
        """Transposed, so that each column is contiguous, and in the order of the sweep."""
        return nn.functional.pad(matrix, (0, len(order) - cols), value=fill).T[order].contiguous()

    def restore(columns: Tensor) -> Sequence[Tensor]:
        return [part.T[:, places].contiguous() for part in columns.split(heights, 1)]

    # First the dense weight that best turns the inputs as they are now into the outputs as they were.
    weight = torch.cat([request.weight for request in requests])
    target = arrange(weight).addmm_(factor.T, factor @ arrange(weight @ statistics.drift), alpha=_CORRECTION)
    del weight

    wanted = None
    if any(request.mask is not None for request in requests):
        masks = [torch.zeros_like(r.weight, dtype=torch.bool) if r.mask is None else r.mask for r in requests]
        wanted = arrange(torch.cat(masks))
    first = requests[0].scheme
    latent, kept = sweep(target.clone(), factor, True, wanted) if prune else (target, None)
    scales: list[Tensor | None] = [None] * len(requests)
    if first is not None:
        # Pruning makes the kept weights grow, so the scales are chosen after a sweep that only prunes.
        each = []
        for index, (request, part) in enumerate(zip(requests, restore(latent), strict=True)):
            assert request.scheme is not None
            scales[index] = chosen = _grid.choose_scales(part, request.scheme, importance + importance.mean() * 0.01)
            each.append(_grid.spread(chosen, request.scheme, part.shape))
        spread = arrange(torch.cat(each), fill=1)
        latent, kept = sweep(target, factor, prune, wanted, (spread, first.dtype))
        latent /= spread
    found = [None] * len(requests) if kept is None else restore(kept)
    return list(map(Solution, restore(latent), found, (request.scheme for request in requests), scales))


def _order_columns(importance: Tensor, unit: int) -> Tensor:
    """The most important come first, while many others can make up for them. A short last unit is padded."""
    units = nn.functional.pad(importance, (0, -len(importance) % unit)).view(-1, unit).sum(1)
    firsts = units.argsort(descending=True, stable=True) * unit
    return (firsts[:, None] + torch.arange(unit, device=firsts.device)).flatten()


def _factorize(statistics: Statistics, order: Tensor) -> Tensor:
    """The upper triangular U for which U'U is the inverse of the damped Hessian, with its columns in this order."""
    cols, backwards = len(statistics.hessian), order.flip(0)
    hessian = nn.functional.pad(statistics.hessian, (0, len(order) - cols) * 2)[backwards[:, None], backwards]
    energy = hessian.diagonal().clone()
    # Most features may be dead, or even all.
    typical = energy.median().maximum(energy.mean() * 1e-4).where(energy.any(), 1)
    damping = _DAMPING * energy + _PRIOR_TOKENS * cols * typical / statistics.tokens
    # A unit diagonal keeps float32 accurate where the inputs differ much in size.
    norms = (energy + damping).rsqrt()
    hessian.mul_(norms).mul_(norms[:, None])
    for extra in (0, 0.1, 1, cols):  # Only rounding can make it fail. The last makes it diagonally dominant.
        hessian.diagonal().fill_(1 + extra)
        lower, failure = torch.linalg.cholesky_ex(hessian)
        if not failure:
            break
    inverse: Tensor = torch.linalg.solve_triangular(lower, torch.diag(norms, out=hessian), upper=False)
    return inverse.flip(0, 1)


def sweep(
    columns: Tensor,
    factor: Tensor,
    prune: bool,
    wanted: Tensor | None = None,
    grid: tuple[Tensor, CodeType] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Fixes the columns of a transposed weight in turn, in place. The host never waits for the device.

    `wanted` marks elements that must not be pruned, and `grid` has each element's scale and the type of the codes.
    Returns each column as it was just before it was rounded, and which elements are kept.
    """
    # Row j says how much of column j's error each later column takes.
    shares = factor / factor.diagonal()[:, None]
    chooser = _PairChooser(factor) if prune else None
    kept = torch.empty_like(columns, dtype=torch.bool) if prune else None

    def round_column(j: int, since: int, errors: Tensor) -> None:
        """`errors` has a row for each column from `since`, and is yet to be applied."""
        assert grid is not None
        column, scales = columns[j], grid[0][j]
        if j > since:
            column.addmv_(errors[: j - since].T, shares[since:j, j], alpha=-1)
        codes = _grid.nearest_codes(column / scales, grid[1])
        torch.addcmul(column, codes if kept is None else codes.mul_(kept[j]), scales, value=-1, out=errors[j - since])

    for start in range(0, len(columns), _CHUNK):
        end = min(start + _CHUNK, len(columns))
        errors = torch.zeros_like(columns[start:end])
        if chooser is None or kept is None:
            for j in range(start, end):
                round_column(j, start, errors)
        else:
            for j in range(start, end, 4):
                four, done = slice(j, j + 4), j - start
                group, own = columns[four], errors[done : done + 4]
                group.addmm_(shares[start:j, four].T, errors[:done], alpha=-1)
                kept[four], lost = chooser.choose(j // 4, group, None if wanted is None else wanted[four])
                group.addmm_(shares[four, four].T, lost, alpha=-1).mul_(kept[four])
                for i in range(j, j + 4) if grid else ():
                    round_column(i, j, own)
                own += lost
        columns[end:].addmm_(shares[start:end, end:].T, errors, alpha=-1)
    return columns, kept


class _PairChooser:
    """Finds which two of four weights cost least to prune together, once all free weights have made up for them."""

    def __init__(self, factor: Tensor) -> None:
        groups = len(factor) // 4
        # Errors z, in units of the factor's diagonal, cost |z|² and move a group's weights by `moves @ z`.
        moves = factor.unflatten(0, (groups, 4)).unflatten(2, (groups, 4)).diagonal(0, 0, 2).permute(2, 1, 0).double()
        picks = torch.eye(4, dtype=torch.float64)[torch.tensor(_PRUNED)].to(factor.device)
        pairs = picks @ moves[:, None]
        # For each group and pair, the map from the four weights to the least z that cancels that pair.
        least = pairs.mT @ torch.linalg.inv_ex(pairs @ pairs.mT).inverse @ picks
        self._least = least.float().flatten(1, 2)
        self._units = factor.diagonal().reshape(groups, 4, 1)
        self._pruned = picks.sum(1).float()
        self._kept = (self._pruned == 0).T.contiguous()

    def choose(self, index: int, group: Tensor, wanted: Tensor | None) -> tuple[Tensor, Tensor]:
        """Which elements of a (4, rows) group to keep, and the errors of pruning the others."""
        errors = (self._least[index] @ group).view(len(_PRUNED), 4, -1)
        costs = errors.square().sum(1)
        if wanted is not None:
            costs.masked_fill_(self._pruned @ wanted.float() > 0, torch.inf)
        best = costs.min(0).indices
        return self._kept[:, best], errors.gather(0, best.expand(1, 4, -1))[0].mul_(self._units[index])
