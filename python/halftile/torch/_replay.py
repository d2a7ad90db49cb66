"""Takes a batch through a model one block at a time, whatever the model does between its blocks.

A pass cannot be paused, so it is run again from its start: the blocks that it has been through answer from memory, and
the first other one ends it. What lies between blocks, such as embeddings and masks, is cheap to repeat.
"""

from __future__ import annotations

import contextlib
import copy
from collections import Counter, UserDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ._candidates import is_hugging_face
from ._linear import is_conv1d
from ._observe import patched

_LISTS = (nn.ModuleDict, nn.ModuleList)


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, batch: Any) -> Call:
        """A batch is a tensor, a tuple of arguments or a mapping of keywords."""
        if isinstance(batch, Mapping):
            return cls((), dict(batch))
        return cls(tuple(batch) if isinstance(batch, tuple | list) else (batch,), {})

    def mappings(self) -> list[Any]:
        """The arguments in which a block can leave something for later ones, as Gemma does with shared keys."""
        return [value for value in (*self.args, *self.kwargs.values()) if type(value) in (dict, UserDict)]


class Answer(NamedTuple):
    output: Any
    writes: list[dict[Any, Any]]
    """What the block put into each of the call's `mappings`."""


def map_tensors(change: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """A copy of nested containers. A key-value cache is copied too, or each run would add to it."""
    changed: dict[int, Tensor] = {}

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            if id(leaf) not in changed:
                changed[id(leaf)] = change(leaf)
            return changed[id(leaf)]
        if type(leaf) is UserDict:
            return UserDict(pytree.tree_map(visit, leaf.data))
        is_cache = any(base.__name__.endswith("Cache") for base in type(leaf).__mro__)
        return copy.deepcopy(leaf) if is_cache else leaf

    return pytree.tree_map(visit, tree)


def copy_to(tree: Any, device: torch.device | None) -> Any:
    """With new tensors, as a model may write to those that it is given."""
    return map_tensors(lambda tensor: tensor.detach().to(device or tensor.device, copy=True), tree)


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def find_blocks(module: nn.Module, name: str = "", in_list: bool = False) -> Iterator[tuple[str, nn.Module]]:
    """The outermost members of lists that hold no stack of blocks themselves, and the linear layers outside those."""
    is_whole = in_list and not isinstance(module, _LISTS) and not any(map(_is_stack, module.named_modules()))
    if is_whole or is_linear(module):
        yield name, module
    elif _count_layers(module):
        for key, child in module.named_children():
            yield from find_blocks(child, f"{name}.{key}".lstrip("."), isinstance(module, (*_LISTS, nn.Sequential)))


def _is_stack(named: tuple[str, nn.Module]) -> bool:
    name, module = named
    if not isinstance(module, (*_LISTS, nn.Sequential)) or "expert" in name:
        return is_hugging_face(module)
    kinds = Counter(type(child) for child in module.children() if _count_layers(child) > 1)
    return max(kinds.values(), default=0) > 1


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or is_conv1d(module)


def _count_layers(module: nn.Module) -> int:
    return sum(map(is_linear, module.modules()))


class _Stop(BaseException):
    """Ends a pass. Like the next, it is no `Exception`, which a model might catch."""


class _Needed(BaseException):
    pass


class _Forgotten(Tensor):
    """Stands for an output that went straight into the next block, so that a pass holds only its latest."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def like(cls, tensor: Tensor) -> Tensor:
        return Tensor._make_wrapper_subclass(cls, tensor.shape, dtype=tensor.dtype, device=tensor.device)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise _Needed


@dataclass
class Waiting:
    """Where a pass has stopped."""

    block: nn.Module
    call: Call


class Pass:
    """One batch on its way through a model. Once it is through, `waiting` is None, and `finish` gets the output."""

    def __init__(self, replayer: Replayer, batch: Call, finish: Callable[[Any], None] = lambda output: None) -> None:
        self._replayer, self._batch, self._finish = replayer, batch, finish
        self._answers: list[tuple[nn.Module, Answer]] = []
        self._forgets = True
        self._position = 0
        #: The tensors of the latest answer, each with the copy that the model got.
        self._given: list[tuple[Tensor, Tensor]] = []
        self.waiting: Waiting | None = None
        self._advance()

    def waits_at(self, block: nn.Module) -> Call | None:
        return self.waiting.call if self.waiting and self.waiting.block is block else None

    def has_been_through(self, block: nn.Module) -> bool:
        return any(earlier is block for earlier, _ in self._answers)

    def resume(self, answer: Answer) -> None:
        """Goes on to the next block, with this answer from the one that it waits at."""
        assert self.waiting is not None
        self._answers.append((self.waiting.block, answer))
        self._advance()

    def _advance(self) -> None:
        self.waiting, self._position, self._given = None, 0, []
        try:
            self._finish(self._replayer.run(self._batch, self._intercept))
        except _Stop:
            pass
        except _Needed:  # The model uses earlier outputs too, so start again and keep them all.
            self._answers, self._forgets = [], False
            self._advance()
        self._given = []
        if self.waiting is None:
            self._answers = []

    def _intercept(self, block: nn.Module, call: Call) -> Any:
        if self._position < len(self._answers):
            earlier, answer = self._answers[self._position]
            if earlier is not block:
                raise ValueError("calibration needs a model that takes the same path each time that it meets a batch")
            self._position += 1
            output, writes = map_tensors(lambda t: t if isinstance(t, _Forgotten) else t.clone(), answer)
            for mapping, written in zip(call.mappings(), writes, strict=True):
                mapping.update(written)
            self._given = list(zip(tensors_in(answer.output), tensors_in(output), strict=True))
            return output
        arguments = tensors_in(call)
        if any(isinstance(tensor, _Forgotten) for tensor in arguments):
            raise _Needed
        if self._forgets and self._answers:
            self._forget({id(held) for held, given in self._given if any(given is t for t in arguments)})
        self.waiting = Waiting(block, call)
        raise _Stop

    def _forget(self, ids: set[int]) -> None:
        def forget(tensor: Tensor) -> Tensor:
            # One that has no dimensions is likely a running total, and costs nothing to keep.
            return _Forgotten.like(tensor) if id(tensor) in ids and tensor.dim() and not tensor.is_nested else tensor

        block, answer = self._answers[-1]
        self._answers[-1] = block, answer._replace(output=map_tensors(forget, answer.output))


class Replayer:
    """Runs a model with its blocks cut out."""

    def __init__(self, model: nn.Module, blocks: list[nn.Module]) -> None:
        self._model, self._blocks = model, blocks
        self._device = next(model.parameters()).device
        self._gpus = {weight.device for weight in model.parameters() if weight.is_cuda}
        self._intercept: Callable[[nn.Module, Call], Any] | None = None

    @contextlib.contextmanager
    def installed(self, skips_head: bool) -> Iterator[None]:
        """A language model's head can cost more than several blocks, and no block comes after it."""
        model: Any = self._model
        head = model.get_output_embeddings() if skips_head and is_hugging_face(model) else None
        with contextlib.ExitStack() as stack:
            for block in self._blocks:
                stack.enter_context(patched(vars(block), "forward", partial(self._forward, block, block.forward)))
            # A recurrent model writes its cache in place, which a backward pass cannot follow.
            for config in (module.config for module in model.modules() if is_hugging_face(module)):
                if getattr(config, "use_cache", False):
                    stack.enter_context(patched(vars(config), "use_cache", False))
            if isinstance(head, nn.Module) and self._model not in self._blocks:
                stack.enter_context(head.register_forward_pre_hook(self._stop))
            yield

    def run(self, batch: Call, intercept: Callable[[nn.Module, Call], Any]) -> Any:
        args, kwargs = copy_to(batch, self._device)
        self._intercept = intercept
        try:
            # Every run must draw the same numbers, as a masked autoencoder does even in evaluation.
            with torch.random.fork_rng(self._gpus):
                return self._model(*args, **kwargs)
        finally:
            self._intercept = None

    def _forward(self, block: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs) if self._intercept is None else self._intercept(block, Call(args, kwargs))

    def _stop(self, *_: object) -> None:
        if self._intercept is not None:
            raise _Stop
