"""Products with quantised weights, and the inputs that have broken other libraries."""

import codes
import halftile as ht
import numpy as np
import pytest
import torch
from arrays import Place, assert_equal, host, integers
from codes import Form, from_parts, pairs, sparsities, weights

ROWS, COLS = 70, 165
NUMPY = Place("numpy", "cpu")


@sparsities
@weights
def test_weight_only(place, form, sparse):
    quantized, values = codes.make(place, form, ROWS, COLS, sparse)
    weight, x, bias, addend = ht.prepack(quantized), integers(2, 3, COLS), integers(ROWS), integers(2, 3, ROWS)
    y = ht.linear(place(x), weight, place(bias), addend=place(addend), alpha=2.0, beta=-1.0, activation="relu")
    place.assert_holds(y)
    assert_equal(y, (2 * x @ values.T - addend + bias).clip(0))
    assert_equal(ht.linear(place(x[0, 0], "bfloat16"), weight, out_dtype="float32"), values @ x[0, 0])
    out = place(np.full((ROWS, 3), np.nan))
    assert ht.matmul(weight, place(x[0].T), out=out) is out
    assert_equal(out, values @ x[0].T)


@sparsities
@pairs
def test_quantised_activations(place, form, inputs, sparse):
    quantized, values = codes.make(place, form, ROWS, COLS, sparse)
    weight, (x, tokens) = ht.prepack(quantized), codes.make(place, inputs, 5, COLS, seed=3)
    y = ht.linear(x, weight)
    place.assert_holds(y, "float32")
    assert_equal(y, tokens @ values.T)
    assert_equal(ht.matmul(weight, x.T, fast_accumulation=True), values @ tokens.T)
    y = ht.linear(x, weight, place(integers(ROWS)), activation="relu", out_dtype="float16")
    assert_equal(y, (tokens @ values.T + integers(ROWS)).clip(0).astype(np.float16))


@pytest.mark.parametrize("dtype", ["int8", "fp8"])
def test_the_result_has_the_shape_and_the_type_of_what_was_quantised(place, dtype):
    quantized, values = codes.make(place, Form(dtype), ROWS, COLS)
    x = integers(3, 2, COLS)
    y = ht.linear(ht.quantize(place(x).swapaxes(0, 1), dtype, scales=0.5), ht.prepack(quantized))
    place.assert_holds(y)
    assert_equal(y, x.swapaxes(0, 1) @ values.T)


def test_float32_activations_on_the_cpu():
    quantized, values = codes.make(NUMPY, Form("int4", 32), ROWS, COLS)
    x = integers(3, COLS) + 2**-12
    assert_equal(ht.linear(torch.tensor(x).float(), ht.prepack(quantized)), x @ values.T)


@pytest.mark.parametrize("inputs", [Form("int8"), Form("int8", "tensor", True)], ids=str)
def test_int32_holds_the_sums_of_the_codes(place, inputs):
    weight, x = codes.make(place, Form("int8"), ROWS, COLS)[0], codes.make(place, inputs, 5, COLS, seed=3)[0]
    y = ht.linear(x, ht.prepack(weight), out_dtype="int32")
    place.assert_holds(y, "int32")
    assert_equal(y, (host(x.codes) - (host(x.zero_points) if inputs.zero_points else 0)) @ host(weight.codes).T)


@sparsities
def test_an_emulator_runs_them(emulator, sparse):
    for form, inputs in [(Form("int4", 32, True), None), (Form("int8"), Form("int8")), (Form("fp8"), Form("fp8"))]:
        quantized, values = codes.make(NUMPY, form, 20, 70, sparse)
        x, tokens = codes.make(NUMPY, inputs or form, 3, 70, seed=3)
        x = x if inputs else NUMPY(tokens)
        assert_equal(ht.linear(x, ht.prepack(quantized, device=emulator)), tokens @ values.T)
        assert_equal(ht.linear(x, ht.prepack(quantized), device=emulator), tokens @ values.T)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("int8", {}),
        ("int8", {"granularity": "tensor", "symmetric": False}),
        ("int8", {"granularity": "tensor", "scales": 0.5, "zero_points": 3}),
        ("fp8", {}),
        ("fp8", {"granularity": "tensor"}),
        ("fp8", {"scales": 0.5}),
    ],
    ids=str,
)
def test_a_nan_spoils_its_token_alone(place, dtype, options, bad):
    weight, x = ht.prepack(codes.make(place, Form(dtype), ROWS, COLS)[0]), integers(4, COLS)
    want = host(ht.linear(ht.quantize(place(x), dtype, **options), weight))
    x[2, 7], want[2] = bad, np.nan
    quantized = ht.quantize(place(x), dtype, **options)
    assert_equal(ht.linear(quantized, weight), want)
    assert_equal(ht.matmul(weight, quantized.T), want.T)


def test_a_nan_in_a_row_of_all_tokens_is_not_lost(place):
    quantized, values = codes.make(place, Form("int8"), ROWS, COLS)
    weight, b = ht.prepack(quantized), integers(COLS, 4)
    assert_equal(ht.matmul(weight, ht.quantize(place(b), "int8", granularity="tensor", scales=0.5)), values @ b)
    b[7, 2] = np.nan
    assert np.isnan(host(ht.matmul(weight, ht.quantize(place(b), "int8", granularity="tensor")))[:, 2]).all()


def full(place, form, shape, code, scales, zero_points=None):
    """Each row has these scales and zero points."""
    rows = 1 if form.granularity == (128, 128) else shape[0]
    zero_points = None if zero_points is None else [zero_points] * rows
    return from_parts(place, form, np.full(shape, code, float), [scales] * rows, zero_points)


