"""The quantised layer."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from .._frameworks import check_matrix
from .._prepacked import QuantizedMatrix, Scheme
from .._products import Activation
from .._quantized import (
    ROW,
    TENSOR,
    CodeType,
    Granularity,
    Quantized,
    check_code_type,
    name_granularity,
    parse_granularity,
)
from . import _parts, _quantized_format
from ._formats import Encoded, dense_linear, is_real, is_transformed
from ._linear import CompressedLinear, dense_weight
from ._ops import FRAMEWORK
from ._quantized_format import Prepacked
from ._quantized_ops import InputScheme, parse_inputs, round_input
from ._weight import CompressedWeight

_FP8_BLOCK = 128
_BUFFERS = ("input_scale", "input_zero_point")
_GUARD = -1  # A key among a layer's hooks that PyTorch never gives out.


class Activations(NamedTuple):
    """How a `QuantizedLinear` quantises its input: with scales that each call chooses, or with one fixed `scale`."""

    dtype: Literal["int8", "fp8"]
    granularity: Granularity = "row"
    """A scale for each "row", which is a token, or for the "tensor"; for fp8 also groups of 128."""
    symmetric: bool = True
    """Otherwise int8 has zero points."""
    scale: float | None = None
    zero_point: int | None = None


Activations.__module__ = "halftile.torch"

#: A type alone stands for the default granularity.
AnyActivations: TypeAlias = Activations | Literal["int8", "fp8"] | None


class QuantizedLinear(CompressedLinear):
    """`activation(x @ weight.T + addend + bias)` in one kernel, with a frozen int4, int8 or fp8 weight, dense or 2:4.

    Make one with `from_dense` or `from_quantized`. The constructor gives zeros, for `load_state_dict` to fill. `weight`
    is a parameter of the class `CompressedWeight`. With `activations`, another kernel first quantises the input; a
    fixed scale and zero point are the buffers `input_scale` and `input_zero_point`. Gradients reach the input, the bias
    and the addend.
    """

    __module__ = "halftile.torch"  # Pickles record this name.

    input_scale: Tensor | None
    input_zero_point: Tensor | None
    #: Parts of a stored weight that wait for the rest, which may be in another shard.
    _early_parts: dict[str, Tensor] | None = None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        weights: CodeType = "int4",
        granularity: Granularity | None = None,
        symmetric: bool = True,
        sparse: bool = False,
        activations: AnyActivations = None,
        activation: Activation | None = None,
    ) -> None:
        offsets = torch.zeros(out_features, device=device, dtype=dtype)
        scheme = choose_scheme(weights, granularity, in_features, offsets.dtype, symmetric)._replace(sparse=sparse)
        weight = _quantized_format.zeros(out_features, in_features, offsets.dtype, offsets.device, scheme)
        super().__init__(weight, nn.Parameter(offsets) if bias else None, activation)
        self._set_activations(activations)

    @classmethod
    def from_dense(
        cls,
        source: nn.Module | Tensor,
        bias: Tensor | None = None,
        *,
        weights: CodeType = "int4",
        granularity: Granularity | None = None,
        symmetric: bool = True,
        activations: AnyActivations = None,
        activation: Activation | None = None,
    ) -> QuantizedLinear:
        """Rounds an `nn.Linear`, a `SparseLinear`, a GPT-2 `Conv1D`, or an (out, in) weight, to the nearest codes.

        A weight that is 2:4 gets the sparse kernel. A bias that is a parameter is shared. `granularity` and
        `activations` are as in `halftile.torch.quantize`.
        """
        dense = dense_weight(source)
        check_matrix(dense, "the weight")
        scheme = choose_scheme(weights, granularity, dense.shape[1], dense.dtype, symmetric)
        weight = _quantized_format.from_quantized(_quantized_format.round_weight(dense, scheme), dense.dtype)
        return cls._like(source, weight, bias, activation)._set_activations(activations)

    @classmethod
    def from_quantized(
        cls,
        weight: Quantized | QuantizedMatrix,
        bias: Tensor | None = None,
        *,
        dtype: torch.dtype | None = None,
        activations: AnyActivations = None,
        activation: Activation | None = None,
    ) -> QuantizedLinear:
        """A layer with a copy of these very codes and scales, on their device.

        `dtype` is the layer's: by default that of the bias, or else the one that was quantised.
        """
        dtype = dtype or (FRAMEWORK.dtype(getattr(weight, "_float_dtype", "float32")) if bias is None else bias.dtype)
        encoded = _quantized_format.from_quantized(weight, dtype)
        return cls._from_encoded(encoded, bias, activation)._set_activations(activations)

    def to_quantized(self) -> Quantized:
        """The codes, scales and zero points of the (out, in) weight, in new tensors."""
        weight: Any = self.weight
        return self._format().unpack(weight._data)

    @property
    def activations(self) -> Activations | None:
        """How the input is quantised, if it is."""
        if self._inputs is None:
            return None
        scheme = parse_inputs(self._inputs)
        scale = None if self.input_scale is None else float(self.input_scale)
        zero_point = None if self.input_zero_point is None else int(self.input_zero_point)
        granularity = name_granularity(scheme.block, ())
        return Activations(scheme.dtype, granularity, not scheme.zero_points, scale, zero_point)  # type: ignore[arg-type]

    def _format(self) -> Prepacked:
        form = getattr(self.weight, "_format", None)
        if not isinstance(form, Prepacked):
            raise TypeError("this layer's weight was replaced by one that is not quantised")
        return form

    def _set_activations(self, activations: AnyActivations) -> QuantizedLinear:
        chosen = choose_activations(activations, self._format().scheme, self.in_features)
        if chosen is not None:
            block = parse_granularity(chosen.granularity)
            self._inputs = json.dumps(InputScheme(chosen.dtype, *block, not chosen.symmetric))
        fixed = (None, None) if chosen is None else (chosen.scale, chosen.zero_point)
        for name, value, dtype in zip(_BUFFERS, fixed, (torch.float32, torch.int8), strict=True):
            buffer = None if value is None else torch.full((1,), value, dtype=dtype, device=self.weight.device)
            self.register_buffer(name, buffer)
        return self

    def _product(
        self, x: Tensor, weight: Any, bias: Tensor | None, addend: Tensor | None, out_dtype: torch.dtype | None
    ) -> Tensor:
        if self._inputs is None:
            return super()._product(x, weight, bias, addend, out_dtype)
        inputs = self._inputs, self._buffers["input_scale"], self._buffers["input_zero_point"]
        is_packed = type(weight) is CompressedWeight and weight._is_whole and isinstance(weight._format, Prepacked)
        if is_packed and not is_transformed():
            y: Tensor = weight._format.linear(weight._data, x, bias, addend, self.activation, out_dtype, inputs)
            return y
        return dense_linear(round_input(x, *inputs), self._oriented(weight), bias, addend, self.activation, out_dtype)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from ._saving import wrap_if_imported  # That module imports this one.

        super().__setstate__(state)
        wrap_if_imported()  # A pickle's layers join their model without being registered.

    def extra_repr(self) -> str:
        text = super().extra_repr()
        if isinstance(form := getattr(self.weight, "_format", None), Prepacked):
            granularity = name_granularity(form.scheme.block, (form.rows, form.cols))
            text += f", weights={form.scheme.dtype}, granularity={granularity}, sparse={form.scheme.sparse}"
        return text + (f", activations={parse_inputs(self._inputs).dtype}" if self._inputs else "")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """A cast must not round the input's scale."""
        before = {name: buffer for name in _BUFFERS if (buffer := self._buffers[name]) is not None}
        super()._apply(fn, recurse)
        for name, buffer in before.items():
            if (after := getattr(self, name)).dtype != buffer.dtype:
                self._buffers[name] = buffer.to(after.device)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        _refuse_half_loaded(self)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """Also takes the tensors that `save_pretrained` wrote, in one call or over several."""
        *_, errors = arguments
        scale = state_dict.get(key := prefix + "input_scale")
        if isinstance(scale, Tensor) and not scale.is_meta and not (scale.isfinite() & (scale != 0)).all():
            errors.append(f"{key} must be finite and not zero")
            return
        state = dict(state_dict)
        parts = _parts.take_parts(state, prefix)
        try:
            if parts:
                self._join(parts, state, prefix)
            elif prefix + "weight" in state:
                self._hold(None)
        except (TypeError, ValueError) as error:
            self._hold(None)
            errors.append(
                f"{prefix}weight is stored quantised, but not as its layer is ({error}): quantise the model as the "
                "saved one was, or load the folder with halftile.torch.from_pretrained"
            )
            return
        super()._load_from_state_dict(state, prefix, *arguments)

    def _join(self, parts: dict[str, Tensor], state: dict[str, Any], prefix: str) -> None:
        """Puts the weight into `state` if these parts complete it, and otherwise holds them."""
        form = self._format()
        if self._transposed or prefix + "weight" in state:
            raise ValueError("its scales belong to no codes of an out x in weight")
        if unused := [name for name in _BUFFERS if prefix + name in state and self._buffers[name] is None]:
            raise ValueError(f"it has no {unused[0]}")
        if self._early_parts and not parts.keys() & self._early_parts.keys():  # Or this is another checkpoint.
            parts = self._early_parts | parts
        if _parts.absent_parts(parts, form.scheme):
            self._hold({name: part.clone() for name, part in parts.items()})
            return
        quantized = _parts.join_parts(parts, (form.rows, form.cols), form.scheme)
        weight = CompressedWeight._wrap(*_quantized_format.from_quantized(quantized, form.dtype, form.scheme.sparse))
        state[prefix + "weight"] = weight.to(
            parts["weight_scale"].device if self.weight.is_meta else self.weight.device
        )
        self._hold(None)

    def _hold(self, parts: dict[str, Tensor] | None) -> None:
        """A hook guards the layer meanwhile, so that other calls pay nothing for it."""
        self._early_parts = parts
        if parts:
            self._forward_pre_hooks[_GUARD] = _refuse_half_loaded
        else:
            self._forward_pre_hooks.pop(_GUARD, None)


