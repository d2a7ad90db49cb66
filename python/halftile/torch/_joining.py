"""Lets transformers join a checkpoint's experts into their two tensors without any memory for them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

#: For each expert, the addresses of the placeholders of its matrices.
Sources = tuple[tuple[int, ...], ...]


class Joinable(Tensor):
    """A placeholder of one element. Stacking such matrices, and joining the stacks' rows, gives another."""

    sources: Sources

    @classmethod
    def of(cls, placeholder: Tensor, sources: Sources | None = None) -> Joinable:
        joinable = placeholder.as_subclass(cls)
        joinable.sources = sources or ((placeholder.data_ptr(),),)
        return joinable

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            if func in (torch.stack, torch.cat) and (joined := _join(func, *args, **(kwargs or {}))) is not None:
                return joined
            result, source = func(*args, **(kwargs or {})), args[0] if args else None
            is_alias = isinstance(source, cls) and type(result) is Tensor and result.is_set_to(source)
            return cls.of(result, source.sources) if is_alias else result  # type: ignore[union-attr]


def _join(func: Any, tensors: Any, dim: int = 0, **options: Any) -> Joinable | None:
    first = tensors[0]
    if options or not all(isinstance(each, Joinable) and each.shape == first.shape for each in tensors):
        return None
    if (func, first.dim(), dim) == (torch.stack, 2, 0):
        shape, sources = (len(tensors), *first.shape), tuple(each.sources[0] for each in tensors)
    elif (func, first.dim(), dim) == (torch.cat, 3, 1):
        shape = (len(first), len(tensors) * first.shape[1], first.shape[2])
        sources = tuple(sum(parts, ()) for parts in zip(*(each.sources for each in tensors), strict=True))
    else:
        return None
    return Joinable.of(torch.zeros(1, dtype=first.dtype, device="cpu").expand(shape), sources)


def take_joined(model: nn.Module) -> dict[str, Sources]:
    """What each joined parameter was made of. All become plain parameters, on the same addresses."""
    joined = {}
    for key, held in list(model.named_parameters(remove_duplicate=False)):
        if isinstance(held, Joinable):
            if held.dim() == 3:
                joined[key] = held.sources
            name, _, leaf = key.rpartition(".")
            with torch._C.DisableTorchFunctionSubclass():
                model.get_submodule(name)._parameters[leaf] = nn.Parameter(held.detach())
    return joined
