"""The keys and values of one call of `generate`, where a graph can find them."""

from typing import Any

import torch
from torch import Tensor

_MIN_GROWTH = 256  # In positions.


class CacheTable:
    """Describes the cache on the device. A graph reads this, and so holds no address of the cache itself."""

    def __init__(self, layers: int, length: Tensor) -> None:
        self.length = length
        #: Rows of an address and a number of positions.
        self.entries = length.new_zeros((1 + layers, 2))
        self.mask, *self.layers = self.entries.unbind()


class Cache:
    """Takes over what a `DynamicCache` of transformers holds, until `give_back`.

    A layer is one tensor of (2, sequences, heads, capacity, dim), with position p in the slot p % capacity. It grows
    with the text, but only up to its sliding window, if it has one.
    """

    def __init__(self, source: Any, table: CacheTable, mask: Tensor | None, longest: int) -> None:
        """`mask` is the prompt's, if that has padding. The text is not expected to pass the length `longest`."""
        self._source, self._table, self._longest = source, table, longest
        self._mask = None if mask is None else (mask != 0).contiguous()
        self._layers: list[Tensor] = []
        self.length: int = source.get_seq_length()
        self._capacity = 0
        table.length.fill_(self.length)

    def make_room(self) -> None:
        """For one more position."""
        if self.length < self._capacity:
            return
        self._capacity = self.length + max(self.length // 4, _MIN_GROWTH)
        if self.length < self._longest:
            self._capacity = min(self._capacity, self._longest)
        for index, layer in enumerate(self._source.layers):  # One at a time, so that only one exists twice.
            capacity = min(self._capacity, layer.sliding_window) if layer.is_sliding else self._capacity
            if index == len(self._layers):
                self._layers.append(self._laid_out(layer.keys, layer.values, capacity))
                layer.keys = layer.values = None
            elif capacity > self._layers[index].shape[3]:
                keys, values = self._layers[index]
                self._layers[index] = self._laid_out(keys, values, capacity)
        entries = [(0, 0) if self._mask is None else (self._mask.data_ptr(), self._mask.shape[1])]
        entries += [(layer.data_ptr(), layer.shape[3]) for layer in self._layers]
        self._table.entries.copy_(torch.tensor(entries, device="cpu"))

    def give_back(self, length: int) -> None:
        """Leaves the source as the ordinary path would at this length, which a step that ran ahead may have passed."""
        for layer in reversed(self._source.layers[: len(self._layers)]):
            stored = self._layers.pop()
            count = min(length, layer.sliding_window - 1) if layer.is_sliding else length
            pieces = [stored[:, :, :, slots] for slots in _slots(length, count, stored.shape[3])]
            keys, values = torch.cat(pieces, dim=3)
            hold(layer, keys, values, length)

    def _laid_out(self, keys: Tensor, values: Tensor, capacity: int) -> Tensor:
        """A layer that holds these as its latest positions."""
        batch, heads, held, dim = keys.shape
        stored, count = keys.new_empty((2, batch, heads, capacity, dim)), min(held, capacity)
        start = held - count
        for slots in _slots(self.length, count, capacity):
            end = start + slots.stop - slots.start
            stored[0, :, :, slots], stored[1, :, :, slots] = keys[:, :, start:end], values[:, :, start:end]
            start = end
        return stored


def hold(layer: Any, keys: Tensor, values: Tensor, length: int) -> None:
    """Makes these the latest of `length` positions in a layer of a `DynamicCache`."""
    if layer.is_sliding:
        start = max(keys.shape[2] + 1 - layer.sliding_window, 0)
        keys, values, layer.cumulative_length = keys[:, :, start:], values[:, :, start:], length
    layer.keys, layer.values = keys, values


def _slots(length: int, count: int, capacity: int) -> list[slice]:
    """Those of the last `count` of `length` positions, in order."""
    start = (length - count) % capacity
    end = start + count
    return [slice(start, end)] if end <= capacity else [slice(start, capacity), slice(0, end - capacity)]
