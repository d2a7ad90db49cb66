import os

import halftile as ht
import pytest
import torch
from arrays import PLACES, Place

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is first imported.


def require(device):
    if device not in ht.devices():
        pytest.skip(f"there is no {device}")


@pytest.fixture(params=PLACES, ids="-".join)
def place(request):
    """Each framework on each of its devices."""
    require(request.param[1])
    return Place(*request.param)


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    require(request.param)
    return request.param


@pytest.fixture
def gpu():
    require("cuda:0")
    return "cuda:0"


@pytest.fixture(params=["emulator:cdna3", "emulator:sm80"])
def emulator(request):
    require(request.param)
    return request.param


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def graph_device(device, monkeypatch):
    """For `enable_cuda_graphs`. On the CPU, Triton's interpreter runs the kernels, and a replay calls the step."""
    if device == "cpu":
        if torch.cuda.is_available():
            pytest.skip("Triton compiles for the GPU here")
        recorder, package = Repeater(), "halftile.torch._graphs"
        monkeypatch.setattr(f"{package}._capture.device_obstacle", lambda device: None)
        monkeypatch.setattr(f"{package}._capture.current_recorder", lambda device: recorder)
        monkeypatch.setattr(f"{package}._attention.count_splits", lambda device, heads: 3 if heads < 4 else 1)
    return device


class Repeater:
    def capture(self, work):
        return work
