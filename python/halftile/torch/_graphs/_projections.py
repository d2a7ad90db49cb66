"""Linear layers on one input, which the kernel before them may have quantised."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..._layers import gated_linear
from ..._products import linear
from ..._quantized import ROW, CodeType, Quantized
from .._gate import fusable_weights, name_activation, run_gated
from .._quantized_format import Prepacked
from .._quantized_linear import QuantizedLinear
from .._quantized_ops import parse_inputs

_MAX_WIDTH = 32768  # A row must fit the registers of one thread block.


def shared_codes(*layers: Any) -> CodeType | None:
    """The type to which all of these quantise their input, if they do so with a symmetric scale for each token."""
    inputs = vars(layers[0]).get("_inputs")
    if inputs is None or not all(_takes_codes(layer, inputs) for layer in layers):
        return None
    scheme = parse_inputs(inputs)
    fits = scheme.block == ROW and not scheme.zero_points and layers[0].in_features <= _MAX_WIDTH
    return scheme.dtype if fits and (scheme.dtype == "int8" or _has_fp8(layers[0].weight._data.device)) else None


def _takes_codes(layer: Any, inputs: str) -> bool:
    if type(layer) is not QuantizedLinear or layer._inputs != inputs or layer._buffers["input_scale"] is not None:
        return False
    weight: Any = layer._parameters["weight"]
    return isinstance(getattr(weight, "_format", None), Prepacked) and weight._is_whole


@functools.cache
def _has_fp8(device: torch.device) -> bool:
    """Whether Triton converts to it correctly, which its interpreter does not."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9)


def project(x: Tensor | Quantized, *layers: Any) -> list[Tensor]:
    if isinstance(x, Tensor):
        return [layer(x) for layer in layers]
    return [linear(x, layer.weight, layer.bias, activation=layer.activation) for layer in layers]


def project_gated(x: Tensor | Quantized, gate: Any, up: Any, activation: Any) -> Tensor | None:
    """`activation(gate(x)) * up(x)` in one kernel, or None if two products are needed or faster."""
    if isinstance(x, Tensor):
        return run_gated(x, gate, up, activation)
    weights = fusable_weights(x.codes, gate, up)
    name: Any = name_activation(activation)
    if weights is None or weights[0].dtype.itemsize != 2:
        return None
    hidden: Tensor = gated_linear(x, *weights, name)
    return hidden
