"""`halftile.torch.quantize` on whole models."""

import copy

import accelerate
import halftile as ht
import models
import pytest
import torch
from halftile.torch import QuantizedLinear, quantize, sparsify
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")


def twins(name, *arguments, **options):
    """A quantised model, and a dense one with its values."""
    model = models.make(name)
    dense = copy.deepcopy(model)
    report = quantize(model, *arguments, **options)
    assert report.swapped == [name for name, layer in model.named_modules() if isinstance(layer, QuantizedLinear)]
    assert len(report.swapped) >= 4
    dense.load_state_dict(model.state_dict())
    return model, dense


@pytest.mark.parametrize(
    ("name", "weights", "sparse"),
    [
        ("llama", "int4", False),
        ("llama", "fp8", True),
        ("gpt2", "int4", True),
        ("t5", "int8", False),
        ("bert", "fp8", False),
    ],
)
def test_it_gives_the_logits_of_its_values(name, weights, sparse):
    model, dense = twins(name, weights, sparse=sparse)
    torch.testing.assert_close(models.logits(model), models.logits(dense))
    assert f"sparse={sparse}" in repr(model)
    assert f"sparse={not sparse}" not in repr(model)


@pytest.mark.parametrize(("weights", "activations"), [("int4", None), ("int8", "int8"), ("fp8", "fp8")])
def test_each_layer_computes_what_the_array_interface_does(device, weights, activations):
    model = models.make("llama").to(device, torch.bfloat16)
    report = quantize(model, weights, activations=activations)
    assert str(report) == "swapped 14 of 15 linear layers\nskipped lm_head: heads are not quantised"
    calls = []
    for name in report.swapped:
        model.get_submodule(name).register_forward_hook(lambda layer, inputs, y: calls.append((layer, inputs[0], y)))
    assert models.logits(model).isfinite().all()
    assert len(calls) == 14
    for layer, x, y in calls:
        assert torch.equal(y, ht.linear(x if activations is None else ht.quantize(x, activations), layer.weight))


def test_the_default_granularity_divides_the_inputs():
    model = nn.Sequential(*(nn.Linear(cols, 2) for cols in (1536, 576, 96, 50))).bfloat16()
    quantize(model)
    weights = [layer.to_quantized() for layer in model]
    assert [weight.granularity for weight in weights] == [128, 64, 32, "row"]
    assert {weight.scales.dtype for weight in weights} == {torch.bfloat16}


def test_blocks_take_activations_in_groups_where_those_divide_the_inputs():
    model = nn.Sequential(nn.Linear(256, 2), nn.Linear(576, 2))
    quantize(model, "fp8", granularity=(128, 128), activations="fp8")
    assert [layer.activations.granularity for layer in model] == [128, "row"]


def test_a_pruned_model_stays_sparse_and_is_quantised_once():
    for model in models.twins("gpt2"):
        dense = copy.deepcopy(model)
        report = quantize(model, "int8", exclude=["*.c_fc"])
        assert ["sparse=True" in repr(model.get_submodule(name)) for name in report.swapped] == [True] * 6
        dense.load_state_dict(model.state_dict())
        torch.testing.assert_close(models.logits(model), models.logits(dense))
        assert sparsify(model).skipped[report.swapped[0]] == "quantised already"
        assert len(quantize(model).swapped) == 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "the weight of 1 is not finite"),
        ({"exclude": "1", "granularity": 48}, ValueError, "multiple of 32"),
        ({"exclude": "1", "weights": "int8", "granularity": 32, "activations": "int8"}, ValueError, "by row"),
        ({"exclude": "1", "sparse": 1.5}, ValueError, "from 0 to 1"),
        ({"exclude": "3"}, ValueError, "matches no linear layer"),
    ],
)
def test_a_refusal_changes_no_layer(options, error, message):
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 64), nn.Linear(64, 2))
    model[1].weight.data[0, 0] = torch.inf
    with pytest.raises(error, match=message):
        quantize(model, **options)
    assert {type(layer) for layer in model} == {nn.Linear}


@torch.no_grad()
def test_a_whole_model_compiles():
    model = twins("gpt2", "fp8", activations="fp8")[0]
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(models.TOKENS, use_cache=False).logits, models.logits(model))


def test_an_offloaded_model_is_right_at_every_call_or_refused(tmp_path):
    with pytest.raises(ValueError, match="offload to disk"):
        accelerate.disk_offload(twins("llama")[0], tmp_path, "cpu")(models.TOKENS)
    model, dense = twins("llama")
    accelerate.cpu_offload(model, "cpu")
    for _ in range(2):
        torch.testing.assert_close(model(models.TOKENS).logits, models.logits(dense))


@pytest.mark.parametrize(("name", "weights", "activations"), [("gpt2", "int4", None), ("llama", "int8", "int8")])
def test_an_adapter_trains_over_it(device, name, weights, activations):
    peft = pytest.importorskip("peft")
    model, tokens = models.make(name).to(device, torch.bfloat16), models.TOKENS.to(device)
    quantize(model, weights, activations=activations)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    optimizer, losses = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.01), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model(tokens, labels=tokens).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 0.1
    assert all(p.grad.any() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("dora", [False, True])
def test_an_adapter_means_the_same_over_a_dense_model_and_is_never_rounded_away(tmp_path, dora):
    peft = pytest.importorskip("peft")
    model, dense = twins("llama")
    config = peft.LoraConfig(target_modules="all-linear", use_dora=dora, init_lora_weights=False)
    dense = peft.get_peft_model(dense, config).eval()
    dense.save_pretrained(tmp_path)
    model = peft.PeftModel.from_pretrained(model, tmp_path)
    with pytest.raises((RuntimeError, ValueError), match="To merge an adapter"):
        model.merge_and_unload(safe_merge=True)
    torch.testing.assert_close(models.logits(model), models.logits(dense))
