"""Times batches, experts and gates beside PyTorch, or beside our own single products.

Each row is checked against its baselines, and then all are timed in alternating rounds: on a GPU as graph replays with
cold weights. There int4 experts also meet Humming, if it is installed (pip install humming-kernels).
"""

import argparse
import copy
import importlib.util
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import halftile as ht
import torch
from quantized import GROUP, OURS, ROTATED_BYTES, humming_int4, read_rate, time_in_turns

Call = Callable[[], Any]


class Row(NamedTuple):
    work: str
    #: Ours and each baseline's, one for each copy of the weights. The first ones give the same result.
    calls: Mapping[str, Sequence[Call]]
    read_bytes: float = 0


#: Experts, those chosen for each token, out and in.
EXPERTS = [(128, 8, 1536, 2048), (128, 8, 2048, 768), (8, 2, 14336, 4096)]
#: Experts, those chosen for each token, and the model's and an expert's width.
MIXTURES = [(128, 8, 2048, 768), (8, 2, 4096, 14336)]
#: Out and in: of Llama 3 8B, of Llama 3.2 1B, and of DeepSeek-V3's shared expert.
GATES = [(14336, 4096), (8192, 2048), (2048, 7168)]
BATCHES = [(32, 1024, 1024, 128), (256, 128, 128, 128), (8, 2048, 2048, 2048)]
PACKINGS: dict[str, Callable[[torch.Tensor], Any]] = {
    "bf16": torch.clone,
    "2:4": lambda weight: ht.compress(ht.prune(weight)),
    "int4": lambda weight: ht.prepack(ht.quantize(weight, "int4", granularity=GROUP)),
}
COMPRESSIONS: dict[str, Callable[[torch.nn.Module], object]] = {
    "2:4": lambda model: ht.torch.sparsify(model, prune=True),
    "int4": lambda model: ht.torch.quantize(model, "int4"),
}


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16).div_(shape[-1] ** 0.25)


def rotation(make: Callable[[], Any], nbytes: int, arguments: argparse.Namespace) -> list[Any]:
    """On a GPU, enough weights that none stays in L2."""
    return [make() for _ in range(1 if arguments.device == "cpu" else math.ceil(ROTATED_BYTES / nbytes))]


def one_by_one(x: torch.Tensor, weights: list[Any], ends: list[int]) -> torch.Tensor:
    y = x.new_empty(len(x), weights[0].shape[0])
    for weight, begin, end in zip(weights, [0, *ends], ends, strict=False):
        if end > begin:
            ht.linear(x[begin:end], weight, out=y[begin:end])
    return y


def humming_experts(dense: torch.Tensor) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """It takes the groups' starts and the last one's end."""
    layer = humming_int4(ht.quantize(dense, "int4", granularity=GROUP))
    return lambda x, bounds: layer(x, expert_layout=bounds, compute_config='{"gemm_type": "grouped_contiguous"}')


def experts(arguments: argparse.Namespace) -> Iterator[Row]:
    for (count, chosen, rows, cols), form in itertools.product(EXPERTS[: arguments.shapes], arguments.formats):
        dense = normal(count, rows, cols)
        nbytes = PACKINGS[form](dense).nbytes
        stacks = rotation(partial(PACKINGS[form], dense), nbytes, arguments)
        values = rotation(dense.clone if form == "bf16" else stacks[0].to_dense, dense.nbytes, arguments)
        has_humming = form == "int4" and arguments.device != "cpu" and importlib.util.find_spec("humming")
        hummings = rotation(partial(humming_experts, dense), nbytes, arguments) if has_humming else []
        for tokens in arguments.tokens:
            # Few tokens read few experts, so it takes several routings to pass through L2.
            routings = len(stacks) * (1 if arguments.device == "cpu" else math.ceil(8 / tokens))
            routes = [torch.rand(tokens, count).topk(chosen).indices.flatten() for _ in range(routings)]
            offsets = [route.bincount(minlength=count).cumsum(0).int() for route in routes]
            x = normal(tokens * chosen, cols)
            calls = {OURS: [partial(ht.grouped_linear, x, *pair) for pair in zip(itertools.cycle(stacks), offsets)]}
            if arguments.device == "cpu":
                calls["linear on each"] = [partial(one_by_one, x, list(stacks[0]), offsets[0].tolist())]
            else:
                calls["_grouped_mm"] = [
                    partial(torch._grouped_mm, x, weights.mT, ends)
                    for weights, ends in zip(itertools.cycle(values), offsets)
                ]
            if hummings:
                calls["Humming"] = [
                    partial(layer, x, torch.nn.functional.pad(ends, (1, 0)))
                    for layer, ends in zip(itertools.cycle(hummings), offsets)
                ]
            active = statistics.mean(len(route.unique()) for route in routes)
            yield Row(f"{count} {form} experts of {rows}x{cols}, {tokens} tokens", calls, active * nbytes / count)


