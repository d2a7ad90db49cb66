"""Quantised values in plain arrays, and their packing."""

import copy
import pickle

import codes
import halftile as ht
import numpy as np
import pytest
import torch
from arrays import Place, assert_equal, host, integers
from codes import Form, from_parts, host_codes, sparsities, spread, weights

NUMPY = Place("numpy", "cpu")
LARGEST = {"int4": 7, "int8": 127, "fp8": 448}


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float16).astype(np.float32)


def assert_same_parts(got, want):
    assert (got.shape, got.dtype, got.granularity) == (want.shape, want.dtype, want.granularity)
    assert_equal(host_codes(got), host_codes(want))
    assert_equal(got.scales, want.scales)
    assert (got.zero_points is None) == (want.zero_points is None)
    if want.zero_points is not None:
        assert_equal(got.zero_points, want.zero_points)


@weights
def test_each_code_is_the_nearest(place, form):
    x, (dtype, granularity, zero_points) = normal(130, 200), form
    quantized = ht.quantize(place(x), dtype, granularity=granularity, symmetric=not zero_points)
    assert (quantized.shape, quantized.dtype, quantized.granularity) == (x.shape, dtype, granularity)
    place.assert_holds(quantized.scales, "float16" if isinstance(granularity, int) else "float32")
    scales = spread(host(quantized.scales), granularity, *x.shape).astype(np.float32)
    zeros = spread(host(quantized.zero_points), granularity, *x.shape) if zero_points else 0
    ratios, largest = x / scales, LARGEST[dtype]
    if dtype == "fp8":
        want = ratios.clip(-largest, largest).astype("float8_e4m3fn").astype(float)
    else:
        want = (ratios.round() + zeros).clip(-largest - 1, largest)
    assert_equal(host_codes(quantized), want)
    assert abs(want).max() == largest + zero_points
    values = (want - zeros).astype(np.float32) * scales
    assert_equal(quantized.dequantize("float32"), values)
    place.assert_holds(quantized.dequantize(), "float16")
    assert_equal(quantized.dequantize(), values.astype(np.float16))


def test_ties_go_to_the_even_code(place):
    assert_equal(ht.quantize(place([0.5, 1.5, 2.5, -3.5, 7]), "int4").codes, np.array([0, 2, 2, -4, 7]))


def test_a_number_serves_as_all_scales():
    quantized = ht.Quantized(np.int8([[1, 2], [3, 4]]), 0.5, 1, dtype="int4")
    assert quantized.dequantize().tolist() == [[0, 0.5], [1, 1.5]]


@pytest.mark.parametrize("dtype", ["int8", "fp8"])
def test_a_weight_with_a_given_scale_of_zero_is_refused(dtype):
    with pytest.raises(ValueError, match="not finite"):
        ht.prepack(ht.quantize(np.ones((2, 4), "f"), dtype, scales=np.float32([0, 1])))


def test_given_scales_clamp(place):
    x = place([[500, -1000, 1, 0]])
    assert_equal(ht.quantize(x, "fp8", scales=1).dequantize(), np.array([[448, -448, 1, 0]]))
    shifted = ht.quantize(x, "int8", granularity="tensor", scales=place([0.5], "float32"), zero_points=3)
    assert_equal(shifted.codes, np.array([[127, -128, 5, 3]]))
    assert_equal(shifted.dequantize(), np.array([[62, -65.5, 1, 0]]))


@pytest.mark.parametrize("shape", [(70,), (2, 3, 70), (0, 70), (3, 0)])
@pytest.mark.parametrize("form", [Form("int8", "tensor", True), Form("int8"), Form("fp8", 32)], ids=str)
def test_leading_dimensions_are_rows(place, shape, form):
    x = normal(*shape[::-1])
    options = {"granularity": form.granularity, "symmetric": not form.zero_points}
    quantized = ht.quantize(place(x.T) if len(shape) < 3 else place(x).swapaxes(0, 2), form.dtype, **options)
    flat = ht.quantize(NUMPY(x.T.reshape(int(np.prod(shape[:-1])), shape[-1])), form.dtype, **options)
    assert quantized.shape == shape
    assert tuple(quantized.scales.shape[:-1]) == ((1,) if form.granularity == "tensor" else shape[:-1])
    assert_equal(quantized.dequantize(), flat.dequantize().reshape(shape))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@weights
def test_a_weight_that_is_not_finite_is_refused(place, form, bad):
    x = normal(5, 40)
    x[3, 9] = bad
    with pytest.raises(ValueError, match=r"not finite.*row 3|row 3.*not finite"):
        ht.prepack(ht.quantize(place(x), form.dtype, granularity=form.granularity, symmetric=not form.zero_points))


