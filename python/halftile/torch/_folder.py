"""Keeps a model folder's config.json true of all the weights in that folder, as transformers trusts it blindly."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

CONFIG = "config.json"
#: The members of a config that say how its weights are stored.
DESCRIPTIONS = ("quantization_config", "compression_config")

_ENCODED = (".weight_scale", ".weight_scale_inv", ".weight_packed", ".qweight", ".bitmask")
_SHARD_NUMBER = re.compile(r"-\d{5}-of-\d{5}")
_WEIGHTS = re.compile(r"(pytorch_)?model(\..+)?\.(safetensors|bin)")


def description_to_keep(folder: Path) -> dict[str, Any]:
    """What the folder's config says of codes that lie there."""
    description = _read_description(folder)
    files = (*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin"))
    return description if description and any(map(_may_be_encoded, files)) else {}


def add_description(config: dict[str, Any], description: dict[str, Any]) -> None:
    for key, value in description.items():
        if key in DESCRIPTIONS:
            config[key] = value
        else:
            add_description(config.setdefault(key, {}), value)


def find_description(config: dict[str, Any]) -> dict[str, Any]:
    """The members that say how the weights are stored, and the submodels that have such, with only those."""
    found = {
        key: value if key in DESCRIPTIONS else find_description(value)
        for key, value in config.items()
        if isinstance(value, dict)
    }
    return {key: value for key, value in found.items() if value}


def check_save(folder: Path, name: str, is_sharded: Callable[[], bool], quantization: dict[str, Any] | None) -> None:
    """Raises ValueError if saving the weights `name` with this description would spoil the folder."""
    old = _read_description(folder)
    if not (old or quantization) or not folder.is_dir():
        return
    others = defaultdict(list)
    for file in sorted(folder.iterdir()):
        if _WEIGHTS.fullmatch(whole := _SHARD_NUMBER.sub("", file.name)):
            others[whole].append(file)
    # transformers removes the old shards of this name, but not the single file, which it would then load.
    if folder / name in others.pop(name, []) and is_sharded():
        raise ValueError(
            f"the model is not saved, as the old {folder / name} would stay beside the new shards, and be loaded in "
            "their place: delete it, or save to another folder"
        )
    for files in others.values():
        is_encoded = old and any(map(_may_be_encoded, files))
        if (old if is_encoded else {}) != (quantization or {}):
            kind = "quantised in another way" if is_encoded and quantization else "quantised" if is_encoded else "dense"
            raise ValueError(
                f"the model is not saved, as its {CONFIG} would misdescribe {files[0]}, which is {kind}: save to "
                "another folder, or move those weights away"
            )


def _read_description(folder: Path) -> dict[str, Any]:
    return find_description(read_config(folder))


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError):  # No loader can use it either.
        return {}
    return config if isinstance(config, dict) else {}


def _may_be_encoded(file: Path) -> bool:
    """Of a pickle or a damaged file, only the config can tell."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "pt") as tensors:
            names = tensors.keys()
    except (OSError, SafetensorError):
        return True
    return any(name.endswith(_ENCODED) for name in names)
