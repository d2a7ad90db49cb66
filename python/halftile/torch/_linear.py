"""What all layers with a compressed weight share, and the sparse layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .. import _core
from .._frameworks import check_matrix, type_name
from .._prepacked import QuantizedMatrix
from .._products import Activation
from .._sparse import SparseMatrix
from . import _formats, _state
from ._formats import Encoded, dense_linear, is_transformed
from ._weight import CompressedWeight, View, as_parameter

Layer = TypeVar("Layer", bound="CompressedLinear")


class CompressedModule(nn.Module):
    """A module with parameters of the class `CompressedWeight`."""

    _is_hf_initialized = True  # Or transformers would try to fill them at random.

    def _compressed_weights(self) -> dict[str, Any]:
        return {name: weight for name, weight in self._parameters.items() if isinstance(weight, CompressedWeight)}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Serves `.to()`, `.half()` and the like. PyTorch's own way fails once the module has been compiled."""
        weights = self._compressed_weights()
        try:
            for name, weight in weights.items():
                if (result := fn(weight)) is not weight:
                    is_packed = isinstance(result, CompressedWeight) and result._is_whole
                    form, data = (result._format, result._data) if is_packed else weight._encode(result)  # type: ignore[attr-defined]
                    if torch._has_compatible_shallow_copy_type(weight._data, data):
                        weight._assign((form, data))
                    else:
                        weights[name] = as_parameter((form, data))
                self._parameters[name] = None
            super()._apply(fn, recurse)
        finally:
            self._parameters.update(weights)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in () if keep_vars else self._compressed_weights():
            weight = destination[prefix + name]
            destination[prefix + name] = weight._alias(View.of(weight), _state.StateWeight)


class CompressedLinear(CompressedModule, nn.Linear):
    """The base of `SparseLinear` and `QuantizedLinear`: a linear layer whose weight is a `CompressedWeight`."""

    __module__ = "halftile.torch"
    _inputs: str | None = None  # How a QuantizedLinear quantises its input.

    def __init__(self, weight: Encoded, bias: Tensor | None, activation: Activation | None) -> None:
        nn.Module.__init__(self)
        self.out_features, self.in_features = weight[0].rows, weight[0].cols
        self.activation = None if activation is None or _core.find_activation(activation) == "none" else activation
        self._transposed = False  # It replaces a Conv1D, so state dicts hold its weight as in x out.
        self.weight = as_parameter(weight)
        if bias is not None and bias.shape != (self.out_features,):
            raise ValueError(f"bias must have the shape ({self.out_features},), but has {tuple(bias.shape)}")
        is_ready = bias is None or isinstance(bias, nn.Parameter)
        self.register_parameter("bias", bias if is_ready else nn.Parameter(bias, bias.requires_grad))  # type: ignore[arg-type, union-attr]

    @classmethod
    def _from_encoded(
        cls: type[Layer], weight: Encoded, bias: Tensor | None, activation: Activation | None = None
    ) -> Layer:
        layer = cls.__new__(cls)
        CompressedLinear.__init__(layer, weight, bias, activation)
        return layer

    @classmethod
    def _like(
        cls: type[Layer],
        source: object,
        weight: Encoded,
        bias: Tensor | None = None,
        activation: Activation | None = None,
    ) -> Layer:
        """A layer with this weight. If `source` is a layer, the rest is as in that."""
        if not isinstance(source, nn.Module):
            return cls._from_encoded(weight, bias, activation)
        bias = getattr(source, "bias", None) if bias is None else bias
        if isinstance(source, CompressedLinear):
            activation = activation or source.activation
        layer = cls._from_encoded(weight, bias, activation)
        layer._transposed = source._transposed if isinstance(source, CompressedLinear) else is_conv1d(source)
        return layer.train(source.training)

    def to_dense(self) -> Tensor:
        """A new dense (out, in) weight."""
        return self.weight.detach().clone()

    def forward(self, input: Tensor, addend: Tensor | None = None, *, out_dtype: torch.dtype | None = None) -> Tensor:
        """`input` has the shape (..., in). `addend` has that of the result, (..., out). `out_dtype` may be float32."""
        if not isinstance(input, Tensor):
            raise TypeError(f"the input must be a tensor, but is a {type_name(input)}")
        if not input.dim() or input.shape[-1] != self.in_features:
            raise ValueError(f"the input must have the shape (..., {self.in_features}), but has {tuple(input.shape)}")
        if addend is not None and addend.shape != (shape := (*input.shape[:-1], self.out_features)):
            raise ValueError(f"addend must have the shape of the result, {shape}, but has {tuple(addend.shape)}")
        held: Any = self._parameters  # Quicker than the attributes, unless a parametrization computes those.
        is_plain = "weight" in held and "bias" in held
        weight, bias = (held["weight"], held["bias"]) if is_plain else (self.weight, self.bias)
        if type(weight) is CompressedWeight and weight._is_whole and self._inputs is None and not is_transformed():
            return weight._format.linear(weight._data, input, bias, addend, self.activation, out_dtype)
        return self._product(input, weight, bias, addend, out_dtype)

    def _product(
        self, x: Tensor, weight: Any, bias: Tensor | None, addend: Tensor | None, out_dtype: torch.dtype | None
    ) -> Tensor:
        """Any call that does not go straight to the weight's kernel."""
        return dense_linear(x, self._oriented(weight), bias, addend, self.activation, out_dtype)

    def _oriented(self, weight: Tensor) -> Tensor:
        """`functional_call` may give a former Conv1D its weight as this layer holds it, or as a state dict does."""
        if not self._transposed:
            return weight
        if self.in_features != self.out_features:
            return weight if weight.shape[1] == self.in_features else weight.t()
        held = torch.func.debug_unwrap(weight)
        if not isinstance(held, CompressedWeight):
            raise ValueError(
                "this layer replaces a square Conv1D, so it cannot tell which way round a dense weight lies: "
                "give it the weight through load_state_dict, or keep the layer dense with `exclude`"
            )
        return weight if held._is_whole else weight.t()

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", activation={self.activation}" if self.activation else "")

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._transposed and (key := prefix + "weight") in destination:
            destination[key] = destination[key].t()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Brings the weight into the layer's own form, and leaves the loading to PyTorch."""
        state, key = dict(state_dict), prefix + "weight"
        parts = {prefix + part: state.pop(prefix + part, None) for part in _state.BITMASK_PARTS if key not in state}
        absent = [name for name, part in parts.items() if part is None]
        try:
            if key in state:
                state[key] = self._as_weight(state[key], local_metadata.get("assign_to_params_buffers", False))
            elif not absent:
                state[key] = _state.from_bitmask_parts(parts.values(), (self.out_features, self.in_features))
            elif len(absent) < len(parts):
                error_msgs.append(f"{key} is in the bitmask form, but lacks {', '.join(absent)}")
        except (TypeError, ValueError) as error:
            error_msgs.append(f"{key}: {error}")
            state[key] = self.weight
        super()._load_from_state_dict(state, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)

    def _as_weight(self, stored: Any, assign: bool) -> Any:
        """The (out, in) weight for an entry of a state dict. An assigned one is compressed, and shares no memory."""
        if isinstance(stored, SparseMatrix | QuantizedMatrix):
            return _state.from_matrix(stored, self.weight.dtype)
        if not isinstance(stored, Tensor) or stored.dim() != 2:
            return stored
        if not _formats.is_real(stored.dtype):
            raise TypeError(f"it is quantised to {stored.dtype}; use the unquantised model that it was made from")
        # A dense weight is always in the model's own order, but a whole compressed one is always out x in.
        if self._transposed and not (isinstance(stored, CompressedWeight) and stored._is_whole):
            stored = stored.t()
        if assign and isinstance(self.weight, CompressedWeight):
            return CompressedWeight._wrap(*self.weight._encode(stored))
        return stored


