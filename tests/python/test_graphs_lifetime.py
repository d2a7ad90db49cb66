"""When `enable_cuda_graphs` captures, what it keeps, and when it takes the ordinary path."""

import copy
import gc
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import models
import peft
import pytest
import torch
import transformers as hf
from decoders import assert_close, check, follow, generate, make, prompt
from halftile.torch import densify, enable_cuda_graphs, from_pretrained, quantize
from halftile.torch._graphs import _capture, _steps


@pytest.fixture
def model(graph_device):
    return enable_cuda_graphs(make("llama", graph_device, num_hidden_layers=1))


@pytest.fixture
def captures(graph_device, monkeypatch):
    recorder, made = _capture.current_recorder(torch.device(graph_device)), []
    capture = recorder.capture
    monkeypatch.setattr(recorder, "capture", lambda work: made.append(1) or capture(work))
    return made


def test_one_graph_serves_every_length_and_mode(model, captures):
    with torch.inference_mode():
        check(model, prompt(model.device, 1, 3), 3)
    check(model, prompt(model.device, 1, 70, padded=True), 3)
    with torch.device(model.device):
        check(model, prompt(model.device, 1, 1), 3)
    assert len(captures) == 1


def test_only_the_latest_batch_sizes_keep_their_graphs(model, captures, monkeypatch):
    monkeypatch.setattr(_steps, "MAX_GRAPHS", 2)
    for batch, count in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)]:
        check(model, prompt(model.device, batch), 2)
        assert len(captures) == count


def test_new_values_need_no_new_graph(model, captures):
    model.half()
    other = make("llama", model.device, model.dtype, num_hidden_layers=1)
    for each in (model, other):
        quantize(each)
    check(model, prompt(model.device, 1), 3)
    model.load_state_dict(other.state_dict())
    check(model, prompt(model.device, 1), 3)
    assert len(captures) == 1


CHANGES = {
    "data": lambda model, block: setattr(block.mlp.up_proj.weight, "data", block.mlp.up_proj.weight * 2),
    "transposed": lambda model, block: setattr(
        block.self_attn.o_proj.weight, "data", block.self_attn.o_proj.weight.t()
    ),
    "layer": lambda model, block: setattr(block.mlp, "up_proj", torch.nn.Linear(64, 96).to(model.device, model.dtype)),
    "buffer": lambda model, block: setattr(model.model.rotary_emb, "inv_freq", model.model.rotary_emb.inv_freq * 2),
    "setting": lambda model, block: setattr(block.self_attn, "scaling", 1.0),
    "type": lambda model, block: model.float(),
    "vocabulary": lambda model, block: model.resize_token_embeddings(104, mean_resizing=False),
    "quantized": lambda model, block: quantize(model),
    "densified": lambda model, block: (quantize(model), densify(model)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_gets_a_new_graph(change, model, captures):
    check(model.half(), prompt(model.device, 1), 2)
    old = [tensor.detach() for tensor in model.parameters()]  # So that no address is used again.
    CHANGES[change](model, model.model.layers[0])
    check(model, prompt(model.device, 1), 3)
    assert len(captures) == 2
    del old


def test_an_adapter_is_applied_until_it_is_turned_off(model):
    quantize(model.half())
    ordinary = copy.deepcopy(model)
    adapted = []
    for base in (model, ordinary):
        torch.manual_seed(1)
        adapted.append(peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)))
    inputs = prompt(model.device, 1)

    def compare():
        got = generate(adapted[0], inputs, 3)
        want = generate(adapted[1], inputs, 3, **follow(got.sequences))
        assert_close(torch.stack(got.logits), torch.stack(want.logits), model.dtype)

    compare()
    with adapted[0].disable_adapter(), adapted[1].disable_adapter():
        compare()
    compare()


def test_a_wrapper_passes_it_on(graph_device, captures):
    wrapper = peft.get_peft_model(make("llama", graph_device), peft.LoraConfig(task_type="CAUSAL_LM"))
    generate(enable_cuda_graphs(enable_cuda_graphs(wrapper)), prompt(graph_device, 1), 2)
    assert len(captures) == 1


