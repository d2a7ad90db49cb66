"""What `sparsify` and `quantize` share: choosing the layers to prune, finding their weights, and swapping them."""

from __future__ import annotations

import math
import numbers
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .. import _sparse
from .._prepacked import Scheme
from . import _formats
from ._calibrate import Calibration, Plan
from ._candidates import EXPANDED, find_fused_experts, free_layers, is_head
from ._experts import weights_of
from ._gate import fuse_gates
from ._linear import dense_weight
from ._quantized_format import Prepacked, from_quantized, round_weight
from ._quantized_linear import AnyActivations
from ._report import UNREACHED, SparsifyReport
from ._solver import distance
from ._split import linear_layers, splitting
from ._swap import compressed_share, count_weights, replace

#: By the name of a linear layer or of an expert's matrix: its new weight, and the error of its output.
Solved = dict[str, tuple[_formats.Encoded, float]]


@dataclass
class Options:
    """The keywords of `quantize`, checked. `share` is that of the weights to prune."""

    share: float
    calibration: Iterable[Any] | None
    refine: int
    device: torch.device | str | int | None
    progress: bool
    activations: AnyActivations = None

    def __post_init__(self) -> None:
        if not isinstance(self.share, numbers.Real):
            raise TypeError(f"the share to prune must be True, False or a number, but is {self.share!r}")
        if not 0 <= self.share <= 1:
            raise ValueError(f"the share to prune must be from 0 to 1, but is {self.share}")
        if not isinstance(self.refine, numbers.Integral) or isinstance(self.refine, bool):
            raise TypeError(f"refine must be a number of steps, but is {self.refine!r}")
        if self.refine < 0:
            raise ValueError(f"refine must not be negative, but is {self.refine}")
        if self.calibration is None and (self.refine or self.device is not None):
            raise ValueError(f"{'refine' if self.refine else 'device'} needs calibration")


def compress(
    model: nn.Module, reasons: dict[str, str | None], schemes: dict[str, Scheme], options: Options
) -> SparsifyReport:
    """Swaps the layers that have no reason against it. Those without a scheme must be 2:4, or become so."""
    names = free_layers(reasons)
    changing = [name for name in names if name in schemes or (options.share and not is_head(model, name))]
    for name in changing:
        for key, weight in _matrices(model, name):
            if not weight.isfinite().all():
                raise ValueError(f"the weight of {key} is not finite, so it cannot be pruned or quantised")
    report = SparsifyReport(dense_experts=find_fused_experts(model))

    solved: Solved = {}
    if options.calibration is None:
        is_partial = 0 < options.share < 1
        harms = {name: _harm_by_magnitude(model, name) if is_partial else 0.0 for name in changing}
        pruned = _choose_pruned(_sizes(model, changing), harms, options.share)
    else:
        pruned, solved = _calibrate(model, reasons, changing, schemes, options, report)

    report.skipped = {name: reason for name, reason in reasons.items() if reason is not None}
    for name in free_layers(reasons):
        found = _encode(model, name, solved, name in pruned, schemes.get(name), name in changing)
        if not found:
            if name in changing:
                report.skipped[name] = UNREACHED if name in report.unreached else "not in the share to prune"
            else:
                report.skipped[name] = "not 2:4" + (", and heads are not pruned" if changing else "")
            continue
        weights, errors = zip(*found, strict=True)
        report.errors[name] = math.hypot(*errors) / math.sqrt(len(errors))
        report.bytes_saved += _count_bytes(model, name)
        replace(model, name, weights, options.activations)
        report.bytes_saved -= _count_bytes(model, name)
        report.swapped.append(name)
        if all(not isinstance(form, Prepacked) or form.scheme.sparse for form, _ in weights):
            report.sparse.append(name)
    report.share = compressed_share(model)
    fuse_gates(model)
    return report


