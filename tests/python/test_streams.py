"""GPU calls follow the framework's current stream and allocator."""

import gc

import halftile as ht
import pytest
import torch
from arrays import Place, assert_equal, integers, two_of_four

# An odd K needs an aligned copy, and a long one is split: both take a workspace.
shapes = pytest.mark.parametrize(("tokens", "rows", "cols"), [(16, 256, 256), (5, 70, 67), (4, 128, 8192)])


@shapes
def test_torch_graph_sees_new_inputs(gpu, tokens, rows, cols):
    place, weight = Place("torch", gpu), two_of_four(rows, cols)
    x, sparse = place(integers(tokens, cols)), ht.compress(place(weight))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = ht.linear(x, sparse)
    for seed in (1, 2):
        x.copy_(place(integers(tokens, cols, seed=seed)))
        graph.replay()
        assert_equal(y, integers(tokens, cols, seed=seed) @ weight.T)


@shapes
def test_cupy_graph_sees_new_inputs(gpu, tokens, rows, cols):
    cupy = pytest.importorskip("cupy")
    place, weight = Place("cupy", gpu), two_of_four(rows, cols)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x, sparse = place(integers(tokens, cols)), ht.compress(place(weight))
        y = ht.linear(x, sparse)  # Leaves the workspace in CuPy's pool, which cannot grow during a capture.
        stream.begin_capture()
        ht.linear(x, sparse, out=y)
        graph = stream.end_capture()
        x.set(integers(tokens, cols, seed=1).astype("float16"))
        graph.launch(stream)
        stream.synchronize()
    assert_equal(y, integers(tokens, cols, seed=1) @ weight.T)


def test_a_call_waits_for_its_stream(gpu):
    x, weight = torch.zeros(16, 256, device=gpu).half(), torch.ones(64, 256, device=gpu).half()
    ht.linear(x.clone().fill_(2), weight)  # Loading a kernel may synchronise.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x.fill_(1)
        y = ht.linear(x, weight)
    torch.cuda.synchronize()
    assert (y == 256).all()


def test_all_memory_is_pytorchs(gpu):
    x, dense = torch.ones(64, 1023, device=gpu).half(), torch.zeros(512, 1023, device=gpu).half()
    gc.collect()
    start = torch.cuda.memory_allocated()
    weight = ht.compress(dense)
    assert torch.cuda.memory_allocated() - start == weight.nbytes
    torch.cuda.reset_peak_memory_stats()
    y = ht.linear(x, weight)
    assert torch.cuda.memory_allocated() - start == weight.nbytes + y.nbytes
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() >= x.nbytes  # Its aligned copy.
