"""Tiny models of the families that `enable_cuda_graphs` serves, and their comparison with the ordinary path."""

import copy
import warnings

import torch
import transformers as hf

SIZES = {
    **{"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "head_dim": 16},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.15},
    **{"bos_token_id": None, "eos_token_id": None, "pad_token_id": 0},
}
WINDOW = {"sliding_window": 6}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
QWEN = {**MIXED, "use_sliding_window": True}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
CAPS = {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 3.0, "query_pre_attn_scalar": 9}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 512}
CONFIGS = {
    "llama": (hf.LlamaConfig, {}),
    "llama-odd": (
        hf.LlamaConfig,
        {"head_dim": 24, "num_key_value_heads": 1, "mlp_bias": True, "rope_parameters": YARN},
    ),
    "mistral": (hf.MistralConfig, WINDOW | {"hidden_act": "relu"}),
    "mixtral": (hf.MixtralConfig, {**WINDOW, "num_local_experts": 4}),
    "qwen2": (hf.Qwen2Config, QWEN),
    "qwen2-moe": (hf.Qwen2MoeConfig, {**QWEN, **EXPERTS, "shared_expert_intermediate_size": 32}),
    "qwen3": (hf.Qwen3Config, QWEN),
    "qwen3-moe": (hf.Qwen3MoeConfig, {**WINDOW, **EXPERTS, "use_sliding_window": True, "mlp_only_layers": [0]}),
    "gemma": (hf.GemmaConfig, {"hidden_act": "gelu"}),
    "gemma2": (hf.Gemma2Config, MIXED | CAPS),
    "gemma2-eager": (hf.Gemma2Config, MIXED | CAPS | {"attn_implementation": "eager"}),
    "gemma3": (hf.Gemma3TextConfig, MIXED | CAPS),
}


def make(name, device, dtype=torch.float32, **changes):
    kind, settings = CONFIGS[name]
    return randomized(hf.AutoModelForCausalLM.from_config(kind(**copy.deepcopy(SIZES | settings | changes)))).to(
        device, dtype
    )


@torch.no_grad()
def randomized(model):
    """Norms and biases start as ones and zeros, which would hide a mix-up."""
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.add_(torch.randn_like(parameter) / 4)
    return model.eval()


def prompt(device, batch=2, length=5, padded=False):
    tokens = torch.randint(1, 90, (batch, length), device=device)
    if padded:
        tokens[0, :2] = 0
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long()}


def generate(model, inputs, count=4, **options):
    """Fails if the call falls back to the ordinary path."""
    options = {"max_new_tokens": count, "return_dict_in_generate": True, "output_logits": True} | options
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "generate runs without")
        return model.generate(**inputs, **options)


def follow(sequences):
    """Makes a model choose these tokens, as a near tie could otherwise part two runs."""
    return {"prefix_allowed_tokens_fn": lambda row, text: [int(sequences[row, len(text)])]}


def assert_close(got, want, dtype=torch.float32):
    """Within 32 roundings of the largest value: a block has about ten in a row."""
    bound = 32 * max(torch.finfo(dtype).eps, 2**-20) / 2 * float(want.abs().max())
    torch.testing.assert_close(got, want, rtol=0, atol=bound)


def assert_same_cache(got, want):
    assert got.get_seq_length() == want.get_seq_length()
    for ours, theirs in zip(got.layers, want.layers, strict=True):
        assert ours.get_seq_length() == theirs.get_seq_length()
        assert_close(ours.keys, theirs.keys, ours.keys.dtype)
        assert_close(ours.values, theirs.values, ours.keys.dtype)


def check(model, inputs, count=4, **options):
    """Compares a model that has graphs with its copy, which has none."""
    got = generate(model, inputs, count, **options)
    want = generate(copy.deepcopy(model), inputs, count, **options, **follow(got.sequences))
    assert_close(torch.stack(got.logits), torch.stack(want.logits), model.dtype)
    assert_same_cache(got.past_key_values, want.past_key_values)
    return got
