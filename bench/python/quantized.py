"""Quantised layers beside their peers on an NVIDIA GPU, by replays of CUDA graphs with cold weights.

int4, in groups of 128, meets Humming (pip install humming-kernels) and PyTorch's `_weight_int4pack_mm`. fp8 x fp8 meets
Humming and `torch._scaled_mm`, with the input quantised beforehand for all. Each result is checked before it is timed.
"""

import argparse
import importlib
import json
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import halftile as ht
import torch
from halftile.torch import QuantizedLinear
from torch import Tensor

#: A product with one copy of a weight. It takes a tensor for int4, and a Quantized for fp8.
Layer = Callable[[Any], Tensor]
Replay = Callable[[], object]
Maker = Callable[[ht.Quantized, argparse.Namespace], Layer]

OURS, GROUP = "halftile", 128
FORMATS: dict[str, tuple[Any, Any]] = {"int4": ("int4", GROUP), "fp8": ("fp8", "row"), "fp8-tensor": ("fp8", "tensor")}
ROTATED_BYTES = 2**30
TRIAL_SECONDS = 120
MOST_TOKENS = {"_weight_int4pack_mm": 64}  # Its time grows with each token.


def our_int4(weight: ht.Quantized, options: argparse.Namespace) -> Layer:
    return QuantizedLinear.from_quantized(weight)


def humming_layer(weight: ht.Quantized, words: Tensor, **configs: Any) -> Any:
    kind = importlib.import_module("humming.layer").HummingLayer
    *stack, rows, cols = weight.codes.shape
    experts = stack[0] if stack else None
    layer = kind(shape_n=rows, shape_k=cols, num_experts=experts, torch_dtype=torch.bfloat16, **configs).cuda()
    layer.load_from_tensors({"weight": words.view(torch.int32), "weight_scale": weight.scales})
    layer.transform()
    return layer


def humming_int4(weight: ht.Quantized, options: argparse.Namespace | None = None) -> Any:
    nibbles = (weight.codes + 8).to(torch.uint8)
    config = {"dtype": "int4", "group_size": GROUP}
    return humming_layer(weight, nibbles[..., ::2] | nibbles[..., 1::2] << 4, weight_config=config)


def humming_fp8(weight: ht.Quantized, options: argparse.Namespace) -> Layer:
    config = {"dtype": "float8e4m3"}
    layer = humming_layer(weight, weight.codes, weight_config={**config}, input_config={**config})
    return lambda x: layer(x.codes, input_scale=x.scales)


def int4pack(weight: ht.Quantized, options: argparse.Namespace) -> Layer:
    nibbles = (weight.codes + 8).to(torch.uint8)
    packed = torch._convert_weight_to_int4pack(nibbles[:, ::2] << 4 | nibbles[:, 1::2], 8)
    scales_and_offsets = torch.stack([weight.scales.T, torch.zeros_like(weight.scales.T)], -1).contiguous()
    return lambda x: torch._weight_int4pack_mm(x, packed, GROUP, scales_and_offsets)


def our_fp8(weight: ht.Quantized, options: argparse.Namespace) -> Layer:
    packed = ht.prepack(weight)
    return lambda x: ht.linear(x, packed, fast_accumulation=options.fast_accumulation)


def scaled_mm(weight: ht.Quantized, options: argparse.Namespace) -> Layer:
    codes, scales, fast = weight.codes.clone().T, weight.scales.clone().view(1, -1), options.fast_accumulation
    return lambda x: torch._scaled_mm(x.codes, codes, x.scales, scales, out_dtype=torch.bfloat16, use_fast_accum=fast)


MAKERS: dict[str, dict[str, Maker]] = {
    "int4": {OURS: our_int4, "Humming": humming_int4, "_weight_int4pack_mm": int4pack},
    "fp8": {OURS: our_fp8, "Humming": humming_fp8, "_scaled_mm": scaled_mm},
}


def normal(rows: int, cols: int) -> Tensor:
    return torch.randn(rows, cols, device="cuda", dtype=torch.bfloat16)


def make_weight(form: str, shape: str) -> ht.Quantized:
    rows, cols = map(int, shape.split("x"))
    return ht.quantize(normal(rows, cols) / 50, FORMATS[form][0], granularity=FORMATS[form][1])


def make_input(weight: ht.Quantized, tokens: int) -> tuple[Any, Tensor]:
    """Also gives the right result."""
    x: Any = normal(tokens, weight.shape[1])
    if weight.dtype == "fp8":
        x = ht.quantize(x, "fp8", granularity=weight.granularity)
    values = x.dequantize(torch.float32) if weight.dtype == "fp8" else x.float()
    return x, values @ weight.dequantize(torch.float32).T


def capture(layers: list[Layer], x: Any, want: Tensor) -> torch.cuda.CUDAGraph:
    """One product with each copy of the weight. Raises unless a replay gives the right result."""
    for layer in layers:
        layer(x)  # A peer may compile.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for layer in layers:
            y = layer(x)
    y.fill_(math.nan)
    graph.replay()
    # Rounding the weights and partial sums to bfloat16 leaves errors of a few thousandths of a typical result.
    torch.testing.assert_close(y.float(), want, rtol=2**-7, atol=2**-5 * want.square().mean().sqrt().item())
    return graph


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def seconds(replay: Replay, replays: int) -> float:
    """Of one replay."""
    synchronize()
    start = time.perf_counter()
    for _ in range(replays):
        replay()
    synchronize()
    return (time.perf_counter() - start) / replays


