import math

import halftile as ht
import numpy as np
import pytest
import torch
from arrays import assert_equal, host, integers, two_of_four
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}
both_forms = pytest.mark.parametrize("form", [lambda dense: dense, ht.compress], ids=["dense", "sparse"])


@both_forms
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 0), (0, 3, 8), (3, 0, 8), (17, 19, 5), (40, 72, 132), (130, 3, 68)])
def test_matmul_is_exact(place, form, dtype, m, n, k):
    a, b, addend, bias = two_of_four(m, k), integers(k, n), integers(m, n), integers(n)
    terms = {"addend": place(addend, dtype), "bias": place(bias, dtype), "alpha": 2, "beta": -1}
    got = ht.matmul(form(place(a, dtype)), place(b, dtype), **terms)
    place.assert_holds(got, dtype)
    assert_equal(got, 2 * a @ b - addend + bias)


@both_forms
@pytest.mark.parametrize("leading", [(), (3,), (2, 5), (2, 1, 3), (2, 0)])
def test_linear_keeps_leading_dimensions(place, form, leading):
    x, weight, bias, addend = integers(*leading, 68), two_of_four(24, 68), np.arange(24), integers(*leading, 24)
    got = ht.linear(place(x), form(place(weight)), place(bias), addend=place(addend))
    assert_equal(got, x @ weight.T + bias + addend)


@both_forms
def test_views_give_what_copies_do(place, form):
    weight, wide, cube = two_of_four(24, 128), integers(64, 256), integers(6, 5, 128)
    w = form(place(weight.T).T)
    assert_equal(ht.linear(place(wide)[:, 3:131], w), wide[:, 3:131] @ weight.T)
    assert_equal(ht.linear(place(wide)[::2, ::2], w), wide[::2, ::2] @ weight.T)
    assert_equal(ht.linear(place(wide.T)[:128].T, w), wide[:, :128] @ weight.T)
    assert_equal(ht.linear(place(cube).swapaxes(0, 1), w), cube.swapaxes(0, 1) @ weight.T)


def quantized(dense):
    return ht.prepack(ht.quantize(dense, "int8", scales=1.0))


packed_forms = pytest.mark.parametrize("form", [ht.compress, quantized], ids=["sparse", "quantized"])


@pytest.mark.parametrize(
    ("left", "right"), [((8,), (8, 5)), ((5, 8), (8,)), ((8,), (8,)), ((1, 8), (8,)), ((0,), (0,))]
)
def test_matmul_takes_vectors_as_numpy_does(place, left, right):
    a, b = integers(*left), integers(*right, seed=1)
    want = np.asarray(a @ b)
    got = ht.matmul(place(a), place(b))
    place.assert_holds(got)
    assert_equal(got, want)
    bias, out = np.arange(want.size).reshape(want.shape), place(want)
    assert ht.matmul(place(a), place(b), bias=place(bias), addend=out, beta=2, out=out) is out
    assert_equal(out, np.asarray(3 * want + bias))


def test_bad_vectors_are_named():
    with pytest.raises(ValueError, match="inner sizes"):
        ht.matmul(ones(3, 8), ones(7))
    with pytest.raises(ValueError, match=r"out must have the shape of the result, \(3,\)"):
        ht.matmul(ones(3, 8), ones(8), out=ones(3, 1))
    with pytest.raises(ValueError, match="each needs at least one dimension"):
        ht.matmul(ones(), ones(8))
    with pytest.raises(TypeError, match="a must be a dense"):
        ht.matmul([1.0] * 8, ones(8))


@packed_forms
def test_a_packed_matrix_has_the_operator(place, form):
    dense, b, left = two_of_four(6, 32), integers(32, 3), integers(2, 6)
    weight = form(place(dense))
    assert_equal(weight @ place(b), dense @ b)
    assert_equal(weight @ place(b)[:, 1], dense @ b[:, 1])
    assert_equal(place(left) @ weight, left @ dense)


def test_a_quantized_vector_is_one_token(place):
    dense, b = integers(6, 32), integers(32)
    assert_equal(quantized(place(dense)) @ ht.quantize(place(b), "int8", scales=1.0), dense @ b)


@packed_forms
def test_asarray_of_a_packed_matrix_gives_its_values_or_raises(place, form):
    dense = two_of_four(6, 32)
    weight = form(place(dense))
    if place.device != "cpu":
        with pytest.raises(TypeError, match="NumPy has no arrays on"):
            np.asarray(weight)
        weight = weight.to("cpu")
    np.testing.assert_array_equal(np.asarray(weight), dense.astype(np.float16), strict=True)
    np.testing.assert_array_equal(np.array(weight, np.float64), dense, strict=True)
    with pytest.raises(ValueError, match="no dense memory"):
        weight.__array__(copy=False)


