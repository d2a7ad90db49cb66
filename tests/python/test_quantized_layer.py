"""The quantised layer does all that the sparse one does."""

import copy
import io

import codes
import halftile as ht
import numpy as np
import pytest
import safetensors.torch
import torch
from arrays import Place, assert_equal, host, integers
from codes import Form, sparsities, weights
from halftile.torch import Activations, CompressedWeight, QuantizedLinear, SparseLinear
from layers import DTYPES, tensor
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D

pytestmark = pytest.mark.filterwarnings("ignore:a quantised weight has no kernel")

ROWS, COLS = 32, 66
BIAS, ADDEND = integers(ROWS), integers(2, 3, ROWS)
#: Each token's largest magnitude makes its scale a power of two, and quantising it rounds the quarters away.
ROUNDED = np.concatenate([np.zeros((2, 3, 1)), integers(2, 3, COLS - 1) * 2], -1)


class Case:
    """A layer, an input, and what the one must compute from the other."""

    def __init__(self, form, sparse=False, activations=None, largest=0):
        self.form, self.sparse, self.activations = form, sparse, activations
        self.weight = codes.make(Place("numpy", "cpu"), form, ROWS, COLS, sparse)[1]
        seen = ROUNDED + largest * np.eye(COLS)[0]
        self.x = seen + (0 if activations is None else (ROUNDED == 4) / 4)
        self.product = seen @ self.weight.T + BIAS

    def make(self, device="cpu", dtype=torch.float16, **options):
        weight = codes.make(Place("torch", device), self.form, ROWS, COLS, self.sparse)[0]
        bias = nn.Parameter(tensor(BIAS, device, dtype))
        return QuantizedLinear.from_quantized(weight, bias, activations=self.activations, **options)

    def blank(self, device="cpu", dtype=torch.float16):
        form, activations = self.form, self.activations
        if getattr(activations, "scale", None):
            activations = activations._replace(scale=64)
        options = {"weights": form.dtype, "granularity": form.granularity, "symmetric": not form.zero_points}
        return QuantizedLinear(COLS, ROWS, True, device, dtype, sparse=self.sparse, activations=activations, **options)

    def check(self, layer, device="cpu", dtype=torch.float16):
        with torch.no_grad():
            y = layer(tensor(self.x, device, dtype))
        assert (y.dtype, y.device) == (dtype, torch.device(device))
        assert_equal(y, tensor(self.product, dtype=dtype))


CASES = {
    "int4": Case(Form("int4", 32, True)),
    "int4-2:4": Case(Form("int4"), sparse=True),
    "int8-dynamic": Case(Form("int8"), activations="int8", largest=127),
    "int8-static": Case(Form("int8", "tensor"), True, Activations("int8", scale=1, zero_point=3)),
    "fp8-dynamic": Case(Form("fp8", (128, 128)), activations=Activations("fp8", 128), largest=56),
    "fp8-static": Case(Form("fp8"), activations=Activations("fp8", scale=0.5)),
}
INT4, STATIC = CASES["int4"], CASES["int8-static"]
cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
two_cases = pytest.mark.parametrize("case", [INT4, STATIC], ids=["int4", "int8-static"])


@cases
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_fused_forward(device, case, mode):
    layer, want = case.make(device, activation="relu"), (case.product + ADDEND).clip(0)
    with mode():
        x, addend = tensor(case.x, device), tensor(ADDEND, device)
        assert_equal(layer(x, addend), want)
        assert_equal(layer(x.transpose(0, 1), addend.transpose(0, 1)), want.swapaxes(0, 1))
        assert_equal(layer(x[0, 0], out_dtype=torch.float32), case.product[0, 0].clip(0))
        assert layer(x[:0]).shape == (0, 3, ROWS)


@cases
def test_a_nan_spoils_its_token_alone(device, case):
    x, want = case.x.copy(), case.product.copy()
    x[1, 2, 4:8], want[1, 2] = np.nan, np.nan
    assert_equal(case.make(device)(tensor(x, device)), want)


@cases
def test_it_gives_back_what_it_was_made_of(device, case):
    layer = case.make(device)
    twin = QuantizedLinear.from_quantized(ht.prepack(layer.to_quantized()), layer.bias, activations=layer.activations)
    case.check(twin, device)
    assert twin.activations == layer.activations
    assert f"weights={case.form.dtype}, granularity={case.form.granularity}, sparse={case.sparse}" in repr(twin)


