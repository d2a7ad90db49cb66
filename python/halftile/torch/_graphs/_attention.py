"""Attention of one new token for each sequence, over the filled part of the cache.

A program takes the query heads that share a key head, and one split of the visible positions. It also applies the norms
and the rotary embedding, and the first split appends the new key and value. A second kernel merges the splits in a
fixed order. The cache's address and length are read on the device, so one graph serves every cache.
"""

# Triton takes the types of a kernel's arguments from each call.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._cache import CacheTable
from ._kernels import NO_NORM, Norm, launch_options, load_rotated, power_of_two, tanh, wait_for_earlier_kernels

_LOWEST = tl.constexpr(-1e30)  # Finite, so that a split with nothing to see gives no NaN.


@triton.jit
def _load_tile(keys, values, mask, masked, capacity, start, end, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr,
               TILE: tl.constexpr):  # fmt: skip
    positions = start + tl.arange(0, TILE)
    cols = tl.arange(0, BLOCK_DIM)[None, :]
    filled = positions < end
    at = (positions % capacity)[:, None] * DIM + cols
    inside = filled[:, None] & (cols < DIM)
    visible = filled & (tl.load(mask + positions, filled & (positions < masked), 1) != 0)
    return tl.load(keys + at, inside, 0), tl.load(values + at, inside, 0), visible


@triton.jit
def _scores(products, scale, SOFT_CAP: tl.constexpr):
    scores = products * scale
    if SOFT_CAP is not None:
        scores = tanh(scores / SOFT_CAP) * SOFT_CAP
    return scores


