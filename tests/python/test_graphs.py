"""`enable_cuda_graphs` gives the results of the ordinary path."""

import copy
from functools import partial

import halftile as ht
import pytest
import torch
import transformers as hf
from decoders import (
    CONFIGS,
    MIXED,
    SIZES,
    assert_close,
    assert_same_cache,
    check,
    follow,
    generate,
    make,
    prompt,
    randomized,
)
from halftile.torch import Activations, _gate, enable_cuda_graphs, quantize, sparsify
from halftile.torch._graphs import _decoder, _kernels, _projections


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("name", CONFIGS)
def test_each_family(name, padded, graph_device):
    """A plain prompt takes the fused prefill, and a padded one the ordinary one. Decoding then passes the window."""
    needs_half = graph_device != "cpu" and ("moe" in name or name == "mixtral")
    model = make(name, graph_device, torch.float16 if needs_half else torch.float32)
    check(enable_cuda_graphs(model), prompt(graph_device, padded=padded))


def test_a_prompt_longer_than_the_window(graph_device):
    check(enable_cuda_graphs(make("qwen2", graph_device)), prompt(graph_device, length=16, padded=True), 5)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_cache_of_several_tiles_with_holes_in_its_mask(batch, graph_device):
    inputs = prompt(graph_device, batch, 200)
    inputs["attention_mask"][0, :130] = inputs["attention_mask"][-1, 150:170] = 0
    check(enable_cuda_graphs(make("llama", graph_device)), inputs, 3)


