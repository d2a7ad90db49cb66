"""Quantised values in plain arrays: value = (code - zero point) * scale."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from . import _core, _reductions
from ._frameworks import Framework, framework_of

CodeType: TypeAlias = Literal["int4", "int8", "fp8"]
Granularity: TypeAlias = Literal["row", "tensor"] | int | tuple[int, int]
#: The rows and columns that share a scale. 0 stands for a whole side.
Block: TypeAlias = tuple[int, int]

TENSOR, ROW, COLUMN = (0, 0), (1, 0), (0, 1)
#: The types of the arrays that can hold each kind of code.
CODE_ARRAYS = {"int4": ("int8",), "int8": ("int8",), "fp8": ("float8_e4m3fn", "uint8")}
FLOATS = ("float16", "bfloat16", "float32")


class Scaling(NamedTuple):
    """What turns codes into values."""

    scales: Any
    zero_points: Any
    block: Block

    def transposed(self) -> Scaling:
        return Scaling(self.scales.T, None if self.zero_points is None else self.zero_points.T, self.block[::-1])


class Quantized:
    """Codes, scales and zero points in plain arrays of one framework, which it does not copy.

    Args:
        codes: int8, from -8 to 7 for int4; for fp8, float8_e4m3fn or its bits as uint8. Leading dimensions are rows.
        scales: float16, bfloat16 or float32, with one element for each block; or a number for all.
        zero_points: int8, shaped as the scales; or a number. fp8 has none.
        dtype: "int4", "int8" or "fp8".
        granularity: What shares a scale: a "row", the "tensor", a group of this length along a row, or a block of
            (rows, columns). The last groups and blocks may be short.
    """

    __module__ = "halftile"  # Pickles record this name.
    _HINT = "prepack a weight, and pass quantised activations only with such a weight; or call .dequantize()"

    _codes: Any
    _dtype: CodeType
    _scaling: Scaling
    #: Integer codes cannot hold a NaN, nor can a scale that is given or shared. Here each row has a scale that can.
    _by_row: Scaling | None = None
    _float_dtype = "float32"  # The type that it was made from, which results have by default.

    def __init__(
        self, codes: Any, scales: Any, zero_points: Any = None, *, dtype: CodeType, granularity: Granularity = "row"
    ) -> None:
        framework = framework_of(codes, "codes")
        check_code_type(dtype)
        _check_dtype(framework, codes, f"{dtype} codes", CODE_ARRAYS[dtype])
        scaling = Scaling(scales, zero_points, parse_granularity(granularity))
        scaling = _checked(framework, _filled(framework, codes, scaling), dtype, codes.shape)
        self._codes, self._dtype, self._scaling = codes, dtype, scaling

    @property
    def codes(self) -> Any:
        return self._codes

    @property
    def scales(self) -> Any:
        return self._scaling.scales

    @property
    def zero_points(self) -> Any:
        """None if the codes are symmetric."""
        return self._scaling.zero_points

    @property
    def dtype(self) -> CodeType:
        return self._dtype

    @property
    def granularity(self) -> Granularity:
        return name_granularity(self._scaling.block, self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._codes.shape)

    @property
    def T(self) -> Quantized:
        """The transpose of a matrix, on the same arrays. `matmul` takes its tokens as columns."""
        if len(self.shape) != 2:
            raise ValueError(f"only a matrix has a transpose, but this has the shape {self.shape}")
        twin = copy.copy(self)
        twin._codes, twin._scaling = self._codes.T, self._scaling.transposed()
        twin._by_row = self._by_row and self._by_row.transposed()
        return twin

    def dequantize(self, dtype: Any = None, *, device: str | None = None) -> Any:
        """The values, computed in float32. By default they have the type that was quantised, or else float32.

        `device` names an emulator that is to run this on host arrays.
        """
        framework = framework_of(self._codes, "codes")
        result = framework.empty(self._codes, self.shape, framework.dtype(dtype or self._float_dtype))
        for part, values in self._whole_blocks(result):
            _core.dequantize(*part._lend(framework, framework.lend, part._by_row), framework.describe(values), device)
        return result

    def __repr__(self) -> str:
        return f"Quantized(shape={self.shape}, dtype={self._dtype!r}, granularity={self.granularity!r})"

    def _matrices(self) -> list[Quantized]:
        """Those of a stack, on the same arrays."""

        def select(scaling: Scaling, index: int | slice) -> Scaling:
            scales, zero_points, block = scaling
            return Scaling(scales[index], None if zero_points is None else zero_points[index], block)

        count, rows, _ = self.shape
        matrices = [copy.copy(self) for _ in range(count)]
        for index, matrix in enumerate(matrices):
            matrix._codes = self._codes[index]
            matrix._scaling = self._scaling if self._scaling.block == TENSOR else select(self._scaling, index)
            matrix._by_row = self._by_row and select(self._by_row, slice(index * rows, (index + 1) * rows))
        return matrices

    def _whole_blocks(self, values: Any) -> Iterable[tuple[Quantized, Any]]:
        """Itself beside an array of its shape or, as blocks of several rows start anew in each, a stack's matrices."""
        if self._scaling.block[0] > 1 and len(self.shape) == 3:
            return zip(self._matrices(), values, strict=True)
        return ((self, values),)

    def _lend(
        self, framework: Framework, lend: Callable[[Any, str], object] | None = None, scaling: Scaling | None = None
    ) -> tuple[object, object]:
        """The codes and a scaling as the extension takes them. Arrays that a caller may have changed need `lend`."""
        scales, zero_points, block = scaling or self._scaling
        codes, scales, zero_points = (
            None if part is None else lend(framework.as_rows(part), name) if lend else framework.describe(part)
            for part, name in ((self._codes, "codes"), (scales, "scales"), (zero_points, "zero_points"))
        )
        return codes, (self._dtype, scales, zero_points, *block)

    def _token_scaling(self, token: Block, device: str | None) -> Scaling:
        """The scaling for a product whose tokens are rows, or columns. It carries any NaN to the result."""
        if self._by_row is None or 0 in self.shape:
            return self._scaling
        if self._by_row.block == token or self._scaling.block != TENSOR:
            return self._by_row
        # The rows cross all tokens, so all are spoiled. Their scales are equal, and the greatest is NaN if one is.
        return self._scaling._replace(scales=_reductions.max(self._by_row.scales, device=device))

    def _check_rows_are_finite(self, framework: Framework) -> None:
        """For what only `_by_row` knows. Synchronises."""
        if self._by_row is not None:
            spoiled = np.flatnonzero(np.isnan(framework.to_bytes(self._by_row.scales).view(np.float32)))
            if spoiled.size:
                line = "row" if self._by_row.block == ROW else "column"
                raise ValueError(f"the weight is not finite: see its {line} {spoiled[0]}")