def test_negative_and_zero_strides():
    a, b = integers(9, 12).astype(np.float32), np.broadcast_to(np.float32([1, 2, 3]), (12, 3))
    assert_equal(ht.matmul(a[::-1, ::-1], b), a[::-1, ::-1] @ b)


@pytest.mark.parametrize("shape", [(7,), (1, 7), (5, 1)])
def test_bias_broadcasts(place, shape):
    bias = np.arange(math.prod(shape)).reshape(shape)
    assert_equal(ht.matmul(place(np.zeros((5, 4))), place(integers(4, 7)), bias=place(bias)), np.zeros((5, 7)) + bias)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation(place, activation):
    x, weight = integers(5, 16), two_of_four(9, 16)
    got = ht.linear(place(x), ht.compress(place(weight)), activation=activation, alpha=0.25, out_dtype="float32")
    place.assert_holds(got, "float32")
    before = x @ weight.T / 4
    assert (np.abs(host(got) - ACTIVATIONS[activation](before)) <= 1e-6 * np.maximum(1, np.abs(before))).all()


def test_out_is_written_in_place_and_may_be_the_addend(place):
    a, b, whole = integers(6, 8), integers(8, 5), integers(6, 9)
    array = place(whole)
    view = array[:, 2:7]
    assert ht.matmul(place(a), place(b), addend=view, out=view) is view
    whole[:, 2:7] += a @ b
    assert_equal(array, whole)


def test_beta_zero_ignores_a_stale_addend(place):
    a, b, stale = integers(17, 5), integers(5, 19), place(np.full((17, 19), np.nan))
    assert_equal(ht.matmul(place(a), place(b), addend=stale, beta=0, out=stale), a @ b)


@both_forms
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_float32_activations_on_the_cpu(form, dtype):
    x, weight = integers(3, 40) + 2**-12, two_of_four(20, 40)
    got = ht.linear(torch.tensor(x).float(), form(torch.tensor(weight).to(dtype)))
    assert got.dtype == torch.float32
    assert_equal(got, x @ weight.T)


def test_emulator_runs_on_host_arrays(emulator):
    x, weight = integers(3, 68).astype(np.float16), two_of_four(20, 68).astype(np.float16)
    there = ht.compress(weight, device=emulator)
    assert there.device == emulator
    assert_equal(there.to_dense(), weight)
    assert_equal(ht.linear(x, there), host(x) @ host(weight).T)
    assert_equal(ht.linear(x, ht.compress(weight), device=emulator), host(x) @ host(weight).T)
    assert_equal(ht.matmul(weight, x.T, device=emulator), host(weight) @ host(x).T)
    assert_equal(ht.prune(x, device=emulator), ht.prune(x))
    with pytest.raises(TypeError, match="only the CPU"):
        ht.matmul(np.ones((4, 4), np.float32), np.ones((4, 4), np.float32), device=emulator)