def time_in_turns(graphs: dict[str, Replay], rounds: int, length: float) -> dict[str, list[float]]:
    """Large products are limited by power, so the rounds are long and the order alternates."""
    replays = {name: math.ceil(length / seconds(graph, 3)) for name, graph in graphs.items()}
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for index in range(rounds):
        for name in list(graphs)[:: -1 if index % 2 else 1]:
            times[name].append(seconds(graphs[name], replays[name]))
    return times


def read_rate() -> float:
    """Bytes a second of a bare read."""
    data, graph = torch.randn(ROTATED_BYTES // 4, device="cuda"), torch.cuda.CUDAGraph()
    data.sum()
    with torch.cuda.graph(graph):
        data.sum()
    return data.nbytes / seconds(graph.replay, 200)


def attempt(name: str, action: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return action(*arguments)
    except Exception as error:
        print(f"{name} failed: {type(error).__name__}: {error}", flush=True)
        return None


def copies(maker: Maker, weight: ht.Quantized, options: argparse.Namespace, count: int) -> list[Layer]:
    return [maker(weight, options) for _ in range(count)]


@torch.no_grad()
def compare(form: str, shape: str, names: list[str], rate: float, options: argparse.Namespace) -> list[dict[str, Any]]:
    weight = make_weight(form, shape)
    nbytes = ht.prepack(weight).nbytes
    count, makers, records = math.ceil(ROTATED_BYTES / nbytes), MAKERS[weight.dtype], []
    layers = {name: attempt(name, copies, makers[name], weight, options, count) for name in names}
    for tokens in options.tokens:
        x, want = make_input(weight, tokens)
        ready = [name for name in names if layers[name] and tokens <= MOST_TOKENS.get(name, tokens)]
        graphs = {name: graph.replay for name in ready if (graph := attempt(name, capture, layers[name], x, want))}
        rounds = time_in_turns(graphs, options.rounds, options.seconds)
        times = {name: [1e6 * each / count for each in rounds[name]] for name in rounds}
        medians = {name: statistics.median(times[name]) for name in times}
        parts = [f"{name} {medians[name]:.1f} ({min(times[name]):.1f} to {max(times[name]):.1f})" for name in times]
        if OURS in medians and len(medians) > 1:
            best = min(median for name, median in medians.items() if name != OURS)
            parts.append(f"{best / medians[OURS]:.2f}x the best peer")
        print(f"{form} {shape}, {tokens} tokens: {', '.join(parts)}; bare read {1e6 * nbytes / rate:.1f}", flush=True)
        records.append({"format": form, "shape": shape, "tokens": tokens, "microseconds": times})
    return records


@torch.no_grad()
def trial(form: str, name: str, shape: str, options: argparse.Namespace) -> None:
    weight = make_weight(form, shape)
    capture([MAKERS[weight.dtype][name](weight, options)], *make_input(weight, options.tokens[0]))


def find_working(options: argparse.Namespace) -> dict[str, list[str]]:
    """Each first runs in a process of its own, as a fault on the GPU or a failed capture would spoil this one.

    Humming compiles for each shape, so it has a process for each, and they fill its cache side by side.
    """
    spawn = multiprocessing.get_context("spawn")
    working = {form: list(MAKERS[FORMATS[form][0]]) for form in options.formats}
    if "fp8-tensor" in working:
        working["fp8-tensor"].remove("Humming")  # Its layer here is set up for a scale in each row.
    processes = {
        (form, name, shape): spawn.Process(target=trial, args=(form, name, shape, options))
        for form, names in working.items()
        for name in names
        for shape in (options.shapes if name == "Humming" else options.shapes[:1])
    }
    for process in processes.values():
        process.start()
    deadline = time.monotonic() + TRIAL_SECONDS
    for (form, name, _), process in processes.items():
        process.join(max(deadline - time.monotonic(), 0))
        if process.exitcode != 0 and name in working[form]:
            print(f"{name} failed its trial in {form}, so it is left out", flush=True)
            working[form].remove(name)
        process.kill()
    return working


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--shapes", nargs="+", default=["4096x4096", "14336x4096", "4096x14336"], metavar="OUTxIN")
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 4, 16, 64, 256, 1024, 4096])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.25, help="of each round")
    parser.add_argument("--fast-accumulation", action="store_true", help="for both sides of fp8")
    parser.add_argument("--json", type=Path, help="receives the time of each round")
    options = parser.parse_args()
    working, rate = find_working(options), read_rate()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; median microseconds", flush=True)
    records = []
    for form in options.formats:
        for shape in options.shapes:
            records += compare(form, shape, working[form], rate, options)
            if options.json:
                options.json.write_text(json.dumps(records, indent=1))
    if not all(OURS in record["microseconds"] for record in records):
        raise SystemExit(f"{OURS} failed")


if __name__ == "__main__":
    main()
