"""Greedy decoding and sampling, as transformers does them, but with the device one step ahead of the host."""

import contextlib
from typing import Any

import torch
from torch import Tensor
from transformers.generation.utils import GenerateDecoderOnlyOutput

from ..._reductions import argmax
from ._cache import Cache
from ._capture import capture_lock
from ._decoder import Decoder
from ._families import text_model
from ._obstacles import PLAIN_INPUTS, decoding_modules
from ._steps import Step, Steps, fingerprint


class Generation:
    """The model's side of one call: the prefill, and then a step for each token."""

    def __init__(
        self, model: Any, steps: Steps, config: Any, inputs: dict[str, Any], stack: contextlib.ExitStack
    ) -> None:
        self._model, self._steps, self._config, self._inputs, self._stack = model, steps, config, inputs, stack
        self._decoder = Decoder(model)
        self._is_padded = not inputs["attention_mask"].all()
        self._running: tuple[Step, Cache] | None = None
        self.cache = inputs["past_key_values"]
        #: The steps whose logits were used.
        self.used_steps = 0

    def prefill(self, tokens: Tensor) -> Tensor:
        inputs = self._inputs
        self._new_tokens = self._config.max_length - tokens.shape[1]
        is_plain = (
            all(value is None or name in PLAIN_INPUTS for name, value in inputs.items())
            and inputs["attention_mask"].shape[1] == inputs["position_ids"].shape[1] == tokens.shape[1] > 0
            and not (self._is_padded or self.cache.get_seq_length() or self._config.prefill_chunk_size)
        )
        if is_plain and self._decoder.can_prefill(tokens.shape[1]):
            return self._decoder.prefill(tokens, inputs["position_ids"], self.cache).float()
        logits: Tensor = self._model._prefill(tokens, self._config, inputs).logits
        return logits[:, -1].to(torch.float32, copy=True)

    def decode(self, tokens: Tensor) -> Tensor:
        step, cache = self._running or self._start(len(tokens), tokens.device)
        cache.make_room()
        logits = step.run(self._decoder, tokens)
        cache.length += 1
        return logits

    def _start(self, batch: int, device: torch.device) -> tuple[Step, Cache]:
        found = fingerprint(decoding_modules(self._model), text_model(self._model).config)
        step = self._stack.enter_context(self._steps.borrow(found, batch, len(self.cache.layers), device))
        step.positions.copy_(self._inputs["position_ids"][:, -1:] + 1)
        prompt = self.cache.get_seq_length()
        mask = self._inputs["attention_mask"] if self._is_padded else None
        cache = Cache(self.cache, step.table, mask, prompt + self._new_tokens)
        if self._config.return_dict_in_generate or getattr(self.cache, "_is_user_defined", False):
            self._stack.callback(lambda: cache.give_back(prompt + self.used_steps))
        self._running = step, cache
        return step, cache


class Mailbox:
    """Brings a step's tokens to the host, without waiting for work that is queued later."""

    def __init__(self, batch: int, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        self._held = torch.empty((2, batch), dtype=torch.long, device="cpu", pin_memory=on_gpu)
        self._arrived = torch.cuda.Event() if on_gpu else None

    def send(self, tokens: Tensor, finished: Tensor) -> None:
        self._held.copy_(torch.stack([tokens, finished]), non_blocking=True)
        if self._arrived:
            self._arrived.record()

    def receive(self) -> tuple[Tensor, bool]:
        """The tokens, and whether every sequence has ended."""
        if self._arrived:
            self._arrived.synchronize()
        return self._held[0].clone(), bool(self._held[1].all())


def _draw(scores: Tensor) -> Tensor:
    with capture_lock:
        return scores.softmax(-1).multinomial(1)[:, 0]


def generate(
    model: Any,
    steps: Steps,
    sequences: Tensor,
    processors: Any,
    criteria: Any,
    config: Any,
    streamer: Any,
    inputs: dict[str, Any],
) -> Any:
    """Processors, criteria, the streamer and the random generator see the calls that the ordinary path makes."""
    all_scores: Any = () if config.return_dict_in_generate and config.output_scores else None
    all_logits: Any = () if config.return_dict_in_generate and config.output_logits else None
    pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)
    finished = sequences.new_zeros(len(sequences), dtype=torch.long)
    mailbox = Mailbox(len(sequences), sequences.device)
    with torch.cuda.device_of(sequences), contextlib.ExitStack() as stack:
        generation = Generation(model, steps, config, inputs, stack)
        logits = generation.prefill(sequences)
        while True:
            scores = processors(sequences, logits)
            if all_scores is not None:
                all_scores += (scores,)
            if all_logits is not None:
                all_logits += (logits,)
            tokens = _draw(scores) if config.do_sample else argmax(scores, axis=-1)
            if pads:
                tokens = torch.where(finished.bool(), config._pad_token_tensor, tokens)
            sequences = torch.cat([sequences, tokens[:, None]], dim=1)
            finished |= criteria(sequences, all_scores)
            mailbox.send(tokens, finished)

            # The first token does not wait for the set-up of decoding, and none follows the last.
            runs_ahead = generation.used_steps > 0 and sequences.shape[1] < config.max_length
            if runs_ahead:
                logits = generation.decode(tokens)
            received, is_over = mailbox.receive()
            if streamer is not None:
                streamer.put(received)
            if is_over:
                break
            if not runs_ahead:
                logits = generation.decode(tokens)
            generation.used_steps += 1
    if streamer is not None:
        streamer.end()
    if not config.return_dict_in_generate:
        return sequences
    results: dict[str, Any] = {"sequences": sequences, "scores": all_scores, "logits": all_logits}
    return GenerateDecoderOnlyOutput(**results, past_key_values=generation.cache)
