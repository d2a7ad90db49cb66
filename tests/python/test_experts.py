"""The experts of Hugging Face mixtures, on the grouped kernels."""

import copy
import json
import pickle

import halftile as ht
import models
import pytest
import torch
import transformers as hf
from halftile import _core
from halftile.torch import Activations, CompressedExperts, densify, from_pretrained, quantize, sparsify
from halftile.torch._experts import is_experts
from halftile.torch._stacked import Stacked
from safetensors.torch import load_file, save_file
from test_pretrained import run
from test_quantized_files import load_plainly, newest  # noqa: F401 (a fixture)
from torch.utils._python_dispatch import TorchDispatchMode

SIZES = models.SIZES | models.NO_SPECIAL_TOKENS | {"num_key_value_heads": 2, "pad_token_id": None}
SIZES |= {"hidden_size": 64, "intermediate_size": 96, "num_experts_per_tok": 2, "initializer_range": 0.1}
QWEN = SIZES | {"num_experts": 4, "moe_intermediate_size": 96}
CONFIGS = {
    "mixtral": lambda: hf.MixtralConfig(**SIZES, num_local_experts=4),
    "qwen3": lambda: hf.Qwen3MoeConfig(**QWEN),
    "qwen2": lambda: hf.Qwen2MoeConfig(**QWEN, shared_expert_intermediate_size=64),
    # Its checkpoints hold all experts in one tensor.
    "granite": lambda: hf.GraniteMoeConfig(**SIZES, num_local_experts=4),
    # The same, and its weights are in x out, with biases and a gate of its own.
    "gpt-oss": lambda: hf.GptOssConfig(**SIZES, num_local_experts=4, head_dim=16),
}
FORMATS = {
    "2:4": lambda model, **options: sparsify(model, prune=True, **options),
    "int4": lambda model, **options: quantize(model, "int4", **options),
    "int4-2:4": lambda model, **options: quantize(model, "int4", sparse=True, **options),
    "int8-tensor": lambda model, **options: quantize(model, "int8", granularity="tensor", **options),
    "fp8": lambda model, **options: quantize(model, "fp8", **options),
}
EXPERTS = "model.layers.0.mlp.experts"


def make(name, dtype=torch.float32):
    model = hf.AutoModelForCausalLM.from_config(CONFIGS[name](), dtype=dtype).eval()
    for key, bias in model.named_parameters():
        if key.endswith("proj_bias"):
            bias.data.normal_(std=0.1)
    return model


def twins(name, form="int4", device="cpu"):
    """A compressed model in a type that the device has kernels for, and a dense one with its values."""
    model = make(name, torch.float32 if device == "cpu" else torch.float16).to(device)
    dense = copy.deepcopy(model)
    FORMATS[form](model)
    dense.load_state_dict(model.state_dict())
    return model, dense


def experts_of(model):
    return [module for module in model.modules() if is_experts(module) or isinstance(module, CompressedExperts)]


def is_compressed(model):
    return [type(experts) for experts in experts_of(model)] == [CompressedExperts] * 2


def routed(experts, tokens=9):
    """An input, with the routing fixed, as a near tie in a router could otherwise go either way."""
    like = experts.down_proj
    x = torch.randn(tokens, 64).to(like.device, like.dtype)
    shares, choices = torch.rand(tokens, 4).to(x).topk(2)
    return x, choices, shares


def assert_near(got, want):
    """Within a few roundings of the largest element."""
    roundings = 64 if got.dtype == torch.float32 else 4
    bound = roundings * torch.finfo(got.dtype).eps * float(want.detach().abs().max())
    torch.testing.assert_close(got, want, rtol=0, atol=bound)


def assert_same(got, want):
    assert repr(got) == repr(want)
    torch.testing.assert_close(got.state_dict(), want.state_dict(), rtol=0, atol=0, check_device=False)


@pytest.fixture
def launches(monkeypatch):
    """For each call of the grouped kernel, whether it had a gate."""
    seen, layer = [], _core.layer

    def noting(*arguments):
        if arguments[4] is not None:
            seen.append(arguments[3] is not None)
        layer(*arguments)

    monkeypatch.setattr(_core, "layer", noting)
    return seen


