"""Sum and argmax along either axis, halftile against PyTorch. A GPU is timed on graph replays."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import halftile as ht
import torch

ROUNDS = 7

Reduction = Callable[[torch.Tensor, int], object]


def sweep(reduction: Reduction, copies: list[torch.Tensor], axis: int) -> None:
    for x in copies:
        reduction(x, axis)


def recorded(calls: Callable[[], None], device: torch.device) -> Callable[[], None]:
    calls()
    if device.type == "cpu":
        return calls
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        calls()
    return graph.replay


def seconds(calls: Callable[[], None], device: torch.device) -> float:
    times = 1 if device.type == "cpu" else 10
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(times):
        calls()
    wait()
    return (time.perf_counter() - start) / times


def compare(rows: int, cols: int, device: torch.device) -> None:
    first = torch.randn(rows, cols, device=device)
    # Enough copies that each is read from memory, not from a cache.
    count = min(max((3e8 if device.type == "cpu" else 1e9) // first.nbytes, 1), 1024)
    copies = [first.clone() for _ in range(int(count))]
    pairs: dict[str, tuple[Reduction, Reduction]] = {"sum": (ht.sum, torch.sum), "argmax": (ht.argmax, torch.argmax)}
    for axis in (0, 1):
        for name, (ours, theirs) in pairs.items():
            torch.testing.assert_close(
                ours(first, axis), theirs(first, axis), rtol=0, atol=1e-5 * first.shape[axis] ** 0.5
            )
            jobs = [recorded(partial(sweep, one, copies, axis), device) for one in (ours, theirs)]
            rounds = [[seconds(calls, device) / count * 1e6 for calls in jobs] for _ in range(ROUNDS)]
            our_time, their_time = map(statistics.median, zip(*rounds, strict=True))
            work = f"{name} {rows}x{cols} axis {axis}"
            print(
                f"{work:28}{our_time:10.1f} us, PyTorch {their_time:10.1f} us {their_time / our_time:6.2f}x", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="OMP_NUM_THREADS sets the threads of both.")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("shapes", nargs="*", default=["4096x4096", "64x131072", "1048576x8"], metavar="ROWSxCOLS")
    options = parser.parse_args()
    for shape in options.shapes:
        rows, cols = map(int, shape.split("x"))
        compare(rows, cols, options.device)


if __name__ == "__main__":
    main()
