"""Finds layers whose weight is read by a module above them, which a sparse layer could not serve."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from torch import nn

_CONTAINERS = (nn.ModuleDict, nn.ModuleList, nn.Sequential)
_ANY_CHILD = "*"


def find_reader(model: nn.Module, name: str) -> str | None:
    """The class of an ancestor whose `forward` reads the weight of the named layer, if there is one."""
    *path, leaf = name.split(".")
    is_parent = True  # Containers do not count as parents.
    for depth in range(len(path), -1, -1):
        ancestor = model.get_submodule(".".join(path[:depth]))
        ancestor_type: type = type(ancestor)
        owners = _weight_owners(ancestor_type)
        if leaf in owners or (is_parent and _ANY_CHILD in owners):
            return ancestor_type.__name__
        is_parent = is_parent and isinstance(ancestor, _CONTAINERS)
    return None


@functools.cache
def _weight_owners(module_type: type) -> frozenset[str]:
    """Each `name` in `….name.weight`. In `layer.weight` or `layers[0].weight`, any child may be meant."""
    owners = set()
    for code in _code_under_forward(module_type):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for before, step in itertools.pairwise(steps):
            if step.argval != "weight" or step.opname not in ("LOAD_ATTR", "LOAD_CONST"):
                continue
            # One instruction may load two variables, of which the last is on top.
            source = before.argval[-1] if isinstance(before.argval, tuple) and before.argval else before.argval
            if before.opname == "LOAD_ATTR":
                owners.add(source)
            elif source != "self":
                owners.add(_ANY_CHILD)
    return frozenset(owners)


def _code_under_forward(module_type: type) -> Iterator[CodeType]:
    """`forward`, and every method or property of the class that it leads to."""
    pending, seen = ["forward"], set()
    while pending:
        name = pending.pop()
        if name in seen:
            continue
        seen.add(name)
        for base in module_type.__mro__:
            member: Any = vars(base).get(name)
            function = inspect.unwrap(getattr(member, "fget", None) or member)
            if base is not nn.Module and inspect.isfunction(function):
                for code in _with_nested(function.__code__):
                    pending += code.co_names
                    yield code


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
