import halftile as ht
import pytest
import torch
from arrays import PLACES, Place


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
