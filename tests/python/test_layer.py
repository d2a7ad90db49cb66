import copy
import io
from pathlib import Path

import halftile as ht
import pytest
import torch
from arrays import assert_equal, integers, two_of_four
from halftile.torch import SparseLinear
from torch import nn

ROWS, COLS = 32, 66
WEIGHT, BIAS = two_of_four(ROWS, COLS), integers(ROWS)
X, ADDEND = integers(2, 3, COLS), integers(2, 3, ROWS)
PRODUCT = X @ WEIGHT.T + BIAS
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]

pytestmark = pytest.mark.filterwarnings("ignore:a SparseLinear that holds")


def tensor(values, device="cpu", dtype=torch.float16):
    return torch.tensor(values).to(device, dtype)


def make(device="cpu", dtype=torch.float16, activation=None):
    weight, bias = tensor(WEIGHT, device, dtype), nn.Parameter(tensor(BIAS, device, dtype))
    return SparseLinear.from_dense(weight, bias, activation=activation)


def check(layer, device="cpu", dtype=torch.float16):
    with torch.no_grad():
        y = layer(tensor(X, device, dtype))
    assert (y.dtype, y.device) == (dtype, torch.device(device))
    assert_equal(y, PRODUCT)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_fused_forward(device, mode):
    layer = make(device, activation="relu")
    with mode():
        x, addend = tensor(X, device), tensor(ADDEND, device)
        assert_equal(layer(x, addend), (PRODUCT + ADDEND).clip(0))
        assert_equal(layer(x.transpose(0, 1), addend.transpose(0, 1)), (PRODUCT + ADDEND).clip(0).swapaxes(0, 1))
        assert_equal(layer(x[0, 0]), PRODUCT[0, 0].clip(0))
        assert layer(x[:0]).shape == (0, 3, ROWS)


@torch.no_grad()
@pytest.mark.parametrize("name", ["x", "bias", "addend"])
def test_a_lazily_negated_view_keeps_its_sign(name):
    terms = {"x": tensor(X), "bias": tensor(BIAS), "addend": tensor(ADDEND)}
    terms[name] = torch._neg_view(-terms[name])
    layer = SparseLinear.from_dense(tensor(WEIGHT), terms["bias"])
    assert_equal(layer(terms["x"], terms["addend"]), PRODUCT + ADDEND)


def test_sources():
    dense = nn.Linear(COLS, ROWS).half().eval()
    dense.load_state_dict({"weight": tensor(WEIGHT), "bias": tensor(BIAS)})
    check(SparseLinear.from_dense(dense))
    assert not SparseLinear.from_dense(dense).training
    check(SparseLinear.from_dense(make()))
    check(SparseLinear.from_dense(ht.compress(WEIGHT.astype("float16")), tensor(BIAS)))
    assert_equal(ht.linear(tensor(X), make().weight), X @ WEIGHT.T)
    with pytest.raises(ValueError, match="not 2:4: row 0"):
        SparseLinear.from_dense(nn.Linear(8, 8))


def test_bad_inputs(device):
    layer = make(device)
    with pytest.raises(ValueError, match=r"\(\.\.\., 66\), but has \(3, 65\)"):
        layer(torch.ones(3, 65, device=device).half())
    with pytest.raises(ValueError, match="addend must have the shape"):
        layer(tensor(X, device), tensor(ADDEND, device).reshape(3, 2, ROWS))
    with pytest.raises(TypeError, match="give both one type"):
        layer(tensor(X, device, torch.bfloat16))


@pytest.mark.parametrize("first", DTYPES)
def test_to_in_any_order(device, first):
    layer = make(dtype=first).to(device)
    check(layer, device, first)
    for dtype in DTYPES:
        check(layer.to(dtype), device, dtype)
        assert_equal(layer.to_dense(), WEIGHT)
    check(layer.cpu().half())
    check(layer.to(device, first), device, first)
    check(layer.type(first), device, first)


def test_float32_loses_no_bit_on_the_way(device):
    weight = ht.prune(torch.randn(ROWS, COLS))
    assert torch.equal(SparseLinear.from_dense(weight.to(device)).cpu().to(device).to_dense().cpu(), weight)


@pytest.mark.parametrize("dtype", DTYPES)
def test_state_dict_is_the_bitmask_form(device, dtype):
    state = nn.Sequential(make(device, dtype)).state_dict()
    assert {name: (tuple(part.shape), part.dtype) for name, part in state.items()} == {
        "0.compressed": ((ROWS, 34), dtype),
        "0.bitmask": ((ROWS, 9), torch.uint8),
        "0.shape": ((2, 1), torch.int64),
        "0.bias": ((ROWS,), dtype),
    }
    for target in ("cpu", device):
        model = nn.Sequential(SparseLinear(COLS, ROWS, device=target, dtype=torch.float16))
        assert not model[0].to_dense().any()
        model.load_state_dict(state)
        check(model, target)


