import copy
import itertools
import pickle

import halftile as ht
import numpy as np
import pytest
import torch
from arrays import assert_equal, host, integers, two_of_four


def test_prune_keeps_the_two_most_important(place):
    weight = place([[1, -4, 3, 2, 5, 5, 5]])
    pruned = ht.prune(weight)
    place.assert_holds(pruned)
    assert_equal(pruned, np.array([[0, -4, 3, 0, 5, 5, 0]]))
    assert_equal(ht.prune(weight, place([[9, 0, 0, 9, 0, 1, 2]], "float32")), np.array([[1, 0, 0, 2, 0, 5, 5]]))
    assert_equal(weight, np.array([[1, -4, 3, 2, 5, 5, 5]]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (5, 17), (70, 132)])
def test_compress_round_trip(place, dtype, shape):
    dense = place(two_of_four(*shape), dtype)
    sparse = ht.compress(dense)
    assert (sparse.shape, sparse.dtype, sparse.device) == (shape, dense.dtype, place.device)
    for twin in (sparse, pickle.loads(pickle.dumps(sparse)), copy.deepcopy(sparse)):
        place.assert_holds(twin.to_dense(), dtype)
        assert_equal(twin.to_dense(), dense)


def test_underfull_groups_and_negative_zero(place):
    masks = [mask for mask in itertools.product([0, 1], repeat=4) if sum(mask) <= 2]
    dense = np.where(masks, [1, 2, 3, 5], -0.0)
    assert_equal(ht.linear(place(np.ones(4)), ht.compress(place(dense))), dense.sum(1))


def test_packed_size(place):
    assert ht.compress(place(np.zeros((128, 256)))).nbytes == 128 * 256 * 2 * 9 // 16


def test_an_unpruned_group_is_named(place):
    dense = two_of_four(8, 16)
    dense[5, 8:11] = 1
    with pytest.raises(ValueError, match="row 5, columns 8 to 11"):
        ht.compress(place(dense))


def test_compress_takes_matrices_and_stacks_only():
    with pytest.raises(ValueError, match="must be a matrix"):
        ht.compress(np.zeros((2, 2, 4, 4), np.float16))
    with pytest.raises(ValueError, match="requires a gradient"):
        ht.compress(torch.zeros(4, 4, requires_grad=True))


def test_to_every_device_and_back(place):
    dense = two_of_four(20, 37)
    sparse = ht.compress(place(dense))
    assert sparse.to(place.device) is sparse
    for device in set(ht.devices()) - {"emulator:ascend"}:
        moved = sparse.to(device)
        assert moved.device == device
        assert_equal(moved.to_dense(), dense)
        assert_equal(pickle.loads(pickle.dumps(moved)).to(torch.device("cpu")).to_dense(), dense)


def test_a_matrix_serves_any_framework():
    x, weight = integers(3, 16), two_of_four(5, 16)
    got = ht.linear(torch.tensor(x).half(), ht.compress(weight.astype(np.float16)))
    assert isinstance(got, torch.Tensor)
    assert (host(got) == x @ weight.T).all()
