"""`sparsify` and `quantize` with calibration, on models of every kind."""

import copy
import gc
import itertools
import runpy
import sys
import weakref

import halftile as ht
import manual
import models
import numpy as np
import pytest
import torch
import transformers as hf
from halftile.torch import _block, _calibrate, _replay, quantize, sparsify
from torch import nn

SMALL = models.SIZES | {"intermediate_size": 64}
VISION = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
VISION |= {"image_size": 16, "patch_size": 4}
BART = {"vocab_size": 96, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
BART |= {f"{side}_{size}": 4 for side in ("encoder", "decoder") for size in ("attention_heads", "ffn_dim")}
GEMMA = {
    "num_hidden_layers": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "sliding_window": 4,
    "num_kv_shared_layers": 2,
}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "global_head_dim": 8}
GEMMA |= {"vocab_size_per_layer_input": 96, "hidden_size_per_layer_input": 8}
SWITCH = {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 2, "num_experts": 2, "expert_capacity": 999}
SWITCH |= {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1}
MODELS = models.MODELS | {
    "albert": lambda: hf.AlbertModel(hf.AlbertConfig(**SMALL, embedding_size=16)),
    "bart": lambda: hf.BartModel(hf.BartConfig(**BART)),
    "gemma4": lambda: hf.Gemma4ForCausalLM(hf.Gemma4TextConfig(**SMALL | GEMMA)),
    "opt": lambda: hf.OPTModel(hf.OPTConfig(**models.SIZES, ffn_dim=64, word_embed_proj_dim=32)),
    "rwkv": lambda: hf.RwkvForCausalLM(hf.RwkvConfig(**SMALL)),
    "switch": lambda: hf.SwitchTransformersModel(hf.SwitchTransformersConfig(**models.SIZES, **SWITCH)),
    "swin": lambda: hf.SwinModel(
        hf.SwinConfig(image_size=16, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=2)
    ),
    "vit": lambda: hf.ViTModel(hf.ViTConfig(**VISION)),
}


def batches_for(model, count=2):
    if model.main_input_name == "pixel_values":
        return [{"pixel_values": torch.randn(8, 3, 16, 16)} for _ in range(count)]
    names = ["input_ids", "decoder_input_ids"][: 1 + model.config.is_encoder_decoder]
    return [{name: torch.randint(3, 96, (8, 16)) for name in names} for _ in range(count)]


@torch.no_grad()
def loss(model, dense, batches):
    def output(model, batch):
        return model(**batch)[0] if isinstance(batch, dict) else model(batch)

    return sum(float((output(model, batch) - output(dense, batch)).square().sum()) for batch in batches)


def compressed(model, compress, *arguments, **options):
    twin = copy.deepcopy(model)
    return twin, compress(twin, *arguments, **options)


def perceptron(*widths):
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU(True))]
    return nn.Sequential(*layers[:-1])


def correlated(cols, count=2):
    mixing = torch.randn(6, cols)
    return [torch.randn(200, 6) @ mixing + 0.3 * torch.randn(200, cols) for _ in range(count)]


def anatomy(model):
    """Every object that the model holds, by identity."""
    tables = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
    return [
        (
            id(module),
            module.training,
            sorted(vars(module)),
            [list(map(id, getattr(module, t).values())) for t in tables],
        )
        for module in model.modules()
    ]


@pytest.mark.parametrize("name", ["llama", "gpt2", "bert", "t5", "mixtral", "albert", "gemma4", "swin", "vit"])
def test_each_layer_is_solved_for_the_inputs_that_a_whole_pass_gives_it(name, monkeypatch):
    """Its error in the report is computed from the Hessian, so it shows which inputs that had."""
    monkeypatch.setattr(_calibrate, "_MAX_STAGES", 99)
    dense = MODELS[name]().eval()
    batches = batches_for(dense)
    model, report = compressed(dense, sparsify, calibration=batches)
    plain, plain_report = compressed(dense, sparsify, prune=True)
    assert report.swapped == report.sparse == plain_report.swapped
    assert not report.unreached
    assert loss(model, dense, batches) < 0.8 * loss(plain, dense, batches)

    inputs = {name: [] for name in report.swapped if not name.endswith("experts")}
    for layer, seen in inputs.items():
        model.get_submodule(layer).register_forward_pre_hook(lambda _, x, seen=seen: seen.append(x[0].flatten(0, -2)))
    loss(model, dense, batches)
    for layer, seen in inputs.items():
        x, old, new = torch.cat(seen), dense.get_submodule(layer), model.get_submodule(layer).to_dense()
        old = old.weight.detach() if isinstance(old, nn.Linear) else old.weight.detach().T
        # ALBERT's one block is its own predecessor, so its later inputs change after it is solved.
        want = pytest.approx(
            float((x @ (new - old).T).norm() / (x @ old.T).norm()), rel=0.03 if name == "albert" else 1e-3
        )
        assert report.errors[layer] == want, layer


