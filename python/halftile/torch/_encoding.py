"""Puts a model's quantised layers into a state dict, in those forms of compressed-tensors that transformers loads."""

from __future__ import annotations

import json
import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .. import _checkpoint, _core
from .._prepacked import Scheme
from .._quantized import Quantized, parse_granularity
from . import _targets
from ._expert_names import default_conversions, find_matrix_keys, own_conversions
from ._experts import CompressedExperts, is_experts, weights_of
from ._initialization import find_initialized_by_name
from ._linear import is_conv1d
from ._ops import FRAMEWORK
from ._parts import as_stored_on_cpu, stored_scheme
from ._quantized_format import Prepacked
from ._quantized_linear import Activations
from ._report import group_by_reason
from ._stacked import Stacked, member_of
from ._state import StateWeight

_INPUT_PARTS = ("input_scale", "input_zero_point")
#: A code in each byte of `weight`.
_UNPACKED = "naive-quantized"
#: The only form in which transformers loads experts of integers.
_PACKED = "pack-quantized"

_DEQUANTISED = "these layers are saved as ordinary ones, with their dequantised weights:"
_IN_BYTES = "these int4 layers take a byte for each weight in the file, though not in memory:"
_READS_WEIGHT = "transformers could not initialise the model if they were packed"

#: A weight as it is stored, with the name of its form if that is not the usual one.
Stored = tuple[_core.TensorInfo, str | None]


def encode_layers(
    model: Any, layers: Mapping[str, nn.Module], state: dict[str, Tensor], is_distributed: bool
) -> dict[str, Any] | None:
    """Puts each layer's parts in the place of its weight, and gives the config's members that describe them."""
    saved_names = _saved_names(model, state)
    schemes = _stored_schemes(layers)
    dense = _find_without_form(model, schemes, saved_names)
    for name, layer in layers.items():
        for part in _INPUT_PARTS:
            state.pop(f"{name}.{part}", None)
        held = (getattr(state.get(f"{name}.{key}"), "_format", None) for key in weights_of(layer))
        if name in schemes and (is_distributed or getattr(model, "hf_quantizer", None) is not None):
            dense[name] = "transformers takes this model's tensors by a way of its own"
        elif name in schemes and not all(isinstance(member_of(form), Prepacked) for form in held):
            dense[name] = "the state dict does not hold its quantised weight"
    encoded = [name for name in schemes if name not in dense]
    linear: dict[str, Any] = {name: layers[name] for name in encoded if not is_experts(layers[name])}
    integers = [name for name, layer in linear.items() if schemes[name][0].dtype != "fp8" and not layer._inputs]
    unpacked = find_initialized_by_name(model, integers) if integers else set()

    stored = []
    for name, layer in linear.items():
        weight: Any = state.pop(f"{name}.weight")
        form = _UNPACKED if name in unpacked else None
        quantized = as_stored_on_cpu(weight._format.unpack(weight._data), schemes[name][0])
        stored.append(_encode(f"{name}.weight", quantized, layer.activations, form, state))
    stored += _encode_experts(model, {name: schemes[name][0] for name in encoded if name not in linear}, state)
    in_bytes = [name for name in linear if name in unpacked and schemes[name][0].dtype == "int4"]
    for note in _notes(dense, in_bytes, [info for info, _ in stored]):
        warnings.warn(note, stacklevel=3)
    return _describe(model, stored, linear.keys(), saved_names) if stored else None


def split_experts(model: Any, state: dict[str, Tensor]) -> None:
    """Gives compressed experts' matrices their keys in the file. transformers would expand all at once for that."""
    conversions = own_conversions(model)
    for name, layer in model.named_modules():
        keys = find_matrix_keys(model, name, conversions) if isinstance(layer, CompressedExperts) else None
        for projection, own in (keys or {}).items():
            if isinstance(getattr(state.get(f"{name}.{projection}"), "_format", None), Stacked):
                for key, member in zip(own, _take_members(state, f"{name}.{projection}"), strict=True):
                    state[key] = StateWeight._wrap(*member)


