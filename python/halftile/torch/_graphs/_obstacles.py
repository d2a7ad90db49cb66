"""Finds why a call of `generate` must take the ordinary path. Whatever is not known to be the same is an obstacle."""

import functools
from typing import Any

import torch
import transformers
from packaging.version import Version
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from .._experts import CompressedExperts
from .._gate import _FusedGate
from .._linear import CompressedLinear
from .._weight import CompressedWeight
from . import _capture
from ._families import FAMILIES, activation_of, text_model, windows

#: The fused prefill takes these, and the ordinary one the rest. No decoding step depends on those.
PLAIN_INPUTS = {"attention_mask", "position_ids", "past_key_values", "use_cache", "logits_to_keep"}
_INPUTS = PLAIN_INPUTS | {"inputs_embeds", "pixel_values", "token_type_ids"}

_IS_OLD = Version(transformers.__version__).release < (5, 17)
_OWN_LAYERS = CompressedLinear, CompressedExperts, _FusedGate
#: Containers have the forward of `nn.Module`.
_FORWARDS = {kind.forward for kind in (nn.Module, nn.Linear, nn.Embedding, nn.Dropout, nn.ReLU, nn.SiLU, *_OWN_LAYERS)}
_TRAINING_SETTINGS = "p", "attention_dropout", "jitter_noise", "gradient_checkpointing"
_OWN_HOOKS = "transformers.utils.output_capturing"  # They stay after a call that asks for hidden states.


def decoding_modules(model: Any) -> list[Any]:
    """Those that take part in a decoding step. This is several times as fast as `modules()`."""
    found = [text_model(model), model.lm_head]
    for module in found:
        if not (children := module._modules.values()):
            continue
        if type(module) is nn.ModuleDict:  # An adapter without dropout has an Identity. Elsewhere, that is an obstacle.
            children = [child for child in children if type(child) is not nn.Identity]
        found += [child for child in children if child is not None]
    return found


def find_obstacle(model: Any, tokens: Tensor, config: Any, inputs: dict[str, Any]) -> str | None:
    if _IS_OLD:
        return "transformers is older than 5.17"
    if type(model).__name__ not in FAMILIES or not type(model).__module__.startswith("transformers.models."):
        return f"{type(model).__name__} is not among the supported models"
    return (
        _capture.device_obstacle(model.device)
        or _in_call(model, tokens, config, inputs)
        or _in_cache(model, tokens, inputs)
        or _in_config(model)
        or _in_modules(model)
    )


def _in_call(model: Any, tokens: Tensor, config: Any, inputs: dict[str, Any]) -> str | None:
    if others := [name for name, value in inputs.items() if name not in _INPUTS and value is not None]:
        return f"the call has {others[0]}"
    if config.output_attentions or config.output_hidden_states:
        return "the call asks for attentions or hidden states"
    if config.is_assistant:
        return "the model is an assistant"
    if torch.is_autocast_enabled(model.device.type):
        return "autocast is on"
    if any(isinstance(value, Tensor) and value.device != model.device for value in (tokens, *inputs.values())):
        return "the input is not on the model's device"
    if (prepare := vars(model).get("prepare_inputs_for_generation")) is not None:  # PEFT puts its own there.
        adapter = getattr(getattr(prepare, "__self__", None), "active_peft_config", None)
        is_own = getattr(prepare, "__func__", None) is type(model).prepare_inputs_for_generation
        if not is_own and getattr(adapter, "peft_type", None) != "LORA":
            return "prepare_inputs_for_generation is replaced"
    return None


