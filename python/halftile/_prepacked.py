"""A quantised weight in the packing that a device's kernels read."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from . import _core
from ._devices import find_device
from ._frameworks import Framework, check_matrix, framework_of, type_name
from ._matrix import PackedMatrix
from ._quantized import Block, CodeType, Granularity, Quantized, Scaling, empty_codes, empty_scaling, name_granularity
from ._stack import is_stack, stack


class Scheme(NamedTuple):
    """All that describes a packed quantised weight, but for its size: `QuantizedFormat` in C++."""

    dtype: CodeType
    block_rows: int
    block_cols: int
    scale_dtype: str
    zero_points: bool
    sparse: bool

    @property
    def block(self) -> Block:
        return self.block_rows, self.block_cols

    @classmethod
    def of(cls, quantized: Quantized, sparse: bool) -> Scheme:
        scales, zero_points, block = quantized._scaling
        scale_dtype = framework_of(scales, "scales").dtype_name(scales.dtype)
        return cls(quantized.dtype, *block, scale_dtype, zero_points is not None, sparse)

    def empty(self, framework: Framework, like: Any, shape: tuple[int, int], float_dtype: str) -> Quantized:
        """Uninitialised plain arrays on the device of `like`."""
        scaling = empty_scaling(framework, like, shape, self.block, self.scale_dtype, self.zero_points)
        return empty_codes(framework, like, shape, self.dtype, scaling, float_dtype)


class QuantizedMatrix(PackedMatrix):
    """An immutable quantised weight, dense or 2:4, packed for one device. `prepack` and `load` make one.

    Its bytes are an array of the framework that it was made from. A pickle holds its codes, and opens on any device.
    """

    __module__ = "halftile"  # Pickles record this name.
    _HINT = "it can only be the weight of linear or matmul; .to_dense() gives its values"

    _scheme: Scheme
    _float_dtype: str  # As in `Quantized`.

    def __init__(self, *arguments: object) -> None:
        raise TypeError("a QuantizedMatrix is made by halftile.prepack or halftile.load")

    @property
    def dtype(self) -> CodeType:
        """That of the codes: "int4", "int8" or "fp8"."""
        return self._scheme.dtype

    @property
    def granularity(self) -> Granularity:
        return name_granularity(self._scheme.block, self._shape)

    @property
    def sparse(self) -> bool:
        """Whether it is packed as 2:4."""
        return self._scheme.sparse

    def to(self, device: object) -> QuantizedMatrix:
        """This matrix on another device, given by its name or as a `torch.device`.

        NumPy has no GPU arrays, so on a GPU its matrices become CuPy's, or PyTorch's if CuPy is not installed.
        """
        name = find_device(device, self._framework)
        return self if name == self._device else self._copy(self._framework_on(name), name)

    def unpack(self) -> Quantized:
        """What was packed, in new arrays. As 2:4, a dropped -0 of fp8 comes back as 0."""
        result = self._scheme.empty(self._framework, self._packed, self._shape, self._float_dtype)
        _core.unpack(self._view, *result._lend(self._framework, self._framework.lend))
        return result

    def to_dense(self, dtype: Any = None) -> Any:
        """A new array of the values, as `unpack().dequantize(dtype)` gives them."""
        framework = self._framework
        dense = framework.empty(self._packed, self._shape, framework.dtype(dtype or self._float_dtype))
        _core.expand(self._view, framework.lend(dense, "the result"))
        return dense

    def __repr__(self) -> str:
        form = f"dtype={self.dtype!r}, granularity={self.granularity!r}, sparse={self.sparse}"
        return f"QuantizedMatrix(shape={self._shape}, {form}, device={self._device!r})"

    def __getstate__(self) -> dict[str, Any]:
        state = to_portable(self.unpack(), self.sparse)
        return state | {"emulator": self._emulator, "transposed": self._transposed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(prepack(from_portable(state), state["sparse"], device=state["emulator"])))
        self._transposed = state["transposed"]

    @functools.cached_property
    def _view(self) -> _core.Prepacked:
        return _core.Prepacked(self._framework.describe(self._packed), self._scheme, *self._shape, self._device)

    def _copy(self, framework: Framework, device: str) -> QuantizedMatrix:
        parts = to_portable(self.unpack(), self.sparse)
        for name in ("codes", "scales", "zero_points"):
            if parts[name] is not None:
                parts[name] = self._move(parts[name], framework, device)
        moved = _prepack_matrix(from_portable(parts), self.sparse, device)
        moved._transposed = self._transposed
        return moved


def wrap(packed: Any, shape: tuple[int, int], scheme: Scheme, float_dtype: str, device: str) -> QuantizedMatrix:
    """The matrix whose packed bytes these are."""
    matrix = QuantizedMatrix.__new__(QuantizedMatrix)
    matrix._framework, matrix._packed, matrix._device = framework_of(packed, "the packed matrix"), packed, device
    matrix._shape, matrix._scheme, matrix._float_dtype = shape, scheme, float_dtype
    return matrix


def prepack(quantized: Any, sparse: bool | None = None, *, device: str | None = None) -> Any:
    """Packs an (out, in) weight as a `QuantizedMatrix`, without changing a value. On a GPU it synchronises.

    Raises ValueError for a granularity that no kernel takes, and for a weight that is not finite.

    Args:
        quantized: From `quantize`, or made of plain arrays. One of (experts, out, in), or a list of weights, gives a
            `MatrixStack`.
        sparse: By default it is packed as 2:4 if its values are. True refuses values that are not, and False never
            packs as 2:4.
        device: An emulator that is to hold the result.
    """
    if sparse not in (None, False, True):
        raise TypeError(f"sparse must be None, True or False, but is {sparse!r}")
    weights = quantized if isinstance(quantized, list | tuple) else [quantized]
    for weight in weights:
        if not isinstance(weight, Quantized):
            raise TypeError(f"prepack takes a Quantized, but got a {type_name(weight)}: call quantize first")
    if not is_stack(quantized):
        return _prepack_matrix(quantized, sparse, device)
    if isinstance(quantized, Quantized):
        weights = quantized._matrices()
    if sparse is None:
        sparse = all(_is_two_of_four(weight, device) for weight in weights)
    return stack(len(weights), lambda index: _prepack_matrix(weights[index], sparse, device))


def _is_two_of_four(quantized: Quantized, device: str | None) -> bool:
    framework = framework_of(quantized.codes, "codes")
    return _core.packs_sparse(*quantized._lend(framework, framework.lend), None, device)


def _prepack_matrix(quantized: Quantized, sparse: bool | None, device: str | None) -> QuantizedMatrix:
    check_matrix(quantized, "a weight")
    framework = framework_of(quantized.codes, "codes")
    lent = quantized._lend(framework, framework.lend)
    name = find_device(framework.device(quantized.codes) if device is None else device)
    quantized._check_rows_are_finite(framework)
    scheme = Scheme.of(quantized, _core.packs_sparse(*lent, None if sparse is None else bool(sparse), name))
    rows, cols = quantized.shape
    packed = framework.empty_bytes(quantized.codes, _core.prepacked_bytes(rows, cols, scheme, name))
    _core.prepack(*lent, scheme.sparse, framework.describe(packed), name)
    return wrap(packed, (rows, cols), scheme, quantized._float_dtype, name)


def to_portable(quantized: Quantized, sparse: bool) -> dict[str, Any]:
    """What a pickle holds of a contiguous matrix: only plain values, and arrays of types that every framework has.

    The codes are flat bytes. For int4, the first half of them lies in the low nibbles, and the rest in the high ones.
    """
    framework = framework_of(quantized.codes, "codes")
    codes = quantized.codes.reshape(-1).view(framework.dtype("int8"))
    if quantized.dtype == "int4":
        half = (len(codes) + 1) // 2
        codes, rest = codes[:half] & 15, codes[half:]
        codes[: len(rest)] |= rest << 4
    form = {"shape": quantized.shape, "dtype": quantized.dtype, "float_dtype": quantized._float_dtype, "sparse": sparse}
    return {"codes": codes, **quantized._scaling._asdict(), **form}


def from_portable(parts: dict[str, Any]) -> Quantized:
    stored, (rows, cols), dtype = parts["codes"], parts["shape"], parts["dtype"]
    framework = framework_of(stored, "codes")
    scaling = Scaling(parts["scales"], parts["zero_points"], parts["block"])
    result = empty_codes(framework, stored, (rows, cols), dtype, scaling, parts["float_dtype"])
    codes = result.codes.reshape(-1).view(stored.dtype)
    if dtype == "int4":
        codes[: len(stored)] = stored << 4 >> 4
        codes[len(stored) :] = stored[: len(codes) // 2] >> 4
    else:
        codes[:] = stored
    return result
