"""The second-order solver, on matrices."""

import itertools

import pytest
import torch
from halftile.torch import _solver
from halftile.torch._quantized_linear import choose_scheme
from halftile.torch._solver import Request, Statistics, solve


def statistics_of(x, original=None):
    statistics = Statistics(x.shape[1], x.device)
    statistics.add(x, original)
    return statistics


def correlated(tokens, cols):
    return torch.randn(tokens, 8) @ torch.randn(8, cols) + torch.randn(tokens, cols) * torch.rand(cols)


def is_two_of_four(matrix):
    padded = torch.nn.functional.pad(matrix, (0, -matrix.shape[1] % 4))
    return bool(((padded != 0).view(len(matrix), -1, 4).sum(2) <= 2).all())


def slow_sweep(weight, hessian, prune, step):
    """One row in float64, with the inverse of the free columns' Hessian computed anew for each decision."""
    weight = weight.clone()

    def fix(start, columns, values):
        """The cost and the change of the free weights, if these of them are to have these values."""
        inverse = hessian[start:, start:].inverse()
        error = weight[start:][columns] - values
        pull = inverse[columns][:, columns].inverse() @ error
        return error @ pull, inverse[:, columns] @ pull

    pair = ()
    for j in range(len(weight)):
        if prune and j % 4 == 0:
            pair = min(itertools.combinations(range(4), 2), key=lambda pair: fix(j, list(pair), 0)[0])
            weight[j:] -= fix(j, list(pair), 0)[1]
        if step:
            weight[j:] -= fix(j, [0], 0 if j % 4 in pair else (weight[j] / step).round().clamp(-8, 7) * step)[1]
    return weight


@pytest.mark.parametrize(("prune", "step"), [(True, None), (False, 0.5), (True, 0.5)])
def test_the_sweep_takes_the_optimal_step_at_each_column(monkeypatch, prune, step):
    monkeypatch.setattr(_solver, "_CHUNK", 8)
    x, weight = correlated(100, 20).double(), torch.randn(5, 20)
    hessian = x.T @ x
    factor = torch.linalg.cholesky(hessian.inverse(), upper=True).float()
    grid = step and (torch.full((20, 5), step), "int4")
    latent, kept = _solver.sweep(weight.T.contiguous(), factor, prune, None, grid)
    got = (latent / step).round().clamp(-8, 7) * step if step else latent
    want = torch.stack([slow_sweep(row, hessian, prune, step) for row in weight.double()])
    torch.testing.assert_close((got * kept if prune else got).T, want.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("prune", [False, True])
def test_the_sweep_never_reads_a_value_on_the_host(prune):
    """A tensor on the meta device has none to read."""
    columns, factor = torch.empty(8, 3, device="meta"), torch.empty(8, 8, device="meta")
    wanted = torch.empty_like(columns, dtype=torch.bool)
    assert _solver.sweep(columns, factor, prune, wanted, (torch.empty_like(columns), "fp8"))[0].is_meta


@pytest.mark.parametrize("cols", [1, 3, 66])
@pytest.mark.parametrize("weights", [None, "int4"])
@pytest.mark.parametrize("inputs", ["zeros", "one token", "equal columns", "half dead", "huge and tiny"])
def test_any_hessian_gives_a_weight_near_the_original(inputs, weights, cols):
    x = {
        "zeros": torch.zeros(9, cols),
        "one token": torch.randn(1, cols),
        "equal columns": torch.randn(5000, 1).expand(-1, cols),
        "half dead": torch.randn(200, cols) * (torch.arange(cols) % 8 < 3),
        "huge and tiny": torch.randn(200, cols) * torch.logspace(-12, 12, cols),
    }[inputs]
    weight, scheme = torch.randn(40, cols), weights and choose_scheme(weights, 32, cols, torch.float32)
    statistics = statistics_of(x)
    values = solve([Request(weight, scheme, True)], statistics)[0].values()
    assert is_two_of_four(values)
    assert _solver.distance(values, weight) < 1.5
    assert statistics.error(values, weight) < 0.6


def test_a_dead_input_keeps_its_weights_for_other_text():
    x, weight = correlated(500, 32), torch.randn(16, 32)
    x[:, 5] = 0
    values = solve([Request(weight, choose_scheme("int8", None, 32, torch.float32), False)], statistics_of(x))[
        0
    ].values()
    torch.testing.assert_close(values[:, 5], weight[:, 5], atol=weight.abs().max() / 250, rtol=0)


def test_layers_that_are_solved_together_come_out_as_they_do_alone():
    statistics, scheme = statistics_of(correlated(300, 64)), choose_scheme("int4", 32, 64, torch.float32)
    requests = [Request(torch.randn(rows, 64), scheme, prune) for rows, prune in ((16, True), (32, False), (16, True))]
    for request, together in zip(requests, solve(requests, statistics), strict=True):
        torch.testing.assert_close(together.values(), solve([request], statistics)[0].values())


def test_a_layer_makes_up_for_what_earlier_ones_did_to_its_input():
    original, weight = torch.randn(4000, 16), torch.randn(8, 16)
    request = Request(weight, choose_scheme("int8", None, 16, torch.float32), False)
    values = solve([request], statistics_of(0.8 * original, original))[0].values()
    assert _solver.distance(0.8 * values, weight) < 0.07  # Otherwise 0.2.


def test_rows_that_are_other_tokens_are_not_compared():
    x = torch.randn(50, 64)
    assert not statistics_of(x, x.roll(1, 0)).drift.any()
