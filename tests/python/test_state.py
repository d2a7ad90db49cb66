"""State dicts and pickles, and the tools that write them."""

import copy
import io
import json
import subprocess
import sys
from pathlib import Path

import halftile as ht
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from arrays import assert_equal, two_of_four
from halftile.torch import CompressedWeight, SparseLinear, sparsify
from layers import BIAS, COLS, DTYPES, ROWS, WEIGHT, X, check, make, tensor
from torch import nn
from transformers.pytorch_utils import Conv1D

pytestmark = [
    pytest.mark.filterwarnings("ignore:a SparseLinear that holds"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
]
HERE = Path(__file__).parent


def blank(device="cpu", dtype=torch.float16):
    return SparseLinear(COLS, ROWS, device=device, dtype=dtype)


def twins(seed=0):
    """A linear layer and two Conv1D, of which one is square: dense, and sparse."""
    dense = nn.Sequential(nn.Linear(8, 16), Conv1D(12, 16), Conv1D(12, 12))
    for layer in dense:
        weight = layer.weight.data.t() if isinstance(layer, Conv1D) else layer.weight.data
        weight.copy_(torch.tensor(two_of_four(*weight.shape, seed)))
        layer.bias.data.fill_(seed)
    sparse = copy.deepcopy(dense)
    assert len(sparsify(sparse).swapped) == 3
    return dense, sparse


def assert_same(got, want):
    assert_equal(got(torch.eye(8)), want(torch.eye(8)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_state_has_the_names_of_a_dense_layer(device, dtype):
    state = make(device, dtype).state_dict()
    assert {name: (part.shape, part.dtype) for name, part in state.items()} == {
        "weight": ((ROWS, COLS), dtype),
        "bias": ((ROWS,), dtype),
    }
    for target in ("cpu", device):
        for layer in (blank(target), nn.Linear(COLS, ROWS, device=target, dtype=torch.float16)):
            layer.load_state_dict(state)
            check(layer, target)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("keep_vars", [False, True])
def test_dense_and_sparse_models_exchange_states(assign, keep_vars):
    for source in twins():
        sparse = twins(seed=1)[1]
        sparse.load_state_dict(source.state_dict(keep_vars=keep_vars), assign=assign)
        assert_same(sparse, source)
        assert all(type(layer.weight) is CompressedWeight for layer in sparse)
    dense = twins(seed=1)[0]
    dense.load_state_dict(sparse.state_dict(keep_vars=keep_vars))
    assert_same(dense, sparse)


def test_a_dense_model_that_is_assigned_a_sparse_state_is_dense_and_trains():
    dense, sparse = twins(seed=1)[0], twins()[1]
    dense[0].weight.requires_grad_(False)
    dense.load_state_dict(sparse.state_dict(), assign=True)
    assert_same(dense, sparse)
    assert [(type(layer.weight), layer.weight.requires_grad) for layer in dense] == [
        (nn.Parameter, trains) for trains in (False, True, True)
    ]
    assert len(sparsify(dense).swapped) == 3


def test_a_gradient_reaches_a_weight_of_the_state():
    gradients = []
    for model in twins():
        state = {name: part.requires_grad_() for name, part in model[0].state_dict().items()}
        torch.func.functional_call(model[0], state, torch.ones(3, 8)).sum().backward()
        gradients.append(state["weight"].grad)
    assert_equal(*gradients)
    assert not model[0].weight.requires_grad


def test_a_weight_the_wrong_way_round_is_named_so():
    dense, sparse = twins()
    with pytest.raises(ValueError, match="their transpose is 2:4"):
        sparse[2].weight.copy_(dense[2].weight)


def test_a_packed_file_cannot_pass_for_a_dense_model(tmp_path):
    dense, sparse = twins()
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(OSError, match=r"beside a config\.json"):
        ht.save(sparse.state_dict(), tmp_path / "model.safetensors")
    ht.save(sparse.state_dict(), tmp_path / "model.halftile")
    ht.save(dense.state_dict(), tmp_path / "model.safetensors")


def test_a_write_to_the_state_reaches_the_model():
    dense, sparse = twins()[0], twins(seed=1)[1]
    for name, entry in sparse.state_dict().items():
        entry.copy_(dense.state_dict()[name])
    assert_same(sparse, dense)


def test_functional_call_uses_the_weights_that_it_is_given():
    (dense, sparse), model = twins(), twins(seed=1)[1]
    want = dense(torch.eye(8))
    for state in (dict(sparse.named_parameters()), sparse.state_dict()):
        assert_equal(torch.func.functional_call(model, state, torch.eye(8)), want)
    compiled = torch.compile(torch.func.functional_call, backend="aot_eager")
    assert_equal(compiled(model[:2], sparse[:2].state_dict(), torch.eye(8)), dense[:2](torch.eye(8)))
    first_two = torch.func.functional_call(model[:2], dense[:2].state_dict(), torch.eye(8))
    assert_equal(first_two, dense[:2](torch.eye(8)))
    with pytest.raises(ValueError, match=r"square Conv1D.*load_state_dict"):
        torch.func.functional_call(model, dense.state_dict(), torch.eye(8))
    assert_same(model, twins(seed=1)[0])


@pytest.mark.parametrize(
    "save", [dcp.save, lambda *args, **kw: dcp.async_save(*args, **kw).result()], ids=["", "async"]
)
def test_distributed_checkpoints_load_in_place(device, tmp_path, save):
    for index, source in enumerate(twins()):
        save(source.to(device, torch.float16).state_dict(), checkpoint_id=tmp_path / str(index))
        for target in twins(seed=1):
            dcp.load(target.to(device, torch.float16).state_dict(), checkpoint_id=tmp_path / str(index))
            assert_same(target.cpu().float(), twins()[0])


@pytest.mark.parametrize(
    "save",
    [
        lambda model, path: safetensors.torch.save_file(
            {k: v.contiguous() for k, v in model.state_dict().items()}, path
        ),
        safetensors.torch.save_model,
        lambda model, path: pytest.importorskip("accelerate").Accelerator().save_model(model, path.parent),
    ],
    ids=["save_file", "save_model", "accelerate"],
)
def test_safetensors_writes_dense_weights(device, tmp_path, save):
    save(twins()[1].to(device, torch.float16), tmp_path / "model.safetensors")
    dense = twins(seed=1)[0]
    safetensors.torch.load_model(dense, tmp_path / "model.safetensors")
    assert_same(dense, twins()[0])


def test_safetensors_never_takes_packed_bytes_for_values(tmp_path):
    with pytest.raises(RuntimeError, match="no dense memory"):
        safetensors.torch.save_file(dict(make().named_parameters()), tmp_path / "a.safetensors")


def test_a_saved_state_opens_without_halftile(device, tmp_path):
    torch.save(make(device).state_dict(), tmp_path / "state.pt")
    code = "import sys, torch; sys.modules['halftile'] = None; print(torch.load(sys.argv[1])['weight'].tolist())"
    printed = subprocess.run([sys.executable, "-c", code, tmp_path / "state.pt"], check=True, capture_output=True)
    assert json.loads(printed.stdout) == WEIGHT.tolist()


def test_save_and_load_keep_a_state_packed(tmp_path):
    source, model = twins()[1], twins(seed=1)[1]
    ht.save(source.state_dict(), tmp_path / "a.safetensors")
    state = ht.load(tmp_path / "a.safetensors", framework="torch")
    assert all(isinstance(state[f"{index}.weight"], ht.SparseMatrix) for index in range(3))
    model.load_state_dict(state)
    assert_same(model, source)


def test_it_loads_onto_the_meta_device(device):
    state = {"weight": tensor(WEIGHT, device), "bias": tensor(BIAS, device)}
    assigned, emptied = make().to("meta"), blank("meta")
    assert emptied(torch.empty(5, COLS, device="meta").half()).shape == (5, ROWS)
    assigned.load_state_dict(state, assign=True)
    emptied.to_empty(device=device).load_state_dict(state)
    check(assigned, device)
    check(emptied, device)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (torch.ones(ROWS, COLS), "not 2:4"),
        (torch.zeros(ROWS, 4), "size mismatch"),
        (torch.zeros(ROWS, COLS).char(), "quantised"),
    ],
)
def test_a_bad_weight_is_refused(assign, weight, message):
    layer = make()
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict(layer.state_dict() | {"weight": weight}, assign=assign)
    check(layer)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bitmask": torch.full((ROWS, 9), 7, dtype=torch.uint8)}, "weight: the bitmask is not 2:4"),
        ({"bitmask": torch.zeros(ROWS, 8, dtype=torch.uint8)}, "weight: its bitmask must be"),
        ({"shape": torch.tensor([[ROWS], [COLS + 1]])}, "weight: its shape must be"),
        ({"compressed": torch.zeros(ROWS, 34, dtype=torch.int8)}, "quantised"),
        ({"bitmask": None}, "lacks bitmask"),
        ({"extra": torch.zeros(1)}, 'Unexpected key.*"extra"'),
    ],
)
def test_a_bad_state_in_the_bitmask_form_is_refused(tmp_path, dtype, changes, message):
    ht.save({"p.weight": make().weight, "p.bias": tensor(BIAS)}, tmp_path / "a.safetensors")
    state = {name[2:]: part for name, part in safetensors.torch.load_file(tmp_path / "a.safetensors").items()}
    state["compressed"] = state["compressed"].to(dtype)
    layer = blank(dtype=dtype)
    layer.load_state_dict(state)
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict({k: v for k, v in (state | changes).items() if v is not None})
    check(layer, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_pickle_and_deepcopy(device, dtype):
    layer, file = make(device, dtype), io.BytesIO()
    torch.save(layer, file)
    assert file.tell() < WEIGHT.size * dtype.itemsize + 2000
    twin, state = copy.deepcopy(layer), copy.deepcopy(layer.state_dict())
    layer.load_state_dict(blank().state_dict())
    check(twin, device, dtype)
    assert_equal(state["weight"], WEIGHT)
    for target in ("cpu", device):
        file.seek(0)
        loaded = torch.load(file, weights_only=False, map_location=target)
        check(loaded, target, dtype)
        assert isinstance(loaded.weight, nn.Parameter)
        assert isinstance(twin.weight, nn.Parameter)


def test_a_pickled_weight_is_safe_to_load(tmp_path):
    torch.save(make().weight, tmp_path / "weight.pt")
    assert_equal(ht.linear(tensor(X), torch.load(tmp_path / "weight.pt", weights_only=True)), X @ WEIGHT.T)


def test_what_the_first_release_stored_opens(device):
    layer = torch.load(HERE / "layer-0.1.0.pt", weights_only=False, map_location=device)
    assert layer(tensor([1, 2, 1, 2, 1], device)).tolist() == [0, 34]

    pickled = torch.load(HERE / "model-0.1.0.pt", weights_only=False, map_location=device)
    filled = nn.Sequential(SparseLinear(5, 4), SparseLinear.from_dense(Conv1D(4, 4).requires_grad_(False).apply(zero)))
    filled.to(device, torch.float16).load_state_dict(torch.load(HERE / "state-0.1.0.pt"))
    dense = nn.Sequential(nn.Linear(5, 4), Conv1D(4, 4)).to(device, torch.float16)
    dense.load_state_dict(pickled.state_dict())
    for model in (pickled, filled, dense):
        assert model(torch.ones(1, 5, device=device).half()).tolist() == [[30, 98, 213, 254]]
    assert list(pickled.state_dict()) == list(dense.state_dict())
    assert not list(pickled.buffers())


def zero(layer):
    layer.weight.zero_()
