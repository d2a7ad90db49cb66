"""Reductions and packed math."""

import halftile as ht
import numpy as np
import pytest
import torch
from arrays import assert_equal, integers

FLOATS = ["float64", "float32", "float16", "bfloat16"]
DTYPES = [*FLOATS, "int64", "int32", "int8", "uint8", "bool"]
NAMES = ["sum", "mean", "min", "max", "argmin", "argmax"]


def result_dtype(name, dtype):
    if name == "sum":
        return "int64" if dtype not in FLOATS else "float64" if dtype == "float64" else "float32"
    return {"mean": dtype if dtype in FLOATS else "float64", "min": dtype, "max": dtype}.get(name, "int64")


def random_views(random, *arrays):
    """The same view of each: its axes are permuted, and each is cut and stepped through."""
    rank = arrays[0].ndim
    cuts = tuple(slice(random.integers(2), None, random.choice([1, 1, 2])) for _ in range(rank))
    order = tuple(map(int, random.permutation(rank)))
    return [x[cuts].permute(order) if isinstance(x, torch.Tensor) else x[cuts].transpose(order) for x in arrays]


def random_axis(random, rank, several):
    axes = [int(axis - rank * random.integers(2)) for axis in random.permutation(rank)]
    choice = random.integers(4 if several else 2)
    return None if choice == 0 else axes[0] if choice == 1 else tuple(axes[: random.integers(1, rank + 1)])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_reductions_equal_numpys_and_pytorchs(place, name, dtype):
    random = np.random.default_rng([NAMES.index(name), DTYPES.index(dtype)])
    for _ in range(20):
        shape = random.choice([2, 3, 5, 18, 70], random.integers(1, 5), p=[0.3, 0.25, 0.2, 0.15, 0.1])
        # Sums of these are exact in any order.
        values = random.integers(0 if dtype == "uint8" else -100, 2 if dtype == "bool" else 100, shape)
        values = (values % 2 if dtype == "bool" else values).astype(np.float64)
        x, dense = random_views(random, place(values, dtype), values)
        axis, keepdims = random_axis(random, x.ndim, several=not name.startswith("arg")), bool(random.integers(2))
        got = getattr(ht, name)(x, axis, keepdims=keepdims)
        place.assert_holds(got, result_dtype(name, dtype))
        torch_name = {"min": "amin", "max": "amax"}.get(name, name)
        for want in (
            getattr(np, name)(dense, axis, keepdims=keepdims),
            getattr(torch, torch_name)(torch.tensor(dense), axis, keepdim=keepdims).numpy(),
        ):
            narrow_mean = name == "mean" and dtype in FLOATS[1:]
            assert_equal(got, np.asarray(want, np.float32).astype(dtype) if narrow_mean else np.asarray(want))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of NaN and empty means
@pytest.mark.parametrize("name", NAMES)
def test_edges_are_numpys(place, name):
    ours, numpys = getattr(ht, name), getattr(np, name)
    specials = np.array([[1, np.nan, 3, np.nan], [np.inf, 0, -np.inf, 2], [np.inf, 1, np.inf, 1]])
    cases = [(np.array(7.0), None), (np.zeros((0, 3)), 1), (specials, None), (specials, 0), (specials, 1)]
    if not name.startswith("arg"):
        cases += [(specials, ()), (np.array(7.0), ()), (np.array([[2**62] * 5, [-(2**63)] * 5]), 1)]
    if name in ("sum", "mean"):
        cases += [(np.zeros((0, 3)), None), (np.zeros((2, 0, 3), bool), (0, 1))]
    for x, axis in cases:
        for keepdims in (False, True):
            want = np.asarray(numpys(x, axis, keepdims=keepdims))
            got = ours(place(x, x.dtype.name), axis, keepdims=keepdims)
            place.assert_holds(got, want.dtype.name)
            np.testing.assert_array_equal(np.array(got.tolist(), want.dtype).reshape(got.shape), want, strict=True)
    assert ours(place(7, "int8"), -1) == numpys(7)


def test_first_tries():
    assert ht.sum(np.arange(5)) == 10
    assert ht.mean(np.arange(5)[::-1]) == 2
    assert ht.max(np.float32(3)) == 3
    assert ht.argmax(np.array([2**62, 2**62 + 1])) == 1
    assert ht.sum(np.uint8([0, 2, 255]).view(bool)) == 2
    assert ht.sum(np.broadcast_to(np.int8(-3), (4, 5)), [1, 0]) == -60
    assert ht.mean(np.full(9, 60000, np.float16)) == 60000


