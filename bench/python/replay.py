"""A recipe for fast generation with a Llama-like model, compressed or dense.

    fuse_small_operations(model)
    model.generate(prompt, max_new_tokens=100, custom_generate=Replay(model, max_length=1024))

A step of decoding is a thousand short kernels. Replaying them as one CUDA graph takes the host out of the way, and
compiling three small functions, which all layers share, takes seconds where compiling the model takes minutes.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, StaticCache


def fuse_small_operations(model: Any) -> None:
    for layer in model.model.layers:
        for module in (layer.input_layernorm, layer.post_attention_layernorm, layer.mlp):
            module.compile(dynamic=False)
    source: Any = sys.modules[type(model).__module__]
    source.apply_rotary_pos_emb = torch.compile(source.apply_rotary_pos_emb, dynamic=False)


class Captured:
    """Runs `step(tokens)` as a CUDA graph."""

    def __init__(self, step: Callable[[Tensor], Tensor], length: int, device: torch.device) -> None:
        self.tokens = torch.zeros(1, length, dtype=torch.long, device=device)
        self.graph = torch.cuda.CUDAGraph()
        step(self.tokens)  # Allocates the cache and compiles, which a capture cannot hold.
        with torch.cuda.graph(self.graph):
            self.logits = step(self.tokens)

    def __call__(self, tokens: Tensor) -> Tensor:
        self.tokens.copy_(tokens)
        self.graph.replay()
        return self.logits


class Replay:
    """A loop for one sequence of at most `max_length` tokens. Make it once, and use it for every prompt.

    Each of `prompt_lengths` gets a graph for its prefill too.
    """

    @torch.no_grad()
    def __init__(self, model: Any, max_length: int, prompt_lengths: Iterable[int] = ()) -> None:
        self.model = model
        self.max_length = max_length
        self.cache = StaticCache(model.config, max_length)
        self.decode = Captured(self._step, 1, model.device)
        # In a capture, transformers spells out the causal mask for its own attention, which is slower than having none.
        AttentionInterface.register("maskless", AttentionInterface()["sdpa"])
        model.set_attn_implementation("maskless")
        self.prefills = {
            length: Captured(self._prefill, length, model.device) for length in prompt_lengths if length > 1
        }
        model.set_attn_implementation("sdpa")

    def _step(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.model(tokens, past_key_values=self.cache, use_cache=True, logits_to_keep=1).logits
        return logits[:, -1].float()

    def _prefill(self, tokens: Tensor) -> Tensor:
        self.cache.reset()
        return self._step(tokens)

    def __call__(
        self,
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **_: Any,
    ) -> Tensor:
        if len(input_ids) != 1 or generation_config.max_length > self.max_length:
            raise ValueError(f"this loop takes one sequence of at most {self.max_length} tokens")
        logits = self.prefills.get(input_ids.shape[1], self._prefill)(input_ids)
        while True:
            scores = logits_processor(input_ids, logits)
            token = (
                scores.softmax(-1).multinomial(1) if generation_config.do_sample else scores.argmax(-1, keepdim=True)
            )
            input_ids = torch.cat([input_ids, token], dim=1)
            if stopping_criteria(input_ids, scores).item():
                return input_ids
            logits = self.decode(token)
