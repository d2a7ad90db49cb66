"""Runs a model to see how it uses its linear weights: which inputs they meet, and which it reads in other ways."""

from __future__ import annotations

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode

from ._formats import Encoded, Unpacked, dense_linear
from ._linear import is_conv1d
from ._weight import CompressedWeight


@dataclass
class Usage:
    """What one weight met."""

    squares: Tensor | None = None
    """For each input feature, the sum of its squares over all tokens."""
    is_expanded: bool = False
    """Some operation read or wrote its dense values."""


@dataclass(frozen=True)
class _Observed(Unpacked):
    """A dense weight that is treated as a compressed one would be, and keeps a record."""

    is_frozen: ClassVar[bool] = False

    usage: Usage = field(compare=False)
    autocast_dtype: torch.dtype | None

    def expand(self, data: Tensor) -> Tensor:
        self.usage.is_expanded = True
        return data.contiguous()

    def convert(self, data: Tensor, dtype: torch.dtype, device: torch.device) -> Encoded:
        # A caller's autocast says nothing about the model.
        self.usage.is_expanded |= dtype != self.autocast_dtype
        return replace(self, dtype=dtype), data.to(device, dtype)

    def linear(
        self,
        data: Tensor,
        x: Tensor,
        bias: Tensor | None,
        addend: Tensor | None = None,
        activation: str | None = None,
        out_dtype: torch.dtype | None = None,
    ) -> Tensor:
        squares = x.reshape(-1, self.cols).float().square().sum(0)
        self.usage.squares = squares if self.usage.squares is None else self.usage.squares + squares
        return dense_linear(x, data, bias, addend, activation, out_dtype)


def observe(model: nn.Module, names: Iterable[str], batches: Iterable[Any]) -> dict[str, Usage]:
    """Passes tensors, tuples of arguments or mappings of keywords through the model, in evaluation mode."""
    with _observing(model, names) as usages:
        for batch in batches:
            if isinstance(batch, Mapping):
                model(**batch)
            else:
                model(*batch) if isinstance(batch, tuple | list) else model(batch)
    return usages


def find_expanded(model: Any, names: Iterable[str]) -> set[str]:
    """The layers whose dense values a Hugging Face model needs in a forward pass, as far as a trial shows.

    The trial runs on a twin without memory, so it costs no arithmetic and cannot change the model. It ends at the first
    step that depends on values, or at once if the model needs inputs that `dummy_inputs` lacks.
    """
    usages: dict[str, Usage] = {}
    with contextlib.suppress(Exception), _silence(), FakeTensorMode(allow_non_fake_inputs=True):
        twin = type(model)._from_config(copy.deepcopy(model.config), dtype=torch.bfloat16)
        with _observing(twin, set(names) & dict(twin.named_modules()).keys()) as usages:
            twin(**twin.dummy_inputs)
    return {name for name, usage in usages.items() if usage.is_expanded}


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """What goes wrong in a trial is no concern of the user's."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


@contextlib.contextmanager
def _observing(model: nn.Module, names: Iterable[str]) -> Iterator[dict[str, Usage]]:
    layers = {name: model.get_submodule(name) for name in names}
    usages = {name: Usage() for name in layers}
    weights = {name: layer.get_parameter("weight") for name, layer in layers.items()}
    modes = {module: module.training for module in model.modules()}
    try:
        for name, layer in layers.items():
            layer._parameters["weight"] = _observed(weights[name], is_conv1d(layer), usages[name])
        model.eval()
        with torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "a product other than")  # The report will say so.
            yield usages
    finally:
        for name, layer in layers.items():
            layer._parameters["weight"] = weights[name]
        for module, training in modes.items():
            module.training = training


def _observed(weight: Tensor, transposed: bool, usage: Usage) -> Any:
    matrix, kind = (weight.t() if transposed else weight).detach(), weight.device.type
    autocast_dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
    rows, cols = matrix.shape
    observed = CompressedWeight._wrap(_Observed(matrix.dtype, rows, cols, usage, autocast_dtype), matrix)
    return nn.Parameter(observed.t() if transposed else observed, requires_grad=False)
