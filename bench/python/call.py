"""Wall time of eager calls, halftile's sparse linear against PyTorch's dense one."""

import argparse
import statistics
import time
from collections.abc import Callable

import halftile as ht
import torch
from halftile.torch import SparseLinear

ROUNDS = 9


def seconds(call: Callable[[], object], times: int, device: torch.device) -> float:
    """Per call, from the first call's start until the last has finished."""
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(times):
        call()
    wait()
    return (time.perf_counter() - start) / times


def report(jobs: dict[str, Callable[[], object]], calls: int, device: torch.device) -> list[float]:
    """Times them in turn, and prints and returns each one's median."""
    rounds = [[seconds(call, calls, device) * 1e6 for call in jobs.values()] for _ in range(ROUNDS)]
    columns = list(zip(*rounds, strict=True))
    for name, times in zip(jobs, columns, strict=True):
        print(f"  {name:13}{statistics.median(times):8.1f} us ({min(times):.1f} to {max(times):.1f})", flush=True)
    return [statistics.median(times) for times in columns]


@torch.no_grad()
def compare(tokens: int, rows: int, cols: int, calls: int, device: torch.device) -> None:
    dense = torch.nn.Linear(cols, rows, bias=False, device=device, dtype=torch.float16)
    weight = dense.weight.copy_(ht.prune(dense.weight)).detach()
    x = torch.randn(tokens, cols, device=device, dtype=torch.float16)
    sparse = ht.compress(weight)
    first = seconds(lambda: ht.linear(x, sparse), 1, device)
    print(f"{rows}x{cols}, {tokens} tokens: the first call after compress takes {first * 1e3:.2f} ms", flush=True)
    torch.testing.assert_close(ht.linear(x, sparse), dense(x), rtol=2**-8, atol=2**-8)

    layer = SparseLinear.from_dense(dense)
    jobs: dict[str, Callable[[], object]] = {
        "F.linear": lambda: torch.nn.functional.linear(x, weight),
        "ht.linear": lambda: ht.linear(x, sparse),
        "nn.Linear": lambda: dense(x),
        "SparseLinear": lambda: layer(x),
    }
    report(jobs, calls, device)


def compare_training(tokens: int, rows: int, cols: int, device: torch.device) -> None:
    """A frozen layer's forward and backward pass, and the expansion that the latter needs."""
    dense = torch.nn.Linear(cols, rows, bias=False, device=device, dtype=torch.bfloat16).requires_grad_(False)
    weight = dense.weight.copy_(ht.prune(dense.weight))
    layer, target = SparseLinear.from_dense(dense), torch.empty_like(weight)
    x = torch.randn(tokens, cols, device=device, dtype=torch.bfloat16, requires_grad=True)
    upstream = torch.randn(tokens, rows, device=device, dtype=torch.bfloat16)

    def step(module: torch.nn.Module) -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(module(x), x, upstream)

    torch.testing.assert_close(step(layer), step(dense))
    print(f"{rows}x{cols}, {tokens} tokens, forward and backward:", flush=True)
    report({"nn.Linear": lambda: step(dense), "SparseLinear": lambda: step(layer)}, 200, device)
    copy, expansion = report({"copy": lambda: target.copy_(weight), "to_dense": layer.weight.to_dense}, 200, device)
    share = (layer.weight.nbytes + weight.nbytes) / expansion / (2 * weight.nbytes / copy)
    print(f"  to_dense has {share:.0%} of the copy's bandwidth", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--calls", type=int, default=500, help="in each round")
    parser.add_argument("--backward", action="store_true", help="time a forward and a backward pass instead")
    parser.add_argument("shapes", nargs="*", default=["16x4096x4096", "1x1024x4096"], metavar="TOKENSxOUTxIN")
    options = parser.parse_args()
    for shape in options.shapes:
        tokens, rows, cols = map(int, shape.split("x"))
        if options.backward:
            compare_training(tokens, rows, cols, options.device)
        else:
            compare(tokens, rows, cols, options.calls, options.device)


if __name__ == "__main__":
    main()
