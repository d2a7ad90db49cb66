"""Which of a model's linear layers can take a compressed weight, and why the others cannot."""

import fnmatch
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._frameworks import type_name
from ._experts import CompressedExperts, is_experts, projections, weights_of
from ._formats import TwoOfFour, has_kernel
from ._linear import CompressedLinear, CompressedModule, SparseLinear, has_hooks, is_conv1d
from ._observe import find_expanded
from ._stacked import member_of
from ._weight import CompressedWeight

EXPANDED = "the model needs its dense values, so it would be expanded at every call"

_FOREIGN_SCALES = ("weight_scale", "weight_scale_inv")
_INTERFACE = "transformers.integrations.moe"
_CONTAINERS = (nn.ModuleDict, nn.ModuleList, nn.Sequential)
_USUAL_FORWARDS = (nn.Linear.forward, CompressedLinear.forward)
# Its forward differs from that of nn.Linear only in rounding before it adds the bias.
_FALCON_LINEAR = "transformers.models.falcon.modeling_falcon.FalconLinear"


def choose_layers(model: nn.Module, exclude: Iterable[str], sparse_too: bool = False) -> dict[str, str | None]:
    """As `find_layers`, with reasons also for the layers that are excluded, and those that would be expanded."""
    reasons = find_layers(model, sparse_too=sparse_too)
    reasons.update({name: "it routes tokens to experts" for name in free_layers(reasons) if is_router(model, name)})
    reasons.update(dict.fromkeys(find_excluded(reasons, exclude), "excluded"))
    reasons.update(dict.fromkeys(find_expanded_layers(model, free_layers(reasons)), EXPANDED))
    return reasons


def find_excluded(names: Collection[str], exclude: Iterable[str]) -> Iterator[str]:
    for pattern in [exclude] if isinstance(exclude, str) else exclude:
        if not (matches := fnmatch.filter(names, pattern)):
            raise ValueError(f"exclude has {pattern!r}, which matches no linear layer")
        yield from matches


def free_layers(reasons: dict[str, str | None]) -> list[str]:
    return [name for name, reason in reasons.items() if reason is None]


def find_layers(
    model: nn.Module, device: torch.device | None = None, sparse_too: bool = False
) -> dict[str, str | None]:
    """Each linear layer's name, with the reason why it cannot be swapped whatever its values, or None.

    A mixture's experts count as one layer. `device` is where the model is about to go, if it is not there yet. With
    `sparse_too`, a sparse layer can be swapped.
    """
    tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    uses = Counter(_identity(tensor) for _, tensor in tensors)
    return {
        name: "sparse already" if _is_sparse(layer) and not sparse_too else _obstacle(model, name, layer, uses, device)
        for name, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, nn.Linear) or is_conv1d(layer) or is_experts(layer)
    }


def find_expanded_layers(model: nn.Module, names: list[str], prefix: str = "") -> Iterator[str]:
    """Those of the layers whose dense values a model of transformers needs. Nobody else's code is run."""
    if not (is_hugging_face(model) and type_name(model).startswith("transformers.")):
        for name, child in model.named_children():
            yield from find_expanded_layers(child, names, f"{prefix}{name}.")
    elif inside := [name.removeprefix(prefix) for name in names if name.startswith(prefix)]:
        yield from (prefix + name for name in find_expanded(model, inside))


def find_fused_experts(model: nn.Module) -> list[str]:
    """The parameters that hold all of a mixture's experts at once, outside transformers' interface for those."""
    found = [name for name, weight in model.named_parameters() if weight.dim() == 3 and "expert" in name]
    return [name for name in found if not is_experts(model.get_submodule(name.rpartition(".")[0]))]


def is_head(model: nn.Module, name: str) -> bool:
    """Whether the layer lies in a Hugging Face model, but outside its numbered blocks."""
    path = name.split(".")
    for depth, ancestor in enumerate(_ancestors(model, name)):
        if is_hugging_face(ancestor):
            return not any(part.isdigit() for part in path[depth:-1])
    return False


def is_router(model: nn.Module, name: str) -> bool:
    """Whether the layer lies beside experts, or just below a sibling of theirs, and has an output for each or one."""
    for ancestor in _ancestors(model, name)[-2:]:
        for experts in filter(is_experts, ancestor.children()):
            if getattr(model.get_submodule(name), "out_features", None) in (1, len(weights_of(experts)["down_proj"])):
                return True
    return False


