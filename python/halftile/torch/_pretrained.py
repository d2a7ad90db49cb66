"""Loads a Hugging Face model with sparse and quantised layers."""

from __future__ import annotations

import codecs
import contextlib
import copy
import importlib.util
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _checkpoint, _core
from .._devices import find_device
from . import _folder, _formats, _hub, _saving
from ._architecture import find_class
from ._assembly import assemble, check_loaded, is_float_matrix
from ._linear import CompressedModule
from ._ops import FRAMEWORK
from ._report import group_by_reason

_AUTOMATIC_MAPS = ("auto", "balanced", "balanced_low_0", "sequential")


def from_pretrained(
    id_or_path: str | os.PathLike[str],
    *,
    dtype: torch.dtype | str | None = None,
    device: torch.device | str | int | None = None,
    revision: str | None = None,
    subfolder: str = "",
    variant: str | None = None,
    output_loading_info: bool = False,
    **options: Any,
) -> Any:
    """Loads a Hugging Face model in evaluation mode, onto `SparseLinear`, `QuantizedLinear` and `CompressedExperts`.

    The checkpoint is safetensors: dense with zeros or with pruning masks, packed by `halftile compress`, or quantised
    as compressed-tensors, GPTQ, AWQ or fp8. A layer quantises its input if the checkpoint says so. Each weight is
    packed as it is read, so the dense model never exists. Every weight comes from the file, or this raises ValueError,
    as it does for a quantisation that halftile cannot run. A warning names the compressed weights that run dense.

    Args:
        id_or_path: A folder, or the name of a model on the Hub. A PEFT adapter in the folder is applied.
        dtype: By default the checkpoint's. A GPU's kernels need float16 or bfloat16. `torch_dtype` is the same.
        device: Where the model is to be, by default the CPU. So is a `device_map` that names one device.
        revision: A branch, tag or commit on the Hub.
        subfolder: Where the model lies within `id_or_path`.
        variant: Such as "fp16", for model.fp16.safetensors.
        output_loading_info: Also returns transformers' loading info. Its further entry `dense_keys` gives the reason
            for each 2:4 or quantised weight that runs dense, and `compressed_share` the share of the parameters that
            runs compressed.
        options: `token`, `cache_dir`, `local_files_only` and `force_download` govern the download. The rest are for the
            model class's own `from_pretrained`, such as `attn_implementation`.
    """
    import transformers

    for option in ("gguf_file", "quantization_config", "state_dict"):
        if options.pop(option, None) is not None:
            raise TypeError(f"from_pretrained does not take {option}: load with transformers, then call sparsify")
    wanted_dtype = _either("dtype", dtype, "torch_dtype", options.pop("torch_dtype", None))
    target = _choose_device(device, options.pop("device_map", None))
    hub = {option: options.pop(option) for option in _hub.OPTIONS & options.keys()}
    folder = find_folder(os.fspath(id_or_path), subfolder or "", variant or "", revision, hub)
    reader = _open(folder, variant or "")
    generation_config = options.pop("generation_config", None)
    config = _read_config(folder, options)
    chosen = _choose_dtype(wanted_dtype, config, reader)
    model_class = find_class(config, reader.tensors())

    def build(state: dict[str, Tensor]) -> Any:
        return model_class.from_pretrained(
            None, config=config, state_dict=state, dtype=chosen, output_loading_info=True, **options
        )

    model, loading_info = assemble(reader, build, chosen, target)
    _saving.wrap_if_imported()  # The config no longer describes the folder, and may be saved there.
    model.config.name_or_path = model.name_or_path = os.fspath(id_or_path)
    if generation_config is not None:
        model.generation_config = copy.deepcopy(generation_config)
    elif model.can_generate() and (folder / "generation_config.json").exists():
        with _without_byte_order_mark(folder / "generation_config.json") as source:
            model.generation_config = transformers.GenerationConfig.from_pretrained(source)
    if (folder / _hub.ADAPTER_CONFIG).exists():
        _apply_adapter(model, folder)
    if dense := loading_info["dense_keys"]:
        lines = "".join(f"\n  {line}" for line in group_by_reason(dense))
        kind = "quantised" if any(info.scheme for info in reader.tensors() if info.name in dense) else "2:4"
        warnings.warn(f"{id_or_path} has {kind} weights that run dense:{lines}", stacklevel=2)
    elif not any(isinstance(layer, CompressedModule) for layer in model.modules()):
        warnings.warn(
            f"{id_or_path} has no quantised or 2:4 layer, so it stays dense: see quantize and sparsify", stacklevel=2
        )
    return (model, loading_info) if output_loading_info else model


def build_without_weights(folder: Path) -> Any:
    """The folder's model on the meta device."""
    config = _read_config(folder, {})
    model_class = find_class(config, _open(folder, "").tensors())
    with torch.device("meta"):
        return model_class._from_config(config, dtype=torch.bfloat16)