def foresee_larger_forms(model: Any, schemes: dict[str, Scheme]) -> list[str]:
    """What saving will warn of, once these layers of a dense model are quantised."""
    saved_names = _saved_names(model, model.state_dict())
    dense = _find_without_form(model, {name: [scheme] for name, scheme in schemes.items()}, saved_names)
    linear = [name for name in schemes if name not in dense and not is_experts(model.get_submodule(name))]
    linear = [name for name in linear if schemes[name].dtype == "int4"]
    unpacked = find_initialized_by_name(model, linear) if linear else set()
    return _notes(dense, [name for name in linear if name in unpacked], [])


def _stored_schemes(layers: Mapping[str, nn.Module]) -> dict[str, list[Scheme]]:
    """For each layer that is quantised, those of its weights. All experts get one length of group, if any serves."""
    forms = {
        name: [member_of(getattr(weight, "_format", None)) for weight in weights_of(layer).values()]
        for name, layer in layers.items()
    }
    forms = {name: own for name, own in forms.items() if all(isinstance(form, Prepacked) for form in own)}
    shared = math.gcd(*(form.cols for name, own in forms.items() if is_experts(layers[name]) for form in own))
    return {
        name: [stored_scheme(form.scheme, form.cols, shared if is_experts(layers[name]) else 0) for form in own]
        for name, own in forms.items()
    }


def _find_without_form(model: Any, schemes: dict[str, list[Scheme]], saved_names: dict[str, str]) -> dict[str, str]:
    """Why some of these layers cannot be stored as codes, whatever their values."""
    dense, conversions, first = {}, default_conversions(model), None
    for name, own in schemes.items():
        layer = model.get_submodule(name)
        if not is_experts(layer):
            if is_conv1d(layer) or getattr(layer, "_transposed", False):
                dense[name] = "compressed-tensors has no form for a Conv1D"
            elif not saved_names.get(f"{name}.weight", "").endswith(".weight"):
                dense[name] = "transformers converts its weight as it saves"
        elif find_matrix_keys(model, name, conversions) is None:
            dense[name] = "its checkpoints hold all experts in one tensor, for which compressed-tensors has no form"
        elif own[0].zero_points or own[0].block_rows > 1:
            dense[name] = "transformers loads no experts with zero points or in blocks"
        elif len(set(own)) > 1 or (kind := (own[0], getattr(layer, "_inputs", None))) != (first or kind):
            dense[name] = "transformers loads all of a model's experts in one format"
        else:
            first = kind
    return dense


def _take_members(state: dict[str, Tensor], key: str) -> list[Any]:
    weight: Any = state.pop(key)
    return list(weight._format.members(weight._data))


def _encode_experts(model: Any, schemes: dict[str, Scheme], state: dict[str, Tensor]) -> list[Stored]:
    stored, conversions = [], default_conversions(model)
    for name, scheme in schemes.items():
        activations: Any = model.get_submodule(name).activations
        form = None if scheme.dtype == "fp8" or activations is None else _PACKED
        for projection, keys in (find_matrix_keys(model, name, conversions) or {}).items():
            for key, (member, data) in zip(keys, _take_members(state, f"{name}.{projection}"), strict=True):
                stored.append(_encode(key, as_stored_on_cpu(member.unpack(data), scheme), activations, form, state))
    return stored


def _describe(model: Any, stored: list[Stored], linear: Collection[str], saved_names: dict[str, str]) -> dict[str, Any]:
    """The config's new members. What is stored but not among the `linear` layers belongs to experts.

    A class that opens one submodel, such as CLIP's text tower, sees only its sub-config, so that gets its own part.
    """
    modules: dict[str, nn.Module] = dict(model.named_modules(remove_duplicate=False))
    # transformers matches the names in memory, and other loaders those in the file.
    every = {name: saved_names.get(f"{name}.weight", name).removesuffix(".weight") for name in modules}
    plain = [name for name, layer in modules.items() if isinstance(layer, nn.Linear) and name not in linear]
    config: dict[str, Any] = json.loads(_core.quantization_config([stored[0][0]]))
    config["ignore"] = list(dict.fromkeys([*plain, *(every[name] for name in plain)]))
    if model.config.is_encoder_decoder:
        # Or the codes would become values at the whole model's first call, before which `generate` calls the encoder.
        config["dequantize"] = True

    submodels = _targets.find_submodels(model)
    # transformers gives the experts the first group that mentions any, which might be that of `shared_experts`.
    groups = sorted(_groups(stored), key=lambda group: all(name in linear for name in group["targets"]))
    found: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for group in groups:
        owned, targets = defaultdict(list), []
        for name in group["targets"]:
            owned[next((key for key, path in submodels.items() if name.startswith(f"{path}.")), "")].append(name)
        for key, names in owned.items():
            layers = [name for name in names if name in linear]
            patterns = [_targets.name_layers(model, submodels.get(key, ""), layers, every)] if layers else []
            patterns += [_targets.EXPERTS] if len(layers) < len(names) else []
            # Alone, the experts' pattern draws a warning that it matches no module. But it is then quick to match.
            own = [f"re:{pattern}" for pattern in (patterns if len(groups) > 1 else ["|".join(patterns)])]
            targets += own
            if key:
                found[key].append(group | {"targets": own})
        found[""].append(group | {"targets": targets})

    def describe(groups: list[dict[str, Any]]) -> dict[str, Any]:
        forms = {group["format"] for group in groups}
        form = forms.pop() if len(forms) == 1 else "mixed-precision"
        named = {f"group_{number}": group for number, group in enumerate(groups)}
        return {"quantization_config": config | {"format": form, "config_groups": named}}

    return describe(found.pop("")) | {key: describe(own) for key, own in found.items()}