def quantize(
    x: Any,
    dtype: CodeType,
    *,
    granularity: Granularity = "row",
    symmetric: bool = True,
    scales: Any = None,
    zero_points: Any = None,
    device: str | None = None,
) -> Quantized:
    """Rounds floats to the nearest codes, ties to even, and clamps.

    Forms that only a weight can have (int4, int8 in groups, blocks of several rows) refuse a NaN or an infinity, and
    synchronise for that. The others are asynchronous: such a value spoils its own row, and `prepack` refuses it.

    Args:
        x: float16, bfloat16 or float32. Leading dimensions are rows.
        dtype: "int4", "int8" or "fp8".
        granularity: As in `Quantized`.
        symmetric: A block's largest magnitude gets the largest code. Otherwise integers get zero points, and a block's
            range gets all codes. Scales are float32, but have the type of `x` for integers in groups.
        scales: To use instead: a number for all blocks, or an array. They must be finite and not zero.
        zero_points: To use with `scales`: a number or an int8 array.
        device: An emulator that is to run this on host arrays.
    """
    framework = framework_of(x, "x")
    check_code_type(dtype)
    block = parse_granularity(granularity)
    _check_dtype(framework, x, "x", FLOATS)
    scales_shape(x.shape, block)  # Refuses a shape that has no such blocks.
    lent = framework.lend(framework.as_rows(x), "x")
    in_groups = dtype != "fp8" and block[1] != 0
    if scales is not None:
        if not symmetric and zero_points is None:
            raise ValueError("with given scales, symmetric=False needs zero_points too")
        scaling = _given_scaling(framework, x, dtype, Scaling(scales, zero_points, block))
    elif zero_points is not None:
        raise ValueError("zero_points go with given scales: pass those too, or symmetric=False to choose both")
    else:
        scaling = empty_scaling(framework, x, x.shape, block, x.dtype if in_groups else "float32", not symmetric)
    is_weight = dtype == "int4" or in_groups or block[0] > 1
    return encode(framework, x, lent, dtype, scaling, scales is not None, is_weight, device)


