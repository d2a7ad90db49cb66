"""Quantises a language model to each format, saves and reloads it, and checks its logits and the memory of loading.

The error is relative to the float32 model with the dequantised weights. It may be twice that of PyTorch's own layers
with those weights, in the same type and with their inputs rounded alike. The exit status is 1 if a check fails.
"""

import argparse
import copy
import ctypes
import gc
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import halftile as ht
import torch
import transformers
from halftile.torch import Activations, QuantizedLinear, from_pretrained, quantize
from torch import Tensor

FORMATS: dict[str, dict[str, Any]] = {
    "int4": {"weights": "int4"},
    "int8": {"weights": "int8"},
    "fp8": {"weights": "fp8"},
    "int8 x int8": {"weights": "int8", "activations": "int8"},
    "fp8 x fp8": {"weights": "fp8", "activations": "fp8"},
    "fp8 blocks x fp8": {"weights": "fp8", "granularity": (128, 128), "activations": "fp8"},
}
PROMPT = "The capital of France is"


def process_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def load_and_measure(folder: str, device: torch.device) -> tuple[Any, int]:
    """The model, and the most that loading added to the memory of the process or, for a GPU, to that of its tensors."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return from_pretrained(folder, device=device), torch.cuda.max_memory_allocated(device) - before
    ctypes.CDLL(None).malloc_trim(0)  # Or loading would reuse freed memory unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = process_bytes("VmRSS")
    return from_pretrained(folder), process_bytes("VmHWM") - before


def dense_logits(original: Any, model: Any, tokens: Tensor, dtype: torch.dtype, round_inputs: bool) -> Tensor:
    """Of PyTorch's own layers, with the values of the quantised ones."""

    def rounding(how: Activations) -> Any:
        return lambda _, inputs: ht.quantize(inputs[0], how.dtype, granularity=how.granularity).dequantize()

    twin = copy.deepcopy(original).to(tokens.device, dtype)
    for name, layer in model.named_modules():
        if isinstance(layer, QuantizedLinear):
            twin.get_submodule(name).weight.copy_(layer.to_quantized().dequantize(dtype))
            if round_inputs and layer.activations:
                twin.get_submodule(name).register_forward_pre_hook(rounding(layer.activations))
    logits: Tensor = twin(tokens).logits.float()
    return logits


def check(original: Any, tokenizer: Any, device: torch.device, label: str, options: dict[str, Any]) -> bool:
    tokens = tokenizer(PROMPT, return_tensors="pt").input_ids.to(device)
    saved = copy.deepcopy(original).to(device)
    quantize(saved, **options)
    with tempfile.TemporaryDirectory() as folder:
        saved.save_pretrained(folder)
        size = sum(file.stat().st_size for file in Path(folder).glob("*.safetensors"))
        model, peak = load_and_measure(folder, device)

    logits = model(tokens).logits
    exact = dense_logits(original, saved, tokens, torch.float32, round_inputs=False)
    twin = dense_logits(original, saved, tokens, original.dtype, round_inputs=True)
    error, usual = (float((got - exact).norm() / exact.norm()) for got in (logits, twin))
    checks = {
        "changed by saving": torch.equal(logits, saved(tokens).logits),
        "wrong logits": error <= 2 * usual + 1e-4,
        "too much memory": peak < original.get_memory_footprint(),
    }
    text = tokenizer.decode(model.generate(tokens, max_new_tokens=8, do_sample=False)[0, tokens.shape[1] :])
    verdict = ", ".join(fault for fault, passed in checks.items() if not passed) or "ok"
    print(f"{label:21} {size / 1e6:7.0f} {peak / 1e6:7.0f} {error:8.1e} {usual:8.1e}  {verdict}  {text!r}", flush=True)
    return all(checks.values())


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name or a folder")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    options = parser.parse_args()

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    original: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)
    print(f"The dense model takes {original.get_memory_footprint() / 1e6:.0f} MB.")
    print(f"{'format':21} file MB peak MB    error  PyTorch")
    passed = [
        check(original, tokenizer, options.device, label + " 2:4" * sparse, chosen | {"sparse": sparse})
        for sparse in (False, True)
        for label, chosen in FORMATS.items()
    ]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