def _refuse_half_loaded(layer: QuantizedLinear, *_: object) -> None:
    """No call of `load_state_dict` knows that it is the last, so a part that never came shows only at the next use."""
    if parts := layer._early_parts:
        absent = _parts.absent_parts(parts, layer._format().scheme)
        raise RuntimeError(
            f"load_state_dict gave a quantised layer its {' and '.join(parts)}, but not its {' and '.join(absent)}: "
            "load the other shards, or a whole state dict of a model that is quantised as this one is"
        )


def choose_scheme(
    weights: CodeType, granularity: Granularity | None, cols: int, dtype: torch.dtype, symmetric: bool = True
) -> Scheme:
    """By default one that compressed-tensors can store: whole groups, and scales of the model's type."""
    check_code_type(weights)
    if not is_real(dtype):
        raise TypeError(f"the weight must be float16, bfloat16 or float32, but is {dtype}")
    if granularity is None:
        granularity = next((length for length in (128, 64, 32) if weights == "int4" and cols % length == 0), "row")
    scale_dtype = FRAMEWORK.dtype_name(_quantized_format.narrowed(dtype))
    scheme = Scheme(weights, *parse_granularity(granularity), scale_dtype, not symmetric, False)
    _quantized_format.zeros(1, cols, dtype, torch.device("meta"), scheme)  # Refuses what no kernel takes.
    return scheme


