import pickle

import halftile as ht
import numpy as np
import pytest
import safetensors.torch
import torch
from arrays import assert_equal, integers, two_of_four


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_round_trip(place, tmp_path, dtype):
    weight = two_of_four(9, 21)
    dense = {
        "ü.bias": place(integers(9), dtype),
        "view": place(integers(4, 6), dtype).T,
        "steps": place(7, "int64"),
        "none": place(np.zeros((0, 3)), "float32"),
        "mask": place([1, 0], "bool"),
    }
    ht.save({"ü.weight": ht.compress(place(weight, dtype)), **dense}, tmp_path / "模型.safetensors")
    loaded = ht.load(tmp_path / "模型.safetensors", framework=place.framework, device=place.device)
    sparse = loaded.pop("ü.weight")
    assert sparse.device == place.device
    assert_equal(sparse.to_dense(), weight)
    assert loaded.keys() == dense.keys()
    for name, array in dense.items():
        assert (type(loaded[name]), loaded[name].dtype) == (type(array), array.dtype)
        assert_equal(loaded[name], array)


def test_safetensors_reads_the_stored_form(tmp_path):
    ht.save({"p.weight": ht.compress(np.float16([[0, 1, 0, 2, 3, 4, 0, 0]]))}, tmp_path / "a.safetensors")
    stored = safetensors.torch.load_file(tmp_path / "a.safetensors")
    assert {name: tensor.tolist() for name, tensor in stored.items()} == {
        "p.compressed": [[1, 2, 3, 4]],
        "p.bitmask": [[0b0011_1010]],
        "p.shape": [[1], [8]],
    }


def test_a_transposed_weight_stays_marked_through_a_pickle(tmp_path):
    parts = {"compressed": torch.ones(1, 2), "bitmask": torch.tensor([[3]]).byte(), "shape": torch.tensor([[1], [4]])}
    stored = {f"p.{name}": part for name, part in parts.items()}
    safetensors.torch.save_file(stored, tmp_path / "a.safetensors", {"halftile.transposed.p": "true"})
    ht.save(pickle.loads(pickle.dumps(ht.load(tmp_path / "a.safetensors"))), tmp_path / "b.safetensors")
    assert "halftile.transposed.p" in safetensors.safe_open(tmp_path / "b.safetensors", "pt").metadata()


def test_other_types_are_carried_over(tmp_path):
    dtypes = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float64, torch.uint16)
    tensors = {str(dtype): torch.ones(3).to(dtype) for dtype in dtypes}
    safetensors.torch.save_file(tensors, tmp_path / "a.safetensors")
    ht.save(ht.load(tmp_path / "a.safetensors"), tmp_path / "b.safetensors")
    for name, tensor in safetensors.torch.load_file(tmp_path / "b.safetensors").items():
        assert torch.equal(tensor.view(torch.uint8), tensors.pop(name).view(torch.uint8))
    assert not tensors


def test_a_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "a.safetensors"
    ht.save({"x": np.zeros(1)}, path)
    with pytest.raises((OSError, ValueError), match="exists"):
        ht.save({"x": np.ones(1)}, path)
    assert ht.load(path)["x"] == 0
    ht.save({"x": np.ones(1)}, path, overwrite=True)
    assert ht.load(path)["x"] == 1


def test_a_failed_save_leaves_nothing(tmp_path):
    with pytest.raises(TypeError, match="'text' is <U1"):
        ht.save({"text": np.array(["a"])}, tmp_path / "a.safetensors")
    with pytest.raises(NotImplementedError) as kept:
        ht.save({"x": torch.ones(2), "y": torch.ones(2, device="meta")}, tmp_path / "a.safetensors")
    assert kept.traceback
    assert not list(tmp_path.iterdir())


def test_bad_files(tmp_path):
    with pytest.raises(OSError, match="absent"):
        ht.load(tmp_path / "absent")
    parts = {"p.compressed": torch.ones(1, 2), "p.shape": torch.tensor([[1], [4]])}
    for bitmask in ([[7]], [[3, 3]]):
        safetensors.torch.save_file(parts | {"p.bitmask": torch.tensor(bitmask).byte()}, tmp_path / "a.safetensors")
        with pytest.raises(ValueError, match=r"p\.weight"):
            ht.load(tmp_path / "a.safetensors")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_what_torch_saves_is_named_as_a_pickle(tmp_path, protocol, zipped):
    torch.save({"x": torch.ones(2)}, tmp_path / "a.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    with pytest.raises(ValueError, match=r"PyTorch pickle.*save it as safetensors"):
        ht.load(tmp_path)
