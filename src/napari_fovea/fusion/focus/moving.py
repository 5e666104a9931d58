"""A slice under the small move that aligns it, by cubic interpolation.

`core.interpolation.warp` looks up each pixel by itself. Under a small move, long runs of a row
take their values from equally long runs of the slice, and such a run is one vector loop.
"""

from collections.abc import Sequence
from math import ceil, floor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.interpolation import cubic_weights
from napari_fovea.core.numerics.transforms import Affine, Float64Array

REACH = 2


def moved(pixels: NDArray[Any], to_source: Affine, shape: Sequence[int]) -> NDArray[Any]:
    """(rows, columns, samples) floats whose index i holds `pixels` at `to_source(i)`.

    Values stay within the range of the pixels that they come from. Beyond `pixels` they are NaN.
    """
    samples = pixels.shape[2]
    bordered = np.pad(pixels, [(REACH, REACH), (REACH, REACH), (0, 0)], "edge")
    out = np.empty((shape[0], shape[1] * samples), np.result_type(pixels, np.float32))
    columns = np.arange(shape[1], dtype=np.float32).repeat(samples)
    lines = bordered.reshape(len(bordered), -1)
    over_rows(_move_rows, *out.shape, lines, samples, to_source.matrix, columns, out)
    return out.reshape(*shape, samples)


@kernel
def _move_rows(
    lines: NDArray[Any],
    samples: int,
    matrix: Float64Array,
    columns: Float32Array,
    out: NDArray[Any],
    start: int,
    stop: int,
) -> None:
    width = out.shape[1] // samples
    bottom, right = len(lines) - 2 * REACH - 0.5, lines.shape[1] // samples - 2 * REACH - 0.5
    # How far the source's place moves from one column to the next, beyond that one column.
    sinking, slipping = matrix[0, 1], matrix[1, 1] - 1
    for row in range(start, stop):
        column = 0
        while column < width:
            y = matrix[0, 0] * row + matrix[0, 1] * column + matrix[0, 2]
            x = matrix[1, 0] * row + matrix[1, 1] * column + matrix[1, 2]
            if not (-0.5 <= y <= bottom and -0.5 <= x <= right):
                out[row, column * samples : (column + 1) * samples] = np.nan
                column += 1
                continue
            top, left = floor(y), floor(x)
            length = min(
                _run(y, sinking, max(top, -0.5), min(top + 1, bottom), width - column),
                _run(x, slipping, left, left + 1, width - column),
                _run(x, matrix[1, 1], -0.5, right, width - column),
                floor(right) + 1 - left,
            )
            first, taps = (left - 1 + REACH) * samples, lines[top - 1 + REACH :]
            _interpolate_run(
                (taps[0, first:], taps[1, first:], taps[2, first:], taps[3, first:]),
                np.uintp(samples),
                (np.float32(y - top), np.float32(sinking)),
                (np.float32(x - left), np.float32(slipping)),
                columns,
                out[row, column * samples : (column + length) * samples],
            )
            column += length


@kernel
def _run(place: float, step: float, low: float, high: float, most: int) -> int:
    """How many steps from `place`, the first included, stay between `low` and `high`."""
    room = high - place if step > 0 else place - low
    return most if room >= most * abs(step) else max(ceil(room / abs(step)), 1)


@kernel
def _interpolate_run(
    rows: tuple[NDArray[Any], ...],
    samples: np.uintp,
    down: tuple[np.float32, np.float32],
    across: tuple[np.float32, np.float32],
    columns: Float32Array,
    out: NDArray[Any],
) -> None:
    """`down` and `across` are the fraction of a pixel at the start, and its change a column."""
    for place in range(len(out)):
        vertical = cubic_weights(down[0] + down[1] * columns[place])
        horizontal = cubic_weights(across[0] + across[1] * columns[place])
        at = np.uintp(place)
        # Summing differences keeps the digits of values that have a large offset.
        low = high = nearest = np.float32(1) * rows[1][at + samples]
        change = np.float32(0)
        for row in range(4):
            for tap in range(4):
                value = np.float32(1) * rows[row][at + np.uintp(tap) * samples]
                change += vertical[row] * horizontal[tap] * (value - nearest)
                low = value if value < low else low
                high = value if value > high else high
        total = nearest + change
        out[place] = low if total < low else high if total > high else total
