"""The lifting stationary wavelet transform (LSWT) of Guo, Li and Chai 2010.

Lifting with no even/odd split, its filters stretched at each level: every band is full size, and
a shifted image gives shifted bands. Bands are listed finest first, and the low band last.
"""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import mirrored
from napari_fovea.core.numerics.subroutines import subroutine

PREDICT = np.float32(1 / 2)
UPDATE = np.float32(1 / 4)
DETAILS_A_LEVEL = 3

Offset = tuple[int, int]


def decompose(plane: Float32Array, levels: int) -> list[Float32Array]:
    """Three detail bands a level, then the low band."""
    details: list[Float32Array] = []
    for level in range(levels):
        checkpoint()
        down, across = (2**level, 0), (0, 2**level)
        smooth, rough = _split(plane, down)
        plane, detail = _split(smooth, across)
        details += [detail, *_split(rough, across)]
    return [*details, plane]


def reconstruct(bands: Sequence[Float32Array]) -> Float32Array:
    """The inverse of `decompose`."""
    plane = bands[-1]
    for level in reversed(range(len(bands) // DETAILS_A_LEVEL)):
        checkpoint()
        down, across = (2**level, 0), (0, 2**level)
        detail, rough_low, rough_high = bands[DETAILS_A_LEVEL * level :][:DETAILS_A_LEVEL]
        plane = _merge(_merge(plane, detail, across), _merge(rough_low, rough_high, across), down)
    return plane


def reach(levels: int) -> int:
    """How far a pixel's influence travels through `decompose` and `reconstruct` together."""
    return 4 * ((1 << levels) - 1)


# Each kernel's second step follows its first by a few rows, which are then still in the cache.


@kernel
def _split(values: Float32Array, offset: Offset) -> tuple[Float32Array, Float32Array]:
    """Predict, then update."""
    low, detail, lag = np.empty_like(values), np.empty_like(values), offset[0]
    for row in range(len(values) + lag):
        if row < len(values):
            _lift(values, values, -PREDICT, offset, row, detail)
        if row >= lag:
            _lift(values, detail, UPDATE, offset, row - lag, low)
    return low, detail


@kernel
def _merge(low: Float32Array, detail: Float32Array, offset: Offset) -> Float32Array:
    """Undoing the update and undoing the prediction each give the signal.

    Once bands of several sources are mixed the two differ, and their mean is the better one.
    """
    even, both, lag = np.empty_like(low), np.empty_like(low), offset[0]
    for row in range(len(low) + lag):
        if row < len(low):
            _lift(low, detail, -UPDATE, offset, row, even)
        if row >= lag:
            done = np.uintp(row - lag)
            _lift(detail, even, PREDICT, offset, row - lag, both)
            for column in range(low.shape[1]):
                both[done, column] = (both[done, column] + even[done, column]) * np.float32(0.5)
    return both


@subroutine
def _lift(
    base: Float32Array,
    values: Float32Array,
    weight: np.float32,
    offset: Offset,
    row: int,
    out: Float32Array,
) -> None:
    """A row of `base`, plus `weight` times the two `values` that lie `offset` to either side."""
    (rows, columns), (down, across) = base.shape, offset
    before, after = values[mirrored(row - down, rows)], values[mirrored(row + down, rows)]
    inner_base, inner, ahead = base[row, across:], out[row, across:], after[2 * across :]
    for place in range(columns - 2 * across):
        inner[place] = inner_base[place] + weight * (before[place] + ahead[place])
    for margin in range(min(across, columns)):
        for column in (margin, columns - 1 - margin):
            left, right = mirrored(column - across, columns), mirrored(column + across, columns)
            out[row, column] = base[row, column] + weight * (before[left] + after[right])
