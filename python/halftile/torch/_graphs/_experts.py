"""A mixture's experts, dense or compressed, with no read-back to the host."""

from typing import Any

from torch import Tensor

from ..._layers import gated_linear, grouped_linear
from .._experts import CompressedExperts, mix
from ._families import activation_of


def run_experts(experts: Any, x: Tensor, choices: Tensor, shares: Tensor) -> Tensor:
    """`choices` and `shares` are (tokens, experts for each token)."""
    if isinstance(experts, CompressedExperts):
        return experts.forward(x, choices, shares)

    # For dense ones, transformers would either wait for the device or copy each token's weights.
    def run(rows: Tensor, offsets: Tensor, chosen: Tensor) -> Tensor:
        gate, up = experts.gate_up_proj.detach().chunk(2, dim=1)
        hidden = gated_linear(rows, gate, up, activation_of(experts), offsets=offsets)
        y: Tensor = grouped_linear(hidden, experts.down_proj.detach(), offsets)
        return y

    return mix(x, choices, shares, len(experts.down_proj), run)
