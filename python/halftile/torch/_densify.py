"""Turns compressed layers back into ordinary ones, which may go on being 2:4 while they are trained."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import _sparse
from ._experts import CompressedExperts
from ._formats import TwoOfFour
from ._gate import unfuse_gate
from ._linear import CompressedLinear, has_hooks
from ._parallel import ColumnParallelLinear, RowParallelLinear
from ._quantized_format import Prepacked
from ._stacked import member_of

_ATTRIBUTE = "_halftile_mask"


def densify(model: nn.Module, keep_mask: bool = False) -> nn.Module:
    """Replaces, in place, each compressed layer by a trainable `nn.Linear`, or the `Conv1D` that it was.

    Compressed experts become the module that they were.

    Returns the model, or the new layer if the model is one layer. A layer that cannot be replaced raises ValueError
    before any has changed.

    Args:
        keep_mask: Each 2:4 layer keeps its pattern: the pruned weights get no gradient, and are zero again after each
            step of any `torch.optim.Optimizer`. If something else has filled them, as merging an adapter does, the step
            raises RuntimeError before it changes anything. Otherwise the masks of an earlier call are dropped too.
    """
    for name, module in model.named_modules():
        if obstacle := _obstacle(module):
            raise ValueError(f"{name or 'the model'} cannot be made dense, as {obstacle}")
    if isinstance(model, CompressedLinear):
        return _dense_twin(model, keep_mask)
    twins: weakref.WeakKeyDictionary[nn.Module, nn.Module] = weakref.WeakKeyDictionary()
    # PEFT keeps the whole base model frozen, not only the layers that it adapts.
    is_frozen = any("base_layer" in module._modules for module in model.modules())
    for parent in [module for module in model.modules() if not isinstance(module, CompressedLinear)]:
        unfuse_gate(parent)
        if not keep_mask:
            vars(parent).pop(_ATTRIBUTE, None)
        if isinstance(parent, CompressedExperts):
            _densify_experts(parent, keep_mask, is_frozen)
        for key in parent._modules:
            if isinstance(layer := parent._modules[key], CompressedLinear):
                if layer not in twins:
                    twins[layer] = _dense_twin(layer, keep_mask)
                    twins[layer].get_parameter("weight").requires_grad_(not is_frozen)
                parent._modules[key] = twins[layer]
                if key == "base_layer":
                    _fit_adapter(parent, twins[layer])
    return model


def _obstacle(module: nn.Module) -> str | None:
    if isinstance(module, ColumnParallelLinear | RowParallelLinear):
        return "it holds only this process's slice"
    if isinstance(module, CompressedLinear) and module.activation:
        return f"an nn.Linear cannot hold its fused {module.activation}"
    if isinstance(module, CompressedLinear) and (has_hooks(module) or "forward" in vars(module)):
        return "it has hooks, which would be lost"
    return None


def _dense_twin(layer: CompressedLinear, keep_mask: bool) -> nn.Module:
    twin: Any
    with torch.device("meta"):
        if layer._transposed:
            from transformers.pytorch_utils import Conv1D

            twin = Conv1D(layer.out_features, layer.in_features)
        else:
            twin = nn.Linear(layer.in_features, layer.out_features)

    def as_held(matrix: Tensor) -> Tensor:
        return matrix.t().contiguous() if layer._transposed else matrix

    with torch.inference_mode(False):
        values = layer.to_dense()
        twin.weight, twin.bias = nn.Parameter(as_held(values)), layer.bias
        if keep_mask and _is_two_of_four(layer.weight):
            setattr(twin, _ATTRIBUTE, [_Mask(twin._parameters, "weight", as_held(_find_pruned(values)))])
    twin._is_hf_initialized = True  # Or transformers might fill it at random.
    dense: nn.Module = twin.train(layer.training)
    return dense


def _densify_experts(experts: CompressedExperts, keep_mask: bool, is_frozen: bool) -> None:
    masks = []
    with torch.inference_mode(False):
        for name, weight in experts._compressed_weights().items():
            values = weight.to_dense()
            setattr(experts, name, nn.Parameter(values, not is_frozen))
            if keep_mask and _is_two_of_four(weight):
                pruned = _find_pruned(values.mT).mT if experts.is_transposed else _find_pruned(values)
                masks.append(_Mask(experts._parameters, name, pruned))
    if masks:
        setattr(experts, _ATTRIBUTE, masks)
    vars(experts)["_is_hf_initialized"] = True
    experts._restore()


def _is_two_of_four(weight: Tensor) -> bool:
    form = member_of(getattr(weight, "_format", None))
    return isinstance(form, TwoOfFour) or (isinstance(form, Prepacked) and form.scheme.sparse)


def _find_pruned(values: Tensor) -> Tensor:
    """Two of each four. A kept weight may happen to be zero, and is still to be trained."""
    ones = torch.ones(values.shape, dtype=torch.bfloat16, device=values.device)
    return _sparse.prune(ones, values.abs().float()) == 0


def _fit_adapter(adapter: nn.Module, base: nn.Module) -> None:
    """PEFT notes which way round a base layer's weight lies."""
    for module in adapter.modules():
        if hasattr(module, "fan_in_fan_out"):
            vars(module)["fan_in_fan_out"] = not isinstance(base, nn.Linear)