def encode(
    framework: Framework,
    x: Any,
    lent: object,
    dtype: CodeType,
    scaling: Scaling,
    given: bool,
    check_finite: bool,
    device: str | None = None,
) -> Quantized:
    """`quantize` for checked arguments. It fills the arrays of `scaling`, unless those are `given`."""
    result = empty_codes(framework, x, x.shape, dtype, scaling, framework.dtype_name(x.dtype))
    row_scales = None
    if dtype == "int8" and not check_finite and (given or scaling.block == TENSOR):
        shape, zero_points = (math.prod(x.shape[:-1]), 1), scaling.zero_points
        scales = framework.empty(x, shape, framework.dtype("float32"))
        if zero_points is not None:
            zero_points = framework.broadcast(zero_points.reshape(math.prod(zero_points.shape), 1), shape)
        result._by_row, row_scales = Scaling(scales, zero_points, ROW), framework.describe(scales)
    allocate = partial(framework.lend_workspace, x)
    for part, values in result._whole_blocks(x):
        source = lent if part is result else framework.describe(values)
        _core.quantize(source, *part._lend(framework), row_scales, given, check_finite, device, allocate)
    return result


def empty_codes(
    framework: Framework, like: Any, shape: tuple[int, ...], dtype: CodeType, scaling: Scaling, float_dtype: str
) -> Quantized:
    """Uninitialised codes on the device of `like`."""
    result = Quantized.__new__(Quantized)
    result._codes = framework.empty(like, shape, framework.dtype(framework.fp8 if dtype == "fp8" else "int8"))
    result._dtype, result._scaling, result._float_dtype = dtype, scaling, float_dtype
    return result


def empty_scaling(
    framework: Framework, like: Any, shape: tuple[int, ...], block: Block, dtype: Any, zero_points: bool
) -> Scaling:
    """Uninitialised, for codes of this shape."""
    shape = scales_shape(shape, block)
    scales = framework.empty(like, shape, framework.dtype(dtype))
    return Scaling(scales, framework.empty(like, shape, framework.dtype("int8")) if zero_points else None, block)


def check_code_type(dtype: object) -> None:
    if not isinstance(dtype, str) or dtype not in CODE_ARRAYS:
        raise ValueError(f'the type of the codes must be "int4", "int8" or "fp8", but is {dtype!r}')


def parse_granularity(granularity: object) -> Block:
    if isinstance(granularity, str) and granularity in ("row", "tensor"):
        return ROW if granularity == "row" else TENSOR
    sides = granularity if isinstance(granularity, tuple | list) else (1, granularity)
    if len(sides) != 2 or not all(isinstance(n, int | np.integer) and n is not True and 0 < n < 2**62 for n in sides):
        raise ValueError(
            f'granularity must be "row", "tensor", a positive length or (rows, columns), but is {granularity!r}'
        )
    return int(sides[0]), int(sides[1])