@pytest.mark.parametrize(
    ("name", "form"), [*(("mixtral", form) for form in FORMATS), *((name, "int4-2:4") for name in list(CONFIGS)[1:])]
)
def test_experts_compute_with_their_dequantised_weights(device, launches, name, form):
    model, dense = twins(name, form, device)
    assert is_compressed(model)
    with torch.no_grad():
        for got, want in zip(experts_of(model), experts_of(dense), strict=True):
            inputs = routed(got)
            assert_near(got(*inputs), want(*inputs))
    assert launches == [name != "gpt-oss", False] * 2
    if device == "cpu":
        assert_near(models.logits(model), models.logits(dense))
    assert model.generate(models.TOKENS[:1].to(device), max_new_tokens=2).shape == (1, 14)


def test_the_matrices_are_those_that_each_would_be_alone():
    model = make("mixtral")
    weights = copy.deepcopy(model.get_submodule(EXPERTS))
    report = quantize(model, "int8", granularity="tensor")
    got = model.get_submodule(EXPERTS)
    for values, matrix in (
        (got.gate_up_proj[3, 96:], weights.gate_up_proj[3, 96:]),
        (got.down_proj[1], weights.down_proj[1]),
    ):
        assert torch.equal(values, ht.quantize(matrix.detach(), "int8", granularity="tensor").dequantize())
    assert (len(report.swapped), report.dense_experts) == (10, [])
    assert 0 < report.errors[EXPERTS] < 0.02


def test_experts_without_a_gate():
    from transformers.models.nemotron_h.modeling_nemotron_h import NemotronHExperts

    config = hf.NemotronHConfig(hidden_size=64, moe_intermediate_size=32, n_routed_experts=4)
    config._experts_implementation = "eager"
    dense = NemotronHExperts(config).requires_grad_(False)
    for weight in dense.parameters():
        weight.normal_()
    model = torch.nn.Sequential(copy.deepcopy(dense))
    assert quantize(model).swapped == ["0"]
    dense.load_state_dict(model[0].state_dict())
    inputs = routed(dense)
    assert_near(model[0](*inputs), dense(*inputs))


@pytest.mark.parametrize("activations", ["int8", "fp8", Activations("int8", scale=100.0)])
@torch.no_grad()
def test_experts_quantise_their_inputs_by_token(device, activations):
    model, code = make("mixtral", torch.float16).to(device), getattr(activations, "dtype", activations)
    quantize(model, code, activations=activations)
    experts = model.get_submodule(EXPERTS)
    assert experts.activations == Activations(code)
    x = routed(experts)[0]
    gate, up = (ht.quantize(x, code).dequantize(torch.float32) @ experts.gate_up_proj[2].float().T).chunk(2, -1)
    hidden = (torch.nn.functional.silu(gate) * up).half()
    want, unrounded = (
        each @ experts.down_proj[2].float().T
        for each in (ht.quantize(hidden, code).dequantize().float(), hidden.float())
    )
    got = experts(x, torch.full((9, 1), 2, device=device), x.new_ones(9, 1))
    assert (got - want).norm() < 0.5 * (unrounded - want).norm()


@pytest.mark.parametrize(("name", "form"), [("mixtral", "2:4"), ("mixtral", "int4"), ("gpt-oss", "fp8")])
def test_gradients_reach_the_input_the_routing_and_the_biases(device, name, form):
    got, want = (each.get_submodule(EXPERTS) for each in twins(name, form, device))
    x, choices, shares = routed(got)
    found = []
    for experts in (got, want):
        leaves = [x.requires_grad_(), shares.requires_grad_(), *(w for w in experts.parameters() if w.dim() == 2)]
        found.append(torch.autograd.grad(experts(x, choices, shares), leaves, x.detach()))
    for pair in zip(*found, strict=True):
        assert_near(*pair)


@torch.no_grad()
def test_no_tokens_and_choices_of_no_expert(device):
    experts = twins("mixtral", device=device)[0].get_submodule(EXPERTS)
    assert experts(*routed(experts, 0)).shape == (0, 64)
    x, choices, shares = routed(experts)
    want = experts(x, choices[:, :1], shares[:, :1])
    choices[:, 1] = 4
    assert_near(experts(x, choices, shares), want)


