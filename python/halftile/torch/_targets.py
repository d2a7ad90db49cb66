"""Names quantised layers in a `quantization_config`, so that the names hold under whichever class opens the folder.

A loader takes every layer that a target matches for codes, and every other for values, without looking at the file.
But another class has other heads, and puts more or fewer levels, such as `model.`, before the same layer's name.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ._architecture import classes_of

#: Loaders have their own names for an expert's matrices. transformers knows the experts' group by the word.
EXPERTS = r".*experts\.\d+\.\w+$"


def find_submodels(model: Any) -> dict[str, str]:
    """The key of each sub-config that a module is built from, and that module's name."""
    found: dict[str, str] = {}
    for key in model.config.sub_configs:
        for name, module in model.named_modules():
            if name and hasattr(module, "base_model_prefix") and module.config is getattr(model.config, key, None):
                found.setdefault(key, name)
    return found


def name_layers(model: Any, submodel: str, names: Collection[str], every: Mapping[str, str]) -> str:
    """A pattern for these layers of a submodel, and no others. `every` gives each module's name in the file."""
    wanted = {*names, *(every[name] for name in names)}
    others = {*every, *every.values()} - wanted
    outer = _prefixes(model)
    inner = {*submodel.split("."), *_prefixes(model.get_submodule(submodel))} - {""}
    for levels in (outer | inner, outer):
        prefix = rf"^(({'|'.join(map(re.escape, sorted(levels)))})\.)*"
        start = re.compile(rf"{prefix}(?=.)")
        pattern = f"{prefix}{_any_of(start.sub('', name).split('.') for name in wanted)}$"
        if not any(map(re.compile(pattern).match, others)):
            return pattern
    return f"^{_any_of(name.split('.') for name in wanted)}$"


def _prefixes(model: Any) -> set[str]:
    """What the classes of this kind call their base model. vLLM may call any `model`."""
    import transformers

    classes = [getattr(transformers, name, None) for name in classes_of(model.config.model_type)]
    prefixes = (vars(base).get("base_model_prefix") for each in filter(None, classes) for base in each.__mro__)
    return {"model", *filter(None, (model.base_model_prefix, *prefixes))}


def _any_of(paths: Iterable[list[str]]) -> str:
    r"""Levels with the same layers below them share a branch, as in `layers\.(0|1)\.(up|down)`."""
    below = defaultdict(list)
    for first, *rest in sorted(paths, key=lambda path: [(len(level), level) for level in path]):
        below[first].append(rest)
    levels = defaultdict(list)
    for level, rests in below.items():
        if [] in rests:
            levels[""].append(re.escape(level))
        if any(rests):
            levels[rf"\.{_any_of(filter(None, rests))}"].append(re.escape(level))
    return _either([_either(alike) + rest for rest, alike in levels.items()])


def _either(patterns: list[str]) -> str:
    return patterns[0] if len(patterns) == 1 else f"({'|'.join(patterns)})"
