"""Inputs that have broken other libraries, at the sizes where they did."""

import halftile as ht
import numpy as np
import pytest
from arrays import assert_equal, integers, two_of_four


def test_the_bias_runs_along_the_outputs(place):
    weight, bias = ht.compress(place(two_of_four(1152, 896))), np.arange(1152)
    assert_equal(ht.linear(place(np.zeros((3, 896))), weight, place(bias)), np.tile(bias, (3, 1)))


@pytest.mark.parametrize(("tokens", "k"), [(24, 4), (40, 17), (56, 68), (72, 132)])
def test_ragged_k_and_odd_token_counts(place, tokens, k):
    x, weight = integers(tokens, k), two_of_four(64, k)
    assert_equal(ht.linear(place(x), ht.compress(place(weight))), x @ weight.T)


def test_leading_dimensions_that_are_not_contiguous(place):
    x, weight = integers(64, 20, 768), two_of_four(32, 768)
    assert_equal(ht.linear(place(x).swapaxes(0, 1), ht.compress(place(weight))), x.swapaxes(0, 1) @ weight.T)


def test_a_weight_of_more_than_2_to_the_31_elements():
    rows, cols = 65_600, 32_776
    line = integers(rows + cols - 1).astype(np.float32)
    weight = np.lib.stride_tricks.sliding_window_view(line, cols)  # Its rows overlap, so it takes no memory.
    x = np.zeros(cols, np.float32)
    x[[0, -1]] = 1, 3
    assert_equal(ht.linear(x, weight), line[:rows] + 3 * line[-rows:])


def test_rows_that_start_past_2_to_the_31_elements():
    stride = 2**31 + 8
    memory = np.zeros(stride + 8, np.float16)  # Only the pages that are touched take memory.
    weight = np.lib.stride_tricks.as_strided(memory, (2, 8), (2 * stride, 2))
    weight[:] = integers(2, 8)
    x = integers(3, 8)
    assert_equal(ht.linear(x.astype(np.float16), weight), x @ weight.T.astype(np.float64))


def test_a_bias_for_each_token_must_have_their_shape(place):
    x, weight, bias = integers(2, 3, 8), integers(5, 8), integers(2, 3, 1)
    assert_equal(ht.linear(place(x), place(weight), place(bias)), x @ weight.T + bias)
    assert_equal(ht.linear(place(x[None]), place(weight), place(bias)), x[None] @ weight.T + bias)
    with pytest.raises(ValueError, match=r"bias has the shape \(3, 2, 1\)"):
        ht.linear(place(x), place(weight), place(bias.reshape(3, 2, 1)))


def test_a_sparse_matrix_is_not_made_directly():
    with pytest.raises(TypeError, match="compress"):
        ht.SparseMatrix(np.eye(4))


def test_the_least_of_infinities(place):
    x = place(np.full(10, np.inf), "float32")
    assert_equal(ht.min(x), np.float32(np.inf))
    assert_equal(ht.argmin(x), np.int64(0))


@pytest.mark.parametrize("n", [769, 800, 1000, 1023])
def test_a_sum_has_its_tail(place, n):
    assert_equal(ht.sum(place(np.arange(1, n + 1), "float32")), np.float32(n * (n + 1) // 2))
