"""The names of devices, in halftile and in PyTorch."""

import functools
import importlib
import importlib.metadata
import sys
from typing import Any

from . import _core
from ._frameworks import Framework, find_framework


def devices() -> list[str]:
    """The names of all usable devices, such as ["cpu", "cuda:0", "emulator:cdna3"]."""
    _share_hip_runtime()
    return _core.devices()


def find_device(device: Any, framework: Framework | None = None) -> str:
    """The canonical name of a device that is present. For PyTorch's arrays, "cuda" means what it does to PyTorch."""
    is_torch_name = framework is not None and framework.name == "torch" and str(device).startswith("cuda")
    if type(device).__module__ == "torch" or (is_torch_name and sys.modules["torch"].cuda.is_available()):
        device = find_framework("torch").device_name(sys.modules["torch"].device(device))  # type: ignore[attr-defined]
    if str(device).startswith("hip"):
        _share_hip_runtime()
    return _core.find_device(str(device))


@functools.cache
def _share_hip_runtime() -> None:
    """PyTorch for ROCm brings its own HIP runtime. The library binds to that one only if it is loaded already."""
    if any("rocm" in torch.version for torch in importlib.metadata.distributions(name="torch")):
        importlib.import_module("torch")