def test_it_copies_a_matrix_of_any_framework():
    matrix = ht.prepack(codes.make(Place("numpy", "cpu"), INT4.form, ROWS, COLS)[0])
    layer = QuantizedLinear.from_quantized(matrix, tensor(BIAS))
    INT4.check(layer)
    layer.weight.copy_(tensor(-INT4.weight))
    assert_equal(matrix.to_dense(), INT4.weight)
    layer.load_state_dict({"weight": matrix, "bias": tensor(BIAS)})
    INT4.check(layer)


@sparsities
@weights
def test_from_dense_rounds_as_quantize_does(device, form, sparse):
    dense = nn.Linear(160, 130).requires_grad_(False)
    source = (SparseLinear.from_dense(ht.prune(dense.weight), dense.bias) if sparse else dense).to(device)
    options = {"granularity": form.granularity, "symmetric": not form.zero_points}
    layer = QuantizedLinear.from_dense(source, weights=form.dtype, **options)
    assert_equal(layer.weight, ht.quantize(source.weight, form.dtype, **options).dequantize())
    assert layer.bias is dense.bias
    assert f"sparse={sparse}" in repr(layer)


@torch.no_grad()
@cases
def test_the_weight_is_a_frozen_parameter_with_the_dequantised_values(device, case):
    weight, x = case.make(device).weight, tensor(case.x, device)
    assert type(weight) is CompressedWeight
    assert isinstance(weight, nn.Parameter)
    assert (weight.shape, weight.dtype, weight.requires_grad) == ((ROWS, COLS), torch.float16, False)
    assert_equal(weight.T[3:] * 2, case.weight.T[3:] * 2)
    for product in (F.linear(x, weight), x @ weight.T, (weight @ x.mT).mT, ht.linear(x, weight)):
        assert_equal(product, tensor(case.x @ case.weight.T))  # Only the layer quantises an input.
    with pytest.raises(RuntimeError, match="frozen"):
        weight.mul_(2)


@cases
def test_to_in_any_order(device, case):
    layer = case.make()
    weight, scales = layer.weight, layer.to_quantized().scales
    for dtype in DTYPES:
        case.check(layer.to(device, dtype), device, dtype)
        assert_equal(layer.to_dense(), case.weight)
    case.check(layer.cpu().type(torch.bfloat16), dtype=torch.bfloat16)
    assert layer.weight is weight
    assert torch.equal(layer.to_quantized().scales, scales)


def test_a_cast_keeps_the_scale_of_the_input(device):
    layer = QuantizedLinear(8, 8, weights="int8", activations=Activations("int8", scale=1 + 2**-20, zero_point=-3))
    assert layer.to(device, torch.bfloat16).type(torch.float16).activations[3:] == (1 + 2**-20, -3)


def test_the_slow_path_warns():
    with pytest.warns(UserWarning, match="no kernel for torch.float64"):
        INT4.check(INT4.make(dtype=torch.float64), dtype=torch.float64)


@two_cases
@pytest.mark.filterwarnings("error:a quantised weight has no kernel")
def test_autocast_runs_the_kernel(device, case):
    layer, x = case.make(device, torch.float32), tensor(case.x, device, torch.float32).requires_grad_()
    with torch.autocast(torch.device(device).type, torch.float16):
        y = layer(x)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (torch.float16, torch.float32)
    assert_equal(y, case.product)
    assert_equal(x.grad[0, 0], case.weight.sum(0))


@two_cases
@pytest.mark.parametrize("compiled", [False, True])
def test_gradients(device, case, compiled):
    layer = case.make(device, activation="relu")
    x, addend = tensor(case.x, device).requires_grad_(), tensor(ADDEND, device).requires_grad_()
    torch.compiler.reset()
    call = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    upstream = integers(2, 3, ROWS, seed=1)
    call(x, addend).backward(tensor(upstream, device))
    upstream *= case.product + ADDEND > 0
    assert_equal(x.grad, upstream @ case.weight)
    assert_equal(addend.grad, upstream)
    assert_equal(layer.bias.grad, upstream.sum((0, 1)))


