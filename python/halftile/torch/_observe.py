"""Shows how a model uses its linear weights: which inputs they meet, and which it reads in other ways."""

from __future__ import annotations

import contextlib
import copy
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode

from ._formats import Encoded, Unpacked, dense_linear
from ._linear import dense_weight, is_conv1d
from ._weight import CompressedWeight


@dataclass
class Usage:
    """What one weight meets."""

    on_input: Callable[[Tensor], None] = lambda x: None
    is_expanded: bool = False
    """Some operation read or wrote its dense values."""


@dataclass(frozen=True)
class _Observed(Unpacked):
    """A dense weight that is treated as a compressed one would be, and keeps a record.

    Its data may be float32 whatever its type, and products then have that precision.
    """

    is_frozen: ClassVar[bool] = False

    usage: Usage = field(compare=False)
    autocast_dtype: torch.dtype | None

    def expand(self, data: Tensor) -> Tensor:
        self.usage.is_expanded = True
        return data.to(self.dtype).contiguous()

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
        self.usage.on_input(x)
        if data.dtype == self.dtype:
            return dense_linear(x, data, bias, addend, activation, out_dtype)
        return dense_linear(x, data, bias, addend, activation, data.dtype).to(out_dtype or x.dtype)


@contextlib.contextmanager
def patched(mapping: MutableMapping[str, Any], key: str, value: Any) -> Iterator[None]:
    before = [mapping[key]] if key in mapping else []
    try:
        mapping[key] = value
        yield
    finally:
        if before:
            mapping[key] = before[0]
        else:
            mapping.pop(key, None)


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "a product other than")  # The report will say so.
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def observing(layer: nn.Module, matrix: Tensor, usage: Usage) -> contextlib.AbstractContextManager[None]:
    """Meanwhile the layer computes with this (out, in) matrix, and `usage` sees how."""
    kind = matrix.device.type
    autocast_dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
    rows, cols = matrix.shape
    form = _Observed(layer.get_parameter("weight").dtype, rows, cols, usage, autocast_dtype)
    weight = CompressedWeight._wrap(form, matrix)
    parameters: dict[str, Any] = layer._parameters
    return patched(parameters, "weight", nn.Parameter(weight.t() if is_conv1d(layer) else weight, requires_grad=False))


def find_expanded(model: Any, names: Iterable[str]) -> set[str]:
    """The layers whose dense values a Hugging Face model needs in a forward pass, as far as a trial shows.

    The trial runs on a twin without memory, so it costs no arithmetic and cannot change the model. It ends at the first
    step that depends on values, or at once if the model needs inputs that `dummy_inputs` lacks.
    """
    usages = {name: Usage() for name in names}
    with contextlib.suppress(Exception), silence(), FakeTensorMode(allow_non_fake_inputs=True):
        twin = type(model)._from_config(copy.deepcopy(model.config), dtype=torch.bfloat16)
        with evaluating(twin), contextlib.ExitStack() as stack:
            for name, layer in twin.named_modules():
                if name in usages and (isinstance(layer, nn.Linear) or is_conv1d(layer)):
                    stack.enter_context(observing(layer, dense_weight(layer), usages[name]))
            twin(**twin.dummy_inputs)
    return {name for name, usage in usages.items() if usage.is_expanded}


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """What goes wrong in a trial is no concern of the user's."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
