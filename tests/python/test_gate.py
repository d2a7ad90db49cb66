"""The fused gate of Llama-like MLPs."""

import copy
import pickle

import models
import pytest
import torch
import transformers as hf
from halftile import _core
from halftile.torch import Activations, QuantizedLinear, _gate, densify, from_pretrained, quantize, sparsify
from test_experts import assert_near
from torch import nn

MLP = "model.layers.0.mlp"


@pytest.fixture
def launches(monkeypatch):
    """The activation of each gated kernel. It fuses on every device, so that all are tested."""
    seen, layer = [], _core.layer
    monkeypatch.setattr(_core, "layer", lambda *arguments: seen.append(arguments[8]) or layer(*arguments))
    monkeypatch.setattr(_gate, "fusing_pays", lambda *_: True)
    return seen


def make(device="cpu", weights="int4", activations=None, **config):
    config = hf.LlamaConfig(**models.SIZES, intermediate_size=64, initializer_range=0.2, **config)
    model = hf.LlamaForCausalLM(config).eval().to(device, torch.float32 if device == "cpu" else torch.float16)
    quantize(model, weights, activations=activations) if weights else sparsify(model, prune=True)
    return model


def one_by_one(mlp, x):
    return mlp.down_proj(mlp.act_fn(mlp.gate_proj(x)) * mlp.up_proj(x))


def input_for(model):
    return torch.randn(2, 5, 32).to(model.device, model.dtype)


@pytest.mark.parametrize(
    ("weights", "given", "fused"),
    [
        (None, "silu", "silu"),
        ("int4", "gelu_pytorch_tanh", "gelu_tanh"),
        ("fp8", "gelu", "gelu"),
        ("int8", "relu", "relu"),
    ],
)
@torch.no_grad()
def test_an_mlp_runs_its_gate_as_one_kernel(device, launches, weights, given, fused):
    model = make(device, weights, hidden_act=given)
    mlp, x = model.get_submodule(MLP), input_for(model)
    assert_near(mlp(x), one_by_one(mlp, x))
    assert launches == [fused]
    assert torch.equal(torch.compile(mlp, fullgraph=True, backend="aot_eager")(x), mlp(x))
    assert launches == [fused] * 3


@pytest.mark.parametrize("code", ["int8", "fp8"])
@torch.no_grad()
def test_it_quantises_the_input_as_the_layers_would(device, launches, code):
    model = make(device, code, code)
    mlp, x = model.get_submodule(MLP), input_for(model)
    mlp.down_proj = nn.Identity()
    assert_near(mlp(x), one_by_one(mlp, x))
    assert launches == ["silu"]


def test_only_the_cpu_and_hopper_fuse_by_default(device, monkeypatch):
    seen, layer = [], _core.layer
    monkeypatch.setattr(_core, "layer", lambda *arguments: seen.append(1) or layer(*arguments))
    models.logits(make(device))
    assert len(seen) == (2 if device == "cpu" or torch.cuda.get_device_capability() == (9, 0) else 0)


def doubling(_, inputs, y):
    return 2 * y


CHANGES = {
    "a hook": lambda mlp: mlp.up_proj.register_forward_hook(doubling),
    "a hook on the activation": lambda mlp: mlp.act_fn.register_forward_hook(doubling),
    "a hook before": lambda mlp: mlp.gate_proj.register_forward_pre_hook(lambda _, inputs: -inputs[0]),
    "a forward": lambda mlp: setattr(mlp.up_proj, "forward", lambda x: x.repeat(1, 1, 2)),
    "a wrapper": lambda mlp: setattr(mlp, "up_proj", nn.Sequential(mlp.up_proj, nn.Tanh())),
    "a bias": lambda mlp: setattr(mlp.gate_proj, "bias", nn.Parameter(torch.ones(64))),
    "a dense weight": lambda mlp: setattr(mlp.gate_proj, "weight", nn.Parameter(torch.ones(64, 32))),
    "another activation": lambda mlp: setattr(mlp, "act_fn", nn.Tanh()),
    "another format": lambda mlp: setattr(mlp, "up_proj", QuantizedLinear.from_dense(mlp.up_proj, weights="fp8")),
    "fixed scales": lambda mlp: [
        layer._set_activations(Activations("int8", scale=scale))
        for layer, scale in ((mlp.gate_proj, 1), (mlp.up_proj, 2))
    ],
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_whatever_could_tell_the_difference_gets_the_layers_one_by_one(launches, change):
    model = make(weights="int8")
    mlp, x = model.get_submodule(MLP), input_for(model)
    CHANGES[change](mlp)
    assert torch.equal(mlp(x), one_by_one(mlp, x))
    assert not launches


def test_gradients_autocast_and_global_hooks_get_them_too(launches):
    model = make()
    mlp, x = model.get_submodule(MLP), input_for(model)
    with torch.autocast("cpu"):
        assert torch.equal(mlp(x), one_by_one(mlp, x))
    called = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: called.append(module)):
        mlp(x)
    assert called == [mlp.gate_proj, mlp.act_fn, mlp.up_proj, mlp.down_proj, mlp]
    x.requires_grad_()
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (mlp(x), one_by_one(mlp, x))))
    assert not launches


def test_an_adapter_is_applied():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["gate_proj", "up_proj"], init_lora_weights=False)
    model = peft.get_peft_model(make(), config).eval()
    assert_near(models.logits(model), models.logits(densify(copy.deepcopy(model)).merge_and_unload()))


def test_copies_pickles_and_loaded_models_fuse_too(launches, tmp_path):
    model = make()
    model.save_pretrained(tmp_path)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), from_pretrained(tmp_path)):
        assert torch.equal(models.logits(twin), models.logits(model))
        assert type(twin.get_submodule(MLP)).__name__ == "LlamaMLP"
    assert len(launches) == 12


def test_an_mlp_that_does_more_is_left_alone():
    from transformers.models.bitnet.modeling_bitnet import BitNetMLP
    from transformers.models.gemma3n.modeling_gemma3n import Gemma3nTextMLP
    from transformers.models.t5gemma.modeling_t5gemma import T5GemmaMLP

    assert [_gate._find_roles(each) for each in (BitNetMLP, Gemma3nTextMLP, T5GemmaMLP)] == [None] * 3