@pytest.mark.parametrize("form", ["2:4", "int4"])
def test_compile_holds_them_whole(device, form):
    experts = twins("mixtral", form, device)[0].get_submodule(EXPERTS)
    compiled = torch.compile(experts, fullgraph=True, backend="aot_eager")
    x, choices, shares = routed(experts)
    with torch.no_grad():
        assert torch.equal(compiled(x, choices, shares), experts(x, choices, shares))
    x.requires_grad_()
    assert_near(*(torch.autograd.grad(call(x, choices, shares).sum(), x)[0] for call in (compiled, experts)))


@pytest.mark.parametrize("form", ["2:4", "int4"])
@torch.no_grad()
def test_a_cuda_graph_replays_with_other_routes(gpu, form):
    experts = twins("qwen3", form, gpu)[0].get_submodule(EXPERTS)
    inputs, graph = routed(experts), torch.cuda.CUDAGraph()
    experts(*inputs)
    with torch.cuda.graph(graph):
        y = experts(*inputs)
    for held, new in zip(inputs, routed(experts), strict=True):
        held.copy_(new)
    graph.replay()
    assert torch.equal(y, experts(*inputs))


@pytest.mark.parametrize("form", ["2:4", "int4-2:4"])
@pytest.mark.parametrize("name", ["mixtral", "gpt-oss"])
def test_moves_copies_and_pickles_keep_the_weights(device, name, form):
    model = make(name, torch.float16)
    FORMATS[form](model)
    moved = copy.deepcopy(model).to(device)
    for twin in (moved, pickle.loads(pickle.dumps(moved)), copy.deepcopy(moved).double().half().cpu()):
        assert_same(twin, model)
        got, want = twin.get_submodule(EXPERTS), model.get_submodule(EXPERTS)
        inputs = routed(want)
        assert_near(got(*(each.to(twin.device) for each in inputs)).cpu(), want(*inputs))


@pytest.mark.parametrize("form", ["2:4", "int4"])
def test_a_type_without_a_kernel_is_right_and_warns(form):
    experts = twins("gpt-oss", form)[0].get_submodule(EXPERTS)
    x, choices, shares = routed(experts)
    want = experts(x, choices, shares)
    with pytest.warns(UserWarning, match="no kernel for torch.float64"):
        assert_near(experts.double()(x.double(), choices, shares.double()).float(), want)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("form", ["2:4", "int4"])
def test_state_dicts_go_both_ways_and_other_values_are_refused(form, assign):
    (model, dense), other = twins("mixtral", form), twins("mixtral", form)[0]
    for source in (dense, twins("mixtral", form)[0], model):
        other.load_state_dict(source.state_dict(), assign=assign)
        assert is_compressed(other) and isinstance(other.get_submodule(EXPERTS).down_proj._format, Stacked)
        assert_near(models.logits(other), models.logits(source))
    with pytest.raises(RuntimeError, match="cannot take these values"):
        other.get_submodule(EXPERTS).load_state_dict(make("mixtral").get_submodule(EXPERTS).state_dict(), assign=assign)
    with pytest.raises(RuntimeError, match="frozen"):
        other.get_submodule(EXPERTS).down_proj[0].mul_(2)
    assert torch.equal(models.logits(other), models.logits(model))


@pytest.mark.parametrize("name", ["mixtral", "gpt-oss"])
def test_densify_gives_back_trainable_experts_that_keep_their_pattern(name):
    model, dense = twins(name, "2:4")
    assert_same(densify(model, keep_mask=True), dense)
    assert list(map(type, model.modules())) == list(map(type, dense.modules()))
    optimizer = torch.optim.Adam(model.parameters())
    model(models.TOKENS, labels=models.TOKENS).loss.backward()
    optimizer.step()
    assert not torch.equal(model.get_submodule(EXPERTS).down_proj, dense.get_submodule(EXPERTS).down_proj)
    assert EXPERTS in sparsify(model).swapped


