"""Builds a Hugging Face model from a checkpoint, without ever holding its 2:4 or quantised weights dense.

transformers builds the model and places the tensors, as only it knows each architecture's renamings and ties. For such
a weight it is given a placeholder of one element, which is then found in the model by its address and replaced.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .. import _checkpoint, _core
from .._quantized import name_granularity
from . import _bitmask, _formats
from ._candidates import EXPANDED, find_expanded_layers, find_layers
from ._experts import is_experts, projections
from ._gate import fuse_gates
from ._joining import Joinable, Sources, take_joined
from ._linear import is_conv1d
from ._ops import FRAMEWORK
from ._quantized_format import from_quantized
from ._quantized_linear import Activations
from ._stacked import can_stack
from ._swap import compressed_share, count_weights, replace, swap_if_two_of_four

#: Makes a model from a state dict, and gives transformers' loading info with it.
Build = Callable[[dict[str, Tensor]], tuple[Any, dict[str, Any]]]

_CONVERTED = "transformers converts it as it loads, into something that cannot be swapped"
_UNLIKE = "the experts of its mixture are not all compressed in one way"


@dataclass
class _PackedWeight:
    info: _core.TensorInfo
    encoded: _formats.Encoded | None  # None where the device has no kernel for the type.
    placeholder: Tensor
    transposed: bool


def assemble(
    reader: _core.Reader, build: Build, dtype: torch.dtype, device: torch.device
) -> tuple[Any, dict[str, Any]]:
    """The model on the device, and the loading info. Its `dense_keys` says why compressed weights run dense."""
    state: dict[str, Tensor] = {}
    weights: dict[int, _PackedWeight] = {}
    for info in reader.tensors():
        weight: _PackedWeight | None
        if info.scheme:
            weight = _prepack(reader, info, dtype, device)
        else:
            tensor, bitmask = _checkpoint.read(reader, info, FRAMEWORK, "cpu")
            weight = _pack(info, tensor, bitmask, dtype, device) if is_float_matrix(info) else None
        if weight is None:
            state[info.name] = tensor
        else:
            state[info.name] = Joinable.of(weight.placeholder) if "expert" in info.name else weight.placeholder
            weights[weight.placeholder.data_ptr()] = weight

    model, loading_info = build(state)
    check_loaded(model, loading_info)
    expanded = dict.fromkeys(find_expanded_layers(model, list(find_layers(model))), EXPANDED)
    dense: dict[str, str] = {}
    converted: list[_core.TensorInfo] = []
    while True:
        joined = take_joined(model)
        reasons = expanded | {
            name: why for name, why in find_layers(model, device).items() if why or name not in expanded
        }
        places, obstacles = _find_places(model, weights, reasons)
        for name in reasons:
            if is_experts(model.get_submodule(name)):
                addresses, obstacle = _place_experts(model, name, joined, weights)
                if obstacle := reasons[name] or obstacle:
                    obstacles.update(dict.fromkeys(addresses, obstacle))
                elif addresses:
                    places[name] = addresses
        unplaced = weights.keys() - {address for addresses in places.values() for address in addresses}
        if not unplaced:
            break
        # These went elsewhere than into a layer that can be swapped, so the model needs their values.
        for address in unplaced:
            info = weights.pop(address).info
            state[info.name] = _read_dense(reader, info, dtype)
            if address in obstacles:
                dense[info.name] = obstacles[address]
            elif _is_compressed(info):
                converted.append(info)
        model, loading_info = build(state)

    for name, addresses in places.items():
        activations = _activations(weights[addresses[0]].info)
        encoded: list[Any] = [weights.pop(address).encoded for address in addresses]  # A free layer has a kernel.
        replace(model, name, encoded, activations)
    # A weight that was split, joined or cast on its way in may still have become that of a layer.
    late = [name for name, why in reasons.items() if not why and name not in places]
    late = [name for name in late if swap_if_two_of_four(model, name)]
    model.to(device)
    fuse_gates(model)
    dense |= _explain(converted, model, late, reasons)
    found = {"dense_keys": dict(sorted(dense.items())), "compressed_share": compressed_share(model)}
    return model, loading_info | found


def check_loaded(model: nn.Module, loading_info: dict[str, Any]) -> None:
    """transformers fills what is missing at random and drops what is left over, with only a line in its log."""
    absent = {*loading_info["missing_keys"], *(name for name, *_ in loading_info["mismatched_keys"])}
    if absent:
        raise ValueError(
            f"the checkpoint has no tensor of the right shape for {_some(absent)}, which would be random: mend the "
            "file, or for a new head load the model with transformers and then call sparsify"
        )
    modules = dict(model.named_modules(remove_duplicate=False))
    prefixes = {"", f"{getattr(model, 'base_model_prefix', '')}."}

    def belongs_to_a_weight(key: str) -> bool:
        path = key.split(".")
        parents = [prefix + ".".join(path[:depth]) for depth in range(len(path) - 1, 0, -1) for prefix in prefixes]
        owner = next((modules[name] for name in parents if name in modules), None)
        return path[-1] != "bias" and (isinstance(owner, nn.Linear | nn.Embedding) or is_conv1d(owner))

    if strangers := set(filter(belongs_to_a_weight, loading_info["unexpected_keys"])):
        raise ValueError(
            f"the checkpoint has {_some(strangers)}, which may change the meaning of a layer's weight, but which the "
            "model cannot apply: fold it into the weight with the tool that wrote it"
        )


def _some(names: set[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:3]) + (f" and {len(listed) - 3} more" if len(listed) > 3 else "")


def is_float_matrix(info: _core.TensorInfo) -> bool:
    return len(info.shape) == 2 and info.dtype in ("F16", "BF16", "F32")


def _is_compressed(info: _core.TensorInfo) -> bool:
    return info.sparse or info.scheme is not None


def _placeholder(shape: list[int], transposed: bool, dtype: torch.dtype) -> Tensor:
    return torch.zeros(1, 1, dtype=dtype, device="cpu").expand(shape[::-1] if transposed else shape)


def _prepack(reader: _core.Reader, info: _core.TensorInfo, dtype: torch.dtype, device: torch.device) -> _PackedWeight:
    encoded = None
    if _formats.has_kernel(dtype, device):
        with _checkpoint.naming(info):
            encoded = from_quantized(_checkpoint.read_quantized(reader, info, FRAMEWORK, str(device)), dtype)
    return _PackedWeight(info, encoded, _placeholder(info.shape, info.transposed, dtype), info.transposed)


def _activations(info: _core.TensorInfo) -> Activations | None:
    if info.inputs is None:
        return None
    dtype, rows, cols, zero_points, scale, zero_point = info.inputs
    is_fixed = zero_points and scale is not None
    return Activations(
        dtype, name_granularity((rows, cols), ()), not zero_points, scale, zero_point if is_fixed else None
    )


def _pack(
    info: _core.TensorInfo, tensor: Tensor, bitmask: Tensor | None, dtype: torch.dtype, device: torch.device
) -> _PackedWeight | None:
    """None if the matrix is 2:4 neither along its rows nor, as in a Conv1D, down its columns."""
    has_kernel = _formats.has_kernel(dtype, device)
    if bitmask is not None:
        encoded = (
            _formats.from_bitmask(tensor.to(device, dtype), bitmask.to(device), info.shape[1]) if has_kernel else None
        )
        return _PackedWeight(info, encoded, _placeholder(info.shape, info.transposed, dtype), info.transposed)
    for transposed in (False, True):
        matrix = tensor.t() if transposed else tensor
        with contextlib.suppress(ValueError):
            _formats.from_dense(matrix[:16])  # Most dense matrices fail here, before they are copied.
            encoded = _formats.from_dense(matrix.to(device, dtype) if has_kernel else matrix)
            return _PackedWeight(
                info, encoded if has_kernel else None, _placeholder(info.shape, False, dtype), transposed
            )
    return None


def _find_places(
    model: nn.Module, weights: dict[int, _PackedWeight], reasons: dict[str, str | None]
) -> tuple[dict[str, list[int]], dict[int, str]]:
    """For each linear layer the address of the placeholder whose weight it can take, and for others why none can."""
    places, obstacles = {}, {}
    for key, held in model.named_parameters(remove_duplicate=False):
        name, _, leaf = key.rpartition(".")
        weight = weights.get(address := held.data_ptr())
        if weight is None:
            continue
        if leaf != "weight" or name not in reasons:
            if _is_compressed(weight.info):
                obstacles[address] = "it is not the weight of a linear layer"
        elif reason := reasons[name]:
            obstacles[address] = reason
        elif weight.transposed == is_conv1d(model.get_submodule(name)) and held.shape == weight.placeholder.shape:
            places[name] = [address]
        elif weight.info.scheme:
            raise ValueError(
                f"nothing says which way round the quantised tensor {weight.info.name!r} lies in its layer"
            )
        elif weight.info.sparse:
            obstacles[address] = "it is 2:4 along its outputs, not its inputs"
    return places, obstacles


def _place_experts(
    model: nn.Module, name: str, joined: dict[str, Sources], weights: dict[int, _PackedWeight]
) -> tuple[list[int], str | None]:
    """The addresses of the placeholders that went into these experts, in order, and why they cannot take them."""
    experts = model.get_submodule(name)
    wanted = {f"{name}.{projection}": len(parts) for projection, parts in projections(experts).items()}
    stacks = [joined[key] for key in wanted if key in joined]
    addresses = [address for expert in zip(*stacks, strict=True) for parts in expert for address in parts]
    if [len(sources[0]) for sources in stacks] != list(wanted.values()) or experts.is_transposed:
        return addresses, _UNLIKE
    members = [weights[address] for address in addresses]
    if any(weight.encoded is None or weight.transposed for weight in members):
        return addresses, _UNLIKE
    encoded: dict[int, Any] = {address: weights[address].encoded for address in addresses}
    are_alike = all(can_stack([encoded[address][0] for parts in stack for address in parts]) for stack in stacks)
    # Fixed scales of the inputs may differ, as experts choose their own.
    kinds = {(weight.info.scheme is None, weight.info.inputs and weight.info.inputs[:4]) for weight in members}
    return addresses, None if are_alike and len(kinds) == 1 else _UNLIKE


def _explain(
    converted: list[_core.TensorInfo], model: nn.Module, swapped: list[str], reasons: dict[str, str | None]
) -> dict[str, str]:
    """Why packed weights that transformers converted run dense. One that it also renamed is known only by its size."""
    layers = {info.name: info.name.removesuffix(".weight") for info in converted}
    named = {key: reasons[name] for key, name in layers.items() if name in reasons}
    lost = [info for info in converted if info.name not in named]
    regained = count_weights(model, set(swapped) - set(layers.values()))
    if sum(info.shape[0] * info.shape[1] for info in lost) <= regained:
        lost = []
    dense = {key: reason or _CONVERTED for key, reason in named.items() if layers[key] not in swapped}
    return dense | {info.name: _CONVERTED for info in lost}


def _read_dense(reader: _core.Reader, info: _core.TensorInfo, dtype: torch.dtype) -> Tensor:
    dense: Tensor
    if info.scheme:
        dense = _checkpoint.read_quantized(reader, info, FRAMEWORK, "cpu").dequantize(dtype)
    else:
        dense, bitmask = _checkpoint.read(reader, info, FRAMEWORK, "cpu")
        dense = dense if bitmask is None else _bitmask.scatter(dense, bitmask, info.shape[1])
    return dense.t().contiguous() if info.transposed else dense