@pytest.mark.parametrize(("dim", "batch", "length"), [(64, 1, 3000), (128, 3, 700), (128, 70, 130), (256, 2, 300)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_real_head_sizes(dim, batch, length, dtype, gpu):
    model = make("qwen3", gpu, dtype, head_dim=dim, num_attention_heads=14, sliding_window=256)
    check(enable_cuda_graphs(model), prompt(gpu, batch, length), 4)


def test_the_cache_grows_with_the_text(graph_device, monkeypatch):
    monkeypatch.setattr("halftile.torch._graphs._cache._MIN_GROWTH", 2)
    model, inputs = enable_cuda_graphs(make("qwen2", graph_device)), prompt(graph_device, 1, 1)
    enough = hf.StoppingCriteriaList([lambda text, scores: torch.tensor([text.shape[1] == 10], device=text.device)])
    check(model, inputs, 10**12, stopping_criteria=enough)


@pytest.mark.parametrize(
    "compress",
    [
        lambda model: sparsify(model, prune=True),
        lambda model: quantize(model, "int4"),
        lambda model: quantize(model, "int4", sparse=True, exclude=["*k_proj", "*0.self_attn.o_proj"]),
        lambda model: quantize(model, "fp8"),
    ],
    ids=["2:4", "int4", "mixed", "fp8"],
)
@pytest.mark.parametrize("name", ["qwen2", "mixtral"])
def test_compressed_models(name, compress, graph_device):
    model = make(name, graph_device, torch.float16)
    compress(model)
    check(enable_cuda_graphs(model), prompt(graph_device, 1), 3)


@pytest.mark.parametrize(
    "activations",
    [Activations("int8"), Activations("fp8"), Activations("int8", symmetric=False), Activations("int8", scale=0.05)],
    ids=["int8", "fp8", "zero-points", "fixed"],
)
def test_quantized_activations(activations, graph_device):
    """In float32, as a rounding in 16 bits would often move an input to the next code."""
    model = make("qwen2", "cpu")
    quantize(model, activations.dtype, activations=activations, exclude=["*1.self_attn.v_proj"])
    if activations.scale:
        model.model.layers[0].self_attn.k_proj.input_scale *= 3
    check(enable_cuda_graphs(model.to(graph_device)), prompt(graph_device, 1), 3)


@pytest.mark.parametrize("codes", [None, "int8"])
@torch.no_grad()
def test_a_compressed_mlp_fuses_its_gate(codes, graph_device, monkeypatch):
    monkeypatch.setattr(_gate, "fusing_pays", lambda *_: True)
    monkeypatch.setattr(_decoder, "apply_gate", None)
    model = make("llama", graph_device, torch.float16)
    quantize(model, "int8", activations=codes)
    mlp, x = model.model.layers[0].mlp, torch.randn(3, 64).to(graph_device, torch.float16)
    want = mlp.down_proj(mlp.act_fn(mlp.gate_proj(x)) * mlp.up_proj(x))
    assert_close(_decoder._feed_forward(mlp, _kernels.encode(x, codes)), want, torch.float16)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # The interpreter's NumPy meets the NaNs.
@pytest.mark.parametrize("codes", ["int8", "fp8"])
def test_the_fused_kernels_quantize_as_the_library_does(codes, graph_device):
    if codes == "fp8" and not _projections._has_fp8(torch.device(graph_device)):
        pytest.skip("Triton has no fp8 here")
    x = torch.randn(6, 3000, device=graph_device).half()
    x[1], x[2], x[3] = 0, x[2] / 4096, torch.arange(3000) % 255 / 2
    x[4, 7], x[5, 9] = torch.inf, torch.nan
    norm = _kernels.Norm(x[0], 1e-5, 1.0)
    for kernel in (
        partial(_kernels.encode, x),
        partial(_kernels.apply_gate, x, x, "relu"),
        partial(_kernels.add_and_normalize, x, None, None, norm),
    ):
        got, want = kernel(codes), ht.quantize(kernel(None), codes)
        torch.testing.assert_close(got.scales, want.scales, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(got.codes[:4].float(), want.codes[:4].float())


def test_an_image_in_the_prompt(graph_device):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.Gemma3Config(
        text_config=SIZES | MIXED,
        vision_config=vision | {"image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
        image_token_index=95,
    )
    model = randomized(hf.Gemma3ForConditionalGeneration(config)).to(graph_device)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    inputs = prompt(graph_device, 1, 7)
    inputs["input_ids"][0, 1:5] = 95
    inputs["token_type_ids"] = (inputs["input_ids"] == 95).long()
    inputs["pixel_values"] = torch.randn(1, 3, 8, 8, device=graph_device)
    check(enable_cuda_graphs(model), inputs, 3)


def test_embeddings_and_positions_as_the_prompt(graph_device):
    model = enable_cuda_graphs(make("llama", graph_device))
    check(model, {"inputs_embeds": torch.randn(1, 5, 64, device=graph_device)}, 3)
    check(model, prompt(graph_device) | {"position_ids": torch.arange(5, device=graph_device)[None] * 3}, 3)


class Streamer(list):
    def put(self, tokens):
        self.append(tokens)

    def end(self):
        self.append(torch.tensor(-1))


def test_sampling_streams_the_same_tokens_and_stops_at_the_same_one(graph_device):
    ordinary, inputs = make("mistral", graph_device), prompt(graph_device, 1)
    options = {"do_sample": True, "top_p": 0.9, "temperature": 0.8, "repetition_penalty": 1.3, "output_scores": True}

    def run(model, **more):
        torch.manual_seed(1)
        streamer = Streamer()
        result = generate(model, inputs, 8, num_return_sequences=2, streamer=streamer, **options, **more)
        return result, [tokens.tolist() for tokens in streamer], torch.rand(1, device=graph_device)

    free = run(ordinary)[0].sequences
    ends = [int(free[0, 6]), int(free[1, 8])]
    want, *want_effects = run(ordinary, eos_token_id=ends)
    got, *got_effects = run(enable_cuda_graphs(copy.deepcopy(ordinary)), eos_token_id=ends)
    assert want.sequences.shape[1] == 9
    assert want.sequences[0, -1] == 0
    assert torch.equal(got.sequences, want.sequences)
    assert got_effects == want_effects
    torch.testing.assert_close(got.scores, want.scores, rtol=0, atol=1e-4)
    assert_same_cache(got.past_key_values, want.past_key_values)


@pytest.mark.parametrize("knows_windows", [False, True])
def test_a_conversation_goes_on_from_the_callers_cache(knows_windows, graph_device):
    ordinary = make("qwen2", graph_device)
    model = enable_cuda_graphs(copy.deepcopy(ordinary))
    ours, theirs = (hf.DynamicCache(config=model.config if knows_windows else None) for _ in range(2))
    text = prompt(graph_device, 1, 2)["input_ids"]
    for _ in range(2):
        inputs = {"input_ids": torch.cat([text, text[:, :2]], dim=1)}
        text = generate(model, inputs, past_key_values=ours, return_dict_in_generate=False, output_logits=False)
        want = generate(ordinary, inputs, past_key_values=theirs, **follow(text))
        assert torch.equal(torch.stack(want.logits, 1).argmax(-1), text[:, -4:])
        assert_same_cache(ours, theirs)


def test_an_error_leaves_the_callers_cache_whole(graph_device):
    class Failing(Streamer):
        def put(self, tokens):
            super().put(tokens)
            if len(self) == 4:
                raise KeyboardInterrupt

    model, inputs = enable_cuda_graphs(make("mistral", graph_device)), prompt(graph_device, 1)
    cache = hf.DynamicCache(config=model.config)
    with pytest.raises(KeyboardInterrupt):
        generate(model, inputs, 6, past_key_values=cache, streamer=Failing())
    assert_same_cache(cache, check(model, inputs, 3).past_key_values)


def test_a_call_inside_another(graph_device):
    model, outer, inner = (
        enable_cuda_graphs(make("llama", graph_device)),
        prompt(graph_device, 1),
        prompt(graph_device, 1),
    )
    want = generate(model, outer, 3)

    def interrupt(text, scores):
        generate(model, inner, 2)
        return scores

    got = generate(model, outer, 3, logits_processor=hf.LogitsProcessorList([interrupt]))
    assert_close(torch.stack(got.logits), torch.stack(want.logits))