def test_an_adapter_on_the_experts_trains():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=[], target_parameters=["experts.down_proj"], init_lora_weights=False)
    model, dense = (peft.get_peft_model(each, copy.deepcopy(config)) for each in twins("qwen3"))
    dense.load_state_dict(model.state_dict())
    gradients = []
    for each in (model, dense):
        trained = [weight for weight in each.parameters() if weight.requires_grad]
        gradients.append(torch.autograd.grad(each(models.TOKENS, labels=models.TOKENS).loss, trained))
    for pair in zip(*gradients, strict=True):
        assert_near(*pair)


def test_the_report_gives_the_share_that_is_compressed_and_routers_stay():
    model = make("qwen2")
    sizes = {name: weight.numel() for name, weight in model.named_parameters()}
    before = sum(weight.nbytes for weight in model.parameters())
    report = quantize(model, exclude="*.1.mlp.experts")
    reached = sum(
        size for name, size in sizes.items() if name.rpartition(".")[0] in report.swapped and "bias" not in name
    )
    assert report.share == reached / sum(sizes.values())
    assert f"{report.share:.1%} of the model's weights" in report.table()
    assert report.bytes_saved == before - sum(weight.nbytes for weight in model.parameters())
    assert report.skipped["model.layers.1.mlp.experts"] == "excluded"
    assert report.skipped["model.layers.0.mlp.shared_expert_gate"] == "it routes tokens to experts"
    assert quantize(model).skipped[EXPERTS] == "quantised already"


def test_experts_outside_the_interface_are_named():
    config = hf.Llama4TextConfig(**SIZES, num_local_experts=2, head_dim=16, intermediate_size_mlp=64)
    report = quantize(hf.Llama4ForCausalLM(config))
    assert [name.rpartition(".")[2] for name in report.dense_experts] == ["gate_up_proj", "down_proj"] * 2
    assert "experts.gate_up_proj and 3 more: experts outside the interface" in str(report)


@pytest.mark.parametrize(("name", "form"), [("mixtral", "2:4"), ("qwen3", "int4"), ("gpt-oss", "int4-2:4")])
def test_calibration_brings_the_experts_nearer(device, name, form):
    dense = make(name, torch.float32 if device == "cpu" else torch.bfloat16).to(device)
    tokens, errors = torch.randint(16, (8, 32), device=device), []
    for options in ({}, {"calibration": [tokens], "refine": 2}):
        model = copy.deepcopy(dense)
        report = FORMATS[form](model, exclude="*self_attn*", **options)
        assert is_compressed(model) and not report.unreached
        with torch.no_grad():
            got, want = (each(tokens, output_hidden_states=True).hidden_states[1].float() for each in (model, dense))
        errors.append((got - want).norm())
    assert errors[1] < 0.7 * errors[0]


@torch.no_grad()
def test_each_expert_is_solved_for_the_tokens_that_it_gets():
    """The error in the report is computed from the Hessians, so it shows which inputs those had."""
    model, tokens, seen = make("mixtral"), torch.randint(96, (4, 32)), []
    old = copy.deepcopy(model.get_submodule(EXPERTS))
    report = sparsify(model, calibration=[tokens])
    new = model.get_submodule(EXPERTS)
    new.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    model(tokens)
    errors = []
    for expert in range(4):
        x = seen[0][(seen[1] == expert).any(1)]
        gate, up = new.gate_up_proj.to_dense()[expert].chunk(2)
        inputs = x, x, torch.nn.functional.silu(x @ gate.T) * (x @ up.T)
        before = *old.gate_up_proj[expert].chunk(2), old.down_proj[expert]
        for rows, was, now in zip(inputs, before, (gate, up, new.down_proj.to_dense()[expert]), strict=True):
            errors.append((rows @ (now - was).T).norm() / (rows @ was.T).norm())
    assert report.errors[EXPERTS] == pytest.approx(float(torch.stack(errors).square().mean().sqrt()), rel=1e-3)


