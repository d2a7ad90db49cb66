"""Training over frozen sparse layers: adapters, averages and the Trainer."""

import copy

import models
import pytest
import torch
import transformers
from halftile.torch import SparseLinear, sparsify
from layers import make
from torch import nn
from torch.optim import swa_utils

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out")


@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_adapters_train_over_it(device, name, dora):
    model, tokens = models.make(name).to(device, torch.bfloat16), models.TOKENS.to(device)
    sparsify(model, prune=True)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", use_dora=dora))
    optimizer, losses = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.01), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model(tokens, labels=tokens).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 0.1
    assert all(p.grad.any() for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("dora", [False, True])
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_an_adapter_means_the_same_over_a_dense_model(tmp_path, name, dora):
    sparse, dense = models.twins(name)
    config = peft.LoraConfig(target_modules="all-linear", use_dora=dora, init_lora_weights=False)
    adapted = peft.get_peft_model(dense, config).eval()
    adapted.save_pretrained(tmp_path)
    torch.testing.assert_close(models.logits(peft.PeftModel.from_pretrained(sparse, tmp_path)), models.logits(adapted))


def test_an_adapter_that_would_change_the_weight_is_refused():
    with pytest.raises(ValueError, match="use a dense model"):
        peft.get_peft_model(models.twins("llama")[0], peft.LoraConfig(init_lora_weights="pissa"))
    for safely in (False, True):
        model = peft.get_peft_model(models.twins("llama")[0], peft.LoraConfig(init_lora_weights=False))
        want = models.logits(model)
        with pytest.raises((RuntimeError, ValueError), match="To merge an adapter"):
            model.merge_and_unload(safe_merge=safely)
        assert torch.equal(models.logits(model), want)


def test_an_adapter_is_never_added_after_an_activation():
    with pytest.raises(ValueError, match=r"after its fused relu.*without `activation`"):
        peft.get_peft_model(nn.Sequential(make(activation="relu")), peft.LoraConfig(target_modules=["0"]))


def test_sparsify_leaves_an_adapter_trainable():
    model = peft.get_peft_model(models.make("llama"), peft.LoraConfig())
    trainable = model.get_nb_trainable_parameters()
    report = sparsify(model, prune=True)
    assert len(report.swapped) == 14
    assert model.get_nb_trainable_parameters() == trainable


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("average", [None, swa_utils.get_ema_multi_avg_fn(0.5), swa_utils.get_swa_multi_avg_fn()])
def test_an_average_of_models_keeps_the_weight(device, use_buffers, average):
    layer = make(device)
    averaged, bias = swa_utils.AveragedModel(layer, multi_avg_fn=average, use_buffers=use_buffers), layer.bias.clone()
    averaged.update_parameters(layer)
    layer.bias.data += 2
    averaged.update_parameters(layer)
    assert torch.equal(averaged.module.weight, layer.weight)
    assert torch.equal(averaged.module.bias, bias + 1)


@pytest.mark.parametrize("mean_resizing", [False, True])
def test_a_sparse_head_can_be_resized(mean_resizing):
    model = models.twins("llama")[0]
    model.lm_head.weight.data[:, ::2] = 0
    assert sparsify(model).swapped == ["lm_head"]
    want = models.logits(model)
    model.resize_token_embeddings(100, mean_resizing=mean_resizing)
    assert models.logits(model).shape[-1] == 100
    torch.testing.assert_close(models.logits(model)[..., :96], want)


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, labels):
        return self.model(input_ids, labels=labels)


@pytest.mark.parametrize("wrap", [lambda model: model, Wrapper], ids=["plain", "wrapped"])
def test_the_trainer_saves_dense_checkpoints_and_resumes(tmp_path, wrap):
    sparse, dense = models.twins("llama")
    data = [{"input_ids": row, "labels": row} for row in models.TOKENS]

    def train(model, **options):
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=2, save_steps=1, learning_rate=0.01, use_cpu=True, report_to=[], disable_tqdm=True
        )
        transformers.Trainer(wrap(model), arguments, train_dataset=data).train(**options)
        return models.logits(model.eval())

    before, resumed = models.logits(sparse), copy.deepcopy(sparse)
    after = train(sparse)
    assert not torch.equal(after, before)
    assert len(models.sparse_names(sparse)) == 14
    wrap(dense).load_state_dict(
        transformers.modeling_utils.load_state_dict(f"{tmp_path}/checkpoint-2/model.safetensors")
    )
    torch.testing.assert_close(models.logits(dense), after)
    torch.testing.assert_close(train(resumed, resume_from_checkpoint=f"{tmp_path}/checkpoint-1"), after)
    assert isinstance(resumed.model.layers[0].mlp.up_proj, SparseLinear)