def test_a_block_of_zeros(place):
    x = ht.quantize(place([[0] * 128, [1] * 128]), "fp8")
    y = ht.linear(x, ht.prepack(ht.quantize(place(np.ones((8, 128))), "fp8")), place(np.ones(8)))
    assert_equal(y, np.array([[1] * 8, [129] * 8]))


def test_a_short_last_block(place):
    weight = ht.prepack(full(place, Form("fp8", (128, 128)), (8, 192), 1, [1, 0.5]))
    for x in (place(np.ones((2, 192))), full(place, Form("fp8", 128), (2, 192), 1, [1, 1])):
        assert_equal(ht.linear(x, weight), np.full((2, 8), 160))


def test_a_zero_point_of_the_input(place):
    x = from_parts(place, Form("int8"), [[5, 7]], [[0.5]], [[3]])
    assert_equal(ht.linear(x, ht.prepack(from_parts(place, Form("int8"), [[2, 4]], [[1]]))), np.array([[10]]))


def test_an_extreme_zero_point(place):
    weight = ht.prepack(full(place, Form("int4", 128), (8, 128), -5, [0.5], [-8]))
    assert_equal(ht.linear(place(np.ones(128)), weight), np.full(8, 192))


@pytest.mark.parametrize("tokens", [1, 2, 300])
def test_a_short_last_group_at_any_number_of_tokens(place, tokens):
    weight = ht.prepack(full(place, Form("int4", 32), (8, 48), 5, [1, 2], [1, 3]))
    assert_equal(ht.linear(place(np.ones((tokens, 48))), weight), np.full((tokens, 8), 192))


def test_int8_does_not_saturate(place):
    lowest = full(place, Form("int8"), (8, 64), -128, [1])
    for dtype in ("int32", "float32"):
        assert_equal(ht.linear(lowest, ht.prepack(lowest), out_dtype=dtype), np.full((8, 8), 1048576))


def test_negative_zero_is_zero(place):
    weight = ht.prepack(from_parts(place, Form("fp8"), [[-0.0, 2, -0.0, 3]], [[1]]))
    assert weight.sparse
    assert_equal(ht.linear(from_parts(place, Form("fp8"), [[1, -0.0, 1, 1]], [[1]]), weight), np.array([[3]]))


def test_fp8_sums_do_not_drift(place):
    random = np.random.default_rng(0)
    x, weight = (ht.quantize(place(random.random((rows, 14336)), "float32"), "fp8") for rows in (8, 16))
    want = host(x.dequantize()) @ host(weight.dequantize()).T
    assert (abs(host(ht.linear(x, ht.prepack(weight))) / want - 1) <= 1e-3).all()


@pytest.mark.parametrize("dtype", ["int4", "int8", "fp8"])
def test_a_tiny_scale_is_not_flushed(place, dtype):
    weight = ht.prepack(full(place, Form(dtype), (8, 64), 1, [1e-9]))
    y = ht.linear(place(np.full((2, 64), 1e4)), weight, out_dtype="float32")
    assert (abs(host(y) / 64e-5 - 1) <= 2**-10).all()  # Two roundings to float16.


FLOATS = np.ones((4, 64), np.float16)


def packed(dtype, **options):
    return ht.prepack(ht.quantize(FLOATS, dtype, **options))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ht.linear(FLOATS, ht.quantize(FLOATS, "int4")), TypeError, "prepack a weight"),
        (lambda: ht.linear(ht.quantize(FLOATS, "int8"), FLOATS), TypeError, "only with such a weight"),
        (lambda: ht.matmul(FLOATS.T, packed("int4")), TypeError, "only be the weight"),
        (lambda: ht.linear(ht.quantize(FLOATS, "fp8"), packed("int8")), TypeError, "int8 and x is fp8"),
        (lambda: ht.linear(ht.quantize(FLOATS, "int8"), packed("int4")), TypeError, "int4 and x is int8"),
        (lambda: ht.linear(ht.quantize(FLOATS, "int8", granularity=32), packed("int8")), ValueError, "groups of 32"),
        (lambda: ht.matmul(packed("int8"), ht.quantize(FLOATS.T, "int8")), ValueError, r"quantize\(b\.T"),
        (lambda: ht.matmul(packed("int8"), ht.quantize(FLOATS[None], "int8")), TypeError, "only floats as b"),
        (lambda: ht.linear(FLOATS[:, 1:], packed("int4")), ValueError, "inner sizes 64 and 63"),
        (lambda: ht.linear(FLOATS[0, 0, ...], packed("int4")), ValueError, "at least one dimension"),
        (lambda: ht.linear(FLOATS, packed("int8"), out_dtype="int32"), TypeError, "y must be f16 or f32"),
        (
            lambda: ht.linear(ht.quantize(FLOATS, "int8"), packed("int8"), alpha=2, out_dtype="int32"),
            ValueError,
            "takes no epilogue",
        ),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(("tokens", "rows", "cols"), [(5, 70, 165), (300, 128, 1024)])
@pytest.mark.parametrize(
    ("form", "options"),
    [
        (Form("int4", 128), None),
        (Form("int8"), {"granularity": "tensor", "symmetric": False}),
        (Form("int8"), {"scales": 0.5, "zero_points": 1}),
        (Form("fp8"), {}),
    ],
    ids=str,
)
def test_a_graph_captures_quantising_and_the_product(gpu, form, options, tokens, rows, cols):
    place = Place("torch", gpu)
    weight, x = ht.prepack(codes.make(place, form, rows, cols)[0]), place(integers(tokens, cols))

    def step():
        return ht.linear(x if options is None else ht.quantize(x, form.dtype, **options), weight)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = step()
    for seed in (1, 2):
        x.copy_(place(integers(tokens, cols, seed=seed) * seed))
        graph.replay()
        assert_equal(y, step())
