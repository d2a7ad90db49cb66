"""A recipe for fast generation with a Llama-like model, sparse or dense.

    fuse_small_operations(model)
    model.generate(prompt, max_new_tokens=100, custom_generate=Replay(model, max_length=1024))

A step of decoding is a thousand short kernels. Replaying them as one CUDA graph takes the host out of the way, and
compiling three small functions, which all layers share, takes seconds where compiling the model takes minutes.
"""

import sys
from typing import Any

import torch
from torch import Tensor
from transformers import StaticCache


def fuse_small_operations(model: Any) -> None:
    for layer in model.model.layers:
        for module in (layer.input_layernorm, layer.post_attention_layernorm, layer.mlp):
            module.compile(dynamic=False)
    source: Any = sys.modules[type(model).__module__]
    source.apply_rotary_pos_emb = torch.compile(source.apply_rotary_pos_emb, dynamic=False)


class Replay:
    """A decoding loop for one sequence of at most `max_length` tokens. Make it once, and use it for every prompt."""

    @torch.no_grad()
    def __init__(self, model: Any, max_length: int) -> None:
        self.max_length = max_length
        self.cache = StaticCache(model.config, max_length)
        self.token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        self.graph = torch.cuda.CUDAGraph()
        self._logits(model, self.token)  # Allocates the cache and compiles, which a capture cannot hold.
        with torch.cuda.graph(self.graph):
            self.next_logits = self._logits(model, self.token)

    def _logits(self, model: Any, tokens: Tensor) -> Tensor:
        logits: Tensor = model(tokens, past_key_values=self.cache, use_cache=True, logits_to_keep=1).logits
        return logits[:, -1].float()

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
        self.cache.reset()
        logits = self._logits(model, input_ids)
        while True:
            scores = logits_processor(input_ids, logits)
            self.token.copy_(scores.softmax(-1).multinomial(1) if generation_config.do_sample else scores.argmax(-1))
            input_ids = torch.cat([input_ids, self.token], dim=1)
            if stopping_criteria(input_ids, scores).item():
                return input_ids
            self.graph.replay()
            logits = self.next_logits
