"""Operations that make or compare bytes."""

from typing import Any

from . import _core
from ._frameworks import Array, as_number, check_matrix, framework_of


def quantize_u8(x: Array, scale: float = 1.0, zero_point: int = 0, *, device: str | None = None) -> Array:
    """ONNX's QuantizeLinear: `x / scale` to the nearest even, plus `zero_point`, clamped to uint8. NaN gives 0."""
    framework = framework_of(x, "x")
    source: Any = x
    result: Array = framework.empty(source, source.shape, framework.dtype("uint8"))
    scale = as_number(scale, "scale")
    _core.quantize_u8(framework.lend(source, "x"), framework.describe(result), scale, zero_point, device)
    return result


def match_blocks(
    current: Array,
    reference: Array,
    *,
    block: int = 16,
    radius: int = 16,
    masked: bool = False,
    device: str | None = None,
) -> tuple[Array, Array]:
    """An exhaustive motion search between two uint8 images of one shape.

    For each block of `current`, it finds the offset at which `reference` has the lowest sum of absolute differences: on
    a tie the zero offset, else the first in raster order. Blocks at the edges are clipped.

    Args:
        current: Its block at (y, x) matches `reference` at (y + dy, x + dx).
        reference: Only offsets that stay inside it are tried.
        block: 8 or 16.
        radius: The largest offset along each axis.
        masked: Leaves out the pixels that are 0 in `current`.
        device: An emulator that is to run this on host arrays.

    Returns:
        The offsets, of shape (rows, cols, 2) as (dy, dx), and the costs, of shape (rows, cols). Both are int32.
    """
    framework = framework_of(current, "current")
    images = framework.lend(current, "current"), framework.lend(reference, "reference")
    check_matrix(current, "current")
    check_matrix(reference, "reference")
    if block not in (8, 16):
        raise ValueError(f"block must be 8 or 16, but is {block}")
    source: Any = current
    rows, cols = ((size + block - 1) // block for size in source.shape)
    offsets, costs = (
        framework.empty(source, shape, framework.dtype("int32")) for shape in [(rows, cols, 2), (rows, cols)]
    )
    results = framework.describe(offsets), framework.describe(costs)
    _core.match_blocks(*images, *results, block, radius, bool(masked), device)
    return offsets, costs