@pytest.mark.parametrize(
    ("weights", "granularity", "sparse"),
    [
        ("int4", None, False),
        ("int4", 32, True),
        ("int4", "row", False),
        ("int8", "tensor", False),
        ("fp8", (128, 128), False),
    ],
)
def test_it_beats_rounding_on_held_out_inputs(device, weights, granularity, sparse):
    dense, batches = perceptron(150, 130, 10).to(device), [x.to(device) for x in correlated(150, 5)]
    if device != "cpu":
        dense, batches = dense.half(), [x.half() for x in batches]
    options = {"granularity": granularity, "sparse": sparse}
    model, report = compressed(dense, quantize, weights, calibration=batches[1:], **options)
    plain, plain_report = compressed(dense, quantize, weights, **options)
    assert repr(model) == repr(plain)
    assert report.bytes_saved == plain_report.bytes_saved
    assert report.bytes_saved == sum(dense[i].weight.nbytes - model[i].weight.nbytes for i in (0, 2))
    assert loss(model, dense, batches[:1]) < 0.5 * loss(plain, dense, batches[:1])


@pytest.mark.parametrize(
    ("name", "dtype", "weights"), [("llama", torch.float32, None), ("gpt2", torch.bfloat16, "int4")], ids=str
)
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_refining_lowers_the_loss_and_trains_nothing_else(name, dtype, weights, context):
    with context():
        dense = models.make(name).to(dtype)
        options = {"calibration": batches_for(dense, 1)} | ({"sparse": True} if weights else {})
        solved, refined = (
            compressed(dense, quantize if weights else sparsify, refine=n, **options)[0] for n in (0, 12)
        )
        assert loss(refined, dense, options["calibration"]) < 0.9 * loss(solved, dense, options["calibration"])
    for key, parameter in refined.named_parameters():
        assert parameter.grad is None
        assert isinstance(parameter, ht.torch.CompressedWeight) or torch.equal(parameter, dense.get_parameter(key))


@pytest.mark.parametrize(("name", "asked"), [("llama", {"use_cache": True}), ("rwkv", {})])
def test_a_cache_changes_nothing(name, asked):
    dense, batch = MODELS[name]().eval(), {"input_ids": models.TOKENS}
    cached, uncached = (
        compressed(dense, sparsify, calibration=[batch | options], refine=1)[0]
        for options in (asked, {"use_cache": False})
    )
    torch.testing.assert_close(cached.state_dict(), uncached.state_dict())
    assert cached.config == dense.config


def test_refining_that_does_harm_is_undone(monkeypatch):
    monkeypatch.setattr("halftile.torch._refine._WEIGHT_RATE", 100)
    dense, batches = perceptron(16, 8), correlated(16)
    solved, refined = (compressed(dense, sparsify, calibration=batches, refine=steps)[0] for steps in (0, 3))
    assert torch.equal(solved[0].weight, refined[0].weight)


@pytest.mark.parametrize(
    ("name", "left"),
    [("bert", False), ("llama", True), ("gpt2", False), ("opt", True), ("bart", False), ("switch", False)],
)
def test_padding_changes_nothing(name, left):
    dense = MODELS[name]().eval()
    batch = batches_for(dense, 1)[0]
    masks = {key: torch.arange(16) < torch.randint(2, 16, (8, 1)) for key in batch}
    masks = {key: mask.flip(1) if left else mask for key, mask in masks.items()}
    batch |= {key.replace("input_ids", "attention_mask"): mask.long() for key, mask in masks.items()}
    other = batch | {key: batch[key].where(mask, 95) for key, mask in masks.items()}
    first, second = (compressed(dense, sparsify, calibration=[each], refine=1)[0] for each in (batch, other))
    torch.testing.assert_close(first.state_dict(), second.state_dict())


