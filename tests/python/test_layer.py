import halftile as ht
import models
import pytest
import torch
from arrays import assert_equal, integers, two_of_four
from halftile.torch import SparseLinear
from layers import ADDEND, BIAS, COLS, DTYPES, PRODUCT, ROWS, WEIGHT, X, check, make, tensor
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

pytestmark = pytest.mark.filterwarnings("ignore:a SparseLinear that holds")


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


def test_to_keeps_the_parameter(device):
    layer = make()
    weight = layer.weight
    assert layer.to(device, torch.bfloat16).weight is weight
    assert isinstance(weight, nn.Parameter)
    assert not list(layer.buffers())


def test_float32_loses_no_bit_on_the_way(device):
    weight = ht.prune(torch.randn(ROWS, COLS))
    assert torch.equal(SparseLinear.from_dense(weight.to(device)).cpu().to(device).to_dense().cpu(), weight)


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


@pytest.mark.filterwarnings("error:a product other than")
def test_function_transforms(device):
    layer, x = make(device), tensor(X, device)
    assert_equal(torch.func.jvp(layer, (x,), (x,))[1], X @ WEIGHT.T)
    assert_equal(torch.func.vmap(layer)(x), PRODUCT)
    assert_equal(torch.func.grad(lambda x: layer(x).sum())(x)[0, 0], WEIGHT.sum(0))
    assert_equal(torch.func.jacrev(layer)(x[0, 0]), WEIGHT)

    def loss(parameters):
        return torch.func.functional_call(layer, parameters, x).sum()

    gradients = torch.func.grad(loss)(dict(layer.named_parameters()))
    assert_equal(gradients["weight"][0], X.sum((0, 1)))
    assert (gradients["bias"] == 6).all()


def test_a_wider_result(device):
    layer = SparseLinear.from_dense(tensor([[300, 1, 0, 0]], device))
    x = tensor([300, 1, 0, 0], device).requires_grad_()
    y = layer(x, out_dtype=torch.float32)
    y.backward()
    assert (y.item(), x.grad.tolist()) == (90001, [300, 1, 0, 0])


@torch.no_grad()
def test_compile_in_one_graph(device):
    weight = two_of_four(32, 64)
    layer = SparseLinear.from_dense(tensor(weight, device), activation="relu")
    compiled = torch.compile(lambda x: layer(x + 1) * 2, fullgraph=True, mode="reduce-overhead")
    for seed, tokens in enumerate([1, 1, 1, 1, 5]):  # A graph is warmed up, then recorded, then replayed.
        x = integers(tokens, 64, seed=seed)
        assert_equal(compiled(tensor(x, device)), 2 * ((x + 1) @ weight.T).clip(0))


@torch.no_grad()
@pytest.mark.parametrize(
    "record",
    [
        lambda layer, x: torch.export.export(layer, (x,)).module(),
        lambda layer, x: torch.export.export(layer, (x,), strict=True).module(),
        lambda layer, x: torch.export.export(layer, (x,)).run_decompositions().module(),
        lambda layer, x: make_fx(layer)(x),
        lambda layer, x: make_fx(layer, pre_dispatch=True)(x),
        pytest.param(
            lambda layer, x: torch.jit.trace(layer, x),
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript"),
        ),
    ],
    ids=["export", "strict", "decomposed", "make_fx", "pre_dispatch", "jit"],
)
def test_tracers_record_the_kernel(device, record):
    recorded = record(make(device), torch.zeros(X.shape, device=device).half())
    check(recorded, device)
    assert "halftile" in str(recorded.graph)
    assert "to_dense" not in str(recorded.graph)


@torch.no_grad()
@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_a_whole_model_compiles_and_exports(name):
    class Logits(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = models.twins(name)[0]

        def forward(self, tokens):
            decoder = {"decoder_input_ids": tokens} if name == "t5" else {}
            return self.model(tokens, use_cache=False, **decoder).logits

    model, tokens = Logits(), models.TOKENS
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(tokens), model(tokens))
    torch.testing.assert_close(torch.export.export(model, (tokens * 0,)).module()(tokens), model(tokens))


@torch.no_grad()
def test_an_exported_program_can_be_saved(tmp_path):
    torch.export.save(torch.export.export(make(), (tensor(X),)), tmp_path / "layer.pt2")
    check(torch.export.load(tmp_path / "layer.pt2").module())


@torch.no_grad()
def test_a_compiled_layer_follows_its_weight(device):
    layer = SparseLinear(COLS, ROWS, device=device, dtype=torch.float16)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert not compiled(tensor(X, device)).any()
    layer.load_state_dict(make().state_dict())
    check(compiled, device)
    layer.weight.data = tensor(-WEIGHT, device)
    assert_equal(compiled(tensor(X, device)), BIAS - X @ WEIGHT.T)
    layer.bfloat16().weight.copy_(tensor(WEIGHT))
    check(compiled, device, torch.bfloat16)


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
    layer.weight.copy_(tensor(-WEIGHT))
    graph.replay()
    assert_equal(y, BIAS - X @ WEIGHT.T)
