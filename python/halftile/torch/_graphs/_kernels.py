"""The small operations of a decoder block, fused in Triton. Each computes in float32.

On Hopper and later they use programmatic dependent launch (PDL), as halftile's products do. Each lets the next kernel
start only once its own wait is over, so before its wait a kernel may read whatever the last kernel but one has left.
"""

# Triton takes the types of a kernel's arguments from each call.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..._quantized import ROW, CodeType, Quantized, empty_codes, empty_scaling
from .._ops import FRAMEWORK

#: A row for each token. It is quantised where a kernel is given `codes`, which saves the next layers a pass.
Rows = Tensor | Quantized


class Norm(NamedTuple):
    """`x / sqrt(mean(x²) + eps) * (offset + weight)`. Gemma's offset is 1."""

    weight: Tensor
    eps: float
    offset: float


NO_NORM = None, 0.0, 0.0


@functools.cache
def launch_options(device: torch.device) -> dict[str, Any]:
    has_pdl = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)
    return {"PDL": has_pdl, "launch_pdl": has_pdl}


def power_of_two(size: int) -> int:
    """The next one. Triton's own function takes microseconds."""
    return 1 << (size - 1).bit_length()


@triton.jit
def wait_for_earlier_kernels(PDL: tl.constexpr):
    """These kernels are short, so the product after one may prefetch its weights while the one before it ends."""
    if PDL:
        gdc_launch_dependents()
        gdc_wait()


@triton.jit
def tanh(x):
    """Near zero the quotient would cancel, and a soft cap magnifies that error."""
    square = x * x
    series = x * (1 - square * (1 / 3 - square * (2 / 15)))
    decay = tl.exp(-2 * tl.abs(x))
    return tl.where(square < 0.01, series, tl.where(x < 0, decay - 1, 1 - decay) / (1 + decay))


@triton.jit
def _inverse_rms(x, eps, WIDTH: tl.constexpr):
    return tl.rsqrt(tl.sum(x * x, axis=-1, keep_dims=True) / WIDTH + eps)


@triton.jit
def _store_row(out, scales, at, inside, x):
    """With `scales`, as the codes that `halftile.quantize` gives the row. Lanes outside it must hold zero."""
    if scales is None:
        tl.store(out + at, x, inside)
    else:
        is_integer: tl.constexpr = out.dtype.element_ty == tl.int8
        x = x.to(tl.float32)
        magnitude = tl.max(tl.where(x == x, tl.abs(x), float("inf")))
        scale = tl.maximum(tl.div_rn(magnitude, 127.0 if is_integer else 448.0), 2.0**-126).to(tl.float32)
        scale = tl.where(magnitude == 0, 1.0, tl.where(magnitude == float("inf"), float("nan"), scale))
        codes = tl.div_rn(x, scale)
        if is_integer:
            codes = codes + 12582912.0 - 12582912.0  # At 1.5 * 2**23, floats are whole numbers.
        tl.store(out + at, codes.to(out.dtype.element_ty), inside)
        tl.store(scales + tl.program_id(0), scale)


def _new_rows(like: Tensor, codes: CodeType | None) -> tuple[Rows, Tensor, Tensor | None]:
    """An uninitialised result, with its values or codes, and any scales."""
    if codes is None:
        out = torch.empty_like(like)
        return out, out, None
    scaling = empty_scaling(FRAMEWORK, like, like.shape, ROW, torch.float32, False)
    result = empty_codes(FRAMEWORK, like, like.shape, codes, scaling, FRAMEWORK.dtype_name(like.dtype))
    return result, result.codes, scaling.scales


