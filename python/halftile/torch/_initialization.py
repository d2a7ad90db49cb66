"""Finds the layers that transformers cannot load in a packed form.

After loading, it runs the model's own initialisation over every module, which leaves loaded tensors alone. But a packed
layer has no `weight` at all, so an initialisation that names that attribute fails.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable
from typing import Any

import torch

from ._observe import silence


def find_initialized_by_name(model: Any, names: Iterable[str]) -> set[str]:
    """Those of the layers whose `weight` it reads, in a trial on a twin without memory. Nobody else's code is run."""
    found: set[str] = set()
    model_class: Any = next(base for base in type(model).__mro__ if base.__module__.startswith("transformers."))
    with contextlib.suppress(Exception), silence(), torch.device("meta"):
        twin = model_class._from_config(copy.deepcopy(model.config))
        wanted, held = set(names), {}
        for name, module in twin.named_modules():
            module._is_hf_initialized = False
            if name in wanted:
                held[module] = name, module._parameters.pop("weight")
        while True:
            try:
                twin.initialize_weights()  # It skips the modules that it has finished.
                break
            except AttributeError as error:
                layer: Any = error.obj
                name, layer.weight = held.pop(layer)
                found.add(name)
    return found