class SparseLinear(CompressedLinear):
    """`activation(x @ weight.T + addend + bias)` in one kernel, with a frozen 2:4 weight.

    Make one with `from_dense`. The constructor gives zeros, for `load_state_dict` to fill. `weight` is a parameter of
    the class `CompressedWeight`. Gradients reach the input, the bias and the addend.
    """

    __module__ = "halftile.torch"  # Pickles record this name.

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        activation: Activation | None = None,
    ) -> None:
        offsets = torch.zeros(out_features, device=device, dtype=dtype)
        if not _formats.is_real(offsets.dtype):
            raise TypeError(f"the weight must be float16, bfloat16 or float32, but is {offsets.dtype}")
        weight = _formats.zeros(out_features, in_features, offsets.dtype, offsets.device)
        super().__init__(weight, nn.Parameter(offsets) if bias else None, activation)

    @classmethod
    def from_dense(
        cls,
        source: nn.Module | Tensor | SparseMatrix,
        bias: Tensor | None = None,
        *,
        activation: Activation | None = None,
    ) -> SparseLinear:
        """The sparse twin of an `nn.Linear`, a GPT-2 `Conv1D`, or an (out, in) weight with an optional bias.

        Raises ValueError, naming the row and columns, if the weight is not 2:4. A bias that is a parameter is shared.
        """
        weight = dense_weight(source)
        check_matrix(weight, "the weight")
        return cls._like(source, _formats.from_dense(weight), bias, activation)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "bitmask" in state:  # Format version 1.
            weight = _formats.from_bitmask(state.pop("compressed"), state.pop("bitmask"), state["in_features"])
            state["_parameters"] = {"weight": as_parameter(weight), **state["_parameters"]}
            del state["_buffers"]["_packed"], state["_dtype"], state["_device_type"], state["_has_kernel"]
        super().__setstate__(state)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def is_conv1d(module: object) -> bool:
    """By name, as transformers is optional."""
    return type_name(module) == "transformers.pytorch_utils.Conv1D"


def dense_weight(source: object) -> Tensor:
    """The (out, in) weight of anything that `from_dense` takes, as a plain tensor that must not be written."""
    weight: object = source
    if isinstance(source, SparseMatrix):
        weight = _state.from_matrix(source)
    elif isinstance(source, nn.Linear):
        weight = source.weight
    elif isinstance(source, nn.Module) and is_conv1d(source):
        weight = source.get_parameter("weight").t()
    if not isinstance(weight, Tensor):
        raise TypeError(f"expected an nn.Linear, a Conv1D, a tensor or a SparseMatrix, but got a {type_name(source)}")
    return weight._read() if isinstance(weight, CompressedWeight) else weight.detach()


def _refuse_adapter_after_activation(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """PEFT's adapters hold a layer as `base_layer`, and add their own product to its result."""
    if name == "base_layer" and isinstance(child, CompressedLinear) and child.activation:
        raise ValueError(
            f"an adapter over this layer would be added after its fused {child.activation}, not before: "
            "make the layer without `activation`, and apply that as a module of its own"
        )


nn.modules.module.register_module_module_registration_hook(_refuse_adapter_after_activation)
