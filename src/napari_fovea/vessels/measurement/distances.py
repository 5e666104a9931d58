"""The Euclidean distance to the nearest vessel (Felzenszwalb and Huttenlocher 2012).

Unlike SciPy's, it can be taken at every so many pixels alone, and needs 4 bytes a pixel, not 40.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Float64Array


def distances_to(mask: Mask, spacing: Float64Array, steps: Sequence[int]) -> Float32Array:
    """The exact distance to the nearest pixel of `mask`, at the pixels `[::step]` of each axis."""
    rows = np.ascontiguousarray(mask).reshape(-1, mask.shape[-1])
    squares = np.empty((len(rows), -(-rows.shape[1] // steps[-1])), np.float32)
    over_rows(_along_rows, *rows.shape, rows, float(spacing[-1]), int(steps[-1]), squares)
    squares = squares.reshape(*mask.shape[:-1], -1)
    for axis in reversed(range(mask.ndim - 1)):
        before, length, after = squares.shape[:axis], mask.shape[axis], squares.shape[axis + 1 :]
        lines = squares.reshape(prod(before), length, prod(after))
        lower = np.empty((len(lines), -(-length // steps[axis]), prod(after)), np.float32)
        settings = float(spacing[axis]), int(steps[axis])
        over_rows(_lower_envelope, lines[:, 0].size, length, lines, *settings, lower)
        squares = lower.reshape(*before, -1, *after)
    return np.sqrt(squares, out=squares)


@kernel
def _along_rows(
    rows: Mask, spacing: float, step: int, squares: Float32Array, start: int, stop: int
) -> None:
    width = rows.shape[1]
    for row in range(start, stop):
        left, right = -1, -1
        for place in range(squares.shape[1]):
            column = place * step
            while right < column:
                left, right = right, right + 1
                while right < width and not rows[row, np.uintp(right)]:
                    right += 1
            gap = min(
                column - left if left >= 0 else np.inf, right - column if right < width else np.inf
            )
            squares[row, place] = (gap * spacing) ** 2


@kernel
def _lower_envelope(
    lines: Float32Array, spacing: float, step: int, lower: Float32Array, start: int, stop: int
) -> None:
    """The least of the parabolas that stand on a line's values."""
    length, squared = lines.shape[1], spacing**2
    places, heights, bounds = np.empty(length), np.empty(length), np.empty(length)
    for line in range(start, stop):
        outer, inner = divmod(line, lines.shape[2])
        count = 0
        for place in range(length):
            height = lines[outer, place, inner] / squared + place**2
            if height == np.inf:
                continue
            bound = -np.inf
            while count:
                bound = (height - heights[count - 1]) / (2 * (place - places[count - 1]))
                if bound > bounds[count - 1]:
                    break
                count -= 1
            places[count], heights[count], bounds[count] = place, height, bound
            count += 1
        at = 0
        for place in range(lower.shape[1]):
            while at + 1 < count and bounds[at + 1] < place * step:
                at += 1
            least = heights[at] + place * step * (place * step - 2 * places[at])
            lower[outer, place, inner] = least * squared if count else np.inf