def _encode(
    model: nn.Module, name: str, solved: Solved, prune: bool, scheme: Scheme | None, changes: bool
) -> list[tuple[_formats.Encoded, float]]:
    """Each of the layer's new matrices with its error, or none if one is neither quantised nor 2:4."""
    found = []
    for key, weight in _matrices(model, name):
        if key in solved:
            found.append(solved.pop(key))
        elif encoded := _encode_plainly(weight, prune, scheme):
            found.append((encoded, distance(encoded[0].expand(encoded[1]), weight) if changes else 0.0))
        else:
            return []
    return found


def _calibrate(
    model: nn.Module,
    reasons: dict[str, str | None],
    changing: list[str],
    schemes: dict[str, Scheme],
    options: Options,
    report: SparsifyReport,
) -> tuple[set[str], Solved]:
    """The layers that it pruned, and the new matrices. Adds a reason for each layer whose dense values it needed."""
    assert options.calibration is not None
    device = None if options.device is None else torch.empty(0, device=options.device).device
    sparse = {name for name in changing if all(_formats.try_from_dense(weight) for _, weight in _matrices(model, name))}
    keys = {name: list(linear_layers(model, name)) for name in free_layers(reasons)}
    harms, unreached = dict.fromkeys(changing, 0.0), []
    sizes = _sizes(model, changing)
    with splitting(model, keys):
        every = [key for own in keys.values() for key in own]
        calibration = Calibration(model, options.calibration, every, device, options.progress)
        if 0 < options.share < 1:
            owners = {key: name for name in changing if name not in sparse for key in keys[name]}
            harms = calibration.measure_harm(owners) | dict.fromkeys(sparse, 0.0)
            unreached = [name for name in changing if name not in harms]
        pruned = _choose_pruned(sizes, harms, options.share) - sparse
        plans = {
            name: Plan(schemes.get(name), name in pruned, name in sparse)
            for name in changing
            if name in schemes or name in pruned
        }
        calibration.compress({key: plan for name, plan in plans.items() for key in keys[name]}, options.refine)

    reasons.update({name: EXPANDED for name in reasons if name in calibration.expanded})
    for name in free_layers(reasons):
        missed = [key for key in keys[name] if key not in calibration.results]
        if name in plans or name in unreached:
            report.unreached += [name] if missed == keys[name] else missed
    if report.unreached and not calibration.has_reached_a_layer:
        raise ValueError("calibration has no batch that reaches a linear layer")
    # Experts are 2:4 all together, so one that no batch reached is pruned with the others, by magnitude.
    solved = {key: (weight, calibration.errors[key]) for key, weight in calibration.results.items()}
    return pruned - set(report.unreached), solved


def _sizes(model: nn.Module, names: list[str]) -> dict[str, int]:
    return {name: count_weights(model, [name]) for name in names}


def _choose_pruned(sizes: dict[str, int], harms: dict[str, float], share: float) -> set[str]:
    """Those with the least harm for their size, as near to this share of the weights as whole layers come."""
    left, chosen = share * sum(sizes.values()), set()
    for name in sorted(harms, key=lambda name: harms[name] / max(sizes[name], 1)):
        if sizes[name] <= 2 * left:
            chosen.add(name)
            left -= sizes[name]
    return chosen


def _matrices(model: nn.Module, name: str) -> Iterator[tuple[str, Tensor]]:
    return ((key, dense_weight(layer)) for key, layer in linear_layers(model, name).items())


def _count_bytes(model: nn.Module, name: str) -> int:
    return sum(weight.nbytes for weight in weights_of(model.get_submodule(name)).values())


def _encode_plainly(weight: Tensor, prune: bool, scheme: Scheme | None) -> _formats.Encoded | None:
    """By magnitude and to the nearest codes. None if it is neither quantised nor 2:4."""
    weight = _sparse.prune(weight) if prune else weight
    if scheme is None:
        return _formats.try_from_dense(weight)
    return from_quantized(round_weight(weight, scheme), weight.dtype)


def _harm_by_magnitude(model: nn.Module, name: str) -> float:
    return statistics.fmean(distance(_sparse.prune(weight), weight) ** 2 for _, weight in _matrices(model, name))
