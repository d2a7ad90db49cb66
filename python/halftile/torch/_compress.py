"""What `sparsify` and `quantize` share: choosing the layers to prune, finding their weights, and swapping them."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .. import _sparse
from .._prepacked import Scheme
from . import _formats
from ._calibrate import Calibration, Plan
from ._candidates import EXPANDED, find_fused_experts, free_layers, is_head
from ._linear import dense_weight
from ._quantized_format import Prepacked, from_quantized, round_weight
from ._quantized_linear import AnyActivations
from ._report import UNREACHED, SparsifyReport
from ._solver import distance
from ._swap import replace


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
        if not _weight(model, name).isfinite().all():
            raise ValueError(f"the weight of {name} is not finite, so it cannot be pruned or quantised")
    report = SparsifyReport(dense_experts=find_fused_experts(model))

    results: dict[str, _formats.Encoded] = {}
    if options.calibration is None:
        is_partial = 0 < options.share < 1
        harms = {name: _harm_by_magnitude(_weight(model, name)) if is_partial else 0.0 for name in changing}
        pruned = _choose_pruned(model, changing, harms, options.share)
    else:
        pruned, results = set(), _calibrate(model, reasons, changing, schemes, options, report)

    report.skipped = {name: reason for name, reason in reasons.items() if reason is not None}
    for name in free_layers(reasons):
        weight = _weight(model, name)
        encoded = results.pop(name, None) or _encode_plainly(weight, name in pruned, schemes.get(name))
        if encoded is None:
            if name in changing:
                report.skipped[name] = UNREACHED if name in report.unreached else "not in the share to prune"
            else:
                report.skipped[name] = "not 2:4" + (", and heads are not pruned" if changing else "")
            continue
        form, data = encoded
        if name not in report.errors:
            report.errors[name] = distance(form.expand(data), weight) if name in changing else 0.0
        report.bytes_saved += model.get_submodule(name).get_parameter("weight").nbytes - data.nbytes
        replace(model, name, encoded, options.activations)
        report.swapped.append(name)
        if not isinstance(form, Prepacked) or form.scheme.sparse:
            report.sparse.append(name)
    return report


def _calibrate(
    model: nn.Module,
    reasons: dict[str, str | None],
    changing: list[str],
    schemes: dict[str, Scheme],
    options: Options,
    report: SparsifyReport,
) -> dict[str, _formats.Encoded]:
    """The new weights. Adds a reason for each layer whose dense values the batches needed."""
    assert options.calibration is not None
    device = None if options.device is None else torch.empty(0, device=options.device).device
    calibration = Calibration(model, options.calibration, free_layers(reasons), device, options.progress)
    sparse = {name for name in changing if _formats.try_from_dense(_weight(model, name))}
    harms, unreached = dict.fromkeys(changing, 0.0), []
    if 0 < options.share < 1:
        harms = calibration.measure_harm([name for name in changing if name not in sparse]) | dict.fromkeys(sparse, 0.0)
        unreached = [name for name in changing if name not in harms]
    pruned = _choose_pruned(model, changing, harms, options.share) - sparse
    plans = {
        name: Plan(schemes.get(name), name in pruned, name in sparse)
        for name in changing
        if name in schemes or name in pruned
    }
    calibration.compress(plans, options.refine)

    reasons.update({name: EXPANDED for name in reasons if name in calibration.expanded})
    wanted = [name for name in free_layers(reasons) if name in plans or name in unreached]
    report.unreached = [name for name in wanted if name not in calibration.results]
    if report.unreached and not calibration.has_reached_a_layer:
        raise ValueError("calibration has no batch that reaches a linear layer")
    report.errors = {name: calibration.errors[name] for name in wanted if name in calibration.results}
    return calibration.results


def _choose_pruned(model: nn.Module, names: list[str], harms: dict[str, float], share: float) -> set[str]:
    """Those with the least harm for their size, as near to this share of the weights as whole layers come."""
    sizes = {name: model.get_submodule(name).get_parameter("weight").numel() for name in names}
    left, chosen = share * sum(sizes.values()), set()
    for name in sorted(harms, key=lambda name: harms[name] / max(sizes[name], 1)):
        if sizes[name] <= 2 * left:
            chosen.add(name)
            left -= sizes[name]
    return chosen


def _weight(model: nn.Module, name: str) -> Tensor:
    return dense_weight(model.get_submodule(name))


def _encode_plainly(weight: Tensor, prune: bool, scheme: Scheme | None) -> _formats.Encoded | None:
    """By magnitude and to the nearest codes. None if it is neither quantised nor 2:4."""
    weight = _sparse.prune(weight) if prune else weight
    if scheme is None:
        return _formats.try_from_dense(weight)
    return from_quantized(round_weight(weight, scheme), weight.dtype)


def _harm_by_magnitude(weight: Tensor) -> float:
    return distance(_sparse.prune(weight), weight) ** 2
