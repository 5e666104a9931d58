"""Halving and doubling planes. A small pixel lies in the middle of the four that it stands for."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array

QUARTER = np.float32(0.25)


def halved(plane: Float32Array) -> Float32Array:
    """The mean of each 2 x 2 block. An odd edge is repeated. Unlike in `binned`, NaN spreads."""
    small = np.empty([(length + 1) // 2 for length in plane.shape], np.float32)
    over_rows(_halve_rows, *small.shape, plane, small)
    return small


def add_doubled(plane: Float32Array, small: Float32Array, weight: float = 1.0) -> Float32Array:
    """Add `weight` times `small`, interpolated linearly to twice its size, to `plane` in place."""
    over_rows(_add_doubled_rows, *plane.shape, plane, small, np.float32(weight))
    return plane


def enlarged(small: Float32Array, shape: Sequence[int]) -> Float32Array:
    """`small` doubled until it has the `shape` that it was halved from."""
    if small.shape == tuple(shape):
        return small
    half = enlarged(small, [(length + 1) // 2 for length in shape])
    return add_doubled(np.zeros(shape, np.float32), half)


@kernel
def _halve_rows(plane: Float32Array, small: Float32Array, start: int, stop: int) -> None:
    rows, columns = plane.shape
    for row in range(start, stop):
        upper, lower, out = plane[2 * row], plane[min(2 * row + 1, rows - 1)], small[row]
        for place in range(columns // 2):
            left, right = 2 * place, 2 * place + 1
            out[place] = QUARTER * (upper[left] + upper[right] + lower[left] + lower[right])
        if columns % 2:
            out[-1] = (upper[-1] + lower[-1]) / 2


@kernel
def _add_doubled_rows(
    plane: Float32Array, small: Float32Array, weight: float, start: int, stop: int
) -> None:
    rows, columns = small.shape
    line = np.empty(columns + 2, np.float32)
    middle = line[1:]
    for row in range(start, stop):
        near, out = small[row // 2], plane[row]
        far = small[min(max(row // 2 + 2 * (row % 2) - 1, 0), rows - 1)]
        for place in range(columns):
            middle[place] = weight * (near[place] + QUARTER * (far[place] - near[place]))
        line[0], line[-1] = line[1], line[-2]
        for place in range(len(out) // 2):
            here = middle[place]
            out[2 * place] += here + QUARTER * (line[place] - here)
            out[2 * place + 1] += here + QUARTER * (line[place + 2] - here)
        if len(out) % 2:
            out[-1] += line[-2] + QUARTER * (line[-3] - line[-2])