def test_it_loads_the_state_of_a_dense_layer_and_onto_the_meta_device(device):
    state = {"weight": tensor(WEIGHT, device), "bias": tensor(BIAS, device)}
    assigned, emptied = make().to("meta"), SparseLinear(COLS, ROWS, device="meta").half()
    assert emptied(torch.empty(5, COLS, device="meta").half()).shape == (5, ROWS)
    assigned.load_state_dict(state, assign=True)
    emptied.to_empty(device=device).load_state_dict(state)
    check(assigned, device)
    check(emptied, device)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bitmask": torch.full((ROWS, 9), 7, dtype=torch.uint8)}, "weight: the bitmask is not 2:4"),
        ({"bitmask": torch.zeros(ROWS, 8, dtype=torch.uint8)}, "weight: its bitmask must be"),
        ({"shape": torch.tensor([[ROWS], [COLS + 1]])}, "weight: its shape must be"),
        ({"compressed": torch.zeros(ROWS, 34, dtype=torch.int8)}, "quantised"),
        ({"bitmask": None}, 'Missing key.*"bitmask"'),
        ({"extra": torch.zeros(1)}, 'Unexpected key.*"extra"'),
    ],
)
def test_a_bad_state_is_refused(dtype, changes, message):
    layer = make(dtype=dtype)
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict({k: v for k, v in (layer.state_dict() | changes).items() if v is not None})
    check(layer, dtype=dtype)


def test_pickle_and_deepcopy(device):
    layer, file = make(device), io.BytesIO()
    torch.save(layer, file)
    twin = copy.deepcopy(layer)
    layer.load_state_dict(SparseLinear(COLS, ROWS).state_dict())
    check(twin, device)
    for target in ("cpu", device):
        file.seek(0)
        check(torch.load(file, weights_only=False, map_location=target), target)


def test_a_pickle_of_the_first_release_opens(device):
    layer = torch.load(Path(__file__).with_name("layer-0.1.0.pt"), weights_only=False, map_location=device)
    assert layer(tensor([1, 2, 1, 2, 1], device)).tolist() == [0, 34]


@pytest.mark.parametrize("held", [torch.bfloat16, torch.float16, torch.float32])
def test_autocast(device, held):
    layer, x = make(device, held), tensor(X, device, torch.float32).requires_grad_()
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        y = layer(x, tensor(ADDEND, device, torch.float32))
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (torch.bfloat16, torch.float32)
    assert_equal(y, PRODUCT + ADDEND)
    assert_equal(x.grad[0, 0], WEIGHT.sum(0))


def test_the_slow_path_warns():
    with pytest.warns(UserWarning, match="cast it to the 16-bit type"):
        check(make(dtype=torch.float64), dtype=torch.float64)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("activation", [None, "relu"])
def test_gradients(device, activation, compiled):
    layer = make(device, activation=activation)
    x, addend = tensor(X, device).requires_grad_(), tensor(ADDEND, device).requires_grad_()
    call = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    upstream = integers(2, 3, ROWS, seed=1)
    call(x, addend).backward(tensor(upstream, device))
    upstream *= PRODUCT + ADDEND > 0 if activation else 1
    assert_equal(x.grad, upstream @ WEIGHT)
    assert_equal(addend.grad, upstream)
    assert_equal(layer.bias.grad, upstream.sum((0, 1)))


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "silu"])
def test_training_and_inference_share_their_activations(activation):
    layer, x = make(dtype=torch.float32, activation=activation), tensor(X / 8, dtype=torch.float32)
    with torch.no_grad():
        fused = layer(x)
    torch.testing.assert_close(layer(x), fused)


def test_forward_mode_gradients():
    x = tensor(X, dtype=torch.float32)
    assert_equal(torch.func.jvp(make(dtype=torch.float32), (x,), (x,))[1], X @ WEIGHT.T)


@torch.no_grad()
def test_compile_in_one_graph(device):
    weight = two_of_four(32, 64)
    layer = SparseLinear.from_dense(tensor(weight, device), activation="relu")
    compiled = torch.compile(lambda x: layer(x + 1) * 2, fullgraph=True, mode="reduce-overhead")
    for seed, tokens in enumerate([1, 1, 1, 1, 5]):  # A graph is warmed up, then recorded, then replayed.
        x = integers(tokens, 64, seed=seed)
        assert_equal(compiled(tensor(x, device)), 2 * ((x + 1) @ weight.T).clip(0))


@torch.no_grad()
def test_export_and_trace_record_the_product():
    example = (torch.zeros(X.shape).half(),)
    check(torch.export.export(make(), example).module())
    check(torch.fx.experimental.proxy_tensor.make_fx(make())(*example))


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_cuda_graph(gpu, dtype):
    layer, x = make(gpu, dtype), torch.zeros(X.shape, device=gpu, dtype=dtype)
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(x)
    x.copy_(tensor(X))
    graph.replay()
    assert_equal(y, PRODUCT)


def test_bytes_that_were_moved_alone_are_refused(gpu):
    layer = make()
    layer._buffers["_packed"] = layer._packed.to(gpu)
    with pytest.raises(RuntimeError, match=r"move the layer with \.to"):
        layer(tensor(X, gpu))
