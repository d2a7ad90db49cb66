import datetime
import gc
from types import SimpleNamespace

import codes
import manual
import pytest
import torch
import torch.distributed as dist
from arrays import Place, assert_equal, integers, two_of_four
from codes import Form
from halftile.torch import Activations, ColumnParallelLinear, QuantizedLinear, RowParallelLinear, SparseLinear
from torch import nn


def make(rows, cols, activation=None):
    weight, bias = torch.tensor(two_of_four(rows, cols)).float(), torch.tensor(integers(rows)).float()
    return SparseLinear.from_dense(weight, nn.Parameter(bias), activation=activation)


def outputs(layer, *shapes):
    """The result, and the gradient of each input."""
    inputs = [torch.tensor(integers(*shape)).float().requires_grad_() for shape in shapes]
    y = layer(*inputs)
    y.backward(torch.tensor(integers(*y.shape, seed=1)).float())
    return [y, *(tensor.grad for tensor in inputs)]


def assert_same(split, whole, *shapes):
    for got, want in zip(outputs(split, *shapes), outputs(whole, *shapes), strict=True):
        assert_equal(got, want)


def check_data_parallel(rank):
    for bias in (False, True):  # Alone in its type, the weight is sent in place. With the bias, it is copied first.
        weight = torch.tensor(two_of_four(8, 16, seed=rank)).half()
        layer = SparseLinear.from_dense(weight, nn.Parameter(torch.zeros(8).half()) if bias else None)
        model = nn.parallel.DistributedDataParallel(nn.ModuleList([layer, nn.Linear(1, 1)]))
        assert_equal(layer.weight, two_of_four(8, 16, seed=0))
        assert not model.modules_buffers  # These are sent at every step.
    with pytest.raises(RuntimeError, match="frozen"):
        dist.all_reduce(layer.weight)


def make_quantized(form, rows, cols, sparse=False, **options):
    weight, _ = codes.make(Place("torch", "cpu"), form, rows, cols, sparse)
    return QuantizedLinear.from_quantized(weight, torch.tensor(integers(rows)).float(), activation="relu", **options)


def check_quantized():
    fixed = Activations("int8", scale=0.5, zero_point=3)
    cases = [(form, None) for form in codes.WEIGHTS] + [(Form("int8"), fixed)]
    for index, (form, activations) in enumerate(cases):
        for rows, cols in [(256, 256), (140, 165), (3, 3)]:  # Cut between blocks, inside one, and at an end.
            shapes, sparse = ((5, cols), (5, rows)), index % 2 == 1
            whole = make_quantized(form, rows, cols, sparse, activations=activations)
            for split in (ColumnParallelLinear(whole), RowParallelLinear(whole)):
                assert_same(split, whole, *shapes)
                assert (split.local.to_quantized().granularity, split.local.activations) == (
                    form.granularity,
                    whole.activations,
                )
                assert rows != 256 or split.local.weight.numel() == rows * cols // 2

    up, down = make_quantized(Form("fp8", (128, 128)), 164, 16), make_quantized(Form("int4", 32, True), 16, 164)
    pair = nn.Sequential(ColumnParallelLinear(up, gather_output=False), RowParallelLinear(down, input_is_parallel=True))
    assert_same(pair, nn.Sequential(up, down), (3, 16))

    # Each process scales its own slice of a token, and so keeps what one scale for the token would round away.
    whole = QuantizedLinear.from_dense(torch.tensor([[0, 0, 0, 0, 0, 127.0, 0, 0]]), weights="int8", activations="int8")
    x = torch.tensor([[127.0 * 1024, 0, 0, 0, 127, 3, 0, 0]])
    assert (whole(x).item(), ColumnParallelLinear(whole)(x).item(), RowParallelLinear(whole)(x).item()) == (0, 0, 381)

    layer = make_quantized(Form("int4", 32), 8, 64)
    nn.parallel.DistributedDataParallel(nn.ModuleList([layer, nn.Linear(1, 1)]))
    assert_equal(layer.to_quantized().codes, integers(8, 64))


def work(rank, store):
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2, timeout=timeout)
    for rows, cols in [(32, 64), (21, 37), (3, 3)]:  # Even, uneven, and nothing for one process.
        shapes = (2, 5, cols), (2, 5, rows)
        whole = make(rows, cols, "relu")
        column = ColumnParallelLinear(whole)
        assert_same(column, whole, *shapes)
        assert_equal(column.local.bias.grad, whole.bias.grad[column._share])
        whole = make(rows, cols, "relu")
        row = RowParallelLinear(whole)
        assert_same(row, whole, *shapes)
        assert_equal(row.bias.grad, whole.bias.grad)
        with pytest.raises(ValueError, match="the input must have the shape"):
            row(torch.ones(cols + 1))

    up, down = make(44, 16, "relu"), make(16, 44)
    pair = nn.Sequential(ColumnParallelLinear(up, gather_output=False), RowParallelLinear(down, input_is_parallel=True))
    assert pair[0].local.out_features == pair[1].local.in_features == [20, 24][rank]
    assert_same(pair, nn.Sequential(up, down), (3, 16))

    cancelling = RowParallelLinear(SparseLinear.from_dense(torch.tensor([[300, 0, 0, 0, -300, 1, 0, 0]]).half()))
    x = torch.tensor([300, 0, 0, 0, 300, 1, 0, 0]).half().requires_grad_()
    y = cancelling(x)
    y.backward()
    assert (y.dtype, y.item(), x.grad.tolist()) == (torch.float16, 1, [300, 0, 0, 0, -300, 1, 0, 0])
    with torch.autocast("cpu", torch.float16):
        y = cancelling(x.float())
    assert (y.dtype, y.item()) == (torch.float16, 1)

    check_data_parallel(rank)
    check_quantized()

    x = torch.tensor(integers(3, 16)).float()
    names = globals() | {"mlp": SimpleNamespace(up=up, down=down), "group": dist.group.WORLD, "x": x}
    exec(manual.blocks("docs/python.md", "py")[0], names)
    assert_equal(names["y"], down(up(x)))
    # If one of Gloo's threads frees a tensor while Python exits, the process aborts. So let them finish, and join them.
    dist.barrier()
    names.clear()
    gc.collect()
    dist.destroy_process_group()


def test_two_processes_equal_the_unsplit_layer(tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path / "store",), nprocs=2)