@pytest.mark.parametrize("form", ["2:4", "int4"])
def test_an_expert_that_only_padding_reaches_is_named(form):
    model = make("mixtral")
    model.model.embed_tokens.weight.data[:, 0] = 1
    model.model.embed_tokens.weight.data[0, 0] = -1
    model.model.layers[0].mlp.gate.weight.data[3, 0] = -100
    plain, tokens = copy.deepcopy(model), torch.randint(1, 96, (4, 32))
    tokens[:, 24:] = 0
    report = FORMATS[form](model, calibration=[{"input_ids": tokens, "attention_mask": tokens != 0}])
    assert [name for name in report.unreached if EXPERTS in name] == [
        f"{EXPERTS}.3.{part}_proj" for part in ("gate", "up", "down")
    ]
    treatment = "pruned by magnitude" if form == "2:4" else "only rounded"
    assert f"{treatment} {EXPERTS}.3.gate_proj and {len(report.unreached) - 1} more: no calibration batch" in str(
        report
    )
    FORMATS[form](plain)
    got, want = (each.get_submodule(EXPERTS).down_proj.to_dense() for each in (model, plain))
    assert [torch.equal(*pair) for pair in zip(got, want, strict=True)] == [False, False, False, True]


@pytest.mark.parametrize("calibration", [None, [models.TOKENS]])
def test_a_share_prunes_the_experts_that_it_harms_least_and_quantising_keeps_their_pattern(calibration):
    model = make("mixtral")
    for weight in model.get_submodule(EXPERTS).parameters():
        weight.data[..., ::2] *= 0.01
    assert sparsify(model, prune=0.5, calibration=calibration, exclude="*self_attn*").swapped == [EXPERTS]
    zeros = model.get_submodule(EXPERTS).down_proj == 0
    assert quantize(model, calibration=calibration).sparse == [EXPERTS]
    assert not model.get_submodule(EXPERTS).down_proj.to_dense()[zeros].any()


@pytest.mark.usefixtures("newest")
@pytest.mark.parametrize(
    ("name", "form"), [*(("mixtral", form) for form in FORMATS), ("qwen3", "int4"), ("qwen2", "fp8")]
)
def test_they_are_saved_under_the_names_of_their_checkpoints_for_both_loaders(device, recwarn, tmp_path, name, form):
    model = make(name, torch.bfloat16)
    model.save_pretrained(tmp_path / "dense")
    share = FORMATS[form](model.to(device)).share
    model.save_pretrained(tmp_path / "ours", max_shard_size="100KB")
    assert ht.load(tmp_path / "ours", framework="torch").keys() == ht.load(tmp_path / "dense", framework="torch").keys()
    loaded, info = from_pretrained(tmp_path / "ours", device=device, output_loading_info=True)
    assert not [warning for warning in recwarn if "dense" in str(warning.message) or "saved" in str(warning.message)]
    assert_same(loaded, model)
    assert info["compressed_share"] == share
    loaded.save_pretrained(tmp_path / "again")
    theirs, logits = load_plainly(type(model), tmp_path / "again")
    for key, weight in densify(model.cpu()).named_parameters():
        assert torch.equal(theirs.get_parameter(key), weight), key
    assert torch.equal(logits, models.logits(model))


@pytest.mark.usefixtures("newest")
@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("mixtral", {"weights": "int8", "activations": "int8"}, None),
        ("mixtral", {"exclude": "*self_attn*"}, None),
        ("mixtral", {"exclude": "*.0.mlp.experts"}, None),
        ("qwen3", {"exclude": "*.experts"}, None),
        ("qwen3", {"granularity": 64}, None),
        ("qwen3", {"granularity": 128}, None),
        ("qwen3", {"weights": "fp8", "granularity": (128, 128)}, "in blocks"),
        ("granite", {}, "all experts in one tensor"),
        ("gpt-oss", {}, "all experts in one tensor"),
    ],
)
def test_plain_transformers_gets_the_values_of_any_mixture(recwarn, tmp_path, name, options, reason):
    model = make(name)
    quantize(model, **options)
    model.save_pretrained(tmp_path)
    notes = [str(warning.message) for warning in recwarn if "dequantised" in str(warning.message)]
    assert [reason in note for note in notes] == ([True] if reason else [])
    assert "quantization_config" in json.loads((tmp_path / "config.json").read_text())
    loaded, theirs = from_pretrained(tmp_path), load_plainly(type(model), tmp_path)[0]
    assert reason or list(map(type, loaded.modules())) == list(map(type, model.modules()))
    for key, values in model.state_dict().items():
        assert torch.equal(theirs.get_parameter(key), values) and torch.equal(loaded.get_parameter(key), values), key


