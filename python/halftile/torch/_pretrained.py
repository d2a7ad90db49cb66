"""Loads a Hugging Face model with sparse layers.

transformers builds the model and places the tensors, as only it knows each architecture's renamings and ties. For a 2:4
weight it is given a placeholder of one element, which is then found in the model by its address and replaced.
"""

from __future__ import annotations

import codecs
import contextlib
import copy
import os
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .. import _checkpoint, _core
from .._sparse import find_device
from . import _storage
from ._linear import is_conv1d
from ._sparsify import find_layers, replace, sparsify
from ._storage import FRAMEWORK

_QUANTISED = "use the unquantised model"  # How the reader's refusals end.
_HUB_OPTIONS = {"cache_dir", "force_download", "local_files_only", "token"}


@dataclass
class _PackedWeight:
    info: _core.TensorInfo
    packed: Tensor
    placeholder: Tensor
    transposed: bool


def from_pretrained(
    id_or_path: str | os.PathLike[str],
    *,
    dtype: torch.dtype | str | None = None,
    device: torch.device | str | int = "cpu",
    revision: str | None = None,
    **options: Any,
) -> Any:
    """Loads a Hugging Face model in evaluation mode, with a `SparseLinear` for each layer whose weight is 2:4.

    The checkpoint is safetensors: dense with zeros, or `sparse-24-bitmask` as `save_pretrained` then writes it. Each
    weight is packed as it is read, so the dense model never exists. A quantised checkpoint raises ValueError.

    Args:
        id_or_path: A folder, or the name of a model on the Hub.
        dtype: By default the checkpoint's. A GPU's kernels need float16 or bfloat16.
        device: Where the model is to be.
        revision: A branch, tag or commit on the Hub.
        options: `token`, `cache_dir`, `local_files_only` and `force_download` govern the download. The rest are for the
            model class's own `from_pretrained`, such as `attn_implementation`.
    """
    import transformers

    for option in {"device_map", "quantization_config", "state_dict", "torch_dtype"} & options.keys():
        raise TypeError(f"from_pretrained does not take {option}: use dtype and device")
    for option in {"subfolder", "variant"} & options.keys():
        raise TypeError(f"from_pretrained does not take {option}: name a folder that holds just that model")
    hub = {"revision": revision} | {option: options.pop(option) for option in _HUB_OPTIONS & options.keys()}
    target = torch.device(device)
    find_device(target)
    folder = Path(id_or_path) if Path(id_or_path).exists() else _download(os.fspath(id_or_path), hub)
    if not (folder / "config.json").is_file():
        raise ValueError(f"{folder} is not a folder with a config.json: name the model's folder")
    reader = _open(folder)
    config = _read_config(folder, options)
    chosen = _choose_dtype(dtype, config, reader)
    architecture = (config.architectures or ["AutoModel"])[0]
    if not hasattr(transformers, architecture):
        raise ValueError(f"transformers has no {architecture}: load the model as its authors say, then call sparsify")
    model_class = getattr(transformers, architecture)

    def build(state: dict[str, Tensor]) -> Any:
        return model_class.from_pretrained(None, config=config, state_dict=state, dtype=chosen, **options)

    model = _assemble(reader, _list_tensors(reader, model_class, config), build, chosen, target).to(target)
    model.config.name_or_path = model.name_or_path = os.fspath(id_or_path)
    if model.can_generate() and (folder / "generation_config.json").exists():
        with _without_byte_order_mark(folder / "generation_config.json") as source:
            model.generation_config = transformers.GenerationConfig.from_pretrained(source)
    sparsify(model)  # For 2:4 weights that transformers converted on their way in.
    if not hasattr(model.config, "quantization_config"):
        warnings.warn(f"{id_or_path} has no 2:4 layer, so it stays dense: see sparsify(prune=True)", stacklevel=2)
    return model


def _download(name: str, hub: dict[str, Any]) -> Path:
    from huggingface_hub import snapshot_download

    if Path(name).is_absolute() or name.startswith("."):
        raise FileNotFoundError(f"there is no folder {name}")
    folder = Path(snapshot_download(name, allow_patterns=["*config.json", "README.md"], **hub))
    try:
        _open(folder)
    except (OSError, ValueError) as error:
        # The weights are still missing, but a quantised model's are not worth fetching.
        if _QUANTISED in str(error):
            raise
    snapshot_download(name, allow_patterns=["model*.safetensors", "model.safetensors.index.json"], **hub)
    return folder


def _open(folder: Path) -> _core.Reader:
    try:
        return _core.Reader(folder)
    except ValueError as error:
        parent = _QUANTISED in str(error) and _find_parent(folder)
        raise ValueError(f"{error}, which its model card names as {parent}" if parent else str(error)) from None


