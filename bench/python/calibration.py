"""Times calibration on a few blocks of Llama 3 8B's shape, with random weights, and scales that to all 32."""

import argparse
import time
from typing import Any

import torch
import transformers
from halftile.torch import quantize

SHAPES = {
    "8b": {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "vocab_size": 128256},
    "tiny": {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 8, "vocab_size": 1000},
}
ALL_BLOCKS = 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="8b")
    parser.add_argument("--blocks", type=int, default=3)
    parser.add_argument("--sequences", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=2048, help="in a sequence")
    parser.add_argument("--weights", choices=["int4", "int8", "fp8"], default="int4")
    parser.add_argument("--sparse", type=float, nargs="?", const=1.0, default=0.0, help="the share to prune")
    parser.add_argument("--refine", type=int, default=0, help="steps for each block")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--on-host", action="store_true", help="the model waits on the host")
    options = parser.parse_args()

    shape: dict[str, Any] = SHAPES[options.shape]
    config = transformers.LlamaConfig(**shape, num_hidden_layers=options.blocks, num_key_value_heads=8)
    with options.device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to("cpu" if options.on_host else options.device)
    batches = list(torch.randint(config.vocab_size, (options.sequences, 1, options.tokens)))
    on_gpu = options.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(options.device)

    start = time.perf_counter()
    report = quantize(
        model, options.weights, sparse=options.sparse, calibration=batches, refine=options.refine, device=options.device
    )
    if on_gpu:
        torch.cuda.synchronize(options.device)
    seconds = (time.perf_counter() - start) / options.blocks
    print(f"{len(report.swapped)} layers, with errors of {min(report.errors.values()):.1%} or more")
    print(f"{seconds:.1f} s for each block, so {seconds * ALL_BLOCKS / 60:.1f} minutes for {ALL_BLOCKS}")
    if on_gpu:
        peak = torch.cuda.max_memory_allocated(options.device)
        print(f"{peak / 1e9:.1f} GB at most on the {torch.cuda.get_device_name(options.device)}")


if __name__ == "__main__":
    main()
