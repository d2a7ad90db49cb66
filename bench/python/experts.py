"""Times batches, experts and gates beside PyTorch, or beside our own single products.

Each row is checked against its baseline, and then both are timed in alternating rounds: on a GPU as graph replays.
"""

import argparse
import copy
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import halftile as ht
import torch

Call = Callable[[], Any]
Row = tuple[str, str, Call, Call]  # The work, the baseline's name, our call and the baseline

#: Experts, those chosen for each token, out and in.
EXPERTS = [(128, 8, 1536, 2048), (128, 8, 2048, 768), (8, 2, 14336, 4096)]
#: Experts, those chosen for each token, and the model's and an expert's width.
MIXTURES = [(128, 8, 2048, 768), (8, 2, 4096, 14336)]
BATCHES = [(32, 1024, 1024, 128), (256, 128, 128, 128), (8, 2048, 2048, 2048)]
PACKINGS: dict[str, Callable[[torch.Tensor], Any]] = {
    "bf16": lambda weight: weight,
    "2:4": lambda weight: ht.compress(ht.prune(weight)),
    "int4": lambda weight: ht.prepack(ht.quantize(weight, "int4", granularity=128)),
}
COMPRESSIONS: dict[str, Callable[[torch.nn.Module], object]] = {
    "2:4": lambda model: ht.torch.sparsify(model, prune=True),
    "int4": lambda model: ht.torch.quantize(model, "int4"),
}


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16).div_(shape[-1] ** 0.25)


def one_by_one(x: torch.Tensor, weights: list[Any], ends: list[int]) -> torch.Tensor:
    y = x.new_empty(len(x), weights[0].shape[0])
    for weight, begin, end in zip(weights, [0, *ends], ends, strict=False):
        if end > begin:
            ht.linear(x[begin:end], weight, out=y[begin:end])
    return y


def experts(arguments: argparse.Namespace) -> Iterator[Row]:
    for count, chosen, rows, cols in EXPERTS[: arguments.shapes]:
        dense = normal(count, rows, cols)
        for form, pack in PACKINGS.items():
            weights = pack(dense)
            values = weights if form == "bf16" or arguments.device == "cpu" else weights.to_dense()
            for tokens in arguments.tokens:
                routes = torch.rand(tokens, count).topk(chosen).indices.flatten()
                offsets = routes.bincount(minlength=count).cumsum(0).int()
                x = normal(tokens * chosen, cols)
                ours = functools.partial(ht.grouped_linear, x, weights, offsets)
                work = f"{count} {form} experts of {rows}x{cols}, {tokens} tokens"
                if arguments.device == "cpu":
                    yield (
                        work,
                        "linear on each",
                        ours,
                        functools.partial(one_by_one, x, list(weights), offsets.tolist()),
                    )
                else:
                    yield work, "_grouped_mm", ours, functools.partial(torch._grouped_mm, x, values.mT, offsets)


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
                yield work, "transformers", functools.partial(holder[0], *inputs), functools.partial(dense, *inputs)


def batches(arguments: argparse.Namespace) -> Iterator[Row]:
    for count, m, n, k in BATCHES[: arguments.shapes]:
        a, b = normal(count, m, k), normal(count, k, n)
        yield f"{count} of {m}x{n}x{k}", "bmm", functools.partial(ht.matmul, a, b), functools.partial(torch.bmm, a, b)


def in_two_products(x: torch.Tensor, gate: Any, up: Any) -> Any:
    return ht.linear(x, gate, activation="silu").mul_(ht.linear(x, up))


def gates(arguments: argparse.Namespace) -> Iterator[Row]:
    for form, pack in PACKINGS.items():
        gate, up = pack(normal(14336, 4096)), pack(normal(14336, 4096))
        for tokens in arguments.tokens:
            x = normal(tokens, 4096)
            ours, two = (functools.partial(call, x, gate, up) for call in (ht.gated_linear, in_two_products))
            yield f"{form} gate of 14336x4096, {tokens} tokens", "two products", ours, two


def replayable(call: Call, on_gpu: bool) -> Call:
    if not on_gpu:
        return call
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def seconds_of(call: Call, times: int, on_gpu: bool) -> float:
    start = time.perf_counter()
    for _ in range(times):
        call()
    if on_gpu:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / times


def main() -> None:
    works = {"experts": experts, "mixtures": mixtures, "batches": batches, "gates": gates}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--works", nargs="+", choices=works, default=list(works))
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 256, 4096])
    parser.add_argument("--shapes", type=int, default=3, help="how many shapes of experts and of batches")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.05, help="of each round")
    arguments = parser.parse_args()
    on_gpu = arguments.device != "cpu"
    if on_gpu:  # It slows every eager call, which only graph replays hide.
        torch.set_default_device(arguments.device)
    for name in arguments.works:
        for work, baseline, *calls in works[name](arguments):
            got, want = (call().float() for call in calls)
            if not (got - want).norm() < 0.02 * want.norm():
                raise SystemExit(f"{work}: the result differs from that of {baseline}")
            calls = [replayable(call, on_gpu) for call in calls]
            times = max(1, round(arguments.seconds / seconds_of(calls[0], 1, on_gpu)))
            rounds = [[seconds_of(call, times, on_gpu) for call in calls] for _ in range(arguments.rounds)]
            ours = statistics.median(first for first, _ in rounds)
            ratio = statistics.median(second / first for first, second in rounds)
            print(f"{work:50} {ours * 1e6:10.1f} µs {ratio:6.2f} times as fast as {baseline}", flush=True)


if __name__ == "__main__":
    main()
