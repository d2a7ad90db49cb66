"""The speed-up of 2:4 f32 layers over PyTorch's dense ones, at the sizes of encoders, on one thread."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import halftile as ht
import torch

WEIGHTS = [(384, 384), (1536, 384), (3072, 768), (768, 3072)]
ROTATED_BYTES = 300e6
FLOPS_PER_ROUND = 3e9
ROUNDS = 15


def seconds(linear: Callable[..., Any], x: torch.Tensor, copies: Iterator[Any], calls: int) -> float:
    start = time.perf_counter()
    for weight in itertools.islice(copies, calls):
        linear(x, weight)
    return time.perf_counter() - start


def speed_up(outputs: int, inputs: int, tokens: int) -> float:
    weight, x = ht.prune(torch.randn(outputs, inputs) / inputs**0.5), torch.randn(tokens, inputs)
    torch.testing.assert_close(ht.linear(x, ht.compress(weight)), x @ weight.T, rtol=0, atol=1e-4)
    count = math.ceil(ROTATED_BYTES / weight.nbytes)
    dense = itertools.cycle([weight.clone() for _ in range(count)])
    sparse = itertools.cycle([ht.compress(weight) for _ in range(2 * count)])
    calls = math.ceil(FLOPS_PER_ROUND / (2 * outputs * inputs * tokens))
    return statistics.median(
        seconds(torch.nn.functional.linear, x, dense, calls) / seconds(ht.linear, x, sparse, calls)
        for _ in range(ROUNDS)
    )


def main() -> None:
    torch.set_num_threads(1)
    print("weights:", *(f"{outputs}x{inputs}" for outputs, inputs in WEIGHTS))
    for tokens in (200, 2048):
        ratios = [speed_up(*weight, tokens) for weight in WEIGHTS]
        print(
            f"{tokens} tokens:", *(f"{ratio:.2f}" for ratio in ratios), f"mean {statistics.geometric_mean(ratios):.2f}"
        )


if __name__ == "__main__":
    main()