@pytest.mark.parametrize("options", [{}, {"granularity": "tensor"}, {"scales": 0.5, "zero_points": 1}], ids=str)
def test_int8_keeps_a_nan_in_its_row(place, options):
    x = integers(4, 8)
    x[2, 1] = np.nan
    quantized = ht.quantize(place(x), "int8", **options)
    for values in (quantized.dequantize(), quantized.T.dequantize().T, copy.deepcopy(quantized).dequantize()):
        assert np.isnan(host(values)).any(1).tolist() == [False, False, True, False]
    with pytest.raises(ValueError, match=r"not finite.*row 2"):
        ht.prepack(quantized)


@sparsities
@weights
def test_prepack_changes_no_value(place, form, sparse):
    quantized, values = codes.make(place, form, 131, 165, sparse)
    weight = ht.prepack(quantized)
    described = (weight.shape, weight.dtype, weight.granularity, weight.sparse, weight.device)
    assert described == ((131, 165), form.dtype, form.granularity, sparse, place.device)
    for twin in (weight, pickle.loads(pickle.dumps(weight)), copy.deepcopy(weight)):
        assert twin.sparse == sparse
        assert_same_parts(twin.unpack(), quantized)
        place.assert_holds(twin.to_dense(), "float32")
        assert_equal(twin.to_dense("float16"), values)


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (1, 1)])
@pytest.mark.parametrize("form", [Form("int4", 32, True), Form("fp8")], ids=str)
def test_the_smallest_weights(place, form, shape):
    quantized, values = codes.make(place, form, *shape)
    weight = pickle.loads(pickle.dumps(ht.prepack(quantized)))
    assert_equal(weight.to_dense(), values)
    x = integers(2, shape[1])
    assert_equal(ht.linear(place(x), weight), x @ values.T)


def test_the_choice_of_two_of_four(place):
    pruned, dense = (codes.make(place, Form("int4", 32, True), 64, 256, sparse)[0] for sparse in (True, False))
    assert ht.prepack(pruned, sparse=True).nbytes < ht.prepack(pruned, sparse=False).nbytes
    assert not pickle.loads(pickle.dumps(ht.prepack(pruned, sparse=False))).sparse
    with pytest.raises(ValueError, match="not 2:4: row 0"):
        ht.prepack(dense, sparse=True)


def test_four_bits_take_four_bits(place):
    weight = ht.prepack(ht.quantize(place(normal(256, 1024)), "int4", granularity=128))
    stored = 256 * 1024 * (4 + 16 / 128) / 8
    assert stored <= weight.nbytes <= 1.03 * stored
    assert len(pickle.dumps(weight)) <= 1.03 * stored


@pytest.mark.parametrize(("dtype", "lowest"), [("int8", -128), ("int4", -8)])
def test_the_lowest_code_is_kept(place, dtype, lowest):
    values = np.array([[lowest, 0, 0, -1 - lowest, lowest]])
    weight = pickle.loads(pickle.dumps(ht.prepack(from_parts(place, Form(dtype), values, [[1]]))))
    assert weight.sparse
    assert_equal(weight.unpack().codes, values)


@pytest.mark.parametrize("form", [Form("int4", 32, True), Form("fp8", (128, 128))], ids=str)
def test_to_every_device_and_back(place, form):
    quantized, values = codes.make(place, form, 21, 37, sparse=True)
    weight = ht.prepack(quantized)
    assert weight.to(place.device) is weight
    for device in set(ht.devices()) - {"emulator:ascend"}:
        moved = pickle.loads(pickle.dumps(weight.to(device)))
        assert (moved.device, moved.sparse) == (device, True)
        assert_equal(moved.to_dense(), values)
        assert_same_parts(moved.to(torch.device("cpu")).unpack(), quantized)


@weights
def test_an_emulator_gives_the_same_codes(emulator, form):
    options = {"granularity": form.granularity, "symmetric": not form.zero_points}
    here, there = (ht.quantize(normal(9, 140), form.dtype, **options, device=device) for device in (None, emulator))
    assert_same_parts(there, here)
    assert_equal(there.dequantize(device=emulator), here.dequantize())
    weight = ht.prepack(there, device=emulator)
    assert weight.device == emulator
    assert_same_parts(weight.unpack(), here)


@pytest.mark.parametrize("shape", [(0, 70), (3, 0), (3, 70)])
@pytest.mark.parametrize("granularity", ["tensor", "row", 32])
def test_an_emulator_takes_empty_and_broadcast_arrays(emulator, shape, granularity):
    x = np.broadcast_to(np.float32(-2), shape)
    here, there = (ht.quantize(x, "int8", granularity=granularity, device=device) for device in (None, emulator))
    assert_same_parts(there, here)


def test_plain_arrays_may_leave_out_sides_of_one():
    ones = np.ones((2, 4), np.int8)
    assert_equal(ht.Quantized(ones, np.float16([2, 3]), dtype="int8").dequantize(), ones * [[2], [3]])
    assert_equal(ht.Quantized(ones, np.float32([2]), dtype="int4", granularity="tensor").dequantize(), 2 * ones)
    bits = np.uint8([[0x38, 0xC0]])
    assert_equal(ht.Quantized(bits, np.float32([3]), dtype="fp8").dequantize(), np.array([[3, -6]]))