class _Mask:
    """Holds a layer's pruned weights at zero. The layer stays an ordinary one, with an ordinary state dict."""

    def __init__(self, parameters: dict[str, Any], name: str, pruned: Tensor) -> None:
        self.__setstate__({"parameters": parameters, "name": name, "pruned": pruned})

    def __getstate__(self) -> dict[str, Any]:
        return {"parameters": self._parameters, "name": self._name, "pruned": self._pruned}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._parameters, self._name, self._pruned = state["parameters"], state["name"], state["pruned"]
        self._hooked: Tensor | None = None
        self._hook()
        _masks().add(self)

    @property
    def weight(self) -> Any:
        return self._parameters.get(self._name)

    def is_broken(self) -> Tensor:
        """Whether a pruned weight is not zero. No version counter shows a write through `.data`, so it must look."""
        broken: Tensor = self.weight.data.ne(0).logical_and_(self._on(self.weight.device)).any()
        return broken

    def enforce(self) -> None:
        """Masking the gradient is not enough, as optimisers such as Muon mix a matrix's elements."""
        self.weight.data.masked_fill_(self._on(self.weight.device), 0)
        self._hook()

    def _hook(self) -> None:
        """On the layer's present weight, which a copy or `load_state_dict` may have made anew."""
        if self._hooked is self.weight or not self.weight.requires_grad:
            return
        mask = weakref.ref(self)

        def hide(gradient: Tensor) -> Tensor:
            alive = mask()
            return gradient if alive is None else gradient.masked_fill(alive._on(gradient.device), 0)

        self._hooked = self.weight
        self.weight.register_hook(torch.utils.hooks.unserializable_hook(hide))

    def _on(self, device: torch.device) -> Tensor:
        self._pruned = self._pruned.to(device)
        pruned: Tensor = self._pruned
        return pruned


@functools.cache
def _masks() -> weakref.WeakSet[_Mask]:
    """All that exist. Optimisers get the hook only when there is a first."""
    masks: weakref.WeakSet[_Mask] = weakref.WeakSet()

    def masks_of(optimizer: torch.optim.Optimizer) -> list[_Mask]:
        stepped = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        return [mask for mask in masks if id(mask.weight) in stepped]

    def check(optimizer: torch.optim.Optimizer, *_: object) -> None:
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # A graph cannot ask the host.
            return
        broken = [mask.is_broken() for mask in masks_of(optimizer)]
        if broken and torch.stack([each.to(broken[0].device) for each in broken]).any():
            raise RuntimeError(
                "a weight that densify(keep_mask=True) holds at 2:4 has values in its pruned positions, as after "
                "merging an adapter, and this step would erase them: call densify(model) to drop the masks"
            )

    def enforce(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for mask in masks_of(optimizer):
            mask.enforce()

    register_optimizer_step_pre_hook(check)
    register_optimizer_step_post_hook(enforce)
    return masks