class Unusual(nn.Module):
    """Its blocks run against their order, and it has a residual outside them, a skip, and a branch."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(perceptron(16, 16, 16) for _ in range(3))
        self.direct, self.rare, self.unused = (nn.Linear(16, 16) for _ in range(3))

    def forward(self, x):
        skip = self.blocks[2](x)
        y = self.blocks[1](skip)
        y += self.blocks[0](y)
        y = y + skip if len(x) > 100 else self.rare(y)
        return nn.functional.linear(y, self.direct.weight)


@pytest.mark.parametrize("weights", [None, "int4"])
def test_any_path_is_followed_and_what_it_misses_is_named(weights):
    dense, batches = Unusual(), correlated(16)
    batches[1] = batches[1][:100]
    compress, options = (quantize, {"sparse": True}) if weights else (sparsify, {"prune": True})
    model, report = compressed(dense, compress, calibration=batches, **options)
    assert report.unreached == ["unused"]
    assert report.sparse == [name for name, layer in dense.named_modules() if type(layer) is nn.Linear][:-1]
    assert str(report).endswith(f"{'only rounded' if weights else 'skipped'} unused: no calibration batch reaches it")
    assert loss(model, dense, batches) < 0.3 * loss(compressed(dense, compress, **options)[0], dense, batches)


def test_a_tower_that_no_batch_enters_stays_dense_and_the_head_never_runs():
    text, vision = hf.LlamaConfig(**SMALL), hf.CLIPVisionConfig(**VISION)
    model = hf.LlavaForConditionalGeneration(hf.LlavaConfig(text_config=text, vision_config=vision))
    model.lm_head.register_forward_hook(lambda *_: pytest.fail("the head ran"))
    report = sparsify(model, calibration=batches_for(model))
    assert len(report.swapped) == 14
    assert len(report.unreached) == 12
    assert all("vision_tower" in name for name in report.unreached)


@pytest.mark.parametrize(
    "form",
    [
        lambda tokens: tokens,
        lambda tokens: tokens.tolist(),
        lambda tokens: [tokens.tolist()],
        lambda tokens: tokens.numpy().astype(np.uint16),
        lambda tokens: {"input_ids": tokens[None].numpy()},
        lambda tokens: {"input_ids": tokens.tolist(), "attention_mask": [1] * len(tokens)},
    ],
)
def test_a_batch_may_be_one_sequence_a_list_or_an_array(form):
    dense = models.make("llama")
    want, _ = compressed(dense, quantize, calibration=[tokens[None] for tokens in models.TOKENS])
    got, _ = compressed(dense, quantize, calibration=map(form, models.TOKENS))
    torch.testing.assert_close(got.state_dict(), want.state_dict(), rtol=0, atol=0)


def test_an_array_of_floats_gets_the_type_of_the_model():
    dense, batches = perceptron(32, 32), correlated(32)
    want, _ = compressed(dense, sparsify, calibration=batches)
    got, _ = compressed(dense, sparsify, calibration=[batch.double().numpy() for batch in batches])
    assert torch.equal(got[0].to_dense(), want[0].to_dense())


def test_calibration_does_not_prune_against_the_callers_word():
    dense = perceptron(32, 32, 32)
    dense[0].weight.data[:, ::2] = 0
    model, report = compressed(dense, sparsify, prune=False, calibration=correlated(32))
    assert (report.swapped, report.skipped) == (["0"], {"2": "not 2:4"})
    torch.testing.assert_close(model.state_dict(), dense.state_dict(), rtol=0, atol=0)


def test_a_generator_may_reuse_its_buffer():
    dense, batches, buffer = perceptron(32, 32), correlated(32), torch.empty(200, 32)
    want, _ = compressed(dense, sparsify, calibration=batches)
    got, _ = compressed(dense, sparsify, calibration=(buffer.copy_(batch) for batch in batches))
    assert torch.equal(got[0].to_dense(), want[0].to_dense())


def test_layers_with_one_input_share_a_hessian_and_a_pass_holds_one_output(monkeypatch):
    groups, held, solve, resume = [], [], _calibrate.solve, _replay.Pass.resume

    def counting_resume(self, answer):
        resume(self, answer)
        held.extend(type(x) is torch.Tensor for _, answer in self._answers for x in _replay.tensors_in(answer))

    monkeypatch.setattr(_calibrate, "solve", lambda requests, s: groups.append(len(requests)) or solve(requests, s))
    monkeypatch.setattr(_replay.Pass, "resume", counting_resume)
    sparsify(nn.Sequential(models.make("llama").model), calibration=[models.TOKENS])
    assert groups == [3, 1, 2, 1] * 2
    assert held == [False] * 2


def test_nothing_waits_for_the_garbage_collector():
    """On a GPU, what it would hold are a block's activations and the dense weights."""
    model, seen = models.make("llama"), []
    seen.append(weakref.ref(model.model.layers[0].mlp.up_proj.weight))
    model.model.layers[0].mlp.act_fn.register_forward_hook(lambda _, x, y: seen.append(weakref.ref(y)))
    gc.disable()
    try:
        quantize(model, calibration=[models.TOKENS], refine=1)
        assert len(seen) > 5
        assert not any(reference() is not None for reference in seen)
    finally:
        gc.enable()


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_share_is_pruned_where_it_harms_least(calibrated):
    model = perceptron(*[32] * 5)
    for layer in (model[2], model[6]):
        layer.weight.data[:, ::2] *= 0.01
    options = {"calibration": [torch.randn(500, 32)] if calibrated else None}
    assert compressed(model, quantize, "int8", sparse=0.5, **options)[1].sparse == ["2", "6"]
    report = sparsify(model, prune=0.55, **options)
    assert (report.swapped, report.skipped) == (["2", "6"], dict.fromkeys("04", "not in the share to prune"))
    assert max(report.errors.values()) < 0.1
    assert report.table().endswith(
        f"2:4  {min(report.errors, key=report.errors.get)}\n"
        f"{2 * 32 * 32 / (4 * 33 * 32):.1%} of the model's weights are compressed\nsaved {report.bytes_saved:,} bytes"
    )


