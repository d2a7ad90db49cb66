"""The values that a quantised weight can take, in PyTorch's own operators, for the solver to round to."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from .._prepacked import Scheme
from .._quantized import CodeType, Quantized, name_granularity
from ._quantized_format import round_weight

_RANGES = {"int4": (-8, 7), "int8": (-128, 127), "fp8": (-448, 448)}
#: int4 has so few codes that clipping a block's extremes pays. These multiply the scale that would clip nothing.
_CLIPPINGS = (0.94, 0.88, 0.82, 0.76, 0.7, 0.62, 0.54)


def nearest_codes(x: Tensor, dtype: CodeType) -> Tensor:
    """As floats. `x` is values over their scales."""
    x = x.clamp(*_RANGES[dtype])
    return x.to(torch.float8_e4m3fn).float() if dtype == "fp8" else x.round_()


def spread(scales: Tensor, scheme: Scheme, shape: torch.Size) -> Tensor:
    """The float32 scale of each element of a matrix."""
    rows, cols = _block(scheme, shape)
    blocks = scales.float()[:, None, :, None].expand(-1, rows, -1, cols)
    return blocks.flatten(2).flatten(0, 1)[: shape[0], : shape[1]]


def choose_scales(weight: Tensor, scheme: Scheme, importance: Tensor) -> Tensor:
    """Those with the least squared error, where that of each column counts by its `importance`."""
    plain: Tensor = round_weight(weight, scheme).scales
    if scheme.dtype != "int4":
        return plain

    def error(scales: Tensor) -> Tensor:
        each = spread(scales, scheme, weight.shape)
        squares = nearest_codes(weight / each, scheme.dtype).mul_(each).sub_(weight).square_().mul_(importance)
        rows, cols = _block(scheme, weight.shape)
        whole = nn.functional.pad(squares, (0, -weight.shape[1] % cols, 0, -weight.shape[0] % rows))
        return whole.view(len(scales), rows, -1, cols).sum((1, 3))

    best, least = plain, error(plain)
    for clipping in _CLIPPINGS:
        scales = plain * clipping
        is_better = ((found := error(scales)) < least) & (scales > 0)
        best, least = scales.where(is_better, best), found.where(is_better, least)
    return best


def as_quantized(codes: Tensor, scales: Tensor, scheme: Scheme, device: torch.device) -> Quantized:
    codes = codes.to(torch.float8_e4m3fn if scheme.dtype == "fp8" else torch.int8).to(device)
    granularity = name_granularity(scheme.block, codes.shape)
    return Quantized(codes, scales.to(device), dtype=scheme.dtype, granularity=granularity)


def _block(scheme: Scheme, shape: torch.Size) -> tuple[int, int]:
    rows, cols = (min(side or whole, whole) for side, whole in zip(scheme.block, shape, strict=True))
    return rows, cols