def _find_parent(folder: Path) -> str | None:
    from huggingface_hub import metadata_load

    with contextlib.suppress(Exception):  # A missing or broken card must not hide the refusal.
        parent = (metadata_load(folder / "README.md") or {})["base_model"]
        return parent if isinstance(parent, str) else ", ".join(parent)
    return None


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

    with _without_byte_order_mark(folder / "config.json") as source:
        config, rest = AutoConfig.from_pretrained(source, return_unused_kwargs=True, **options)
    for option in options.keys() - rest.keys():
        del options[option]
    for key in ("quantization_config", "compression_config"):  # The quantizer of transformers 5 cannot read this form.
        vars(config).pop(key, None)
    return config


def _choose_dtype(wanted: torch.dtype | str | None, config: Any, reader: _core.Reader) -> torch.dtype:
    stored = (_checkpoint.DTYPES[info.dtype] for info in reader.tensors() if _is_float_matrix(info))
    given = None if wanted == "auto" else wanted
    dtype: torch.dtype = FRAMEWORK.dtype(given or config.dtype or next(stored, "float32"))
    if not _storage.has_kernel(dtype, torch.device("cpu")):
        raise TypeError(f"dtype must be float16, bfloat16 or float32, but is {dtype}")
    return dtype


def _is_float_matrix(info: _core.TensorInfo) -> bool:
    return len(info.shape) == 2 and info.dtype in ("F16", "BF16", "F32")


def _list_tensors(reader: _core.Reader, model_class: Any, config: Any) -> list[_core.TensorInfo]:
    """The reader knows the Conv1D layers of a few models alone, and `save_pretrained` cannot mark the others."""
    if not config.architectures:
        return reader.tensors()
    with torch.device("meta"):
        outline = model_class(copy.deepcopy(config))
    transposed = {f"{name}.weight" for name, layer in outline.named_modules() if is_conv1d(layer)}
    return [
        _core.TensorInfo(info.name, info.dtype, info.shape, True, True)
        if info.sparse and info.name in transposed
        else info
        for info in reader.tensors()
    ]


def _assemble(
    reader: _core.Reader, tensors: list[_core.TensorInfo], build: Any, dtype: torch.dtype, device: torch.device
) -> Any:
    state: dict[str, Tensor] = {}
    weights: dict[int, _PackedWeight] = {}
    for info in tensors:
        tensor, bitmask = _checkpoint.read(reader, info, FRAMEWORK, "cpu")
        weight = _pack(info, tensor, bitmask, dtype, device) if _is_float_matrix(info) else None
        state[info.name] = tensor if weight is None else weight.placeholder
        if weight is not None:
            weights[weight.placeholder.data_ptr()] = weight

    while True:
        model = build(state)
        places = _find_places(model, weights)
        if len(places) == len(weights):
            break
        # These went elsewhere than into a layer that can be swapped, so the model needs their values.
        for address in weights.keys() - places.keys():
            weight = weights.pop(address)
            state[weight.info.name] = _read_dense(reader, weight.info)
    for address, name in places.items():
        replace(model, name, weights[address].packed, dtype)
    return model


def _pack(
    info: _core.TensorInfo, tensor: Tensor, bitmask: Tensor | None, dtype: torch.dtype, device: torch.device
) -> _PackedWeight | None:
    """None if the matrix is 2:4 neither along its rows nor, as in a Conv1D, down its columns."""
    blank = torch.zeros(1, 1, dtype=dtype, device="cpu")
    if bitmask is not None:
        packed = _storage.from_bitmask(tensor.to(device, dtype), bitmask.to(device), info.shape[1])
        return _PackedWeight(info, packed, blank.expand(info.shape[:: -1 if info.transposed else 1]), info.transposed)
    for transposed in (False, True):
        matrix = tensor.t() if transposed else tensor
        with contextlib.suppress(ValueError):
            _storage.from_dense(matrix[:16])  # Most dense matrices fail here, before they are copied.
            packed = _storage.from_dense(matrix.to(device, dtype))
            return _PackedWeight(info, packed, blank.expand(info.shape), transposed)
    return None


def _find_places(model: nn.Module, weights: dict[int, _PackedWeight]) -> dict[int, str]:
    """The name of the layer that can take each weight, by the address of its placeholder."""
    places = {}
    for name in (name for name, obstacle in find_layers(model).items() if obstacle is None):
        layer = model.get_submodule(name)
        held = layer.get_parameter("weight")
        weight = weights.get(held.data_ptr())
        if weight is not None and weight.transposed == is_conv1d(layer) and held.shape == weight.placeholder.shape:
            places[held.data_ptr()] = name
    return places


def _read_dense(reader: _core.Reader, info: _core.TensorInfo) -> Tensor:
    parts: tuple[Tensor, Tensor | None] = _checkpoint.read(reader, info, FRAMEWORK, "cpu")
    tensor, bitmask = parts
    if bitmask is None:
        return tensor
    dense = _storage.expand(tensor, bitmask, info.shape[1])
    return dense.t().contiguous() if info.transposed else dense