@pytest.mark.parametrize("swapped", [False, True])
def test_a_pruned_model_keeps_its_pattern(swapped):
    model = models.twins("gpt2")[not swapped]
    before, batches = copy.deepcopy(model.state_dict()), batches_for(model)
    sparsify(model if swapped else copy.deepcopy(model), calibration=batches)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert len(quantize(model, calibration=batches, refine=2).sparse) == 8
    assert not any(values[before[key] == 0].any() for key, values in model.state_dict().items())


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("runs", [0, 30])
def test_an_interruption_leaves_the_model_as_it_was(monkeypatch, error, runs):
    model, calls = models.make("gpt2").train(), iter(range(runs))
    values, parts, random = copy.deepcopy(model.state_dict()), anatomy(model), torch.get_rng_state()
    linear = _block._transposed_linear

    def failing(*arguments):
        if next(calls, None) is None:
            raise error
        return linear(*arguments)

    monkeypatch.setattr(_block, "_transposed_linear", failing)
    with pytest.raises(error):
        quantize(model, calibration=[models.TOKENS], refine=1)
    assert anatomy(model) == parts
    assert torch.equal(torch.get_rng_state(), random)
    torch.testing.assert_close(model.state_dict(), values, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"calibration": torch.ones(2, 4)}, TypeError, "one batch"),
        ({"calibration": np.ones((2, 4))}, TypeError, "one batch"),
        ({"calibration": [1, 2]}, TypeError, "holds a number"),
        ({"calibration": [[[1, 2], [3]]]}, ValueError, "different lengths"),
        ({"calibration": [np.array(["text"])]}, TypeError, "tokenizer"),
        ({"calibration": ["text"]}, TypeError, "tokenizer"),
        ({"refine": 1}, ValueError, "refine needs calibration"),
        ({"device": "cpu"}, ValueError, "device needs calibration"),
        ({"refine": True}, TypeError, "number of steps"),
        ({"refine": -1}, ValueError, "negative"),
        ({"prune": "2:4"}, TypeError, "True, False or a number"),
        ({"prune": float("nan")}, ValueError, "from 0 to 1"),
    ],
)
def test_wrong_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        sparsify(perceptron(4, 4), **options)


def test_progress_is_shown_unless_it_is_turned_off(capsys):
    sparsify(perceptron(8, 8), calibration=correlated(8), progress=False)
    assert capsys.readouterr() == ("", "")
    sparsify(perceptron(8, 8, 8), calibration=correlated(8))
    assert "block: 3 of 3" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["llama", "t5", "gemma4"])
def test_the_model_may_wait_on_the_host(gpu, name):
    dense = MODELS[name]().eval().bfloat16()
    options = {"sparse": 0.5, "calibration": batches_for(dense), "refine": 2}
    visiting, report = compressed(dense, quantize, device=gpu, **options)
    resident, resident_report = compressed(copy.deepcopy(dense).to(gpu), quantize, **options)
    assert {weight.device.type for weight in visiting.parameters()} == {"cpu"}
    assert {weight.device.type for weight in resident.parameters()} == {"cuda"}
    assert sum(report.errors.values()) == pytest.approx(sum(resident_report.errors.values()), rel=0.1)


def test_the_timing_script_runs(monkeypatch, capsys):
    arguments = "--shape tiny --blocks 1 --sequences 1 --tokens 8 --device cpu"
    monkeypatch.setattr(sys, "argv", ["calibration.py", *arguments.split()])
    runpy.run_path(manual.ROOT / "bench/python/calibration.py", run_name="__main__")
    assert capsys.readouterr().out.startswith("7 layers")


def test_an_encoder_decoder_that_needs_targets_asks_for_them():
    batch = {"input_ids": models.TOKENS, "attention_mask": torch.ones_like(models.TOKENS)}
    with pytest.raises(ValueError, match="no `labels` or `decoder_input_ids`"):
        quantize(models.make("t5"), calibration=[batch])
    assert not quantize(MODELS["bart"](), calibration=[batch]).unreached