def choose_activations(activations: AnyActivations, weight: Scheme, cols: int) -> Activations | None:
    """With every field filled in. Raises ValueError unless a kernel multiplies them by this weight."""
    if activations is None:
        return None
    if isinstance(activations, str):
        in_groups = weight.block == (_FP8_BLOCK, _FP8_BLOCK) and cols % _FP8_BLOCK == 0
        activations = Activations(activations, _FP8_BLOCK if in_groups else "row")
    if not isinstance(activations, Activations) or activations.dtype not in ("int8", "fp8"):
        raise ValueError(f'activations must be None, "int8", "fp8" or an Activations, but are {activations!r}')
    dtype, granularity, symmetric, scale, zero_point = activations
    if weight.dtype != dtype:
        raise ValueError(f"{dtype} activations need {dtype} weights, but those are {weight.dtype}")
    if dtype == "int8" and (weight.zero_points or 0 < weight.block_cols < cols):
        raise ValueError("int8 activations need symmetric weights by row or by tensor")
    if scale is not None:
        if not 0 < abs(scale := float(torch.as_tensor(scale, dtype=torch.float32, device="cpu"))) < math.inf:
            raise ValueError(f"the scale of the activations must be finite and not zero, but is {scale}")
        granularity, symmetric = "tensor", symmetric and zero_point is None
        zero_point = None if symmetric else int(zero_point or 0)
    elif zero_point is not None:
        raise ValueError("a fixed zero point of the activations needs a fixed scale")
    if not -128 <= (zero_point or 0) <= 127:
        raise ValueError(f"the zero point of the activations must fit int8, but is {zero_point}")
    if dtype == "fp8" and not symmetric:
        raise ValueError("fp8 has no zero points")
    block = parse_granularity(granularity)
    if block not in (ROW, TENSOR) and (dtype, block) != ("fp8", (1, _FP8_BLOCK)):
        raise ValueError(
            f"no kernel takes {dtype} activations with the granularity {granularity!r}: "
            f'use "row" or "tensor", or for fp8 also {_FP8_BLOCK}'
        )
    return Activations(dtype, granularity, symmetric, scale, zero_point)


def slice_weight(layer: QuantizedLinear, axis: int, share: slice) -> tuple[Encoded, int]:
    """Some rows or columns with their own codes and scales, and how many others precede them to complete a block."""
    whole, form = layer.to_quantized(), layer._format()
    scales, zero_points, block = whole._scaling
    side = block[axis]
    lead = share.start % side if side and share.stop > share.start else 0
    start, length = share.start - lead, share.stop - share.start + lead
    if side:
        scales, zero_points = (
            None if part is None else part.narrow(axis, start // side, -(-length // side))
            for part in (scales, zero_points)
        )
    codes = whole.codes.narrow(axis, start, length)
    part = Quantized(codes, scales, zero_points, dtype=whole.dtype, granularity=whole.granularity)
    return _quantized_format.from_quantized(part, form.dtype, form.scheme.sparse), lead