def is_hugging_face(module: nn.Module) -> bool:
    return any(base.__name__ == "PreTrainedModel" for base in type(module).__mro__)


def _ancestors(model: nn.Module, name: str) -> list[nn.Module]:
    """From the model to the layer's parent."""
    path = name.split(".")
    return [model.get_submodule(".".join(path[:depth])) for depth in range(len(path))]


def _identity(tensor: Tensor) -> object:
    """Two parameters on the same memory are tied too."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return (tensor.device, tensor.data_ptr()) if is_plain and tensor.data_ptr() else id(tensor)


def _is_sparse(layer: nn.Module) -> bool:
    if isinstance(layer, CompressedExperts):
        return isinstance(member_of(getattr(layer.down_proj, "_format", None)), TwoOfFour)
    return isinstance(layer, SparseLinear)


def _obstacle(
    model: nn.Module, name: str, layer: nn.Module, uses: Counter[object], device: torch.device | None
) -> str | None:
    weights: list[Any] = [
        layer._parameters.get(key) for key in (projections(layer) if is_experts(layer) else ["weight"])
    ]
    weight, is_sparse = weights[0], _is_sparse(layer)
    if isinstance(layer, CompressedModule) and not is_sparse:
        return "quantised already"
    if not name:
        return "it has no parent to be swapped in" + ("" if is_experts(layer) else "; use from_dense")
    ancestors = _ancestors(model, name)
    if _is_adapter(ancestors, name):
        return "it is part of an adapter"
    if isinstance(ancestors[-1], nn.MultiheadAttention | nn.TransformerEncoderLayer):
        return EXPANDED  # By their fused kernels.
    has_own_forward = "forward" in vars(layer) or not _has_usual_forward(layer)
    if (weight is None or has_own_forward) and any(hasattr(layer, scales) for scales in _FOREIGN_SCALES):
        return "another library holds it quantised; load its checkpoint with halftile.torch.from_pretrained"
    if any(type(each) is not (CompressedWeight if is_sparse else nn.Parameter) for each in weights):
        return "its weight is not a plain parameter; make any pruning mask or parametrization permanent first"
    if has_own_forward:
        return "it has a forward of its own"
    if is_conv1d(layer) and not _hides_transposition(ancestors):
        return "its parent may read its weight, which would become out x in; if not, use from_dense"
    if has_hooks(layer):
        return "it has hooks, which would be lost"
    if any(uses[_identity(each)] > 1 for each in weights):
        return "its weight is tied"
    device = device or weight.device
    if not has_kernel(torch.bfloat16, device):
        return f"its weight is on {device.type}"
    if not has_kernel(weight.dtype, device):
        return f"its weight is {weight.dtype}, which has no kernel on {device.type}; cast it to a 16-bit type first"
    return None


def _has_usual_forward(layer: nn.Module) -> bool:
    if not is_experts(layer):
        return type(layer).forward in _USUAL_FORWARDS or type_name(layer) == _FALCON_LINEAR or is_conv1d(layer)
    # The interface wraps `forward`. Any further tensor, such as another library's scales, would be ignored.
    known = {key + suffix for key in projections(layer) for suffix in ("", "_bias")}
    is_wrapped = isinstance(layer, CompressedExperts) or type(layer).forward.__globals__["__name__"] == _INTERFACE
    return is_wrapped and all(key in known for key, _ in (*layer.named_parameters(), *layer.named_buffers()))


def _is_adapter(ancestors: list[nn.Module], name: str) -> bool:
    """An untrained LoRA matrix is all zeros, and so 2:4. PEFT lists the children that hold such layers."""
    children = name.split(".")
    return any(child in getattr(a, "adapter_layer_names", ()) for a, child in zip(ancestors, children, strict=True))


def _hides_transposition(ancestors: list[nn.Module]) -> bool:
    """A compressed layer's weight is the transpose of a Conv1D's. No module of transformers reads that weight."""
    owner = next((module for module in reversed(ancestors) if type(module) not in _CONTAINERS), None)
    return owner is None or type_name(owner).startswith("transformers.")