@two_cases
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_function_transforms(device, case):
    layer, x = case.make(device), tensor(case.x, device)
    y, tangent = torch.func.jvp(layer, (x,), (x,))
    assert_equal(y, case.product)
    assert_equal(tangent, case.x @ case.weight.T)
    assert_equal(torch.func.vmap(layer)(x), case.product)
    assert_equal(torch.func.jacrev(layer)(x[0, 0]), case.weight)
    assert_equal(torch.func.functional_call(case.blank(device), layer.state_dict(), x), case.product)


@torch.no_grad()
def test_compile_in_one_graph(device):
    first, second = STATIC.make(device), CASES["fp8-dynamic"].make(device)
    third = QuantizedLinear.from_dense(torch.randn(8, ROWS, device=device).half())

    def model(x):
        return third(second(x, first(x)))

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for seed, tokens in enumerate([1, 1, 1, 1, 5]):  # A graph is warmed up, then recorded, then replayed.
        x = tensor(integers(tokens, COLS, seed=seed), device)
        assert_equal(compiled(x), model(x))


@torch.no_grad()
@two_cases
@pytest.mark.parametrize(
    "record",
    [
        lambda layer, x: torch.export.export(layer, (x,)).module(),
        lambda layer, x: torch.export.export(layer, (x,), strict=True).module(),
        lambda layer, x: torch.export.export(layer, (x,)).run_decompositions().module(),
        lambda layer, x: make_fx(layer)(x),
        lambda layer, x: make_fx(layer, pre_dispatch=True)(x),
    ],
    ids=["export", "strict", "decomposed", "make_fx", "pre_dispatch"],
)
def test_tracers_record_the_kernel(device, case, record):
    recorded = record(case.make(device), torch.zeros(case.x.shape, device=device).half())
    case.check(recorded, device)
    assert "quantized_linear" in str(recorded.graph)
    assert "dequantize" not in str(recorded.graph)


@torch.no_grad()
def test_an_exported_program_can_be_saved(tmp_path):
    torch.export.save(torch.export.export(STATIC.make(), (tensor(STATIC.x),)), tmp_path / "layer.pt2")
    STATIC.check(torch.export.load(tmp_path / "layer.pt2").module())


@torch.no_grad()
@cases
def test_cuda_graph(gpu, case):
    layer, x = case.make(gpu), torch.zeros(case.x.shape, device=gpu).half()
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(x)
    x.copy_(tensor(case.x))
    graph.replay()
    assert_equal(y, case.product)
    layer.weight.copy_(tensor(-case.weight))
    graph.replay()
    assert_equal(y, 2 * BIAS - case.product)


@cases
def test_pickle_and_deepcopy(device, case):
    layer, file = case.make(device), io.BytesIO()
    torch.save(layer, file)
    twin = copy.deepcopy(layer)
    layer.load_state_dict(case.blank().state_dict())
    case.check(twin, device)
    for target in ("cpu", device):
        file.seek(0)
        loaded = torch.load(file, weights_only=False, map_location=target)
        case.check(loaded, target)
        assert repr(loaded) == repr(twin)
        assert isinstance(loaded.weight, nn.Parameter)


def test_a_pickled_weight_is_safe_to_load(tmp_path):
    torch.save(INT4.make().weight, tmp_path / "weight.pt")
    assert_equal(torch.load(tmp_path / "weight.pt", weights_only=True), INT4.weight)


@cases
def test_a_state_is_assigned_with_its_codes(device, case):
    source, layer = case.make(device), case.blank("meta")
    assert layer(torch.empty(5, COLS, device="meta").half()).shape == (5, ROWS)
    layer.load_state_dict(source.state_dict(), assign=True)
    case.check(layer, device)
    assert_equal(layer.to_quantized().scales, source.to_quantized().scales)


def test_a_dense_layer_loads_the_state_unless_the_input_has_a_fixed_scale(device):
    dense = nn.Linear(COLS, ROWS, device=device, dtype=torch.float16)
    dense.load_state_dict(INT4.make(device).state_dict())
    INT4.check(dense, device)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*input_scale"):
        dense.load_state_dict(STATIC.make(device).state_dict())


