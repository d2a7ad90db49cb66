"""Runs one block of a model on any device and with any weights, and leaves the model as it is."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ._linear import is_conv1d
from ._observe import Usage, observing, patched
from ._padding import Padding
from ._replay import Answer, Call, copy_to, tensors_in
from ._solver import Statistics
from ._split import SplitExperts

#: Is told a layer's name, its input, and whether those are a decoder's own tokens.
Listener = Callable[[str, Tensor, bool], None]


@dataclass
class Sample:
    """One batch at a block's entry."""

    call: Call
    """As the compressed model makes it."""
    original: Call
    """As the original model makes it."""
    padding: Padding
    answer: Answer | None = None
    """That of the original block to `original`."""
    uses: Counter[str] = field(default_factory=Counter)


class _Enough(BaseException):
    """Ends a run once the wanted inputs have been seen."""


@contextlib.contextmanager
def moved(modules: Iterable[nn.Module], move: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Meanwhile these modules hold other tensors. Unlike `.to()`, it is undone at no cost, and loses nothing."""
    with contextlib.ExitStack() as stack:
        for module in modules:
            held: dict[str, Any]
            for held in (module._parameters, module._buffers):
                for key, tensor in held.items():
                    if tensor is not None:
                        stack.enter_context(patched(held, key, move(tensor)))
        yield


class Block:
    """`layers` are those whose weights may be changed, by their names in the model."""

    def __init__(self, name: str, module: nn.Module, layers: dict[str, nn.Module], device: torch.device) -> None:
        self.name, self.device = name, device
        self._module, self._layers = module, layers
        self.originals: dict[str, Tensor] = {}
        self.expanded: set[str] = set()
        """The layers whose dense values it needed."""

    @contextlib.contextmanager
    def on_device(self, weight_of: Callable[[str], Tensor]) -> Iterator[None]:
        """`weight_of` gives a layer's original (out, in) weight."""

        def move(tensor: Tensor) -> Tensor:
            # What was made under inference_mode cannot take part in a backward pass.
            is_observed = id(tensor) in observed
            return tensor if is_observed else tensor.detach().to(self.device, copy=tensor.is_inference())

        observed = {id(layer.weight) for layer in self._layers.values()}
        self.originals = {name: self.working(name, weight_of(name).to(self.device)) for name in self._layers}
        with moved(self._module.modules(), move):
            yield

    def working(self, name: str, values: Tensor) -> Tensor:
        """In the type that products are to have. Most CPUs are far slower in 16 bits than in 32."""
        return values.to(torch.float32 if self.device.type == "cpu" else self._layers[name].weight.dtype)  # type: ignore[arg-type]

    def run(
        self, call: Call, padding: Padding, weights: Mapping[str, Tensor], listen: Listener | None = None
    ) -> Answer:
        """Layers that `weights` lacks have their original ones. The answer is on the block's device."""
        call = copy_to(call, self.device)
        before = [dict(mapping) for mapping in call.mappings()]
        # A decoder's block also takes the encoder's tokens, as a further argument.
        foreign = {id(tensor) for tensor in tensors_in(call)[1:]}

        def tell(name: str, x: Tensor) -> None:
            if listen is not None:
                listen(name, x, "decoder" in name and not {id(x), id(x._base)} & foreign)

        def blank(name: str, _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
            return (padding.blank(args[0], "decoder" in name), *args[1:]) if args else args

        def unroute(name: str, experts: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
            """Padding goes to no expert."""
            if len(args) < 2:
                return args
            is_real = padding.blank(torch.ones_like(args[1]), "decoder" in name).bool()
            return args[0], args[1].where(is_real, len(experts._modules)), *args[2:]

        mixtures = {name.partition(".experts.")[0] for name in self._layers if ".experts." in name}
        usages = {name: Usage(partial(tell, name)) for name in self._layers}
        with contextlib.ExitStack() as stack:
            for name, layer in self._layers.items():
                stack.enter_context(observing(layer, weights.get(name, self.originals[name]), usages[name]))
                if is_conv1d(layer):  # Its own product would give the weight no gradient.
                    stack.enter_context(patched(vars(layer), "forward", partial(_transposed_linear, layer)))
            for name, module in self._module.named_modules(prefix=self.name):
                if isinstance(module, SplitExperts):
                    stack.enter_context(module.register_forward_pre_hook(partial(unroute, name)))
                elif name in mixtures:  # No mask fits an expert's tokens, but zeros add nothing to its statistics.
                    stack.enter_context(module.register_forward_pre_hook(partial(blank, name)))
            output = self._module.forward(*call.args, **call.kwargs)
        self.expanded.update(name for name, usage in usages.items() if usage.is_expanded)
        changes = zip(call.mappings(), before, strict=True)
        return Answer(output, [{k: v for k, v in now.items() if old.get(k) is not v} for now, old in changes])

    def answer(
        self, call: Call, padding: Padding, weights: Mapping[str, Tensor], listen: Listener | None = None
    ) -> Any:
        """As `run`, on the device that the call came from."""
        home = next((tensor.device for tensor in tensors_in(call)), self.device)
        answer = self.run(call, padding, weights, listen)
        return answer if home == self.device else copy_to(answer, home)

    def trace(self, samples: list[Sample]) -> list[list[str]]:
        """Runs the original block, and gives the layers that it used in order, grouped by their inputs."""
        inputs = defaultdict(list)
        for number, sample in enumerate(samples):
            for name, index in self._trace(sample):
                inputs[name].append((number, index))
        groups = defaultdict(list)
        for name, met in inputs.items():
            groups[tuple(met)].append(name)
        return list(groups.values())

    def _trace(self, sample: Sample) -> list[tuple[str, int]]:
        """Each use of a layer, with a number for its input."""
        seen: dict[object, tuple[int, Tensor]] = {}  # It holds the tensors, or their addresses would be reused.
        uses = []

        def listen(name: str, x: Tensor, _: bool) -> None:
            key = x.data_ptr() if x.numel() else id(x), x.shape, x.stride(), x._version
            uses.append((name, seen.setdefault(key, (len(seen), x))[0]))

        sample.answer = self.answer(sample.original, sample.padding, {}, listen)
        sample.uses = Counter(name for name, _ in uses)
        return uses

    def gather(self, samples: list[Sample], names: list[str], weights: Mapping[str, Tensor]) -> dict[str, Statistics]:
        """Of these layers' inputs, when the block has these weights. Call `trace` first."""
        statistics = {name: Statistics(self.originals[name].shape[1], self.device) for name in names}
        for sample in samples:
            inputs = self._inputs(sample, sample.call, names, weights)
            is_changed = weights or sample.call is not sample.original
            originals = self._inputs(sample, sample.original, names, {}) if is_changed else {}
            for name, found in inputs.items():
                before = originals.get(name, [])
                is_paired = [x.shape for x in before] == [x.shape for x in found]
                for index, x in enumerate(found):
                    statistics[name].add(x, before[index] if is_paired else None)
        return statistics

    def _inputs(
        self, sample: Sample, call: Call, names: list[str], weights: Mapping[str, Tensor]
    ) -> dict[str, list[Tensor]]:
        inputs = defaultdict(list)
        left = sum(sample.uses[name] for name in names)

        def listen(name: str, x: Tensor, in_decoder: bool) -> None:
            nonlocal left
            if name in names:
                inputs[name].append(sample.padding.strip(x, in_decoder))
                left -= 1
                if not left:
                    raise _Enough

        with contextlib.suppress(_Enough):
            if left:
                self.run(call, sample.padding, weights, listen)
        return inputs

    def losses(self, sample: Sample, weights: Mapping[str, Tensor]) -> Tensor:
        """For each token, the output's squared distance from the original's, relative to that one's squared norm.

        Otherwise the few tokens whose values are huge would count for everything. Call `trace` first.
        """
        assert sample.answer is not None
        got, want = (
            sample.padding.strip(_hidden_states(answer).to(self.device), "decoder" in self.name).float()
            for answer in (self.run(sample.call, sample.padding, weights), sample.answer)
        )
        if got.shape != want.shape or not got.numel():  # The two models may have chosen different tokens.
            return got.new_zeros(1)
        sizes = want.square().sum(1)
        return (got - want).square().sum(1) / sizes.maximum(sizes.median()).clamp_min(1e-30)


def _hidden_states(answer: Answer) -> Tensor:
    found = (tensor for tensor in tensors_in(answer.output) if tensor.is_floating_point() and tensor.dim())
    return next(found, torch.zeros(0, 1))


def _transposed_linear(layer: Any, x: Tensor) -> Tensor:
    weight = layer.weight
    y: Tensor = weight._format.linear(weight._data, x, layer.bias)
    return y
