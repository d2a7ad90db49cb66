"""Tokens per second and peak memory of `model.generate`, compressed against dense, on Llama shapes with random weights.

The weights are 2:4, unless --weights names a quantised format. Each model has a process of its own. They warm up
together, and are then timed in turns.
"""

import argparse
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import halftile as ht
import replay
import torch
import transformers
from halftile.torch import QuantizedLinear, quantize, sparsify
from transformers.initialization import no_init_weights

SHAPES: dict[str, dict[str, Any]] = {
    "8b": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "tie_word_embeddings": False},
    "1b": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
}
RECIPES = {
    "eager": "generate as it comes",
    "compiled": "a static cache, with which transformers compiles the whole decoding step into a CUDA graph",
    "replay": "replay.py",  # Last, as it changes the model.
}


@torch.no_grad()
def make_model(options: argparse.Namespace, compressed: bool) -> Any:
    """Both forms get the same pruned or rounded weights."""
    shape = SHAPES[options.shape] | ({"num_hidden_layers": options.layers} if options.layers else {})
    config = transformers.LlamaConfig(
        **shape, vocab_size=128256, num_key_value_heads=8, max_position_embeddings=8192, eos_token_id=None
    )
    torch.manual_seed(0)
    with options.device, no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, options.dtype)).eval()
        noise = torch.randn(2**22 + 1) * config.initializer_range  # Repeated, as a CPU is slow to draw a billion.
    model.tie_weights()
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            for piece in weight.view(-1).split(len(noise)):
                piece.copy_(noise[: len(piece)])
            noise = noise.roll(1001)
            if ".layers." in name and (options.sparse or not options.weights):
                weight.copy_(ht.prune(weight))
            if ".layers." in name and options.weights and not compressed:
                weight.copy_(QuantizedLinear.from_dense(weight, weights=options.weights).weight)
    if compressed and options.weights:
        quantize(model, options.weights, activations=options.activations)
    elif compressed:
        sparsify(model)
    return model


class Runner:
    """One model. Its methods run in its own process."""

    def __init__(self, options: argparse.Namespace, compressed: bool) -> None:
        self.model = make_model(options, compressed)
        self.device = options.device
        self.arguments: dict[str, Any] = {}
        self.fused = False
        torch.cuda.empty_cache()

    @torch.no_grad()
    def describe(self) -> tuple[int, list[float]]:
        """The bytes of the linear weights, and some logits."""
        layers = [layer for layer in self.model.model.layers.modules() if isinstance(layer, torch.nn.Linear)]
        logits = self.model(torch.arange(4, device=self.device)[None]).logits
        return sum(layer.weight.nbytes for layer in layers), logits[0, -1, :4096].tolist()

    def prepare(self, recipe: str, prompt: int, tokens: int) -> None:
        self.arguments = {}
        if recipe == "compiled":
            self.arguments["past_key_values"] = transformers.StaticCache(self.model.config, prompt + tokens)
        if recipe == "replay":
            if not self.fused:
                replay.fuse_small_operations(self.model)
                self.fused = True
            self.arguments["custom_generate"] = replay.Replay(self.model, prompt + tokens, [prompt])
        for _ in range(2):
            self.seconds(prompt, tokens)
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        else:
            Path("/proc/self/clear_refs").write_text("5")

    def seconds(self, prompt: int, tokens: int) -> float:
        ids = torch.arange(prompt, device=self.device)[None]
        start = time.perf_counter()
        if "past_key_values" in self.arguments:
            self.arguments["past_key_values"].reset()
        output = self.model.generate(ids, max_new_tokens=tokens, do_sample=False, **self.arguments).cpu()
        assert output.shape == (1, prompt + tokens)
        return time.perf_counter() - start

    def rate(self, prompt: int, tokens: int) -> float:
        """Of the prompt's tokens if only one is generated, and else of those that follow the first."""
        first = self.seconds(prompt, 1)
        return prompt / first if tokens == 1 else (tokens - 1) / (self.seconds(prompt, tokens) - first)

    def peak_bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


runner: Runner


def start(options: argparse.Namespace, compressed: bool) -> None:
    global runner
    runner = Runner(options, compressed)


def call(method: Callable[..., Any], *arguments: int | str) -> Any:
    return method(runner, *arguments)


def on_both(processes: list[ProcessPoolExecutor], method: Callable[..., Any], *arguments: int | str) -> list[Any]:
    futures = [process.submit(call, method, *arguments) for process in processes]
    return [future.result() for future in futures]


def check_models(processes: list[ProcessPoolExecutor], options: argparse.Namespace) -> None:
    (dense_bytes, dense_logits), (our_bytes, our_logits) = on_both(processes, Runner.describe)
    agreement = statistics.correlation(dense_logits, our_logits)
    print(f"linear weights: {our_bytes / 1e9:.2f} of {dense_bytes / 1e9:.2f} GB, {our_bytes / dense_bytes:.2%}")
    print(f"correlation of the logits: {agreement:.5f}", flush=True)
    # Only one of the two rounds its activations, and a random model magnifies that.
    if not agreement > (0.8 if options.activations else 0.99):
        raise SystemExit("the two models disagree")


def compare(processes: list[ProcessPoolExecutor], recipe: str, part: str, options: argparse.Namespace) -> None:
    sizes = (options.context, options.tokens + 1) if part == "decode" else (options.prefill, 1)
    began = time.perf_counter()
    on_both(processes, Runner.prepare, recipe, *sizes)
    warm_up = time.perf_counter() - began
    rounds = [[p.submit(call, Runner.rate, *sizes).result() for p in processes] for _ in range(options.rounds)]
    dense, ours = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    ratios = [our_rate / dense_rate for dense_rate, our_rate in rounds]
    dense_peak, our_peak = (peak / 1e9 for peak in on_both(processes, Runner.peak_bytes))
    print(
        f"{recipe} {part}: dense {dense:.1f}, halftile {ours:.1f} tokens/s, "
        f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}); "
        f"peak {dense_peak:.2f} and {our_peak:.2f} GB; warm-up {warm_up:.0f} s",
        flush=True,
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("--layers", type=int, help="fewer than the shape has")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--weights", choices=["int4", "int8", "fp8"])
    parser.add_argument("--activations", choices=["int8", "fp8"], help="with weights of the same type")
    parser.add_argument("--sparse", action="store_true", help="make quantised weights 2:4 too")
    recipes = "; ".join(f"{name}: {meaning}" for name, meaning in RECIPES.items())
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=["eager", "replay"], help=recipes)
    parser.add_argument("--parts", nargs="+", choices=["decode", "prefill"], default=["decode", "prefill"])
    parser.add_argument("--context", type=int, default=64, help="tokens in the prompt before decoding")
    parser.add_argument("--tokens", type=int, default=32, help="tokens to decode")
    parser.add_argument("--prefill", type=int, default=2048, help="tokens in the prompt of the prefill")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.activations not in (None, options.weights):
        parser.error(f"--activations {options.activations} needs --weights {options.activations}")
    return options


def main() -> None:
    options = parse_options()
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, start, (options, False)) as dense,
        ProcessPoolExecutor(1, spawn, start, (options, True)) as ours,
    ):
        check_models([dense, ours], options)
        for recipe in (recipe for recipe in RECIPES if recipe in options.recipes):
            for part in options.parts:
                compare([dense, ours], recipe, part, options)


if __name__ == "__main__":
    main()