def test_no_other_model_changes(model, captures, tmp_path):
    generate(model, prompt(model.device, 1), 2)
    model.save_pretrained(tmp_path)
    loaded = hf.AutoModelForCausalLM.from_pretrained(tmp_path).to(model.device)
    assert loaded.config.architectures == ["LlamaForCausalLM"]
    for other in (loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(other) is hf.LlamaForCausalLM
        assert torch.equal(models.logits(other), models.logits(model))
        generate(other, prompt(model.device, 1), 2)
    assert len(captures) == 1


@pytest.mark.parametrize("name", ["gemma3", "mixtral"])
def test_it_may_be_calibrated_saved_and_loaded(name, graph_device, tmp_path):
    model, inputs = enable_cuda_graphs(make(name, graph_device, torch.float16)), prompt(graph_device, 1)
    model.generation_config.cache_implementation = "hybrid"  # As in Gemma's checkpoints.
    quantize(model, calibration=[inputs], progress=False)
    model.save_pretrained(tmp_path)
    loaded = enable_cuda_graphs(from_pretrained(tmp_path, device=graph_device))
    assert_close(check(loaded, inputs, 2).logits[0], generate(model, inputs, 1).logits[0], model.dtype)


def test_a_model_is_freed_at_once(gpu):
    model = enable_cuda_graphs(make("llama", gpu))
    generate(model, prompt(gpu))
    weight = weakref.ref(model.lm_head.weight)
    del model
    assert weight() is None


def test_memory_does_not_grow_with_calls_or_moves(gpu):
    model, held = enable_cuda_graphs(make("llama", gpu)), []
    for length in (5, 900, 300, 1500):
        for batch in range(1, 12):
            generate(model, prompt(gpu, batch, length), 3)
        check(model.cpu().to(gpu), prompt(gpu))
        gc.collect()
        held.append(torch.cuda.memory_allocated())
    assert max(held[1:]) <= held[0]


def test_threads_with_their_own_streams(gpu):
    model, prompts = enable_cuda_graphs(make("llama", gpu)), [prompt(gpu) for _ in range(6)]
    want = [generate(model, inputs, 30).sequences.cpu() for inputs in prompts]

    def run(index):
        with torch.cuda.stream(torch.cuda.Stream() if index % 2 else None):
            return model.generate(**prompts[index], max_new_tokens=30, do_sample=True, top_k=1).cpu()

    with ThreadPoolExecutor(3) as pool:
        assert all(map(torch.equal, pool.map(run, range(6)), want))


def assert_falls_back(model, reason, **options):
    ordinary, inputs = copy.deepcopy(model), prompt(model.device, 1)
    enable_cuda_graphs(model)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [
            torch.manual_seed(0) and each.generate(**inputs, max_new_tokens=3, **options)
            for each in (model, model, ordinary)
        ]
    (warning,) = (warning for warning in caught if "CUDA graphs" in str(warning.message))
    assert reason in str(warning.message)
    assert torch.equal(results[0], results[2])


class OwnLinear(torch.nn.Linear):
    def forward(self, x):
        return -super().forward(x)


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("has hooks", lambda model: model.model.norm.register_forward_hook(lambda module, x, y: -y)),
        ("has hooks", lambda model: model.register_forward_pre_hook(lambda module, x: None)),
        ("not the usual one", lambda model: setattr(model.lm_head, "forward", model.lm_head.forward)),
        ("not the usual one", lambda model: setattr(model.lm_head, "__class__", OwnLinear)),
        ("Identity", lambda model: setattr(model.model, "norm", torch.nn.Identity())),
        ("blocks", lambda model: model.model.layers.pop(1)),
        ("training mode", lambda model: setattr(model.train().model.layers[0].self_attn, "attention_dropout", 0.5)),
        ("Tanh", lambda model: setattr(model.model.layers[0].mlp, "act_fn", torch.nn.Tanh())),
        ("not causal", lambda model: setattr(model.config, "is_causal", False)),
        ("float64", lambda model: model.double()),
    ],
)
def test_an_unusual_model_takes_the_ordinary_path(reason, change, graph_device):
    model = make("llama", graph_device)
    change(model)
    assert_falls_back(model, reason)


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("beam search", {"num_beams": 2}),
        ("assisted decoding", {"prompt_lookup_num_tokens": 2}),
        ("DynamicCache", {"use_cache": False}),
        ("DynamicCache", {"cache_implementation": "static", "disable_compile": True}),
        ("hidden", {"output_hidden_states": True}),
    ],
)
def test_an_unusual_call_takes_the_ordinary_path(reason, options, graph_device):
    model = make("llama", graph_device)
    assert_falls_back(model, reason, **options)
    check(model, prompt(graph_device, 1), 2)


def test_a_rotary_embedding_that_changes_with_the_length_takes_the_ordinary_path(graph_device):
    rope = {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 2.0}
    assert_falls_back(make("llama", graph_device, rope_parameters=rope), "dynamic")


def test_other_models_and_devices_take_the_ordinary_path():
    assert_falls_back(models.make("gpt2"), "GPT2LMHeadModel")
    assert_falls_back(models.make("llama"), "on cpu")


def test_what_cannot_generate_is_refused():
    with pytest.raises(TypeError, match=r"can generate.*Linear"):
        enable_cuda_graphs(torch.nn.Linear(2, 2))
