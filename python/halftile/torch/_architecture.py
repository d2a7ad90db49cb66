"""Which class of transformers a checkpoint is for."""

from __future__ import annotations

import copy
from typing import Any

import torch

from .. import _checkpoint, _core

#: Where several classes take the same tensors, as BERT's two language models do, the first of these tasks wins.
_USUAL_TASKS = ("SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "IMAGE_TEXT_TO_TEXT", "MASKED_LM", "CAUSAL_LM")


def find_class(config: Any, tensors: list[_core.TensorInfo]) -> Any:
    """The class that the config names, or else the one of its `model_type` that fits the tensors best."""
    import transformers

    named = (config.architectures or [""])[0]
    if named and hasattr(transformers, named):
        return getattr(transformers, named)
    has_own_code = named in str(getattr(config, "auto_map", "")) if named else False
    names = [] if has_own_code else classes_of(config.model_type)
    if not names:
        raise ValueError(
            f"transformers has no {named or config.model_type}: load the model as its authors say, then call sparsify"
        )
    names = [name for name in names if name.lower() == named.lower()] or names
    classes = [getattr(transformers, name) for name in names]
    return classes[0] if len(classes) == 1 else min(classes, key=lambda cls: _misfit(cls, config, tensors))


def classes_of(model_type: str) -> list[str]:
    from transformers.models.auto import modeling_auto

    tables = [f"MODEL_FOR_{task}_MAPPING_NAMES" for task in _USUAL_TASKS]
    tables += [name for name in vars(modeling_auto) if name.startswith("MODEL_") and name.endswith("_NAMES")]
    entries = (getattr(modeling_auto, table).get(model_type, ()) for table in tables)
    return list(dict.fromkeys(name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)))


def _misfit(model_class: Any, config: Any, tensors: list[_core.TensorInfo]) -> tuple[float, bool]:
    """How many tensors the class lacks or leaves over, and whether it is at odds with the file on having a head."""
    from transformers import logging

    state = {info.name: _blank(info) for info in tensors}
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # The classes that do not fit would each print a report.
    try:
        model, found = model_class.from_pretrained(
            None,
            config=copy.deepcopy(config),
            state_dict=state,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except Exception:  # It cannot be built from this config.
        return float("inf"), True
    finally:
        logging.set_verbosity(verbosity)
    saved_with_head = any(name.startswith(f"{model.base_model_prefix}.") for name in state)
    count = sum(len(found[kind]) for kind in ("missing_keys", "unexpected_keys", "mismatched_keys"))
    return count, saved_with_head != (model.base_model is not model)


def _blank(info: _core.TensorInfo) -> torch.Tensor:
    """A tensor of the stored shape, with the memory of one element."""
    dtype = getattr(torch, _checkpoint.DTYPES.get(info.dtype, "float32"))
    shape = info.shape[::-1] if info.transposed else info.shape
    is_float = dtype.is_floating_point or info.scheme
    return torch.zeros((), dtype=torch.float32 if is_float else dtype, device="cpu").expand(shape)
