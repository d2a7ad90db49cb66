"""Tiny Hugging Face models with random weights."""

import copy

import tokenizers
import torch
import transformers as hf
from halftile.torch import CompressedExperts, SparseLinear, sparsify

SIZES = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
NO_SPECIAL_TOKENS = {"bos_token_id": None, "eos_token_id": None}
MODELS = {
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, intermediate_size=64, **NO_SPECIAL_TOKENS)),
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**SIZES, n_positions=32, **NO_SPECIAL_TOKENS)),
    "openai-gpt": lambda: hf.OpenAIGPTLMHeadModel(hf.OpenAIGPTConfig(**SIZES, n_positions=32)),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(**SIZES, intermediate_size=64)),
    "t5": lambda: hf.T5ForConditionalGeneration(hf.T5Config(**SIZES, d_ff=64, d_kv=8, num_decoder_layers=2)),
    "falcon": lambda: hf.FalconForCausalLM(hf.FalconConfig(**SIZES, bias=True, **NO_SPECIAL_TOKENS)),
    "bloom": lambda: hf.BloomForCausalLM(hf.BloomConfig(**SIZES)),
    "mixtral": lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**SIZES, intermediate_size=64, num_key_value_heads=2)),
}
#: For single tests, not for those that run on every model.
RARE_MODELS = {
    "mt5": lambda: hf.MT5ForConditionalGeneration(hf.MT5Config(**SIZES, d_ff=64, d_kv=8, num_decoder_layers=2)),
    "bigcode": lambda: hf.GPTBigCodeForCausalLM(hf.GPTBigCodeConfig(**SIZES, **NO_SPECIAL_TOKENS)),
    "mamba": lambda: hf.MambaForCausalLM(hf.MambaConfig(**SIZES, rescale_prenorm_residual=False)),
    "modernbert": lambda: hf.ModernBertForMaskedLM(hf.ModernBertConfig(**SIZES, intermediate_size=64, pad_token_id=0)),
}
TOKENS = torch.arange(24).reshape(2, 12) * 7 % 96


def make(name):
    return (MODELS | RARE_MODELS)[name]().eval()


def tokenizer():
    """The word "w7" is the token 7. Each text opens with 1 and closes with 2."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{token}": token for token in range(96)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.post_processor = tokenizers.processors.TemplateProcessing("w1 $A w2", special_tokens=[("w1", 1), ("w2", 2)])
    return hf.PreTrainedTokenizerFast(tokenizer_object=words)


@torch.no_grad()
def logits(model):
    tokens = TOKENS.to(model.device)
    return model(tokens, **({"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {})).logits.cpu()


def sparse_names(model):
    return [name for name, layer in model.named_modules() if isinstance(layer, SparseLinear)]


@torch.no_grad()
def copy_weights(sparse, dense):
    """Gives a dense model the pruned weights of its sparse twin."""
    for name in sparse_names(sparse):
        layer, weight = dense.get_submodule(name), sparse.get_submodule(name).to_dense()
        layer.weight.copy_(weight if isinstance(layer, torch.nn.Linear) else weight.t())
    for name, experts in sparse.named_modules():
        if isinstance(experts, CompressedExperts):
            dense.get_submodule(name).load_state_dict(experts.state_dict())
    return dense


def twins(name):
    """A pruned model, sparse and dense with zeros."""
    sparse = make(name)
    dense = copy.deepcopy(sparse)
    sparsify(sparse, prune=True)
    return sparse, copy_weights(sparse, dense)
