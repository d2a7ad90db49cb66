"""Makes transformers' `save_pretrained` write quantised layers in the forms of compressed-tensors.

A state dict shows such a layer's dense values, which any loader reads rightly. Codes are right only beside a config
that describes them, and `save_pretrained` alone writes both. It has no hook for that, so it is wrapped: on the class,
as the model that is saved may be a copy of the one that was quantised, or hold it as a part. The writing of a
config is wrapped too, as one that is saved alone would erase that description.
"""

from __future__ import annotations

import copy
import functools
import inspect
import json
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .. import _checkpoint, _core
from .._prepacked import Scheme
from .._quantized import parse_granularity
from . import _folder
from ._ops import FRAMEWORK
from ._parts import in_whole_groups_on_cpu
from ._quantized_format import Prepacked
from ._quantized_linear import QuantizedLinear
from ._report import group_by_reason

_INPUT_PARTS = ("input_scale", "input_zero_point")
#: A model writes its config before its weights, while the codes that those replace are still there.
_is_saving_model = ContextVar("is_saving_model", default=False)


def wrap_if_imported() -> None:
    """Call it when a quantised layer may have joined a model."""
    if (modeling := sys.modules.get("transformers.modeling_utils")) is not None:
        _wrap_model(modeling.PreTrainedModel)
        _wrap_config(sys.modules["transformers.configuration_utils"].PretrainedConfig)


def _wrap_at_first_use(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if isinstance(child, QuantizedLinear):
        wrap_if_imported()


nn.modules.module.register_module_module_registration_hook(_wrap_at_first_use)


@functools.cache
def _wrap_config(config_class: Any) -> None:
    original: Callable[..., None] = config_class.to_json_file

    @functools.wraps(original)
    def to_json_file(config: Any, json_file_path: Any, *arguments: Any, **options: Any) -> None:
        file = Path(json_file_path)
        is_alone = file.name == _folder.CONFIG and not _is_saving_model.get()
        if is_alone and (description := _folder.description_to_keep(file.parent)):
            members = json.loads(config.to_json_string(*arguments, **options))
            if not _folder.find_description(members):
                _folder.add_description(members, description)
                file.write_text(json.dumps(members, indent=2, sort_keys=True) + "\n", encoding="utf-8")
                return
        original(config, json_file_path, *arguments, **options)

    config_class.to_json_file = to_json_file


@functools.cache
def _wrap_model(model_class: Any) -> None:
    original: Callable[..., Any] = model_class.save_pretrained

    @functools.wraps(original)
    def save_pretrained(model: Any, *arguments: Any, **options: Any) -> Any:
        if getattr(model, "_hf_peft_config_loaded", False):  # Then only the adapter is saved.
            return original(model, *arguments, **options)
        call = inspect.signature(original).bind(model, *arguments, **options)
        call.apply_defaults()
        modules = model.named_modules(remove_duplicate=False)
        quantization = None
        if layers := {name: layer for name, layer in modules if isinstance(layer, QuantizedLinear)}:
            state = call.arguments["state_dict"] = dict(_state_of(model, call.arguments))
            quantization = _encode_layers(model, layers, state, call.arguments.get("distributed_checkpoint", False))
        if quantization or not _folder.find_description(model.config.to_dict()):  # Or it is another library's.
            _check_folder(model, call.arguments, quantization)
        own, token = model.config, _is_saving_model.set(True)
        try:
            if quantization is not None:
                # Other models may share the config, and this one's layers may change before it is saved again.
                model.config = copy.copy(own)
                model.config.quantization_config = quantization
            return original(*call.args, **call.kwargs)
        finally:
            model.config = own
            _is_saving_model.reset(token)

    model_class.save_pretrained = save_pretrained


def _state_of(model: Any, arguments: dict[str, Any]) -> dict[str, Tensor]:
    state: dict[str, Tensor] = model.state_dict() if arguments["state_dict"] is None else arguments["state_dict"]
    return state


def _check_folder(model: Any, arguments: dict[str, Any], quantization: dict[str, Any] | None) -> None:
    from huggingface_hub import split_torch_state_dict_into_shards as split

    def is_sharded() -> bool:
        return split(_state_of(model, arguments), max_shard_size=arguments["max_shard_size"]).is_sharded

    # Any other process might see the folder half written.
    if getattr(model, "should_save_on_this_rank", bool)(arguments["is_main_process"]):
        variant = "" if arguments["variant"] is None else f".{arguments['variant']}"
        _folder.check_save(Path(arguments["save_directory"]), f"model{variant}.safetensors", is_sharded, quantization)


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
    _warn_of_short_groups(infos)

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
    quantized = in_whole_groups_on_cpu(weight._format.unpack(weight._data))
    inputs = None
    if activations := layer.activations:
        dtype, granularity, symmetric, scale, zero_point = activations
        inputs = _checkpoint.StoredInputs(dtype, *parse_granularity(granularity), not symmetric, scale, zero_point or 0)
    info = _checkpoint.describe_quantized(key, quantized.shape, Scheme.of(quantized, False), inputs)
    for part, data in _core.quantized_parts(info, *quantized._lend(FRAMEWORK)):
        state[part.name] = FRAMEWORK.from_bytes(data, _checkpoint.DTYPES[part.dtype], part.shape, "cpu")
    return info


def _warn_of_short_groups(infos: list[_core.TensorInfo]) -> None:
    short = {}
    for info in infos:
        assert info.scheme
        scheme, cols = Scheme(*info.scheme), info.shape[1]
        if scheme.block_rows == 1 and scheme.block_cols and cols % scheme.block_cols:
            short[info.name.removesuffix(".weight")] = f"groups of {scheme.block_cols} do not divide {cols} inputs"
    if short:
        lines = "".join(f"\n  {line}" for line in group_by_reason(short))
        warnings.warn(
            "halftile loads this folder, but transformers will refuse it, as compressed-tensors takes only whole "
            f"groups. The default granularity avoids that:{lines}",
            stacklevel=4,
        )
