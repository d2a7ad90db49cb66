"""Makes transformers' `save_pretrained` write quantised layers in the forms of compressed-tensors.

A state dict shows such a layer's dense values, which any loader reads rightly. Codes are right only beside a config
that describes them, and `save_pretrained` alone writes both. It has no hook for that, so it is wrapped: on the class,
as the model that is saved may be a copy of the one that was quantised, or hold it as a part.
"""

from __future__ import annotations

import copy
import functools
import inspect
import json
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .. import _checkpoint, _core
from .._prepacked import Scheme
from .._quantized import Quantized, parse_granularity
from ._ops import FRAMEWORK
from ._quantized_format import Prepacked
from ._quantized_linear import QuantizedLinear
from ._sparsify import group_by_reason

_INPUT_PARTS = ("input_scale", "input_zero_point")
_SMALLEST_GROUP = 32


def wrap_if_imported() -> None:
    """Call it when a quantised layer may have joined a model."""
    if (modeling := sys.modules.get("transformers.modeling_utils")) is not None:
        _wrap(modeling.PreTrainedModel)


def _wrap_at_first_use(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if isinstance(child, QuantizedLinear):
        wrap_if_imported()


nn.modules.module.register_module_module_registration_hook(_wrap_at_first_use)


@functools.cache
def _wrap(model_class: Any) -> None:
    original: Callable[..., Any] = model_class.save_pretrained

    @functools.wraps(original)
    def save_pretrained(model: Any, *arguments: Any, **options: Any) -> Any:
        modules = model.named_modules(remove_duplicate=False)
        layers = {name: layer for name, layer in modules if isinstance(layer, QuantizedLinear)}
        if not layers or getattr(model, "_hf_peft_config_loaded", False):  # Then only the adapter is saved.
            return original(model, *arguments, **options)
        call = inspect.signature(original).bind(model, *arguments, **options)
        given = call.arguments.get("state_dict")
        state = call.arguments["state_dict"] = dict(model.state_dict() if given is None else given)
        quantization = _encode_layers(model, layers, state, call.arguments.get("distributed_checkpoint", False))
        # Other models may share the config, and this one's layers may change before it is saved again.
        own, model.config = model.config, copy.copy(model.config)
        try:
            if quantization is not None:
                model.config.quantization_config = quantization
            return original(*call.args, **call.kwargs)
        finally:
            model.config = own

    model_class.save_pretrained = save_pretrained


def _encode_layers(
    model: Any, layers: dict[str, QuantizedLinear], state: dict[str, Tensor], is_distributed: bool
) -> dict[str, Any] | None:
    """Puts each layer's parts in the place of its weight, and gives their `quantization_config` if there are any."""
    saved_names = _saved_names(model, state)
    has_fused_experts = any("experts" in key for key in state.keys() - saved_names.keys())
    infos, dense = [], {}
    for name, layer in layers.items():
        key = f"{name}.weight"
        for part in _INPUT_PARTS:
            state.pop(f"{name}.{part}", None)
        if is_distributed or getattr(model, "hf_quantizer", None) is not None:
            dense[name] = "transformers takes this model's tensors by a way of its own"
        elif has_fused_experts:
            dense[name] = "beside quantised layers, transformers would not load the model's dense experts"
        elif layer._transposed:
            dense[name] = "compressed-tensors has no form for a Conv1D"
        elif not isinstance(getattr(state.get(key), "_format", None), Prepacked):
            dense[name] = "the state dict does not hold its quantised weight"
        elif not saved_names.get(key, "").endswith(".weight"):
            dense[name] = "transformers converts its weight as it saves"
        else:
            infos.append(_encode(key, layer, state))
    if dense:
        lines = "".join(f"\n  {line}" for line in group_by_reason(dense))
        warnings.warn(f"these layers are saved as ordinary ones, with their dequantised weights:{lines}", stacklevel=3)
    if not infos:
        return None

    def with_saved_names(names: list[str]) -> list[str]:
        """transformers matches the names in memory, and other loaders those in the file."""
        saved = (saved_names.get(f"{name}.weight", name).removesuffix(".weight") for name in names)
        return list(dict.fromkeys([*names, *saved]))

    config: dict[str, Any] = json.loads(_core.quantization_config(infos))
    groups = sorted(config["config_groups"].values(), key=lambda group: len(group["targets"]))
    for group in groups:
        group["targets"] = with_saved_names(group["targets"])
    # The usual way to say it, which also suits a loader that joins layers under new names. It comes last, or
    # compressed-tensors would warn that the other groups match nothing.
    groups[-1]["targets"] = ["Linear"]
    config["config_groups"] = {f"group_{number}": group for number, group in enumerate(groups)}
    linear = (name for name, layer in model.named_modules(remove_duplicate=False) if isinstance(layer, nn.Linear))
    config["ignore"] = with_saved_names([name for name in linear if name in dense or name not in layers])
    return config


def _saved_names(model: Any, state: dict[str, Tensor]) -> dict[str, str]:
    """The name in the file of each tensor that transformers saves as it is, rather than split, joined or turned."""
    revert = getattr(sys.modules["transformers.modeling_utils"], "revert_weight_conversion", None)
    blanks = {key: torch.empty(tensor.shape, device="meta") for key, tensor in state.items()}
    saved = {id(blank): key for key, blank in (revert(model, dict(blanks)) if revert else blanks).items()}
    return {key: saved[id(blank)] for key, blank in blanks.items() if id(blank) in saved}


def _encode(key: str, layer: QuantizedLinear, state: dict[str, Tensor]) -> _core.TensorInfo:
    weight: Any = state.pop(key)
    quantized = _in_whole_groups_on_cpu(weight._format.unpack(weight._data))
    inputs = None
    if activations := layer.activations:
        dtype, granularity, symmetric, scale, zero_point = activations
        inputs = _checkpoint.StoredInputs(dtype, *parse_granularity(granularity), not symmetric, scale, zero_point or 0)
    info = _checkpoint.describe_quantized(key, quantized.shape, Scheme.of(quantized, False), inputs)
    for part, data in _core.quantized_parts(info, *quantized._lend(FRAMEWORK)):
        state[part.name] = FRAMEWORK.from_bytes(data, _checkpoint.DTYPES[part.dtype], part.shape, "cpu")
    return info


def _in_whole_groups_on_cpu(quantized: Quantized) -> Quantized:
    """compressed-tensors refuses a short last group. Shorter groups that repeat the scales hold the same values."""
    granularity, cols = quantized.granularity, quantized.shape[1]
    scaling = [part.cpu() for part in (quantized.scales, quantized.zero_points) if part is not None]
    if isinstance(granularity, int) and granularity >= cols:
        granularity = "row"
    elif isinstance(granularity, int) and (length := math.gcd(granularity, cols)) % _SMALLEST_GROUP == 0:
        scaling = [part.repeat_interleave(granularity // length, 1)[:, : cols // length] for part in scaling]
        granularity = length
    return Quantized(quantized.codes.cpu(), *scaling, dtype=quantized.dtype, granularity=granularity)