@cases
def test_a_saved_state_goes_back_into_its_layer_unchanged(device, case, tmp_path):
    """These scales are not those that rounding to the nearest would choose, as in a checkpoint of GPTQ."""
    layer = case.make(device)
    torch.save(layer.state_dict(), tmp_path / "state.pt")
    layer.weight.copy_(tensor(-case.weight))
    layer.load_state_dict(torch.load(tmp_path / "state.pt"))
    case.check(layer, device)


@weights
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_saved_state_fills_a_new_layer(device, form, dtype, tmp_path):
    options = {"weights": form.dtype, "granularity": form.granularity, "symmetric": not form.zero_points}
    source = QuantizedLinear.from_dense(nn.Linear(300, 200, device=device, dtype=dtype), **options)
    safetensors.torch.save_model(source, tmp_path / "layer.safetensors")
    exact, close = (QuantizedLinear(300, 200, True, "meta", dtype, **options).to_empty(device=device) for _ in range(2))
    exact.load_state_dict(source.state_dict())
    assert torch.equal(exact.weight, source.weight)
    if form.zero_points:  # Their values do not always show their range, and so not their scales.
        return
    close.load_state_dict(safetensors.torch.load_file(tmp_path / "layer.safetensors"))
    want = host(source.weight)
    assert (abs(host(close.weight) - want) <= 5 * torch.finfo(dtype).eps / 2 * abs(want) + 2**-24).all()


@cases
def test_values_that_it_cannot_hold_are_refused(device, case):
    layer = case.make(device)
    nudged = case.weight + np.random.default_rng(0).normal(size=(ROWS, COLS)) * (case.weight != 0) / 8
    for values in (nudged, case.weight * np.nan):
        with pytest.raises(ValueError, match="cannot take these values"):
            layer.weight.copy_(tensor(values))
        with pytest.raises(RuntimeError, match="cannot take these values"):
            layer.load_state_dict(layer.state_dict() | {"weight": tensor(values)})
    case.check(layer, device)
    options = {"granularity": case.form.granularity, "symmetric": not case.form.zero_points}
    rounded = ht.quantize(tensor(nudged, dtype=torch.float32), case.form.dtype, **options).dequantize()
    layer.weight.copy_(rounded)
    torch.testing.assert_close(layer.to_dense().cpu().float(), rounded, rtol=2**-9, atol=0)


def test_a_useless_scale_of_the_input_is_refused():
    layer = STATIC.make()
    with pytest.raises(RuntimeError, match="input_scale must be finite and not zero"):
        layer.load_state_dict(layer.state_dict() | {"input_scale": torch.zeros(1)})
    STATIC.check(layer)


def test_the_state_of_a_former_conv1d_lies_as_in_that():
    dense = Conv1D(32, 32)
    layer = QuantizedLinear.from_dense(dense, weights="int8")
    dense.load_state_dict(layer.state_dict())
    layer.load_state_dict(dense.state_dict())
    torch.testing.assert_close(layer(torch.eye(32)), dense(torch.eye(32)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "int2"}, 'must be "int4"'),
        ({"granularity": 48}, "multiple of 32"),
        ({"weights": "fp8", "symmetric": False}, "fp8 has no zero points"),
        ({"activations": "int8"}, "int8 activations need int8 weights"),
        ({"activations": "int4"}, "activations must be None"),
        ({"weights": "int8", "granularity": 32, "activations": "int8"}, "by row or by tensor"),
        ({"weights": "int8", "activations": Activations("int8", 128)}, "no kernel takes int8 activations"),
        ({"weights": "int8", "activations": Activations("int8", scale=0)}, "finite and not zero"),
        ({"weights": "int8", "activations": Activations("int8", zero_point=1)}, "needs a fixed scale"),
        ({"weights": "int8", "activations": Activations("int8", scale=1, zero_point=200)}, "must fit int8"),
        ({"weights": "fp8", "activations": Activations("fp8", scale=1, zero_point=1)}, "fp8 has no zero points"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        QuantizedLinear(256, 8, **options)


@pytest.mark.parametrize("activations", [None, "int8"])
def test_a_bad_input_is_named(activations):
    layer, x = QuantizedLinear(256, 8, weights="int8", activations=activations), torch.ones(2, 256)
    with pytest.raises(TypeError, match=r"input .* must be floats, but is torch\.int32"):
        layer(x.int())
    with pytest.raises(TypeError, match=r"input must be a tensor, but is a halftile\.Quantized"):
        layer(ht.quantize(x, "int8"))