def _either(name: str, value: Any, other_name: str, other: Any) -> Any:
    if value is not None and other is not None and value != other:
        raise TypeError(f"{name} is {value}, but {other_name} is {other}: leave out one of them")
    return other if value is None else value


def _choose_device(device: Any, device_map: Any) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if device_map in _AUTOMATIC_MAPS and gpus <= 1:
        device_map = "cuda" if gpus else "cpu"
    places = list(device_map.values()) if isinstance(device_map, Mapping) else [device_map]
    if any(place in (*_AUTOMATIC_MAPS, "disk") for place in places) or len(set(map(resolve_device, places))) != 1:
        raise ValueError(
            f"device_map is {device_map!r}, but the model must lie on one device: name that device, or load with "
            "transformers and then call sparsify"
        )
    return _either("device", resolve_device(device), "device_map", resolve_device(places[0])) or torch.device("cpu")


def resolve_device(device: Any) -> torch.device | None:
    """PyTorch's name for a device that halftile runs on."""
    if device is None:
        return None
    if isinstance(device, int):
        device = f"cuda:{device}"
    return torch.device(find_device(device, FRAMEWORK).replace("hip", "cuda"))


def find_folder(name: str, subfolder: str, variant: str, revision: str | None, hub: dict[str, Any]) -> Path:
    if not Path(name).exists():
        if Path(name).is_absolute() or name.startswith("."):
            raise FileNotFoundError(f"there is no folder {name}")
        return _hub.download(name, subfolder, variant, revision, hub)
    folder = Path(name, subfolder)
    if (folder / "config.json").is_file():
        return folder
    if (folder / _hub.ADAPTER_CONFIG).exists():
        raise ValueError(
            f"{folder} holds only a PEFT adapter: load its base model, and pass that to peft.PeftModel.from_pretrained"
        )
    raise ValueError(f"{folder} is not a folder with a config.json: name the model's folder")


def _open(folder: Path, variant: str) -> _core.Reader:
    try:
        reader = _core.Reader(folder, variant, apply_masks=True)
    except ValueError as error:
        parent = _hub.QUANTISED in str(error) and _hub.find_parent(folder)
        raise ValueError(f"{error}, which its model card names as {parent}" if parent else str(error)) from None
    if fault := _checkpoint.find_undescribed_codes(reader, folder):
        raise ValueError(fault)
    return reader


@contextlib.contextmanager
def _without_byte_order_mark(file: Path) -> Iterator[Path]:
    """A folder that holds the file. Some editors start a file with this mark, and transformers takes it for damage."""
    content = file.read_bytes()
    if not content.startswith(codecs.BOM_UTF8):
        yield file.parent
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, file.name).write_bytes(content.removeprefix(codecs.BOM_UTF8))
        yield Path(folder)


def _read_config(folder: Path, options: dict[str, Any]) -> Any:
    """Takes the options that belong to the config out of `options`."""
    from transformers import AutoConfig

    config = copy.deepcopy(options.pop("config", None))
    if config is None or isinstance(config, str | os.PathLike):
        with _without_byte_order_mark(folder / "config.json") as own:
            config, rest = AutoConfig.from_pretrained(config or own, return_unused_kwargs=True, **options)
        for option in options.keys() - rest.keys():
            del options[option]
    _forget_stored_form(config)
    return config


def _forget_stored_form(config: Any) -> None:
    """These describe the files, which the reader has dealt with. They would be wrong for what is saved next."""
    for key in (*_folder.DESCRIPTIONS, "transformers_weights"):
        vars(config).pop(key, None)
    for name in config.sub_configs:
        if hasattr(part := getattr(config, name, None), "sub_configs"):
            _forget_stored_form(part)


def _choose_dtype(wanted: torch.dtype | str | None, config: Any, reader: _core.Reader) -> torch.dtype:
    stored = (_checkpoint.DTYPES[info.dtype] for info in reader.tensors() if is_float_matrix(info))
    given = None if wanted == "auto" else wanted
    dtype: torch.dtype = FRAMEWORK.dtype(given or config.dtype or next(stored, "float32"))
    if not _formats.has_kernel(dtype, torch.device("cpu")):
        raise TypeError(f"dtype must be float16, bfloat16 or float32, but is {dtype}")
    return dtype


def _apply_adapter(model: Any, folder: Path) -> None:
    if importlib.util.find_spec("peft") is None:
        raise ValueError(f"{folder} also holds a PEFT adapter ({_hub.ADAPTER_CONFIG}): install peft to apply it")
    try:
        check_loaded(model, model.load_adapter(str(folder)).to_dict())
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0].partition(": ")[0]  # Its own remedy is not for an adapter.
        raise ValueError(
            f"the PEFT adapter in {folder} cannot be applied as the model loads ({cause}): move its files to a folder "
            "of their own, and pass the model and that folder to peft.PeftModel.from_pretrained"
        ) from error
    model.eval()