def ones(*shape, dtype=np.float16):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": [[1.0] * 8]}, TypeError, "x must be a dense NumPy, PyTorch or CuPy array, but is a list"),
        ({"x": ones(2, 8, dtype=np.float64)}, TypeError, "x is float64.*convert it"),
        ({"x": ones(2, 8, dtype=">f2")}, TypeError, "x is >f2"),
        ({"x": np.ma.array(ones(2, 8))}, TypeError, "masked array"),
        ({"x": ones(2, 8, dtype="bfloat16")}, TypeError, "give both one type"),
        ({"x": ones(2, 9)}, ValueError, "inner sizes 8 and 9 differ"),
        ({"x": ones()}, ValueError, "at least one dimension"),
        ({"x": np.zeros((2, 8), "f2,u1")["f0"]}, ValueError, "strides of x"),
        ({"weight": ones(2, 4, 8)}, ValueError, r"weight must be a matrix.*\(2, 4, 8\)"),
        ({"weight": torch.ones(4, 8).half()}, TypeError, "weight is a torch.Tensor, but must be a numpy array"),
        ({"bias": ones(5)}, ValueError, "bias must be"),
        ({"addend": ones(4, 2)}, ValueError, r"addend must have the shape of the result, \(2, 4\)"),
        ({"activation": "tanh"}, ValueError, "tanh"),
        ({"out": read_only(ones(2, 4))}, ValueError, "out is read-only: pass a writable array"),
        ({"out": ones(8)}, ValueError, "out must have the shape"),
        ({"out": ones(2, 4), "out_dtype": np.float32}, TypeError, "out_dtype"),
        ({"x": ones(2, 3, 8), "out": ones(3, 2, 4).swapaxes(0, 1)}, ValueError, "make it contiguous"),
        ({"device": "tpu"}, ValueError, "not a device name"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        ht.linear(**{"x": ones(2, 8), "weight": ones(4, 8), **changes})


def test_overlap_is_refused_and_nothing_is_written(place):
    a = place(integers(8, 8))
    with pytest.raises(ValueError, match="overlaps"):
        ht.matmul(a, a, out=a)
    assert_equal(a, integers(8, 8))


def test_mixed_devices_are_refused(gpu):
    here, there = torch.zeros(8, 8).half(), torch.zeros(8, 8).half().to(gpu)
    for x, weight in [(here, there), (there, here), (there, ht.compress(here)), (here, ht.compress(there))]:
        with pytest.raises(ValueError, match="move all operands to one device"):
            ht.linear(x, weight)
    with pytest.raises(ValueError, match="move all operands to one device"):
        ht.linear(here, here, device=gpu)
    with pytest.raises(TypeError, match="convert it to f16 or bf16"):
        ht.linear(there.float(), there.float())


@pytest.mark.parametrize("tensor", [torch.ones(4, 4, device="meta"), torch.ones(4, 4).to_sparse()], ids=["meta", "coo"])
def test_tensors_without_plain_data_are_refused(tensor):
    with pytest.raises(TypeError, match="weight must be a strided tensor"):
        ht.linear(torch.ones(4, 4), tensor)


@pytest.mark.parametrize("name", ["x", "weight", "bias", "addend", "out"])
def test_a_gradient_is_never_dropped(name):
    arguments = {key: torch.ones(4, 4) for key in ("x", "weight", "addend", "out")} | {"bias": torch.ones(4)}
    arguments[name].requires_grad_()
    with pytest.raises(ValueError, match=f"{name} requires a gradient.*no_grad"):
        ht.linear(**arguments)
    with torch.no_grad():
        assert (ht.linear(**arguments) == 6).all()


def test_a_tangent_is_never_dropped():
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="requires a gradient"):
        ht.linear(torch.autograd.forward_ad.make_dual(torch.ones(4), torch.ones(4)), torch.ones(4, 4))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Converting a tensor")
def test_a_trace_that_would_miss_the_product_is_refused():
    with pytest.raises(RuntimeError, match="cannot record"):
        torch.jit.trace(ht.linear, (torch.ones(4), torch.ones(4, 4)))


def test_autograd_notices_a_write_to_a_saved_tensor():
    saved = torch.ones(4, 4)
    loss = (torch.ones(4, 4, requires_grad=True) * saved).sum()
    ht.matmul(torch.ones(4, 4), torch.ones(4, 4), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("scale", ["alpha", "beta"])
def test_a_scale_that_needs_a_gradient_is_refused(scale):
    x, two = torch.ones(2, 4), torch.tensor(2.0, requires_grad=True)
    with pytest.raises(ValueError, match=f"{scale} requires a gradient"):
        ht.linear(x, x, addend=x[:, :2], **{scale: two})
    with pytest.raises(ValueError, match="scale requires a gradient"):
        ht.quantize_u8(x, two)
    assert ht.linear(x, x, addend=x[:, :2], **{scale: two.detach()})[0, 0] == {"alpha": 9, "beta": 6}[scale]


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}, {"tracing_mode": "symbolic"}], ids=str)
@pytest.mark.parametrize("name", ["linear", "sum", "to_dense"])
def test_a_tracer_never_records_an_empty_result(name, options):
    weight = ht.compress(ht.prune(torch.ones(4, 4)))
    calls = {"linear": lambda x: ht.linear(x, weight), "sum": ht.sum, "to_dense": lambda x: x + weight.to_dense()}
    with pytest.raises(RuntimeError, match="cannot record this operation"):
        make_fx(lambda x: calls[name](x), _allow_non_fake_inputs=True, **options)(torch.ones(4, 4))


def test_a_compiled_function_calls_it_between_its_graphs():
    weight = ht.compress(torch.tensor(two_of_four(4, 8)).float())
    compiled = torch.compile(lambda x: ht.linear(x + 1, weight) * 2, backend="aot_eager")
    for seed in range(2):
        x = integers(3, 8, seed=seed)
        assert_equal(compiled(torch.tensor(x).float()), 2 * (x + 1) @ two_of_four(4, 8).T)


def test_a_subclass_without_memory_is_refused():
    with pytest.raises(TypeError, match="whose values are not in memory"):
        ht.sum(FakeTensorMode().from_tensor(torch.ones(4)))