def name_granularity(block: Block, shape: tuple[int, ...]) -> Granularity:
    if block in (ROW, TENSOR):
        return "row" if block == ROW else "tensor"
    rows, cols = block
    return cols if rows == 1 else (rows or max(shape[0], 1), cols or max(shape[-1], 1))


def scales_shape(shape: tuple[int, ...], block: Block) -> tuple[int, ...]:
    if not shape:
        raise ValueError("a quantised array must have at least one dimension")
    if block == TENSOR:
        return 1, 1
    across = -(-shape[-1] // block[1]) if block[1] else 1
    if block[0] == 1:
        return *shape[:-1], across
    if len(shape) not in (2, 3):
        raise ValueError(f"blocks of several rows need a matrix or a stack of them, but the shape is {tuple(shape)}")
    return *shape[:-2], -(-shape[-2] // block[0]) if block[0] else 1, across


def _check_dtype(framework: Framework, array: Any, name: str, allowed: tuple[str, ...]) -> None:
    if (found := framework.dtype_name(array.dtype)) not in allowed:
        raise TypeError(f"{name} must be {' or '.join(allowed)}, but the array is {found}")


def _checked(framework: Framework, scaling: Scaling, dtype: CodeType, shape: tuple[int, ...]) -> Scaling:
    """A caller's arrays, in the shape of `scales_shape`. Sides of length 1 may be left out."""
    wanted = scales_shape(shape, scaling.block)

    def check(array: Any, name: str, allowed: tuple[str, ...]) -> Any:
        framework.check(array, name)
        _check_dtype(framework, array, name, allowed)
        found = tuple(array.shape)
        if found == wanted:
            return array
        if len(found) >= len(wanted) or [n for n in found if n != 1] != [n for n in wanted if n != 1]:
            raise ValueError(
                f"with the granularity {name_granularity(scaling.block, shape)!r}, codes of the shape {tuple(shape)} "
                f"need {name} of the shape {wanted}, but those have {found}"
            )
        return array.reshape(wanted)

    scales, zero_points, block = scaling
    if zero_points is not None and dtype == "fp8":
        raise ValueError("fp8 has no zero points")
    scales = check(scales, "scales", FLOATS)
    return Scaling(scales, None if zero_points is None else check(zero_points, "zero_points", ("int8",)), block)


def _filled(framework: Framework, x: Any, given: Scaling) -> Scaling:
    """With an array in the place of each number."""

    def filled(value: float, name: str) -> Any:
        array = framework.empty(x, scales_shape(x.shape, given.block), framework.dtype(name))
        array[...] = value
        return array

    scales, zero_points, block = given
    if isinstance(scales, int | float | np.number):
        limits = np.finfo(np.float32)
        if not float(limits.smallest_subnormal) <= abs(float(scales)) <= float(limits.max):
            raise ValueError(f"a scale must be finite and not zero in float32, but is {scales}")
        scales = filled(float(scales), "float32")
    if isinstance(zero_points, numbers.Integral):
        if not -128 <= int(zero_points) <= 127:
            raise ValueError(f"a zero point must fit int8, but is {zero_points}")
        zero_points = filled(int(zero_points), "int8")
    elif isinstance(zero_points, numbers.Real):
        raise TypeError(f"a zero point must be an integer, but is {zero_points}")
    return Scaling(scales, zero_points, block)


def _given_scaling(framework: Framework, x: Any, dtype: CodeType, given: Scaling) -> Scaling:
    scales, zero_points, block = _checked(framework, _filled(framework, x, given), dtype, x.shape)
    for array, name in ((scales, "scales"), (zero_points, "zero_points")):
        if array is not None:
            framework.lend(array, name)
    return Scaling(scales, zero_points, block)
