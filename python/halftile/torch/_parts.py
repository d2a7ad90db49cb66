"""A quantised layer's weight as the tensors in which `save_pretrained` stores it, and back."""

from __future__ import annotations

import math
from collections.abc import Collection

import torch
from torch import Tensor

from .._prepacked import Scheme
from .._quantized import Quantized, name_granularity, scales_shape
from ._formats import is_real
from ._ops import FRAMEWORK

_PARTS = ("weight_packed", "weight_shape", "weight_scale", "weight_zero_point")
_SMALLEST_GROUP = 32


def _stored_group(length: int, cols: int) -> int:
    """compressed-tensors refuses a short last group. Shorter groups that repeat the scales hold the same values."""
    divisor = math.gcd(length, cols)
    return divisor if length < cols and divisor % _SMALLEST_GROUP == 0 else length


def stored_scheme(scheme: Scheme, cols: int, shared: int = 0) -> Scheme:
    """With whole groups, as far as any length allows. If possible they divide `shared`, which divides `cols`."""
    length = scheme.block_cols
    if scheme.block_rows == 1 and length:
        if shared and math.gcd(length, shared) % _SMALLEST_GROUP == 0:
            length = math.gcd(length, shared)
        else:
            length = 0 if length > cols else _stored_group(length, cols)
    return scheme._replace(block_cols=length, sparse=False)


def _repeated(scaling: Tensor, length: int, stored: int, cols: int) -> Tensor:
    """The scales or zero points of the stored groups."""
    return scaling.repeat_interleave(length // stored, 1)[:, : -(-cols // stored)]


def as_stored_on_cpu(quantized: Quantized, scheme: Scheme) -> Quantized:
    """`scheme` is from `stored_scheme`."""
    length, cols = quantized.granularity, quantized.shape[1]
    scaling = [part.cpu() for part in (quantized.scales, quantized.zero_points) if part is not None]
    if isinstance(length, int) and scheme.block_cols:
        scaling = [_repeated(part, length, scheme.block_cols, cols) for part in scaling]
    granularity = name_granularity(scheme.block, quantized.shape)
    return Quantized(quantized.codes.cpu(), *scaling, dtype=quantized.dtype, granularity=granularity)


def take_parts(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Removes a layer's parts from a state dict. `weight` is one only if it holds codes."""
    weight = state.get(prefix + "weight")
    names = (*_PARTS, "weight") if isinstance(weight, Tensor) and not is_real(weight.dtype) else _PARTS
    return {name: state.pop(prefix + name) for name in names if prefix + name in state}


def absent_parts(present: Collection[str], scheme: Scheme) -> list[str]:
    """Raises ValueError if one that is present has no place in this scheme."""
    is_plain = scheme.dtype == "fp8" or "weight" in present
    needed = ["weight"] if is_plain else ["weight_packed", "weight_shape"]
    needed += ["weight_scale", "weight_zero_point"] if scheme.zero_points else ["weight_scale"]
    if strangers := [name for name in present if name not in needed]:
        raise ValueError(f"it has no place for codes with the part {strangers[0]}")
    return [name for name in needed if name not in present]


def join_parts(parts: dict[str, Tensor], shape: tuple[int, int], scheme: Scheme) -> Quantized:
    """On the CPU, and in exactly this scheme. Raises ValueError if the parts are of another."""
    parts = {name: part.detach().cpu() for name, part in parts.items()}
    if "weight" in parts:
        codes = _expect(parts, "weight", torch.float8_e4m3fn if scheme.dtype == "fp8" else torch.int8, shape)
    elif (found := tuple(parts["weight_shape"].flatten().tolist())) != shape:
        raise ValueError(f"weight_shape must be {shape}, not {found}")
    else:
        codes = _unpack_words(parts, "weight_packed", shape, scheme, axis=1)

    length = scheme.block_cols if scheme.block_rows == 1 else 0
    blocks = scales_shape(shape, (1, _stored_group(length, shape[1])) if length else scheme.block)
    stored = _expect(parts, "weight_scale", None, blocks)
    scaling = [stored.to(FRAMEWORK.dtype(scheme.scale_dtype))]
    if not torch.equal(scaling[0].double(), stored.double()):
        raise ValueError(f"weight_scale is {stored.dtype}, with values that {scheme.scale_dtype} does not hold")
    if scheme.zero_points and parts["weight_zero_point"].dtype == torch.int32:
        scaling.append(_unpack_words(parts, "weight_zero_point", blocks, scheme, axis=0))
    elif scheme.zero_points:
        scaling.append(_expect(parts, "weight_zero_point", torch.int8, blocks))
    if length:
        scaling = [_merged(part, length, shape[1]) for part in scaling]
    return Quantized(codes, *scaling, dtype=scheme.dtype, granularity=name_granularity(scheme.block, shape))


def _expect(parts: dict[str, Tensor], name: str, dtype: torch.dtype | None, shape: tuple[int, ...]) -> Tensor:
    """Writers leave out sides of 1 at the end. A `dtype` of None stands for any type of values."""
    part = parts[name]
    if not (is_real(part.dtype) if dtype is None else part.dtype == dtype) or (*part.shape, 1, 1)[:2] != shape:
        raise ValueError(f"{name} must be {dtype or 'floats'} {shape}, not {part.dtype} {tuple(part.shape)}")
    return part.reshape(shape)


def _unpack_words(parts: dict[str, Tensor], name: str, shape: tuple[int, ...], scheme: Scheme, axis: int) -> Tensor:
    """Each int32 holds neighbours along `axis`, the first in its lowest bits, and offset so that none is negative."""
    bits = 4 if scheme.dtype == "int4" else 8
    packed = tuple(-(-size * bits // 32) if side == axis else size for side, size in enumerate(shape))
    words = _expect(parts, name, torch.int32, packed).movedim(axis, 1)
    fields = words.flatten().view(torch.uint8)
    if bits == 4:
        fields = torch.stack([fields & 15, fields >> 4], 1)
    codes: Tensor = (fields - 2 ** (bits - 1)).view(torch.int8).view(len(words), -1)
    return codes[:, : shape[axis]].movedim(1, axis).contiguous()


def _merged(stored: Tensor, length: int, cols: int) -> Tensor:
    """Undoes `_repeated`."""
    group = _stored_group(length, cols)
    merged = stored[:, :: length // group].contiguous()
    if not torch.equal(_repeated(merged, length, group, cols), stored):
        raise ValueError(f"its groups have {length} columns, and those of the codes fewer")
    return merged