def _in_cache(model: Any, tokens: Tensor, inputs: dict[str, Any]) -> str | None:
    cache: Any = inputs.get("past_key_values")
    if not inputs.get("use_cache") or type(cache) is not DynamicCache or cache.offloading:
        return "the cache is not a plain DynamicCache"
    layers: list[Any] = cache.layers
    for layer, window in zip(layers, windows(model), strict=False):
        slides = type(layer) is DynamicSlidingWindowLayer and layer.sliding_window == window and not layer.record_past
        if type(layer) is not DynamicLayer and not slides:
            return "the cache's layers are not those of the model"
        if layer.get_seq_length() and layer.keys.dtype != model.dtype:
            return "the cache's type is not the model's"
    if len(layers) not in (0, text_model(model).config.num_hidden_layers):
        return "the cache's layers are not those of the model"
    given = (tokens if inputs.get("inputs_embeds") is None else inputs["inputs_embeds"]).shape[1]
    past, shape = cache.get_seq_length(), getattr(inputs.get("attention_mask"), "shape", None)
    if shape != (len(tokens), past + given) and (shape != (len(tokens), given) or given <= past):
        return "the attention mask does not cover the cache and the prompt"
    return None


def _in_config(model: Any) -> str | None:
    text = text_model(model)
    config, kinds = text.config, text.rotary_emb.rope_type
    if config._attn_implementation not in ("sdpa", "eager"):
        return f"the attention is {config._attn_implementation}, not sdpa or eager"
    if getattr(config, "use_bidirectional_attention", False) or not getattr(config, "is_causal", True):
        return "the attention is not causal"
    for kind in kinds.values() if isinstance(kinds, dict) else [kinds]:
        if kind not in ("default", "linear", "llama3", "yarn"):
            return f"the rotary embedding is of the type {kind}"
    attentions = [getattr(block, "self_attn", None) for block in text.layers]
    if [getattr(module, "layer_idx", None) for module in attentions] != list(range(config.num_hidden_layers)):
        return "the blocks are not those of the config"
    if text.layers[0].self_attn.head_dim > 256:
        return "the heads are wider than 256"
    if model.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return f"the model is {model.dtype}"
    return None


def _in_modules(model: Any) -> str | None:
    """This runs before every prefill, for hundreds of modules, so it reads their dictionaries directly."""
    if nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks:
        return "there are hooks on all modules"
    source, device, dtype = type(model).__module__, model.device, model.dtype
    for module in (model, model.model, *decoding_modules(model)):
        kind, state = type(module), vars(module)
        if "forward" in state or not _is_known(kind.forward, source):
            return f"the forward of a module ({kind.__name__}) is not the usual one"
        if state["_forward_pre_hooks"] or (state["_forward_hooks"] and _has_foreign(state["_forward_hooks"])):
            return f"a module ({kind.__name__}) has hooks"
        if state["training"] and any(map(state.get, _TRAINING_SETTINGS)):
            return "the model is in training mode"
        if state.get("lora_variant"):
            return "an adapter is not plain LoRA"
        if "act_fn" in state["_modules"] and not activation_of(module):
            return f"the activation ({type(module.act_fn).__name__}) is not a usual one, or has hooks"
        for weight in state["_parameters"].values():
            if weight is not None and (obstacle := _in_weight(weight, kind, device, dtype)):
                return obstacle
    return None


@functools.cache
def _is_known(forward: Any, source: str) -> bool:
    """`source` is the Python module that defines the model."""
    home = getattr(forward, "__module__", None)
    is_lora = home == "peft.tuners.lora.layer" and forward.__qualname__ == "Linear.forward"
    return forward in _FORWARDS or home in (source, "transformers.activations") or is_lora


def _has_foreign(hooks: dict[int, Any]) -> bool:
    return any(getattr(hook, "__module__", None) != _OWN_HOOKS for hook in hooks.values())


def _in_weight(weight: Any, owner: type, device: torch.device, dtype: torch.dtype) -> str | None:
    is_compressed = type(weight) is CompressedWeight
    if not is_compressed and type(weight) is not nn.Parameter:
        return f"a weight is of the class {type(weight).__name__}"
    if (weight._data if is_compressed else weight).device != device:
        return "the model is on several devices"
    if owner.__name__.endswith("Norm") and (weight.dtype != dtype or not weight.is_contiguous()):
        return "a norm's weight is not of the model's type, or not contiguous"
    if owner.__name__.endswith("Experts"):
        has_type = weight.dtype == dtype and (dtype != torch.float32 or device.type == "cpu")
        if not has_type or is_compressed != (owner is CompressedExperts):
            return f"the experts have no kernel for their {weight.dtype} weights"
    return None
