"""What each format does to a model's quality on held-out text, in float32.

A causal language model is measured by its perplexity. Any other text model is measured by the cosine between its
embeddings, averaged over the tokens, and those of the dense model.
"""

import argparse
import copy
import math
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from halftile.torch import quantize, sparsify
from torch import Tensor

#: Parts are joined by "+": "plain" has no calibration, "half" prunes half the weights, and "inputs" quantises those.
FORMATS = [
    *("int8+plain", "fp8+plain", "fp8+inputs+plain", "int4+plain", "int4"),
    *("2:4+plain", "2:4", "2:4+refine", "int4+2:4", "int4+half"),
]


def compress(model: Any, parts: set[str], batches: list[Tensor], steps: int) -> None:
    share = 0.5 if "half" in parts else "2:4" in parts
    options: dict[str, Any] = {"calibration": None if "plain" in parts else batches, "progress": False}
    options["refine"] = steps if "refine" in parts else 0
    weights: Any = next(iter(parts & {"int4", "int8", "fp8"}), None)
    if weights is None:
        sparsify(model, prune=share, **options)
    else:
        quantize(model, weights, activations=weights if "inputs" in parts else None, sparse=share, **options)


def megabytes(dense: Any, parts: set[str]) -> float:
    """In memory, for the model in bfloat16. Calibration does not change it."""
    model = copy.deepcopy(dense).bfloat16()
    if parts:
        compress(model, (parts | {"plain"}) - {"refine"}, [], 0)
    return float(sum(weight.nbytes for weight in model.parameters()) / 1e6)


def perplexity(model: Any, batches: list[Tensor]) -> float:
    return math.exp(sum(model(batch, labels=batch).loss.item() for batch in batches) / len(batches))


def embeddings(model: Any, batches: list[Tensor]) -> Tensor:
    return torch.cat([model(batch).last_hidden_state.mean(1) for batch in batches])


def split_text(options: argparse.Namespace, is_causal: bool) -> tuple[list[Tensor], list[Tensor]]:
    """Sequences from all over the text, which go to calibration and to evaluation in turn."""
    text = options.text.read_text(encoding="utf-8") if options.text else "\n".join(topics.values())
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    ids = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    length = 512 if is_causal else 64
    count = 2 * options.tokens // length
    if len(ids) < count * length:
        raise SystemExit(f"the text has only {len(ids)} tokens")
    sequences = [ids[index * (len(ids) // count) :][:length] for index in range(count)]
    if not is_causal:
        sequences = [[tokenizer.cls_token_id, *tokens[:-2], tokenizer.sep_token_id] for tokens in sequences]
    calibration, held_out = (torch.tensor(sequences[start::2], device=options.device) for start in (0, 1))
    return list(calibration.split(512 // length)), list(held_out.split(512 // length))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--formats", nargs="+", default=FORMATS, help=f"such as {' '.join(FORMATS)}")
    parser.add_argument("--text", type=Path, help="by default, the language reference that comes with Python")
    parser.add_argument("--tokens", type=int, default=4096, help="to measure on, and as many others to calibrate on")
    parser.add_argument("--refine", type=int, default=64, help="steps for each block")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    architecture = transformers.AutoConfig.from_pretrained(options.model).architectures[0]
    dense = getattr(transformers, architecture).from_pretrained(options.model, dtype=torch.float32).to(options.device)
    is_causal = dense.can_generate()
    calibration, held_out = split_text(options, is_causal)
    reference: Any = perplexity(dense, held_out) if is_causal else embeddings(dense, held_out)
    if is_causal:
        print(f"dense: perplexity {reference:.2f}; {megabytes(dense, set()):.0f} MB", flush=True)
    for name in options.formats:
        model, parts = copy.deepcopy(dense), set(name.split("+"))
        compress(model, parts, calibration, options.refine)
        if is_causal:
            found = perplexity(model, held_out)
            quality = f"perplexity {found:.2f}, {found / reference:.3f} times the dense model's"
        else:
            quality = f"cosine {torch.cosine_similarity(embeddings(model, held_out), reference).mean():.4f}"
        print(f"{name}: {quality}; {megabytes(dense, parts):.0f} MB", flush=True)


if __name__ == "__main__":
    main()