def _count_warps(block: int) -> int:
    return min(max(block // 256, 1), 32)


@triton.jit
def _add_and_normalize(
    stream, branch, out, scales, branch_weight, branch_eps, branch_offset, weight, eps, offset,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    dtype = stream.dtype.element_ty
    cols = tl.arange(0, BLOCK)
    inside = cols < WIDTH
    at = tl.program_id(0).to(tl.int64) * WIDTH + cols
    gain = tl.load(weight + cols, inside, 0).to(tl.float32) + offset
    wait_for_earlier_kernels(PDL)
    x = tl.load(stream + at, inside, 0).to(tl.float32)
    if branch is not None:
        y = tl.load(branch + at, inside, 0).to(tl.float32)
        if branch_weight is not None:
            branch_gain = tl.load(branch_weight + cols, inside, 0).to(tl.float32) + branch_offset
            y = (y * _inverse_rms(y, branch_eps, WIDTH) * branch_gain).to(dtype).to(tl.float32)
        x = (x + y).to(dtype).to(tl.float32)
        tl.store(stream + at, x, inside)
    _store_row(out, scales, at, inside, (x * _inverse_rms(x, eps, WIDTH) * gain).to(dtype))


def add_and_normalize(
    stream: Tensor, branch: Tensor | None, branch_norm: Norm | None, norm: Norm, codes: CodeType | None = None
) -> Rows:
    """Adds `branch_norm(branch)` to the residual stream in place, and returns the norm of that."""
    rows, width = stream.shape
    (result, *out), block = _new_rows(stream, codes), power_of_two(width)
    _add_and_normalize[(rows,)](
        stream, branch, *out, *(branch_norm or NO_NORM), *norm, width, block,
        num_warps=_count_warps(block), **launch_options(stream.device),
    )  # fmt: skip
    return result


@triton.jit
def _apply_gate(
    gate, up, out, scales, ACTIVATION: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr
):
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * WIDTH + cols
    wait_for_earlier_kernels(PDL)
    x = tl.load(gate + at, cols < WIDTH, 0).to(tl.float32)
    y = tl.load(up + at, cols < WIDTH, 0).to(tl.float32)
    if ACTIVATION == "silu":
        share = tl.sigmoid(x)
    elif ACTIVATION == "gelu_tanh":
        share = tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))  # (1 + tanh(z)) / 2 is sigmoid(2z).
    elif ACTIVATION == "gelu":
        share = (1 + tl.erf(x * 0.7071067811865476)) / 2
    else:
        tl.static_assert(ACTIVATION == "relu")
        share = (x > 0).to(tl.float32)
    _store_row(out, scales, at, cols < WIDTH, (x * share * y).to(gate.dtype.element_ty))


def apply_gate(gate: Tensor, up: Tensor, activation: str, codes: CodeType | None = None) -> Rows:
    """`activation(gate) * up`."""
    rows, width = gate.shape
    (result, *out), block = _new_rows(gate, codes), power_of_two(width) if codes else 1024
    _apply_gate[(rows, -(-width // block))](
        gate, up, *out, activation, width, block, num_warps=_count_warps(block), **launch_options(gate.device)
    )
    return result


@triton.jit
def _encode(x, out, scales, WIDTH: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * WIDTH + cols
    wait_for_earlier_kernels(PDL)
    _store_row(out, scales, at, cols < WIDTH, tl.load(x + at, cols < WIDTH, 0))


def encode(x: Tensor, codes: CodeType | None) -> Rows:
    """For rows that no other kernel here has whole."""
    if codes is None:
        return x
    rows, width = x.shape
    (result, *out), block = _new_rows(x, codes), power_of_two(width)
    _encode[(rows,)](x.contiguous(), *out, width, block, num_warps=_count_warps(block), **launch_options(x.device))
    return result


@triton.jit
def load_rotated(heads, present, cos, sin, weight, eps, offset, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr):
    """Queries or keys, after any norm and the rotary embedding. `heads` is a column of pointers, one to each head."""
    cols = tl.arange(0, BLOCK_DIM)[None, :]
    inside = cols < DIM
    partners = (cols + DIM // 2) % DIM
    x = tl.load(heads + cols, present & inside, 0).to(tl.float32)
    y = tl.load(heads + partners, present & inside, 0).to(tl.float32)
    if weight is not None:
        scale = _inverse_rms(x, eps, DIM)
        x *= scale * (tl.load(weight + cols, inside, 0).to(tl.float32) + offset)
        y *= scale * (tl.load(weight + partners, inside, 0).to(tl.float32) + offset)
    x *= tl.load(cos + cols, inside, 0).to(tl.float32)
    y *= tl.load(sin + cols, inside, 0).to(tl.float32)
    return (x + tl.where(cols < DIM // 2, -y, y)).to(heads.dtype.element_ty)


@triton.jit
def _rotate(
    x, out, cos, sin, weight, eps, offset,
    HEADS: tl.constexpr, BLOCK_HEADS: tl.constexpr, DIM: tl.constexpr, BLOCK_DIM: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    token = tl.program_id(0).to(tl.int64)
    heads = tl.program_id(1) * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)[:, None]
    cols = tl.arange(0, BLOCK_DIM)[None, :]
    at = (token * HEADS + heads) * DIM
    wait_for_earlier_kernels(PDL)
    cos, sin = cos + token * DIM, sin + token * DIM
    rotated = load_rotated(x + at, heads < HEADS, cos, sin, weight, eps, offset, DIM, BLOCK_DIM)
    tl.store(out + at + cols, rotated, (heads < HEADS) & (cols < DIM))


def rotate(x: Tensor, cos: Tensor, sin: Tensor, norm: Norm | None) -> Tensor:
    """The rotary embedding of each head's norm. `x` is (tokens, heads * dim), and the others end in dim."""
    dim = cos.shape[-1]
    out, heads, block_heads = torch.empty_like(x), x.shape[1] // dim, 8
    _rotate[(len(x), -(-heads // block_heads))](
        x, out, cos, sin, *(norm or NO_NORM), heads, block_heads, dim, power_of_two(dim), **launch_options(x.device)
    )
    return out
