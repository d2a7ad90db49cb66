"""Puts a model's quantised layers into a state dict, in those forms of compressed-tensors that transformers loads."""

from __future__ import annotations

import json
import sys
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from .. import _checkpoint, _core
from .._prepacked import Scheme
from .._quantized import CodeType, Quantized, parse_granularity
from ._initialization import find_initialized_by_name
from ._linear import is_conv1d
from ._ops import FRAMEWORK
from ._parts import in_whole_groups_on_cpu
from ._quantized_format import Prepacked
from ._quantized_linear import Activations, QuantizedLinear
from ._report import group_by_reason

_INPUT_PARTS = ("input_scale", "input_zero_point")
#: A code in each byte of `weight`.
_UNPACKED = "naive-quantized"

_DEQUANTISED = "these layers are saved as ordinary ones, with their dequantised weights:"
_IN_BYTES = "these int4 layers take a byte for each weight in the file, though not in memory:"
_READS_WEIGHT = "transformers could not initialise the model if they were packed"

#: A weight as it is stored, with the name of its form if that is not the usual one.
Stored = tuple[_core.TensorInfo, str | None]


def encode_layers(
    model: Any, layers: dict[str, QuantizedLinear], state: dict[str, Tensor], is_distributed: bool
) -> dict[str, Any] | None:
    """Puts each layer's parts in the place of its weight, and gives their `quantization_config` if there are any."""
    saved_names = _saved_names(model, state)
    dense = _find_without_form(model, list(layers), state, saved_names)
    for name in layers:
        for part in _INPUT_PARTS:
            state.pop(f"{name}.{part}", None)
        if is_distributed or getattr(model, "hf_quantizer", None) is not None:
            dense[name] = "transformers takes this model's tensors by a way of its own"
        elif not isinstance(getattr(state.get(f"{name}.weight"), "_format", None), Prepacked):
            dense[name] = "the state dict does not hold its quantised weight"
    encoded = {name: layer for name, layer in layers.items() if name not in dense}
    integers = [name for name, layer in encoded.items() if layer._format().scheme.dtype != "fp8" and not layer._inputs]
    unpacked = find_initialized_by_name(model, integers) if integers else set()

    stored = []
    for name, layer in encoded.items():
        weight: Any = state.pop(f"{name}.weight")
        form = _UNPACKED if name in unpacked else None
        stored.append(_encode(f"{name}.weight", weight._format.unpack(weight._data), layer.activations, form, state))
    in_bytes = [name for name, layer in encoded.items() if name in unpacked and layer._format().scheme.dtype == "int4"]
    for note in _notes(dense, in_bytes, [info for info, _ in stored]):
        warnings.warn(note, stacklevel=3)
    if not stored:
        return None

    def with_saved_names(names: list[str]) -> list[str]:
        """transformers matches the names in memory, and other loaders those in the file."""
        saved = (saved_names.get(f"{name}.weight", name).removesuffix(".weight") for name in names)
        return list(dict.fromkeys([*names, *saved]))

    groups = sorted(_groups(stored), key=lambda group: len(group["targets"]))
    for group in groups:
        group["targets"] = with_saved_names(group["targets"])
    # The usual way to say it, which also suits a loader that joins layers under new names. It comes last, or
    # compressed-tensors would warn that the other groups match nothing.
    groups[-1]["targets"] = ["Linear"]
    linear = (name for name, layer in model.named_modules(remove_duplicate=False) if isinstance(layer, nn.Linear))
    forms = {group["format"] for group in groups}
    config: dict[str, Any] = json.loads(_core.quantization_config([stored[0][0]]))
    config["format"] = forms.pop() if len(forms) == 1 else "mixed-precision"
    config["config_groups"] = {f"group_{number}": group for number, group in enumerate(groups)}
    config["ignore"] = with_saved_names([name for name in linear if name not in encoded])
    if model.config.is_encoder_decoder:
        # Or the codes would become values at the whole model's first call, before which `generate` calls the encoder.
        config["dequantize"] = True
    return config


def foresee_larger_forms(model: Any, names: list[str], weights: CodeType) -> list[str]:
    """What saving will warn of, once these layers of a dense model are quantised."""
    state = model.state_dict()
    dense = _find_without_form(model, names, state, _saved_names(model, state))
    encoded = [name for name in names if name not in dense]
    unpacked = find_initialized_by_name(model, encoded) if weights == "int4" else set()
    return _notes(dense, [name for name in encoded if name in unpacked], [])


def _find_without_form(
    model: Any, names: list[str], state: dict[str, Tensor], saved_names: dict[str, str]
) -> dict[str, str]:
    """Why some of these layers cannot be stored as codes, whatever their values."""
    has_fused_experts = any("experts" in key for key in state.keys() - saved_names.keys())
    dense = {}
    for name in names:
        layer = model.get_submodule(name)
        if has_fused_experts:
            dense[name] = "beside quantised layers, transformers would not load the model's dense experts"
        elif is_conv1d(layer) or getattr(layer, "_transposed", False):
            dense[name] = "compressed-tensors has no form for a Conv1D"
        elif not saved_names.get(f"{name}.weight", "").endswith(".weight"):
            dense[name] = "transformers converts its weight as it saves"
    return dense


def _saved_names(model: Any, state: dict[str, Tensor]) -> dict[str, str]:
    """The name in the file of each tensor that transformers saves as it is, rather than split, joined or turned."""
    revert = getattr(sys.modules["transformers.modeling_utils"], "revert_weight_conversion", None)
    blanks = {key: torch.empty(tensor.shape, device="meta") for key, tensor in state.items()}
    saved = {id(blank): key for key, blank in (revert(model, dict(blanks)) if revert else blanks).items()}
    return {key: saved[id(blank)] for key, blank in blanks.items() if id(blank) in saved}


def _encode(
    key: str, quantized: Quantized, activations: Activations | None, form: str | None, state: dict[str, Tensor]
) -> Stored:
    quantized, inputs = in_whole_groups_on_cpu(quantized), None
    if activations:
        dtype, granularity, symmetric, scale, zero_point = activations
        inputs = _checkpoint.StoredInputs(dtype, *parse_granularity(granularity), not symmetric, scale, zero_point or 0)
    info = _checkpoint.describe_quantized(key, quantized.shape, Scheme.of(quantized, False), inputs)
    if form == _UNPACKED:
        state[key] = quantized.codes
        for suffix, scaling in (("scale", quantized.scales), ("zero_point", quantized.zero_points)):
            if scaling is not None:
                state[f"{key}_{suffix}"] = scaling.flatten() if quantized.granularity == "tensor" else scaling
        return info, form
    for part, data in _core.quantized_parts(info, *quantized._lend(FRAMEWORK)):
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
