"""Quantised test data. Small codes and scales that are powers of two make every product exact in float32."""

from typing import NamedTuple

import halftile as ht
import numpy as np
import pytest
from arrays import host, integers, two_of_four


class Form(NamedTuple):
    dtype: str
    granularity: object = "row"
    zero_points: bool = False

    def __str__(self):
        return f"{self.dtype}-{self.granularity}{'-zeros' * self.zero_points}".replace(" ", "")


WEIGHTS = [
    Form("int4"),
    Form("int4", 32),
    Form("int4", 128, True),
    Form("int8", "tensor"),
    Form("int8"),
    Form("int8", 64, True),
    Form("fp8", "tensor"),
    Form("fp8"),
    Form("fp8", (128, 128)),
]
#: A weight, and activations that go with it.
PAIRS = [
    (Form("int8"), Form("int8")),
    (Form("int8", "tensor"), Form("int8", "tensor", True)),
    (Form("int8"), Form("int8", "row", True)),
    (Form("fp8"), Form("fp8")),
    (Form("fp8", "tensor"), Form("fp8", "tensor")),
    (Form("fp8", (128, 128)), Form("fp8", 128)),
]
weights = pytest.mark.parametrize("form", WEIGHTS, ids=str)
pairs = pytest.mark.parametrize(("form", "inputs"), PAIRS, ids=str)
sparsities = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "2:4"])


def block_of(granularity, rows, cols):
    sides = {"row": (1, cols), "tensor": (rows, cols)}.get(granularity, granularity)
    return tuple(max(side, 1) for side in (sides if isinstance(sides, tuple) else (1, sides)))


def spread(blocks, granularity, rows, cols):
    """An element for each code."""
    height, width = block_of(granularity, rows, cols)
    return blocks.repeat(height, 0).repeat(width, 1)[:rows, :cols]


def place_codes(place, values, dtype):
    if dtype != "fp8":
        return place(values, "int8")
    if place.framework == "cupy":
        return place(np.asarray(values).astype("float8_e4m3fn").view(np.uint8), "uint8")
    return place(values, "float8_e4m3fn")


def host_codes(quantized):
    codes = host(quantized.codes)
    is_bits = str(quantized.codes.dtype) == "uint8"
    return codes.astype(np.uint8).view("float8_e4m3fn").astype(np.float64) if is_bits else codes


def from_parts(place, form, codes, scales, zero_points=None):
    zero_points = None if zero_points is None else place(zero_points, "int8")
    parts = place_codes(place, codes, form.dtype), place(scales, "float32"), zero_points
    return ht.Quantized(*parts, dtype=form.dtype, granularity=form.granularity)


def make(place, form, rows, cols, sparse=False, seed=0):
    """A Quantized, and its values."""
    height, width = block_of(form.granularity, rows, cols)
    down = 1 if form.granularity == "tensor" else -(-rows // height)
    across = 1 if form.granularity in ("row", "tensor") else -(-cols // width)
    scales = 2.0 ** (integers(down, across, seed=seed + 1) // 2)
    zero_points = integers(down, across, seed=seed + 2) * form.zero_points
    steps = two_of_four(rows, cols, seed) if sparse else integers(rows, cols, seed=seed)
    codes = steps + spread(zero_points, form.granularity, rows, cols)
    values = steps * spread(scales, form.granularity, rows, cols)
    return from_parts(place, form, codes, scales, zero_points if form.zero_points else None), values