def _saved_names(model: Any, state: dict[str, Tensor]) -> dict[str, str]:
    """The name in the file of each tensor that transformers saves as it is, rather than split, joined or turned."""
    revert = getattr(sys.modules["transformers.modeling_utils"], "revert_weight_conversion", None)
    blanks = {key: torch.empty(tensor.shape, device="meta") for key, tensor in state.items()}
    saved = {id(blank): key for key, blank in (revert(model, dict(blanks)) if revert else blanks).items()}
    return {key: saved[id(blank)] for key, blank in blanks.items() if id(blank) in saved}


def _encode(
    key: str, quantized: Quantized, activations: Activations | None, form: str | None, state: dict[str, Tensor]
) -> Stored:
    inputs = None
    if activations:
        dtype, granularity, symmetric, scale, zero_point = activations
        inputs = _checkpoint.StoredInputs(dtype, *parse_granularity(granularity), not symmetric, scale, zero_point or 0)
    scheme = Scheme.of(quantized, False)
    info = _checkpoint.describe_quantized(key, quantized.shape, scheme, inputs)
    if form == _UNPACKED:
        state[key] = quantized.codes
        for suffix, scaling in (("scale", quantized.scales), ("zero_point", quantized.zero_points)):
            if scaling is not None:
                state[f"{key}_{suffix}"] = scaling.flatten() if quantized.granularity == "tensor" else scaling
        return info, form
    # Without inputs, integers are packed.
    laid_out = _checkpoint.describe_quantized(key, quantized.shape, scheme) if form == _PACKED else info
    for part, data in _core.quantized_parts(laid_out, *quantized._lend(FRAMEWORK)):
        state[part.name] = FRAMEWORK.from_bytes(data, _checkpoint.DTYPES[part.dtype], part.shape, "cpu")
    return info, form


def _groups(stored: list[Stored]) -> list[dict[str, Any]]:
    """The config's groups, each with the names of its layers as targets."""
    groups = []
    for form in dict.fromkeys(form for _, form in stored):
        config = json.loads(_core.quantization_config([info for info, own in stored if own == form]))
        groups += [group | {"format": form or group["format"]} for group in config["config_groups"].values()]
    return groups


def _notes(dense: dict[str, str], in_bytes: list[str], infos: list[_core.TensorInfo]) -> list[str]:
    short = {}
    for info in infos:
        assert info.scheme
        scheme, cols = Scheme(*info.scheme), info.shape[1]
        if scheme.block_rows == 1 and scheme.block_cols and cols % scheme.block_cols:
            short[info.name.removesuffix(".weight")] = f"groups of {scheme.block_cols} do not divide {cols} inputs"
    refused = (
        "halftile loads this folder, but transformers will refuse it, as compressed-tensors takes only whole groups. "
        "The default granularity avoids that:"
    )
    notes = {_DEQUANTISED: dense, _IN_BYTES: dict.fromkeys(in_bytes, _READS_WEIGHT), refused: short}
    return ["\n  ".join([heading, *group_by_reason(reasons)]) for heading, reasons in notes.items() if reasons]
