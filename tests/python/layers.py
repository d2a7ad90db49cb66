"""One small sparse layer, and what it must compute."""

import torch
from arrays import assert_equal, integers, two_of_four
from halftile.torch import SparseLinear
from torch import nn

ROWS, COLS = 32, 66
WEIGHT, BIAS = two_of_four(ROWS, COLS), integers(ROWS)
X, ADDEND = integers(2, 3, COLS), integers(2, 3, ROWS)
PRODUCT = X @ WEIGHT.T + BIAS
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def tensor(values, device="cpu", dtype=torch.float16):
    return torch.tensor(values).to(device, dtype)


def make(device="cpu", dtype=torch.float16, activation=None):
    weight, bias = tensor(WEIGHT, device, dtype), nn.Parameter(tensor(BIAS, device, dtype))
    return SparseLinear.from_dense(weight, bias, activation=activation)


def check(layer, device="cpu", dtype=torch.float16):
    with torch.no_grad():
        y = layer(tensor(X, device, dtype))
    assert (y.dtype, y.device) == (dtype, torch.device(device))
    assert_equal(y, PRODUCT)
