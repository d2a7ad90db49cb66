"""Test data. Small integers make every product exact, in any type and any order of additions."""

from dataclasses import dataclass

import ml_dtypes  # noqa: F401  Teaches NumPy the name bfloat16.
import numpy as np
import pytest
import torch

PLACES = [("numpy", "cpu"), ("torch", "cpu"), ("torch", "cuda:0"), ("cupy", "cuda:0")]


def integers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(np.float64)


def two_of_four(rows, cols, seed=0):
    ranks = np.random.default_rng(seed).random((rows, (cols + 3) // 4, 4)).argsort(-1)
    return integers(rows, cols, seed=seed) * (ranks < 2).reshape(rows, ranks.shape[1] * 4)[:, :cols]


def host(array):
    """Any framework's array, as float64 in NumPy."""
    if isinstance(array, torch.Tensor):
        return array.detach().cpu().double().numpy()
    return (array if isinstance(array, np.ndarray | np.generic) else array.get()).astype(np.float64)


def assert_equal(got, want):
    np.testing.assert_array_equal(host(got), host(want), strict=True)


@dataclass
class Place:
    framework: str
    device: str

    def __call__(self, values, dtype="float16"):
        values = np.asarray(values)
        if self.framework == "torch":
            return torch.from_numpy(values.copy()).to(getattr(torch, dtype)).to(self.device)
        if self.framework == "cupy":
            return pytest.importorskip("cupy").asarray(values.astype(dtype))
        return values.astype(dtype)

    def assert_holds(self, array, dtype="float16"):
        like = self([0], dtype)
        assert (type(array), array.dtype, array.device) == (type(like), like.dtype, like.device)