def test_out_has_any_strides_and_may_overlap(place):
    values = integers(4, 5, 6)
    x, out, wide = place(values, "float32"), place(np.zeros((4, 6)), "float32"), place(np.ones((6, 8)), "float32")
    assert ht.sum(x, 1, out=out) is out
    assert_equal(out, values.sum(1))
    view = wide.T[::2]
    assert ht.max(x, 1, out=view) is view
    assert_equal(wide.T[::2], values.max(1))
    assert_equal(wide.T[1::2], np.ones((4, 6)))
    index = place([[[0]]], "int64")
    assert ht.argmin(x, keepdims=True, out=index).item() == values.argmin()
    ht.sum(x, 0, out=x[1])
    values[1] = values.sum(0)
    assert_equal(x, values)


def test_autograd_notices_a_write_to_out():
    saved = torch.ones(4)
    loss = (torch.ones(4, requires_grad=True) * saved).sum()
    ht.sum(torch.ones(4, 4), 0, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_transposed_sum_has_the_bits_of_its_copy(place, dtype):
    values = np.random.default_rng(0).normal(size=(301, 77))
    assert_equal(ht.sum(place(values, dtype).T), ht.sum(place(values.T.copy(), dtype)))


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
    with pytest.raises(IndexError, match="no axis -3"):
        ht.mean(np.zeros((3, 2)), (0, -3))
    with pytest.raises(ValueError, match="axis 1 is given twice"):
        ht.sum(np.zeros((3, 2)), (1, -1))
    with pytest.raises(ValueError, match="axis 1 of x is empty"):
        ht.max(np.zeros((3, 0, 2)), (0, 1))
    with pytest.raises(TypeError, match="take one axis"):
        ht.argmax(np.zeros((3, 2)), (0, 1))
    for codes in (np.zeros(3, "float8_e4m3fn"), torch.zeros(3, dtype=torch.float8_e4m3fn)):
        with pytest.raises(TypeError, match="but is fp8"):
            ht.max(codes)
    with pytest.raises(TypeError, match="x is complex128"):
        ht.sum(np.zeros(3, complex))
    with pytest.raises(ValueError, match="requires a gradient"):
        ht.sum(torch.zeros(3, requires_grad=True))


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.ones((1, 2)), ValueError, r"shape of the result, \(2,\)"),
        (np.ones(2, np.float32), TypeError, "type of the result, float64"),
        (np.broadcast_to(1.0, 2), ValueError, "read-only"),
        (torch.ones(2).double(), TypeError, "must be a numpy array"),
    ],
)
def test_a_bad_out_is_refused_and_left_alone(out, error, message):
    with pytest.raises(error, match=message):
        ht.sum(np.ones((3, 2)), 0, out=out)
    assert (out == 1).all()


@pytest.mark.parametrize("dtype", ["float64", "bool"])
def test_only_reductions_take_float64_and_bool(place, dtype):
    x, half, codes = place(np.zeros((4, 32)), dtype), place(np.zeros((4, 32))), place(np.zeros((4, 32)), "int8")
    quantized = ht.quantize(half, "int8")
    weight = ht.prepack(quantized)
    for call in (
        lambda: ht.linear(x, x),
        lambda: ht.matmul(x, half.T),
        lambda: ht.linear(x, weight),
        lambda: ht.linear(half, half, x[0, :4]),
        lambda: ht.linear(half, half, addend=x[:, :4]),
        lambda: ht.linear(half, half, out_dtype=dtype),
        lambda: ht.linear(quantized, weight, out_dtype=dtype),
        lambda: ht.prune(x),
        lambda: ht.prune(half, x),
        lambda: ht.compress(x),
        lambda: ht.quantize(x, "int8"),
        lambda: ht.Quantized(x, 1.0, dtype="int8"),
        lambda: ht.Quantized(codes, x[:, :1], dtype="int8"),
        lambda: quantized.dequantize(dtype),
        lambda: weight.to_dense(dtype),
        lambda: ht.quantize_u8(x),
        lambda: ht.match_blocks(x, x),
    ):
        with pytest.raises(TypeError, match="bool" if dtype == "bool" else "float64|f64"):
            call()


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
