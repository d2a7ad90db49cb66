"""Fetches the files of one model from the Hugging Face Hub, or finds them in its cache."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from .. import _core

OPTIONS = {"cache_dir", "force_download", "local_files_only", "token"}
ADAPTER_CONFIG = "adapter_config.json"
QUANTISED = "use the unquantised model"  # How the reader's refusals end.


def download(name: str, subfolder: str, variant: str, revision: str | None, options: dict[str, Any]) -> Path:
    """The model's folder in the cache. Files are asked for one by one, as a cache may hold just those that it needs."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    def fetch(file: str) -> Path:
        return Path(hf_hub_download(name, file, subfolder=subfolder or None, revision=revision, **options))

    def find(file: str) -> Path | None:
        with contextlib.suppress(EntryNotFoundError):
            return fetch(file)
        return None

    if find(ADAPTER_CONFIG):
        raise ValueError(
            f"{name} holds a PEFT adapter ({ADAPTER_CONFIG}): load the base model that it names, and pass that to "
            "peft.PeftModel.from_pretrained"
        )
    config = fetch("config.json")
    # The commit, so that every file is of the same one.
    revision = config.parents[len(PurePosixPath(subfolder).parts)].name
    try:
        _core.Reader(config.parent, variant)
    except (OSError, ValueError) as error:
        # The weights may still be missing, but a quantised model's are not worth fetching.
        if QUANTISED in str(error):
            find("README.md")
            return config.parent
    find("generation_config.json")
    if not _fetch_weights(_read_json(config).get("transformers_weights"), variant, find, fetch):
        place = "in the cache" if options.get("local_files_only") else "on the Hub"
        raise ValueError(
            f"{name} has no safetensors weights{f' of the variant {variant!r}' if variant else ''} {place}. If it has "
            "only a PyTorch pickle such as pytorch_model.bin, load it in Python and save it as safetensors"
        )
    return config.parent


def _fetch_weights(
    named: str | None, variant: str, find: Callable[[str], Path | None], fetch: Callable[[str], Path]
) -> bool:
    infix = f".{variant}" if variant else ""
    usual = [f"model{infix}.safetensors", f"model.safetensors.index{infix}.json"]
    for name in [named] if named and not variant else usual:
        if file := find(name):
            if name.endswith(".json"):
                for shard in sorted(set(_read_json(file)["weight_map"].values())):
                    fetch(shard)
            return True
    return False


def _read_json(file: Path) -> Any:
    return json.loads(file.read_bytes())


def find_parent(folder: Path) -> str | None:
    """The model that this one was made from, by its model card."""
    from huggingface_hub import metadata_load

    with contextlib.suppress(Exception):  # A missing or broken card must not hide the refusal.
        parent = (metadata_load(folder / "README.md") or {})["base_model"]
        return parent if isinstance(parent, str) else ", ".join(parent)
    return None