@triton.jit(do_not_specialize=["window"])
def _attend(
    q, k, v, out, log_sums, cos, sin, length, mask_entry, layer_entry, scale, window,
    q_weight, q_eps, q_offset, k_weight, k_eps, k_offset,
    SOFT_CAP: tl.constexpr, GROUP: tl.constexpr, BLOCK_GROUP: tl.constexpr, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr,
    TILE: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    dtype = q.dtype.element_ty
    sequence, split, splits = tl.program_id(0).to(tl.int64), tl.program_id(2), tl.num_programs(2)
    head = sequence * tl.num_programs(1) + tl.program_id(1)
    rows = tl.arange(0, BLOCK_GROUP)[:, None]
    cols = tl.arange(0, BLOCK_DIM)[None, :]

    # Earlier steps wrote all of this, so its loads overlap the kernel before.
    past = tl.load(length).to(tl.int32)
    masked = tl.load(mask_entry + 1).to(tl.int32)
    mask = tl.load(mask_entry).to(tl.pointer_type(tl.int8)) + sequence * masked
    capacity = tl.load(layer_entry + 1).to(tl.int32)
    keys = tl.multiple_of(tl.load(layer_entry).to(tl.pointer_type(dtype)), 16) + head * capacity * DIM
    values = keys + tl.num_programs(0).to(tl.int64) * tl.num_programs(1) * capacity * DIM
    first = tl.maximum(past + 1 - window, 0)
    share = tl.cdiv(past - first, splits * TILE) * TILE
    start = first + split * share
    end = tl.minimum(start + share, past)
    key_tile, value_tile, visible = _load_tile(keys, values, mask, masked, capacity, start, end, DIM, BLOCK_DIM, TILE)
    wait_for_earlier_kernels(PDL)

    cos, sin = cos + sequence * DIM, sin + sequence * DIM
    query_heads = head * GROUP + rows
    query = load_rotated(q + query_heads * DIM, rows < GROUP, cos, sin, q_weight, q_eps, q_offset, DIM, BLOCK_DIM)
    new = head * DIM + tl.zeros((1, 1), tl.int64)
    is_first = split == 0
    key = load_rotated(k + new, is_first, cos, sin, k_weight, k_eps, k_offset, DIM, BLOCK_DIM)
    value = tl.load(v + new + cols, is_first & (cols < DIM), 0)
    # No split reads this slot: it is new, or holds a position that has left the window.
    tl.store(keys + past % capacity * DIM + cols, key, is_first & (cols < DIM))
    tl.store(values + past % capacity * DIM + cols, value, is_first & (cols < DIM))

    # An online softmax, which in the first split starts from the new token.
    own = _scores(tl.sum(query.to(tl.float32) * key.to(tl.float32), 1, keep_dims=True), scale, SOFT_CAP)
    peak = tl.where(is_first, own, _LOWEST)
    total = tl.zeros_like(peak) + is_first.to(tl.float32)
    sums = total * value.to(tl.float32)
    while start < end:
        start += TILE
        following = _load_tile(keys, values, mask, masked, capacity, start, end, DIM, BLOCK_DIM, TILE)
        scores = _scores(tl.dot(query, tl.trans(key_tile), input_precision="ieee"), scale, SOFT_CAP)
        scores = tl.where(visible[None, :], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, decay = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        total = total * decay + tl.sum(weights, 1, keep_dims=True)
        sums = tl.dot(weights.to(dtype), value_tile, sums * decay, input_precision="ieee")
        peak = new_peak
        key_tile, value_tile, visible = following

    total = tl.where(total == 0, 1, total)
    parts = query_heads * splits + split
    tl.store(out + parts * DIM + cols, sums / total, (rows < GROUP) & (cols < DIM))
    if log_sums is not None:
        tl.store(log_sums + parts, peak + tl.log(total), rows < GROUP)


@triton.jit(do_not_specialize=["splits"])
def _merge(
    parts, log_sums, out, splits,
    BLOCK_SPLITS: tl.constexpr, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(0)
    rows = tl.arange(0, BLOCK_SPLITS)[:, None]
    cols = tl.arange(0, BLOCK_DIM)[None, :]
    wait_for_earlier_kernels(PDL)
    logs = tl.load(log_sums + head * splits + rows, rows < splits, _LOWEST)
    means = tl.load(parts + (head * splits + rows) * DIM + cols, (rows < splits) & (cols < DIM), 0)
    weights = tl.exp(logs - tl.max(logs))
    tl.store(out + head * DIM + cols, tl.sum(means * weights, 0, keep_dims=True) / tl.sum(weights), cols < DIM)


_MAX_SPLITS = 32


@functools.cache
def count_splits(device: torch.device, heads: int) -> int:
    """Enough for about one program on each SM, given this many key heads in the whole batch."""
    processors = torch.cuda.get_device_properties(device).multi_processor_count
    return min(max(round(processors / heads), 1), _MAX_SPLITS)


def attend(
    projections: list[Tensor],
    rotation: tuple[Tensor, Tensor],
    norms: tuple[Norm | None, Norm | None],
    table: CacheTable,
    layer: int,
    scale: float,
    window: int | None,
    soft_cap: float | None,
) -> Tensor:
    """The projections are q, k and v, each (sequences, heads * dim). The result has the shape of q."""
    q, k, v = projections
    dim = rotation[0].shape[-1]
    batch, key_heads, group = len(q), k.shape[1] // dim, q.shape[1] // k.shape[1]
    heads, splits = batch * key_heads * group, count_splits(q.device, batch * key_heads)
    block_dim = max(power_of_two(dim), 16)  # `tl.dot` takes no less.
    tile = min(max(16384 // (block_dim * q.itemsize), 16), 64)  # Two of keys and two of values stay in registers.
    out = parts = torch.empty_like(q)
    log_sums = None
    if splits > 1:
        parts = q.new_empty((heads, splits, dim), dtype=torch.float32)
        log_sums = q.new_empty((heads, splits), dtype=torch.float32)
    _attend[(batch, key_heads, splits)](
        q, k, v, parts, log_sums, *rotation, table.length, table.mask, table.layers[layer], scale, window or 2**31 - 1,
        *(norms[0] or NO_NORM), *(norms[1] or NO_NORM),
        soft_cap, group, max(power_of_two(group), 16), dim, block_dim, tile, **launch_options(q.device),
    )  # fmt: skip
    if splits > 1:
        _merge[(heads,)](parts, log_sums, out, splits, _MAX_SPLITS, dim, block_dim, **launch_options(q.device))
    return out
