"""Makes transformers' `save_pretrained` write quantised layers in the forms of compressed-tensors.

A state dict shows such a layer's dense values, which any loader reads rightly. Codes are right only beside a config
that describes them, and `save_pretrained` alone writes both. It has no hook for that, so it is wrapped: on the class,
as the model that is saved may be a copy of the one that was quantised, or hold it as a part. The writing of a
config is wrapped too, as one that is saved alone would erase that description.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import json
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from . import _folder
from ._encoding import encode_layers, split_experts
from ._expert_names import joins_experts, own_conversions
from ._experts import CompressedExperts
from ._observe import patched
from ._quantized_linear import QuantizedLinear

#: A model writes its config before its weights, while the codes that those replace are still there.
_is_saving_model = ContextVar("is_saving_model", default=False)


def wrap_if_imported() -> None:
    """Call it when a quantised layer or compressed experts may have joined a model."""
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
                if not members.get("architectures"):  # Saving the codes named the class only in a copy of the config.
                    members["architectures"] = _folder.read_config(file.parent).get("architectures")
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
        if layers := {name: layer for name, layer in modules if isinstance(layer, QuantizedLinear | CompressedExperts)}:
            state = call.arguments["state_dict"] = dict(_state_of(model, call.arguments))
            quantization = encode_layers(model, layers, state, call.arguments.get("distributed_checkpoint", False))
            if quantization is None and call.arguments.get("save_original_format", True):
                split_experts(model, state)
        if quantization or not _folder.find_description(model.config.to_dict()):  # Or it is another library's.
            _check_folder(model, call.arguments, quantization)
        with contextlib.ExitStack() as stack:
            stack.callback(_is_saving_model.reset, _is_saving_model.set(True))
            if quantization is not None:
                # Other models may share the config, and this one's layers may change before it is saved again.
                stack.enter_context(patched(vars(model), "config", _described(model.config, quantization)))
                # Experts that are no codes must stay in their two tensors, or transformers would look for codes.
                conversions = [each for each in own_conversions(model) if not joins_experts(each)]
                stack.enter_context(patched(vars(model), "_weight_conversions", conversions))
            return original(*call.args, **call.kwargs)

    model_class.save_pretrained = save_pretrained


def _described(config: Any, description: dict[str, Any]) -> Any:
    config = copy.copy(config)
    for key, value in description.items():
        setattr(config, key, value if key in _folder.DESCRIPTIONS else _described(getattr(config, key), value))
    return config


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
