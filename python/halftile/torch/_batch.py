"""Makes a call of a model from a calibration batch, in any of the forms that people have."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ._observe import evaluating
from ._replay import Call, copy_to

#: What a tokenizer gives for each token, in lists unless it is asked for tensors.
_TOKEN_FIELDS = ("_ids", "_mask", "labels")
_DECODER_FIELDS = ("labels", "decoder_input_ids", "decoder_inputs_embeds")
_REMEDY = 'batches such as tokenizer(texts, padding=True, return_tensors="pt")'


def as_calls(model: nn.Module, batches: Iterable[Any]) -> list[Call]:
    """With copies of the tensors, as a generator may fill one buffer again and again."""
    if isinstance(batches, Tensor | np.ndarray | Mapping):
        raise TypeError("calibration must be a list of batches, but is one batch: put it in a list")
    calls = [copy_to(_as_call(model, batch), None) for batch in batches]
    _check_decoder_inputs(model, calls)
    return calls


def _check_decoder_inputs(model: Any, calls: list[Call]) -> None:
    """Some encoder-decoders, such as BART, make their own. Only a trial tells which."""
    if not getattr(getattr(model, "config", None), "is_encoder_decoder", False):
        return
    lacking = (call for call in calls if all(call.kwargs.get(name) is None for name in _DECODER_FIELDS))
    if (call := next(lacking, None)) is None or "decoder_input_ids" not in inspect.signature(model.forward).parameters:
        return
    args, kwargs = copy_to(call, next(model.parameters()).device)
    try:
        with evaluating(model):
            model(*args, **kwargs)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            "a calibration batch has no `labels` or `decoder_input_ids`, and this encoder-decoder does not run on it: "
            'add them, as tokenizer(texts, text_target=answers, padding=True, return_tensors="pt") does'
        ) from error


def _as_call(model: nn.Module, batch: Any) -> Call:
    if isinstance(batch, numbers.Number):
        raise TypeError("calibration must be a list of batches, but holds a number: put it in a list")
    call = Call.of(_as_tensor(model, batch, "a batch") if _holds_numbers(batch) else batch)
    if call.args and isinstance(call.args[0], str):
        raise TypeError(f"calibration has text, but needs {_REMEDY}")

    def convert(value: Any, name: str) -> Any:
        is_array = isinstance(value, np.ndarray) or (name.endswith(_TOKEN_FIELDS) and _holds_numbers(value))
        return _as_tensor(model, value, name) if is_array else value

    args = tuple(convert(value, "a batch") for value in call.args)
    kwargs = {name: convert(value, name) for name, value in call.kwargs.items()}
    # A Hugging Face model names its main input, and takes no lone sequence.
    main = getattr(model, "main_input_name", None)
    first = args[0] if args else kwargs.get(main or "")
    if main is None or not isinstance(first, Tensor) or first.dim() != 1:
        return Call(args, kwargs)

    def batched(value: Any) -> Any:
        return value[None] if isinstance(value, Tensor) and value.dim() <= 1 else value

    return Call(tuple(map(batched, args)), {name: batched(value) for name, value in kwargs.items()})


def _holds_numbers(value: Any) -> bool:
    """Whether it is a list of numbers, or of such lists."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(item, numbers.Number) for item in value) or all(map(_holds_numbers, value))


def _as_tensor(model: nn.Module, values: Any, name: str) -> Tensor:
    """Floats get the model's type, and integers one that an embedding takes, unless they are pixels."""
    try:
        array = np.array(values, order="C")
    except ValueError:
        raise ValueError(f"in calibration, {name} has rows of different lengths: pad them, in {_REMEDY}") from None
    if array.dtype.kind in "OSU":
        raise TypeError(f"in calibration, {name} holds {array.dtype} and no numbers: pass {_REMEDY}")
    if array.dtype.kind in "biu":
        return torch.from_numpy(array if array.dtype in (bool, np.uint8) else array.astype(np.int64))
    dtype = next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), torch.float32)
    return torch.from_numpy(array.astype(np.float64)).to(dtype)