def mixtures(arguments: argparse.Namespace) -> Iterator[Row]:
    """A model's whole module of experts, from its router's choices to its output."""
    import transformers
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

    for count, chosen, hidden, inner in MIXTURES[: arguments.shapes]:
        config = transformers.Qwen3MoeConfig(num_experts=count, hidden_size=hidden, moe_intermediate_size=inner)
        config._experts_implementation = "grouped_mm"
        with torch.device("meta"):
            dense = Qwen3MoeExperts(config)
        for form, compress in COMPRESSIONS.items():
            values = {
                name: normal(*weight.shape).div_(weight.shape[-1] ** 0.25) for name, weight in dense.named_parameters()
            }
            dense.load_state_dict(values, assign=True)
            holder = torch.nn.Sequential(copy.deepcopy(dense.requires_grad_(False)))
            compress(holder)
            dense.load_state_dict(holder[0].state_dict())
            for tokens in arguments.tokens:
                shares, choices = torch.rand(tokens, count, dtype=torch.bfloat16).topk(chosen)
                inputs = normal(tokens, hidden), choices, shares
                work = f"mixture of {count} {form} {inner}x{hidden}, {tokens} tokens"
                yield Row(work, {OURS: [partial(holder[0], *inputs)], "transformers": [partial(dense, *inputs)]})


def batches(arguments: argparse.Namespace) -> Iterator[Row]:
    for count, m, n, k in BATCHES[: arguments.shapes]:
        nbytes = 2 * count * (m + n) * k
        lefts = rotation(partial(normal, count, m, k), nbytes, arguments)
        pairs = [(left, normal(count, k, n)) for left in lefts]
        products: dict[str, Callable[..., Any]] = {OURS: ht.matmul, "bmm": torch.bmm}
        calls = {name: [partial(product, *pair) for pair in pairs] for name, product in products.items()}
        yield Row(f"{count} of {m}x{n}x{k}", calls, nbytes)


def in_two_products(x: torch.Tensor, gate: Any, up: Any) -> Any:
    if x.is_cpu:
        return ht.linear(x, gate, activation="silu").mul_(ht.linear(x, up))
    from halftile.torch._graphs._kernels import apply_gate

    return apply_gate(ht.linear(x, gate), ht.linear(x, up), "silu")


def gates(arguments: argparse.Namespace) -> Iterator[Row]:
    for (rows, cols), form in itertools.product(GATES[: arguments.shapes], arguments.formats):
        make_gate, make_up = (partial(PACKINGS[form], normal(rows, cols)) for _ in range(2))
        nbytes = 2 * make_gate().nbytes
        pairs = [(gate, make_up()) for gate in rotation(make_gate, nbytes, arguments)]
        for tokens in arguments.tokens:
            x, layers = normal(tokens, cols), {OURS: ht.gated_linear, "two products": in_two_products}
            calls = {name: [partial(layer, x, *pair) for pair in pairs] for name, layer in layers.items()}
            yield Row(f"{form} gate of {rows}x{cols}, {tokens} tokens", calls, nbytes)


def replayable(calls: Sequence[Call], on_gpu: bool) -> Call:
    """Makes each of the calls once, and returns at once on a GPU."""

    def run() -> None:
        for call in calls:
            call()

    if not on_gpu:
        return run
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def compare(row: Row, arguments: argparse.Namespace) -> str:
    on_gpu = arguments.device != "cpu"
    results = {name: calls[0]().float() for name, calls in row.calls.items()}
    for name, want in results.items():
        if not (results[OURS] - want).norm() < 0.02 * want.norm():
            raise SystemExit(f"{row.work}: the result differs from that of {name}")
    replays = {name: replayable(calls, on_gpu) for name, calls in row.calls.items()}
    for replay in replays.values():
        replay()  # The first replay uploads the graph.
    rounds = time_in_turns(replays, arguments.rounds, arguments.seconds)
    times = {name: [each / len(row.calls[name]) for each in rounds[name]] for name in rounds}
    ours = times.pop(OURS)
    parts = [f"{row.work:46} {1e6 * statistics.median(ours):8.1f} µs ({1e6 * min(ours):.1f} to {1e6 * max(ours):.1f})"]
    for name, theirs in times.items():
        parts.append(f"{statistics.median(b / a for a, b in zip(ours, theirs, strict=True)):.2f} times {name}")
    return ", ".join(parts)


def main() -> None:
    works = {"experts": experts, "mixtures": mixtures, "batches": batches, "gates": gates}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--works", nargs="+", choices=works, default=list(works))
    parser.add_argument("--formats", nargs="+", choices=PACKINGS, default=list(PACKINGS), help="of experts and gates")
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 256, 4096])
    parser.add_argument("--shapes", type=int, default=3, help="how many shapes of each work")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.25, help="of each round")
    arguments = parser.parse_args()
    rate = None
    if arguments.device != "cpu":  # It slows every eager call, which only graph replays hide.
        torch.set_default_device(arguments.device)
        rate = read_rate()
    for name in arguments.works:
        for row in works[name](arguments):
            read = f"; bare read {1e6 * row.read_bytes / rate:.1f} µs" if rate and row.read_bytes else ""
            print(compare(row, arguments) + read, flush=True)


if __name__ == "__main__":
    main()
