"""What one-shot 2:4 pruning does to a language model's perplexity, and whether its sparse layers change anything."""

import argparse
import copy
import math
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from halftile.torch import from_pretrained, sparsify
from torch import Tensor


def perplexity(model: Any, batches: list[Tensor]) -> float:
    return math.exp(sum(model(batch, labels=batch).loss.item() for batch in batches) / len(batches))


def reload_both_ways(model: Any, dense: Any, swapped: list[str]) -> tuple[Any, Any]:
    """The pruned model after saving and loading it, and `dense` with the same weights."""
    for name in swapped:
        layer, weight = dense.get_submodule(name), model.get_submodule(name).to_dense()
        layer.weight.copy_(weight if isinstance(layer, torch.nn.Linear) else weight.t())
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return from_pretrained(folder), dense


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="by default, the language reference that comes with Python")
    parser.add_argument("--batches", type=int, default=8, help="to measure on, and as many others to calibrate on")
    parser.add_argument("--tokens", type=int, default=512, help="in a batch")
    options = parser.parse_args()

    text = options.text.read_text(encoding="utf-8") if options.text else "\n".join(topics.values())
    ids = transformers.AutoTokenizer.from_pretrained(options.model)(text, return_tensors="pt", verbose=False).input_ids
    step = ids.shape[1] // (2 * options.batches)
    if step < options.tokens:
        parser.error(f"the text has only {ids.shape[1]} tokens")
    windows = [ids[:, i * step :][:, : options.tokens] for i in range(2 * options.batches)]
    calibration, held_out = windows[::2], windows[1::2]

    original: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    print(f"unpruned: {perplexity(original, held_out):.1f}", flush=True)
    for method, batches in {"magnitude": None, "calibrated": calibration}.items():
        model = copy.deepcopy(original)
        report = sparsify(model, prune=True, calibration=batches)
        sparse, dense = reload_both_ways(model, copy.deepcopy(original), report.swapped)
        got, want = sparse(held_out[0]).logits, dense(held_out[0]).logits
        difference = f"logits up to {want.abs().max():.1f} differ from dense by at most {(got - want).abs().max():.1e}"
        print(f"{method}: {perplexity(sparse, held_out):.1f}; {difference}", flush=True)


if __name__ == "__main__":
    main()
