"""Tokens a second of plain `model.generate`, compressed against dense, on Llama shapes with random weights.

All the models are held at once, and timed in turns. On a GPU each has `enable_cuda_graphs`, unless --eager is given.
"""

import argparse
import copy
import statistics
import time
from typing import Any

import halftile as ht
import torch
import transformers
from halftile.torch import enable_cuda_graphs, quantize, sparsify
from transformers.initialization import no_init_weights

SHAPES: dict[str, dict[str, Any]] = {
    "8b": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "tie_word_embeddings": False},
    "1b": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
}
#: The arguments of `quantize`, and whether the weights are 2:4.
FORMATS: dict[str, tuple[dict[str, Any], bool]] = {
    "2:4": ({}, True),
    "int4": ({"weights": "int4"}, False),
    "int4-2:4": ({"weights": "int4"}, True),
    "int8": ({"weights": "int8", "activations": "int8"}, False),
    "fp8": ({"weights": "fp8", "activations": "fp8"}, False),
    "fp8-weights": ({"weights": "fp8"}, False),
}


@torch.no_grad()
def make_dense(options: argparse.Namespace) -> Any:
    shape = SHAPES[options.shape] | ({"num_hidden_layers": options.layers} if options.layers else {})
    config = transformers.LlamaConfig(**shape, vocab_size=128256, num_key_value_heads=8, max_position_embeddings=8192)
    torch.manual_seed(0)
    with options.device, no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, options.dtype)).eval()
    model.tie_weights()
    for weight in model.parameters():
        if weight.dim() == 2:
            weight.normal_(std=config.initializer_range)
    model.generation_config.pad_token_id = config.eos_token_id
    return model


@torch.no_grad()
def compress(dense: Any, name: str) -> Any:
    model, (arguments, is_sparse) = copy.deepcopy(dense), FORMATS[name]
    for weight in model.model.layers.parameters():
        if is_sparse and weight.dim() == 2:
            weight.copy_(ht.prune(weight))
    if arguments:
        quantize(model, **arguments)
    else:
        sparsify(model)
    return model


def prompts(model: Any, batch: int, length: int) -> torch.Tensor:
    return torch.arange(100, 100 + batch * length, device=model.device).view(batch, length)


def enable_and_check(name: str, model: Any) -> None:
    """Compares the logits of three tokens with the ordinary forward pass. A random model magnifies rounding."""
    start = time.perf_counter()
    enable_cuda_graphs(model)
    result = model.generate(prompts(model, 1, 16), max_new_tokens=3, output_logits=True, return_dict_in_generate=True)
    ready = time.perf_counter() - start
    with torch.no_grad():
        expected = model(result.sequences[:, :-1], logits_to_keep=3).logits[0].float()
    agreement = float(torch.cosine_similarity(torch.cat(result.logits), expected).min())
    print(f"{name}: ready in {ready:.1f} s; cosine to the ordinary logits {agreement:.4f}", flush=True)
    if not agreement > (0.8 if name in ("int8", "fp8") else 0.99):
        raise SystemExit("the two paths disagree")


def seconds(model: Any, prompt: torch.Tensor, tokens: int) -> float:
    mask = torch.ones_like(prompt)
    start = time.perf_counter()
    output = model.generate(prompt, attention_mask=mask, max_new_tokens=tokens, do_sample=False).cpu()
    elapsed = time.perf_counter() - start
    if output.shape[1] != prompt.shape[1] + tokens:
        raise SystemExit("the model ended its text early: try another length")
    return elapsed


def rate(model: Any, batch: int, length: int, tokens: int) -> float:
    """Of the tokens that follow the first, or with none, of the prompt's."""
    prompt = prompts(model, batch, length)
    first = seconds(model, prompt, 1)
    return batch * (tokens / (seconds(model, prompt, 1 + tokens) - first) if tokens else length / first)


def compare(title: str, models: dict[str, Any], rounds: int, batch: int, length: int, tokens: int) -> None:
    for model in models.values():
        rate(model, batch, length, min(tokens, 2))
    results = [{name: rate(model, batch, length, tokens) for name, model in models.items()} for _ in range(rounds)]
    for name in models:
        ratios = [result[name] / result["dense"] for result in results]
        print(
            f"{title}, {name}: {statistics.median(result[name] for result in results):.1f} tokens/s, "
            f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("--layers", type=int, help="fewer than the shape has")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["int4", "int4-2:4", "fp8"])
    parser.add_argument("--eager", action="store_true", help="leave the graphs off")
    parser.add_argument("--batches", type=int, nargs="*", default=[1, 16], help="the sizes at which to decode")
    parser.add_argument("--context", type=int, default=64, help="tokens in the prompt before decoding")
    parser.add_argument("--tokens", type=int, default=128, help="tokens to decode")
    parser.add_argument("--prefill", type=int, default=2048, help="tokens in the prompt of the prefill, or 0 for none")
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    models = {"dense": make_dense(options)}
    models |= {name: compress(models["dense"], name) for name in options.formats}
    for name, model in models.items():
        print(f"{name}: {sum(weight.nbytes for weight in model.parameters()) / 1e9:.2f} GB of weights", flush=True)
        if options.device.type == "cuda" and not options.eager:
            enable_and_check(name, model)
    for batch in options.batches:
        compare(f"decoding at batch {batch}", models, options.rounds, batch, options.context, options.tokens)
    if options.prefill:
        compare(f"prefill of {options.prefill}", models, options.rounds, 1, options.prefill, 0)


if __name__ == "__main__":
    main()