ONES, SCALES = np.ones((2, 64), np.int8), np.ones((2, 1), np.float32)
FLOATS = ONES.astype(np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ht.quantize(FLOATS, "int3"), ValueError, '"int4", "int8" or "fp8", but is \'int3\''),
        (lambda: ht.quantize(ONES, "int8"), TypeError, "x must be float16.*int8"),
        (lambda: ht.quantize(FLOATS[0, 0, ...], "int8"), ValueError, "at least one dimension"),
        (lambda: ht.quantize(FLOATS, "int8", granularity=0), ValueError, "granularity must be"),
        (lambda: ht.quantize(FLOATS, "int8", granularity="token"), ValueError, "granularity must be"),
        (lambda: ht.quantize(FLOATS[0], "fp8", granularity=(2, 2)), ValueError, "need a matrix"),
        (lambda: ht.quantize(FLOATS, "fp8", symmetric=False), ValueError, "fp8 has no zero points"),
        (lambda: ht.quantize(FLOATS, "fp8", scales=0), ValueError, "finite and not zero"),
        (lambda: ht.quantize(FLOATS, "int4", scales=0 * SCALES), ValueError, "is zero or not finite"),
        (lambda: ht.quantize(FLOATS, "int8", scales=SCALES.T), ValueError, r"scales of the shape \(2, 1\)"),
        (lambda: ht.quantize(FLOATS, "int8", scales=1, symmetric=False), ValueError, "needs zero_points"),
        (lambda: ht.quantize(FLOATS, "int8", zero_points=1), ValueError, "go with given scales"),
        (lambda: ht.quantize(FLOATS, "int8", scales=1, zero_points=128), ValueError, "must fit int8"),
        (lambda: ht.quantize(FLOATS, "int8", scales=1, zero_points=3.0), TypeError, "must be an integer, but is 3.0"),
        (lambda: ht.quantize(torch.ones(4, requires_grad=True), "int8"), ValueError, "requires a gradient"),
        (lambda: ht.Quantized(ONES, SCALES, dtype="fp8"), TypeError, "fp8 codes must be float8_e4m3fn"),
        (lambda: ht.Quantized(ONES, SCALES.astype(float), dtype="int8"), TypeError, "scales must be float16"),
        (lambda: ht.Quantized(ONES, SCALES, SCALES, dtype="int8"), TypeError, "zero_points must be int8"),
        (lambda: ht.Quantized(ONES, torch.ones(2, 1), dtype="int8"), TypeError, "scales is a torch.Tensor"),
        (lambda: ht.Quantized(ONES, SCALES, dtype="int4", granularity=32), ValueError, r"shape \(2, 2\)"),
        (lambda: ht.quantize(FLOATS, "int8").dequantize("int8"), TypeError, "out must be f16"),
        (lambda: ht.prepack(FLOATS), TypeError, "call quantize first"),
        (lambda: ht.prepack(ht.quantize(FLOATS[0], "int8")), ValueError, "must be a matrix"),
        (lambda: ht.prepack(ht.quantize(FLOATS, "int4", granularity=16)), ValueError, "multiple of 32"),
        (lambda: ht.prepack(ht.Quantized(8 * ONES, SCALES, dtype="int4")), ValueError, "range of -8 to 7"),
        (lambda: ht.QuantizedMatrix(ONES), TypeError, "made by halftile.prepack"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize(
    "call",
    [
        lambda codes, floats: ht.linear(codes, codes),
        lambda codes, floats: ht.linear(floats, codes),
        lambda codes, floats: ht.linear(floats, floats, codes[0]),
        lambda codes, floats: ht.linear(floats, floats, addend=codes),
        lambda codes, floats: ht.linear(floats, floats, out=codes),
        lambda codes, floats: ht.linear(codes, ht.compress(ht.prune(floats))),
        lambda codes, floats: ht.linear(codes, ht.prepack(ht.quantize(floats, "int8"))),
        lambda codes, floats: ht.matmul(codes, floats),
        lambda codes, floats: ht.prune(codes),
        lambda codes, floats: ht.prune(floats, codes),
        lambda codes, floats: ht.compress(codes),
        lambda codes, floats: ht.quantize_u8(codes),
        lambda codes, floats: ht.match_blocks(codes, codes),
        lambda codes, floats: ht.packed.sad_u8(codes, codes),
    ],
)
def test_bare_codes_are_refused_by_all_but_reductions(call, framework, dtype):
    place = Place(framework, "cpu")
    with pytest.raises(TypeError, match=r"\b(int8|fp8|float8_e4m3fn)\b"):
        call(place(np.zeros((16, 16)), dtype), place(np.ones((16, 16))))