@pytest.mark.usefixtures("newest")
def test_experts_of_a_second_format_are_saved_dequantised(tmp_path):
    model = make("mixtral")
    quantize(model, "int8", exclude="*.1.*")
    quantize(model, "int4")
    with pytest.warns(UserWarning, match="layers.1.mlp.experts: transformers loads all of a model's experts in one"):
        model.save_pretrained(tmp_path)
    assert_near(load_plainly(type(model), tmp_path)[1], models.logits(model))
    assert_near(models.logits(from_pretrained(tmp_path)), models.logits(model))


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if type(result) is torch.Tensor and result.is_floating_point() and not result.is_meta and result.dim() == 3:
            self.elements = max(self.elements, result.untyped_storage().nbytes() // result.itemsize)
        return result


@pytest.mark.parametrize("name", ["mixtral", "qwen3"])
def test_a_packed_checkpoint_loads_compressed_and_is_never_dense(device, tmp_path, name):
    make(name, torch.float16).save_pretrained(tmp_path / "dense")
    run("compress", tmp_path / "dense", tmp_path / "packed", "--prune")
    run("decompress", tmp_path / "packed", tmp_path / "zeros")
    with LargestTensor() as largest:
        model, info = from_pretrained(tmp_path / "packed", device=device, output_loading_info=True)
    assert is_compressed(model) and not info["dense_keys"]
    assert largest.elements < 96 * 64
    model.save_pretrained(tmp_path / "saved")
    torch.testing.assert_close(
        *(load_file(tmp_path / folder / "model.safetensors") for folder in ("saved", "zeros")), rtol=0, atol=0
    )


@pytest.mark.parametrize("name", ["granite", "gpt-oss"])
def test_a_checkpoint_with_sparse_experts_in_one_tensor_loads_compressed(tmp_path, name):
    model = twins(name, "2:4")[0]
    model.save_pretrained(tmp_path)
    assert_same(from_pretrained(tmp_path), model)


def test_experts_that_are_only_partly_packed_run_dense_and_are_named(tmp_path):
    make("mixtral").save_pretrained(tmp_path / "dense")
    run("compress", tmp_path / "dense", tmp_path / "packed", "--prune", "--exclude", "*.0.*.experts.2.w2")
    run("decompress", tmp_path / "packed", tmp_path / "zeros")
    with pytest.warns(UserWarning, match="(?s)run dense.*not all compressed in one way"):
        model, info = from_pretrained(tmp_path / "packed", output_loading_info=True)
    assert len(info["dense_keys"]) == 11
    assert [isinstance(experts, CompressedExperts) for experts in experts_of(model)] == [False, True]
    assert_near(models.logits(model), load_plainly(type(model), tmp_path / "zeros")[1])


def test_a_block_fp8_checkpoint_loads_compressed(tmp_path):
    make("qwen3").save_pretrained(tmp_path)
    state, values = load_file(tmp_path / "model.safetensors"), {}
    for key in [key for key in state if "_proj" in key]:
        quantized = ht.quantize(state[key], "fp8", granularity=(128, 128))
        state[key], state[f"{key}_scale_inv"], values[key] = quantized.codes, quantized.scales, quantized.dequantize()
    (tmp_path / "fp8").mkdir()
    save_file(state, tmp_path / "fp8/model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (tmp_path / "fp8/config.json").write_text(json.dumps(config))
    model = from_pretrained(tmp_path / "fp8")
    experts = model.get_submodule(EXPERTS)
    assert experts.activations == Activations("fp8", 128)
    assert torch.equal(experts.gate_up_proj[2, 96:], values[f"{EXPERTS}.2.up_proj.weight"])
    assert models.logits(model).isfinite().all()
