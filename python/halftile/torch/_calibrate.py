"""Finds compressed weights block after block, from what calibration batches do in the model. It changes no layer.

Each batch goes through the model twice, side by side: with the original weights, and with those found so far. So every
layer can make up for the errors of all before it.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .._prepacked import Scheme
from . import _formats, _grid, _quantized_format
from ._batch import as_calls
from ._block import Block, Sample
from ._formats import Encoded
from ._linear import CompressedLinear, dense_weight
from ._observe import Usage, evaluating, observing
from ._padding import Padding
from ._progress import progress
from ._refine import a_few, refine
from ._replay import Pass, Replayer, find_blocks
from ._solver import Request, Solution, Statistics, solve

#: A block is run twice for each stage, so one with many experts takes several inputs in each.
_MAX_STAGES = 8


class Plan(NamedTuple):
    """What a layer is to become."""

    scheme: Scheme | None
    prune: bool
    keeps_zeros: bool = False
    """It is 2:4 already, and keeps that pattern."""


class Calibration:
    """`names` are all the layers that might be swapped. `device` is where to work, by default where each block lies."""

    def __init__(
        self, model: nn.Module, batches: Iterable[Any], names: list[str], device: torch.device | None, visible: bool
    ) -> None:
        self._batches = as_calls(model, batches)
        self._paddings = [Padding(model, batch) for batch in self._batches]
        self._model, self._device, self._visible = model, device, visible
        self._layers = {name: model.get_submodule(name) for name in names}
        self._weights = {name: layer.get_parameter("weight") for name, layer in self._layers.items()}
        #: Layers that are used outside their block's first call, as a block that is shared by all depths is.
        self._strays: set[str] = set()
        self.results: dict[str, Encoded] = {}
        """On each layer's own device. A layer that no batch reaches has none."""
        self.errors: dict[str, float] = {}
        self.expanded: set[str] = set()
        self.has_reached_a_layer = False

    def compress(self, plans: dict[str, Plan], steps: int) -> None:
        self._walk_all("Calibrating", plans, partial(self._compress_block, steps), compares=True)

    def measure_harm(self, owners: dict[str, str]) -> dict[str, float]:
        """For each owner whose layers are reached, how much its block's output changes if those alone are pruned."""
        harms: dict[str, float] = {}

        def measure(block: Block, samples: list[Sample], plans: dict[str, Plan]) -> None:
            pruned: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
            for name, solution, _ in self._solve_stages(block, samples, _groups(block, samples, plans), plans, {}):
                pruned[owners[name]][name] = block.working(name, solution.values())
            for owner, weights in pruned.items():
                reaching = a_few([sample for sample in samples if any(sample.uses[name] for name in weights)])
                harms[owner] = float(torch.cat([block.losses(sample, weights) for sample in reaching]).mean())

        self._walk_all("Choosing layers", dict.fromkeys(owners, Plan(None, True)), measure, compares=False)
        return harms

    def _compress_block(self, steps: int, block: Block, samples: list[Sample], plans: dict[str, Plan]) -> None:
        weights = self._compressed_weights(block, without=plans)
        solutions, statistics = {}, {}
        for name, solution, seen in self._solve_stages(block, samples, _groups(block, samples, plans), plans, weights):
            solutions[name], statistics[name] = solution, seen
            weights[name] = block.working(name, solution.values())
        if steps and solutions:
            solutions = refine(block, samples, solutions, weights, steps)
        for name, solution in solutions.items():
            self.errors[name] = statistics[name].error(solution.values(), block.originals[name].float())
            self.results[name] = self._encode(name, solution)

    def _solve_stages(
        self,
        block: Block,
        samples: list[Sample],
        groups: list[list[str]],
        plans: dict[str, Plan],
        weights: dict[str, Tensor],
    ) -> Iterator[tuple[str, Solution, Statistics]]:
        """Each stage sees the `weights` that the caller has added for the earlier ones."""
        for stage in _stages(groups):
            gathered = block.gather(samples, [group[0] for group in stage], weights)
            for group in stage:
                statistics = gathered[group[0]]
                if not (statistics.hessian.isfinite().all() and statistics.drift.isfinite().all()):
                    raise ValueError(
                        f"calibration gives {group[0]} an input that is not finite: check the batches and the type"
                    )
                if statistics.tokens:
                    self.has_reached_a_layer = True
                    requests = [_request(block.originals[name].float(), plans[name]) for name in group]
                    for name, solution in zip(group, solve(requests, statistics), strict=True):
                        yield name, solution, statistics

    def _encode(self, name: str, solution: Solution) -> Encoded:
        dtype, home = self._weights[name].dtype, self._weights[name].device
        values = solution.values().to(dtype)
        if not values.isfinite().all():
            raise ValueError(f"calibration gives {name} a weight that is not finite in {dtype}: check the model")
        if solution.scheme is None or solution.scales is None:
            return _formats.from_dense(values.to(home))
        quantized = _grid.as_quantized(solution.codes(), solution.scales, solution.scheme, home)
        return _quantized_format.from_quantized(quantized, dtype)

    def _compressed_weights(self, block: Block, without: Iterable[str] = ()) -> dict[str, Tensor]:
        found = {name: self.results[name] for name in (block.originals.keys() & self.results.keys()) - set(without)}
        return {name: block.working(name, form.expand(data).to(block.device)) for name, (form, data) in found.items()}

    def _walk_all(self, activity: str, plans: dict[str, Plan], work: Work, compares: bool) -> None:
        if not self._layers:
            return
        with evaluating(self._model):
            self._walk(activity, dict(find_blocks(self._model)), plans, work, compares)
            if strays := {name: plan for name, plan in plans.items() if name in self._strays - self.expanded}:
                self._walk(activity, {"": self._model}, strays, work, compares)

    def _walk(
        self, activity: str, blocks: dict[str, nn.Module], plans: dict[str, Plan], work: Work, compares: bool
    ) -> None:
        """Does `work` on each block, once the batches are there. `compares` adds the compressed model's passes."""
        names = {module: name for name, module in reversed(blocks.items())}
        order, done = list(blocks.values()), set()
        replayer = Replayer(self._model, list(names))
        with (
            self._watching() as originals,
            replayer.installed(skips_head=True),
            progress(f"{activity}, block", len(names), self._visible) as advance,
        ):
            passes = [[Pass(replayer, batch) for _ in range(1 + compares)] for batch in self._batches]
            while waiting := {each.waiting.block for pair in passes for each in pair if each.waiting}:
                # Batches that take different paths meet again if those that lag go first.
                module = min(waiting, key=lambda module: (module not in done, order.index(module)))
                block = self._block(names[module], module)
                with block.on_device(originals):
                    samples = self._samples(passes, module)
                    if module in done:
                        if any(pair[0].waits_at(module) and pair[0].has_been_through(module) for pair in passes):
                            self._strays.update(block.originals)
                    elif samples:
                        if own := {name: plans[name] for name in block.originals if name in plans}:
                            work(block, list(samples.values()), own)
                        done.add(module)
                        advance()
                    self._resume(passes, block, module, samples)
                self.expanded |= block.expanded

    def _block(self, name: str, module: nn.Module) -> Block:
        layers = {key: layer for key, layer in module.named_modules(prefix=name) if key in self._layers}
        device = self._device or next(module.parameters(), next(self._model.parameters())).device
        return Block(name, module, layers, device)

    def _samples(self, passes: list[list[Pass]], module: nn.Module) -> dict[int, Sample]:
        samples = {}
        for index, pair in enumerate(passes):
            if (call := pair[-1].waits_at(module)) is not None:
                samples[index] = Sample(call, pair[0].waits_at(module) or call, self._paddings[index])
        return samples

    def _resume(self, passes: list[list[Pass]], block: Block, module: nn.Module, samples: dict[int, Sample]) -> None:
        weights = self._compressed_weights(block)
        for index, (original, *compressed) in enumerate(passes):
            sample = samples.pop(index, None)  # To free its tensors as new ones come.
            if call := original.waits_at(module):
                original.resume((sample and sample.answer) or block.answer(call, self._paddings[index], {}))
            for each in compressed:
                if call := each.waits_at(module):
                    each.resume(block.answer(call, self._paddings[index], weights))

    @contextlib.contextmanager
    def _watching(self) -> Iterator[Callable[[str], Tensor]]:
        """Notes what happens to the layers outside their blocks. Gives a function for their original weights."""

        def note(name: str, *_: object) -> None:
            self._strays.add(name)

        usages = {name: Usage(partial(note, name)) for name in self._layers}
        # Observing a sparse layer would hold it expanded, and its dense values are known not to be needed.
        dense = {name: dense_weight(x) for name, x in self._layers.items() if not isinstance(x, CompressedLinear)}
        with contextlib.ExitStack() as stack:
            for name, weight in dense.items():
                stack.enter_context(observing(self._layers[name], weight, usages[name]))
            yield lambda name: dense[name] if name in dense else dense_weight(self._weights[name])
        self.expanded.update(name for name, usage in usages.items() if usage.is_expanded)


Work = Callable[[Block, list[Sample], dict[str, Plan]], None]


def _groups(block: Block, samples: list[Sample], plans: dict[str, Plan]) -> list[list[str]]:
    traced = block.trace(samples)
    groups = ([name for name in group if name in plans and name not in block.expanded] for group in traced)
    return [group for group in groups if group]


def _stages(groups: list[list[str]]) -> Iterator[list[list[str]]]:
    """Experts are divided among stages of their own, so that the layers around them still come one by one."""
    for _, members in itertools.groupby(groups, lambda group: ".experts." in group[0]):
        run = list(members)
        size = -(-len(run) // _MAX_STAGES)
        yield from (run[start : start + size] for start in range(0, len(run), size))


def _request(weight: Tensor, plan: Plan) -> Request:
    return Request(weight, plan.scheme, plan.prune or plan.keeps_zeros, weight != 0 if plan.keeps_zeros else None)
