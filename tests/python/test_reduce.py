"""Reductions and packed math."""

import halftile as ht
import numpy as np
import pytest
import torch
from arrays import assert_equal, integers


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "int32", "uint8"])
@pytest.mark.parametrize("name", ["sum", "min", "max", "argmin", "argmax"])
def test_reductions_equal_numpys(place, name, dtype):
    x = integers(5, 3, 70) + 2
    sum_dtype = "float32" if "float" in dtype else "int64"
    for axis in (None, 0, 1, -1):
        got = getattr(ht, name)(place(x, dtype).swapaxes(0, 2), axis)
        place.assert_holds(got, {"sum": sum_dtype, "min": dtype, "max": dtype}.get(name, "int64"))
        assert_equal(got, getattr(np, name)(x.swapaxes(0, 2), axis))


def test_a_sum_has_the_same_bits_everywhere(place):
    x = np.random.default_rng(0).normal(size=100_003).astype(np.float32)
    assert_equal(ht.sum(place(x, "float32")), ht.sum(x))


def test_emulators_give_the_same_bits(emulator):
    x = np.random.default_rng(0).normal(size=1003).astype(np.float32)
    words = x.view(np.uint32)
    assert ht.sum(x, device=emulator) == ht.sum(x)
    assert_equal(ht.packed.sad_u8(words, words[::-1], device=emulator), ht.packed.sad_u8(words, words[::-1]))


def test_bad_reductions():
    assert ht.sum(np.zeros(0, np.float32)) == 0
    with pytest.raises(ValueError, match="empty"):
        ht.min(np.zeros(0, np.float32))
    with pytest.raises(ValueError, match="no axis 1"):
        ht.sum(np.zeros(3, np.float32), 1)
    with pytest.raises(TypeError, match="x is float64"):
        ht.sum(np.zeros(3))
    with pytest.raises(ValueError, match="requires a gradient"):
        ht.sum(torch.zeros(3, requires_grad=True))


@pytest.mark.parametrize(
    ("name", "a", "b", "acc", "dtype", "want"),
    [
        ("sad_u8", 0x01020304, 0x04000201, 10, "uint32", 19),
        ("sad_hi_u8", 0x01020304, 0x04000201, 10, "uint32", 0x9000A),
        ("msad_u8", 0x01020304, 0x04000201, 10, "uint32", 17),
        ("qsad_pk_u16_u8", 0x07060504030201, 0x01000101, 1, "uint64", 0x0013_000F_000B_0008),
        ("mqsad_pk_u16_u8", 0x07060504030201, 0x01000101, 1, "uint64", 0x000D_000A_0007_0005),
        ("udot4", 0xFF020304, 0x01010102, 1, "uint32", 269),
        ("sdot4", 0xFF020304, 0x01010102, -20, "int32", -8),
        ("fdot2", 0x4000_3C00, 0x4200_4400, 0.5, "float32", 10.5),
    ],
)
def test_packed_math_broadcasts(place, name, a, b, acc, dtype, want):
    function = getattr(ht.packed, name)
    operands = place([[a]] * 2, "uint64" if dtype == "uint64" else "uint32"), place([b] * 3, "uint32")
    got = function(*operands, place(acc, dtype))
    place.assert_holds(got, dtype)
    assert got.tolist() == [[want] * 3] * 2
    assert function(*operands).tolist() == [[want - acc] * 3] * 2


def test_clamp_saturates(place):
    one, full = place([1], "uint32"), place([2**32 - 1], "uint32")
    assert ht.packed.udot4(one, one, full).tolist() == [0]
    assert ht.packed.udot4(one, one, full, clamp=True).tolist() == [2**32 - 1]


def test_conversions_to_bytes(place):
    x = place([2.5, 3.5, 300, np.nan], "float32")
    assert ht.packed.cvt_pk_u8_f32(x, 1, place(0xAABBCC, "uint32")).tolist() == [0xAA02CC, 0xAA04CC, 0xAAFFCC, 0xAA00CC]
    assert ht.packed.cvt_pk_u8_f32(x, place([0, 1, 2, 3], "uint32")).tolist() == [2, 0x400, 0xFF0000, 0]
    quantised = ht.quantize_u8(x, scale=0.5, zero_point=10)
    place.assert_holds(quantised, "uint8")
    assert quantised.tolist() == [15, 17, 255, 0]


def test_bad_packed_arguments():
    words = np.zeros(3, np.uint32)
    with pytest.raises(TypeError, match="b must be u32"):
        ht.packed.sad_u8(words, words.view(np.int32))
    with pytest.raises(TypeError, match="b must be a dense"):
        ht.packed.sad_u8(words, None)
    with pytest.raises(ValueError, match="broadcast"):
        ht.packed.sad_u8(words, words[:2])
    with pytest.raises(ValueError, match="byte must be 0 to 3"):
        ht.packed.cvt_pk_u8_f32(words.view(np.float32), 4)


def test_match_blocks_finds_a_shift(place):
    scene = np.random.default_rng(0).integers(0, 256, (50, 60))
    images = place(scene, "uint8")
    offsets, costs = ht.match_blocks(images[2:37, :41], images[:35, 3:44], block=8, radius=4)
    place.assert_holds(offsets, "int32")
    assert (offsets.shape, costs.shape) == ((5, 6, 2), (5, 6))
    assert offsets[:4, 1:].tolist() == [[[2, -3]] * 5] * 4
    assert costs[:4, 1:].tolist() == [[0] * 5] * 4
    assert ht.match_blocks(place(0 * scene, "uint8"), images, masked=True)[1].tolist() == [[0] * 4] * 4
    with pytest.raises(ValueError, match="block must be 8 or 16"):
        ht.match_blocks(images, images, block=0)
