"""A decoding step as a graph, and the few that a model keeps between calls."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from . import _capture
from ._cache import CacheTable

if TYPE_CHECKING:
    from ._decoder import Decoder

MAX_GRAPHS = 8

_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}


class Step:
    """The graph for one batch size, with its inputs and its output. It keeps no weight and no cache alive."""

    def __init__(self, batch: int, layers: int, recorder: _capture.Recorder, device: torch.device) -> None:
        self._recorder = recorder
        self._replay: Callable[[], None] | None = None
        with torch.inference_mode(False):  # A later call may be outside that mode.
            self._tokens = torch.zeros((batch, 1), dtype=torch.long, device=device)
            self._counters = self._tokens.new_zeros(1 + batch)
            self.table = CacheTable(layers, self._counters[:1])
            self.positions = self._counters[1:, None]

    def run(self, decoder: Decoder, tokens: Tensor) -> Tensor:
        """New logits, in float32. The positions and the cache's length then advance."""
        self._tokens.copy_(tokens[:, None])
        if self._replay is not None:
            self._replay()
        else:
            logits = self._advance(decoder)  # This compiles and loads the kernels, which a capture cannot.
            with torch.inference_mode(False):
                self._logits = logits.to(torch.float32, copy=True)
            self._replay = self._recorder.capture(lambda: self._logits.copy_(self._advance(decoder)))
        return self._logits.clone()

    def _advance(self, decoder: Decoder) -> Tensor:
        logits = decoder.decode(self._tokens, self.positions, self.table)
        self._counters.add_(1)
        return logits


class Steps:
    """Those that a model used last. They are dropped when anything that a graph has fixed changes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fingerprint: list[object] = []
        self._idle: dict[object, Step] = {}

    @contextlib.contextmanager
    def borrow(self, fingerprint: list[object], batch: int, layers: int, device: torch.device) -> Iterator[Step]:
        """A call that overlaps this one gets a step of its own."""
        recorder = _capture.current_recorder(device)
        with self._lock:
            if fingerprint != self._fingerprint:
                self._fingerprint, self._idle = fingerprint, {}
            idle = self._idle
            step = idle.pop((batch, recorder), None) or Step(batch, layers, recorder, device)
        yield step
        with self._lock:
            idle[batch, recorder] = step
            if len(idle) > MAX_GRAPHS:
                del idle[next(iter(idle))]


def fingerprint(modules: list[Any], config: Any) -> list[object]:
    """What a graph fixes: each module's class and settings, and where its tensors lie. Their values may change."""
    found: list[object] = [_frozen(vars(config))]
    for module in modules:
        state = vars(module)
        settings = {name: _frozen(state[name]) for name in state.keys() - _BOOKKEEPING if state[name] is not None}
        found.append((type(module), *state["_modules"], settings))
        found += map(_frozen, (*state["_parameters"].values(), *state["_buffers"].values()))
    return found


def _frozen(value: Any) -> object:
    """A copy to compare with later, which keeps no tensor alive."""
    if value is None or isinstance(value, (int, float, str)):
        return value
    if isinstance(value, Tensor):
        if not hasattr(value, "__tensor_flatten__"):
            return value.data_ptr(), value.dtype, value.shape, value.stride()
        names, form = value.__tensor_flatten__()
        return form, [_frozen(getattr(value, name)) for name in names]
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return [_frozen(item) for item in value] if isinstance(value, (list, tuple)) else type(value)
