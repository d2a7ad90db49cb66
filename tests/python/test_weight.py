"""A layer's weight as a tensor: every read sees its values, and every write lands or raises."""

import contextlib

import halftile as ht
import numpy as np
import pytest
import torch
from arrays import assert_equal, integers, two_of_four
from halftile.torch import CompressedWeight
from layers import BIAS, COLS, ROWS, WEIGHT, X, check, make, tensor
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

OTHER = two_of_four(ROWS, COLS, seed=1)
modes = pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])


def cases(**functions):
    return pytest.mark.parametrize("case", functions.values(), ids=functions)


@contextlib.contextmanager
def without_expanding():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert func is not torch.ops.halftile.to_dense.default
            return NotImplemented if types else func(*args, **(kwargs or {}))

    with Watch():
        yield


def test_it_is_a_frozen_parameter(device):
    layer = make(device)
    weight = layer.weight
    assert isinstance(weight, CompressedWeight)
    assert isinstance(weight, nn.Parameter)
    assert (weight.shape, weight.dtype, weight.device) == ((ROWS, COLS), torch.float16, torch.device(device))
    assert [name for name, _ in layer.named_parameters()] == ["weight", "bias"]
    assert weight.nbytes == ht.compress(tensor(WEIGHT, device)).nbytes
    with pytest.warns(UserWarning, match="stays frozen"):
        layer.requires_grad_(True)
    with pytest.warns(UserWarning, match="stays frozen"):
        weight.requires_grad = True
    assert not weight.requires_grad


@modes
@cases(
    linear=lambda x, w, b: F.linear(x, w, b),
    keywords=lambda x, w, b: F.linear(x, weight=w, bias=b),
    strided=lambda x, w, b: F.linear(x.transpose(0, 1), w),
    vector=lambda x, w, b: F.linear(x[0, 0], w),
    matmul=lambda x, w, b: x @ w.T,
    batched=lambda x, w, b: x.transpose(0, 1) @ w.mT,
    left=lambda x, w, b: w @ x[0].T,
    left_batched=lambda x, w, b: w @ x.mT,
    left_vector=lambda x, w, b: w @ x[0, 0],
    addmm=lambda x, w, b: torch.addmm(b, x[0], w.t()),
    scaled=lambda x, w, b: torch.addmm(b[None], x[0], w.data.t(), beta=2, alpha=3),
    ignored=lambda x, w, b: torch.addmm(b * torch.nan, x[0], w.t(), beta=0),
    einsum=lambda x, w, b: torch.einsum("bti,oi->bto", x, w),
    like=lambda x, w, b: torch.zeros_like(w) + w.new_ones(1),
)
def test_products_run_the_kernel(device, mode, case):
    x, weight, bias = tensor(X, device), make(device).weight, tensor(BIAS, device)
    want = case(x, tensor(WEIGHT, device), bias)
    with mode():
        with without_expanding():
            assert_equal(case(x, weight, bias), want)
        got = case(x, weight, bias)
    assert_equal(got, want)
    assert (type(got), got.dtype, got.stride()) == (torch.Tensor, want.dtype, want.stride())


def test_the_watch_sees_an_expansion():
    with pytest.raises(AssertionError), without_expanding():
        make().weight.sum()


def test_another_product_is_right_and_warns(device):
    x = integers(3, ROWS)
    with pytest.warns(UserWarning, match="expands a compressed weight"):
        assert_equal(tensor(x, device) @ make(device).weight, x @ WEIGHT)


@modes
@cases(
    to_dense=lambda w: w.to_dense(),
    clone=lambda w: w.clone(),
    arithmetic=lambda w: 2 * w + w,
    reduction=lambda w: w.abs().amax(1),
    row=lambda w: w[3],
    part=lambda w: w[1:9:2, 5:].T[2:],
    indexed=lambda w: w[torch.tensor([2, 0])],
    flat=lambda w: w.flatten()[70:90],
    reshaped=lambda w: w.T.reshape(4, -1),
    chunks=lambda w: torch.cat(w.chunk(2), 1),
    expanded=lambda w: w[:, :1].expand(-1, 3),
    bits=lambda w: w.abs().view(torch.int16) + w.view(torch.int16) % 2,
    wider=lambda w: w.double(),
    integers=lambda w: w.to(torch.int8),
    copied=lambda w: torch.empty(w.shape).copy_(w),
    embedded=lambda w: F.embedding(torch.tensor([1, 1], device=w.device), w),
    listed=lambda w: torch.tensor(w.tolist()),
    item=lambda w: torch.tensor(w[0, 1].item()),
    numpy=lambda w: np.asarray(w.cpu()),
    ours=lambda w: ht.sum(w, 0),
    pruned=lambda w: ht.prune(w),
    compressed=lambda w: ht.compress(w).to_dense(),
)
def test_any_read_sees_the_dense_values(device, mode, case):
    weight = make(device).weight
    with mode():
        assert_equal(case(weight), case(tensor(WEIGHT, device)))


