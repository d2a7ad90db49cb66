"""`densify`, and training what it gives."""

import copy
import pickle

import models
import pytest
import torch
import transformers
from halftile.torch import QuantizedLinear, densify, quantize, sparsify
from layers import make
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")


def zeros_of(model):
    return {name: weight == 0 for name, weight in model.named_parameters() if weight.dim() == 2 and "ln" not in name}


def train(model, optimizer):
    for _ in range(2):
        optimizer.zero_grad()
        model(models.TOKENS, labels=models.TOKENS).loss.backward()
        optimizer.step()


@pytest.mark.parametrize("keep_mask", [False, True])
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_it_gives_the_layers_that_the_model_had(name, keep_mask):
    model = models.make(name)
    original = copy.deepcopy(model)
    quantize(model, sparse=0.5)
    want = models.logits(model)
    assert densify(model, keep_mask) is model
    assert list(map(type, model.modules())) == list(map(type, original.modules()))
    assert list(model.state_dict()) == list(original.state_dict())
    assert all(type(weight) is nn.Parameter and weight.requires_grad for weight in model.parameters())
    torch.testing.assert_close(models.logits(model), want)


@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, torch.optim.Muon, torch.optim.Adafactor])
@pytest.mark.parametrize(
    "change",
    [lambda m: m.float(), copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))],
    ids=["cast", "copy", "pickle"],
)
def test_with_the_mask_any_optimiser_keeps_the_pattern(optimizer, change):
    model = change(densify(models.twins("gpt2")[0].double(), keep_mask=True))
    zeros, before = zeros_of(model), models.logits(model)
    train(model, optimizer([weight for weight in model.parameters() if weight.dim() == 2], lr=0.01))
    torch.testing.assert_close(zeros_of(model), zeros)
    assert not any(model.get_parameter(name).grad[mask].any() for name, mask in zeros.items())
    assert not torch.allclose(models.logits(model), before)


def test_the_trainer_keeps_the_pattern_and_saves_an_ordinary_model(tmp_path):
    model = densify(models.twins("llama")[0], keep_mask=True)
    before = model.model.layers[0].mlp.up_proj.weight.clone()
    arguments = transformers.TrainingArguments(tmp_path, max_steps=2, use_cpu=True, report_to=[], disable_tqdm=True)
    transformers.Trainer(model, arguments, train_dataset=[{"input_ids": x, "labels": x} for x in models.TOKENS]).train()
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-2")
    assert not torch.equal(saved.model.layers[0].mlp.up_proj.weight, before)
    assert len(sparsify(saved).swapped) == len(sparsify(model).swapped) == 14


def test_a_kept_weight_that_was_rounded_to_zero_is_trained():
    layer = densify(QuantizedLinear.from_dense(torch.tensor([[0, 7.0, 0, 0] * 8])), keep_mask=True)
    layer(torch.ones(32)).sum().backward()
    assert layer.weight.grad.view(8, 4).sum(1).tolist() == [2] * 8


def test_without_the_mask_every_weight_is_trained():
    model = densify(densify(models.twins("llama")[0], keep_mask=True))
    train(model, torch.optim.Adam(model.parameters()))
    assert model.model.layers[0].mlp.up_proj.weight.all()


@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_an_adapter_can_then_be_merged(name, dora):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules="all-linear", use_dora=dora, init_lora_weights=False)
    model = peft.get_peft_model(models.twins(name)[0], config).eval()
    want, trainable = models.logits(model), model.get_nb_trainable_parameters()
    assert densify(model).get_nb_trainable_parameters() == trainable
    torch.testing.assert_close(models.logits(model), want)
    torch.testing.assert_close(models.logits(model.merge_and_unload()), want)


def test_a_step_never_erases_an_adapter_that_was_merged_under_the_mask():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["up_proj"], init_lora_weights=False)
    model = densify(peft.get_peft_model(models.twins("llama")[0], config), keep_mask=True).merge_and_unload()
    optimizer, want = torch.optim.SGD(model.requires_grad_().parameters()), models.logits(model)
    with pytest.raises(RuntimeError, match=r"merging an adapter.*densify\(model\)"):
        train(model, optimizer)
    assert torch.equal(models.logits(model), want)
    train(densify(model), optimizer)
    assert model.model.layers[0].mlp.up_proj.weight.all()


def test_layers_without_an_adapter_stay_frozen():
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(models.twins("llama")[0], peft.LoraConfig(target_modules=["q_proj"]))
    trainable = model.get_nb_trainable_parameters()
    assert densify(model).get_nb_trainable_parameters() == trainable


def test_a_shared_layer_stays_shared():
    model = densify(nn.Sequential(*[make()] * 2))
    assert type(model[0]) is nn.Linear
    assert model[0] is model[1]


def test_what_would_be_lost_is_refused_before_anything_changes():
    hooked = make()
    hooked.register_forward_hook(print)
    for layer, why in ((make(activation="relu"), "fused relu"), (hooked, "hooks")):
        model = nn.Sequential(make(), layer)
        with pytest.raises(ValueError, match=f"1 cannot be made dense.*{why}"):
            densify(model)
        assert type(model[0]) is type(layer)
