"""Math on bytes packed in words, element by element, with the same results on every device.

Arrays are uint32 unless a function says otherwise, and broadcast against each other. Byte 0 is the lowest, and sums
wrap. `acc` has the type of the result, and is zero if absent. `device` names an emulator that is to run on host arrays.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _core
from ._frameworks import Array, framework_of

__all__ = [
    "cvt_pk_u8_f32",
    "fdot2",
    "mqsad_pk_u16_u8",
    "msad_u8",
    "qsad_pk_u16_u8",
    "sad_hi_u8",
    "sad_u8",
    "sdot4",
    "udot4",
]


def sad_u8(a: Array, b: Array, acc: Array | None = None, *, device: str | None = None) -> Array:
    """`acc` plus the sum of the absolute differences of the four bytes."""
    return _map(_core.sad_u8, "uint32", {"a": a, "b": b, "acc": acc}, device)


def sad_hi_u8(a: Array, b: Array, acc: Array | None = None, *, device: str | None = None) -> Array:
    """As `sad_u8`, with the sum shifted left by 16 bits."""
    return _map(_core.sad_hi_u8, "uint32", {"a": a, "b": b, "acc": acc}, device)


def msad_u8(a: Array, b: Array, acc: Array | None = None, *, device: str | None = None) -> Array:
    """As `sad_u8`, without the bytes that are 0 in `b`."""
    return _map(_core.msad_u8, "uint32", {"a": a, "b": b, "acc": acc}, device)


def qsad_pk_u16_u8(window: Array, b: Array, acc: Array | None = None, *, device: str | None = None) -> Array:
    """Adds the SAD of the window's bytes j to j + 3 with `b` to 16-bit field j. `window` and the result are uint64."""
    return _map(_core.qsad_pk_u16_u8, "uint64", {"window": window, "b": b, "acc": acc}, device)


def mqsad_pk_u16_u8(window: Array, b: Array, acc: Array | None = None, *, device: str | None = None) -> Array:
    """As `qsad_pk_u16_u8`, without the bytes that are 0 in `b`."""
    return _map(_core.mqsad_pk_u16_u8, "uint64", {"window": window, "b": b, "acc": acc}, device)


def udot4(a: Array, b: Array, acc: Array | None = None, clamp: bool = False, *, device: str | None = None) -> Array:
    """`acc` plus the dot product of the four bytes. With `clamp` it saturates."""
    return _map(_core.udot4, "uint32", {"a": a, "b": b, "acc": acc}, device, bool(clamp))


def sdot4(a: Array, b: Array, acc: Array | None = None, clamp: bool = False, *, device: str | None = None) -> Array:
    """As `udot4`, on signed bytes. The result is int32."""
    return _map(_core.sdot4, "int32", {"a": a, "b": b, "acc": acc}, device, bool(clamp))


def fdot2(a: Array, b: Array, acc: Array | None = None, *, device: str | None = None) -> Array:
    """`acc` plus the dot product of the two float16 in a word, as float32. Its rounding may differ by device."""
    return _map(_core.fdot2, "float32", {"a": a, "b": b, "acc": acc}, device)


def cvt_pk_u8_f32(x: Array, byte: Array | int, word: Array | None = None, *, device: str | None = None) -> Array:
    """`word` with one byte replaced by the float32 `x`: rounded to the nearest even and clamped, and 0 for NaN.

    `byte` is 0 to 3, or an array of which the lowest two bits count.
    """
    if not isinstance(byte, int | np.integer):
        return _map(_core.cvt_pk_u8_f32, "uint32", {"x": x, "byte": byte, "word": word}, device)
    if not 0 <= (position := int(byte)) <= 3:
        raise ValueError(f"byte must be 0 to 3, but is {byte}")
    return _map(lambda x, *rest: _core.cvt_pk_u8_f32(x, position, *rest), "uint32", {"x": x, "word": word}, device)


def _map(
    function: Callable[..., None], dtype: str, arrays: dict[str, Array | None], device: str | None, *flags: bool
) -> Array:
    """Only the last of `arrays` may be None."""
    first, *_, last = arrays
    framework = framework_of(arrays[first], first)
    given: dict[str, Any] = {name: array for name, array in arrays.items() if array is not None or name != last}
    for name, array in given.items():
        framework.check(array, name)
    shape = np.broadcast_shapes(*(array.shape for array in given.values()))
    lent = {name: framework.lend(framework.broadcast(array, shape), name) for name, array in given.items()}
    result: Array = framework.empty(arrays[first], shape, framework.dtype(dtype))
    function(*map(lent.get, arrays), framework.describe(result), device, *flags)
    return result