def set_data(weight, values):
    weight.data = values


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.filterwarnings("ignore:a SparseLinear that holds")
@cases(
    copy=lambda w, new: w.copy_(new),
    other_type=lambda w, new: w.copy_(new.cpu().float()),
    data=set_data,
    data_copy=lambda w, new: w.data.copy_(new),
    transposed=lambda w, new: w.T.copy_(new.T),
    flat=lambda w, new: w.view(-1).copy_(new.view(-1)),
    indexed=lambda w, new: w.__setitem__(slice(None), new),
    compressed=lambda w, new: w.copy_(ht.torch.SparseLinear.from_dense(new.cpu().bfloat16()).weight),
    foreach=lambda w, new: torch._foreach_copy_([w], [new]),
)
def test_a_whole_write_lands_or_changes_nothing(device, dtype, case):
    layer = make(device, dtype)
    case(layer.weight, tensor(OTHER, device, dtype))
    assert isinstance(layer.weight, CompressedWeight)
    assert_equal(layer(tensor(X, device, dtype)), X @ OTHER.T + BIAS)
    with pytest.raises(ValueError, match="not 2:4: row 0"):
        case(layer.weight, tensor(OTHER + 7, device, dtype))
    assert_equal(layer.weight, OTHER)


@modes
@cases(
    in_place=lambda w: w.mul_(2),
    data=lambda w: w.data.zero_(),
    row=lambda w: w[0].zero_(),
    element=lambda w: w.__setitem__((0, 0), 1),
    part=lambda w: w[:2].copy_(w[2:4]),
    masked=lambda w: w.__setitem__(w > 0, 0),
    flat=lambda w: w.reshape(-1).contiguous().fill_(0),
    bits=lambda w: w.view(torch.int16).zero_(),
    chunk=lambda w: w.chunk(2)[1].neg_(),
    out=lambda w: torch.neg(w, out=w),
    init=nn.init.normal_,
    foreach=lambda w: torch._foreach_mul_([w], 2),
    lerp=lambda w: w.lerp_(2 * w, 0.5),
    geometry=lambda w: w.t_(),
    view_data=lambda w: set_data(w[:2], w[:2]),
    ours=lambda w: ht.matmul(w.new_ones(ROWS, 1), w.new_ones(1, COLS), out=w),
)
def test_any_other_write_raises(device, mode, case):
    layer = make(device)
    with mode(), pytest.raises((RuntimeError, TypeError, ValueError), match="compressed weight"):
        case(layer.weight)
    check(layer, device)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_no_copy_is_a_way_to_the_weight(dtype):
    layer = make(dtype=dtype)
    layer.weight.to_dense().zero_()
    layer.to_dense().zero_()
    assert not layer.weight.numpy().flags.writeable
    with pytest.raises(BufferError, match="to_dense"):
        np.from_dlpack(layer.weight)
    assert_equal(layer.weight, WEIGHT)


def test_a_copy_leaves_it_a_frozen_leaf():
    weight = make().weight
    source = nn.Parameter(2 * weight.to_dense())
    weight.copy_(source)
    weight[:] = source
    assert (weight.is_leaf, weight.requires_grad) == (True, False)
    assert_equal(weight, 2 * WEIGHT)


def test_its_address_tells_it_from_others_but_cannot_be_read():
    weight = make().weight
    assert weight.data_ptr() == weight.detach().data_ptr() != make().weight.data_ptr()
    with pytest.raises(RuntimeError, match="no dense memory"):
        int(weight.data_ptr())


def test_a_function_that_is_applied_to_the_layer_reaches_it():
    assert_equal(make()._apply(lambda values: 2 * values).weight, 2 * WEIGHT)
    assert make().share_memory().weight._data.is_shared()
    assert type(make().to_empty(device="cpu").weight) is CompressedWeight
    with pytest.raises(ValueError, match="cannot take these values"):
        make()._apply(torch.ones_like)


def test_a_matrix_never_changes_with_a_layer(device):
    source = ht.compress(tensor(WEIGHT, device))
    layer = ht.torch.SparseLinear.from_dense(source)
    taken = ht.compress(layer.weight)
    layer.load_state_dict({"weight": tensor(OTHER)})
    assert_equal(source.to_dense(), WEIGHT)
    assert_equal(taken.to_dense(), WEIGHT)


def test_a_dense_parameter_cannot_share_its_memory(device):
    dense = nn.Linear(COLS, ROWS).to(device, torch.float16)
    with pytest.raises(RuntimeError, match="no dense memory to share: take its to_dense"):
        dense.weight.data = make(device).weight.data
        dense(tensor(X, device))


def test_the_array_interface_multiplies_it_packed(device):
    x, weight = tensor(X, device), make(device).weight
    with without_expanding():
        assert_equal(ht.linear(x, weight), X @ WEIGHT.T)
        assert_equal(ht.matmul(weight, x[0].T), WEIGHT @ X[0].T)
    assert_equal(ht.matmul(x[0], weight.T), X[0] @ WEIGHT.T)
    assert_equal(ht.linear(x[..., :ROWS], weight.T), X[..., :ROWS] @ WEIGHT)


def test_a_write_between_forward_and_backward_is_noticed():
    layer = make()
    y = layer(tensor(X).requires_grad_())
    layer.weight.copy_(tensor(OTHER))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@torch.no_grad()
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_its_uses_compile(device, backend):
    def uses(x, weight):
        return F.linear(x, weight) + x @ weight.T + weight.float().sum(1).half() + weight[:, 0]

    x = tensor(X, device)
    got = torch.compile(uses, fullgraph=True, backend=backend)(x, make(device).weight)
    assert_equal(got, uses(x, tensor(WEIGHT, device)))


def test_bytes_that_were_moved_alone_are_refused(gpu):
    layer = make()
    (name,), _ = layer.weight.__tensor_flatten__()
    setattr(layer.weight, name, getattr(layer.weight, name).to(gpu))
    with pytest.raises(RuntimeError, match=r"move it with \.to"):
        layer(tensor(X, gpu))
