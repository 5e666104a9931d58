"""Values between pixels, in 2D and 3D arrays."""

from collections.abc import Sequence
from math import floor, prod
from typing import Literal

import numpy as np

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Affine, Float64Array

Interpolation = Literal["nearest", "linear", "cubic"]

ORDERS = {"nearest": 0, "linear": 1, "cubic": 3}
HALF = np.float32(0.5)


def warp(
    values: Float32Array,
    to_source: Affine,
    shape: Sequence[int],
    interpolation: Interpolation = "linear",
    offsets: Float32Array | None = None,
    *,
    reach: float = 0.5,
) -> Float32Array:
    """An array of `shape` whose index i holds `values` at `to_source(i) + offsets[:, i]`.

    Edge pixels count for `reach` beyond their centres, and past that the result is NaN. Cubic
    values stay within the range of the pixels that they come from, so nothing rings below zero.
    """
    lift = (1,) * (3 - len(shape))
    matrix = np.eye(4)
    matrix[len(lift) :, len(lift) :] = to_source.matrix
    volume = np.ascontiguousarray(values, np.float32).reshape(*lift, *values.shape)
    out = np.empty((*lift, *shape), np.float32)
    rows = prod(shape[:-1])
    if offsets is None:
        offsets = np.empty((0, *shape), np.float32)
    moves = np.ascontiguousarray(offsets, np.float32).reshape(len(offsets), rows, shape[-1])
    order = ORDERS[interpolation]
    over_rows(_warp_rows, rows, shape[-1], volume, matrix, moves, order, float(reach), out)
    return out.reshape(shape)


@kernel
def _warp_rows(
    volume: Float32Array,
    matrix: Float64Array,
    moves: Float32Array,
    order: int,
    reach: float,
    out: Float32Array,
    start: int,
    stop: int,
) -> None:
    width = out.shape[2]
    places = np.empty((3, width))
    inside = np.empty(width, np.bool_)
    for line in range(start, stop):
        plane, row = divmod(line, out.shape[1])
        inside[:] = True
        for axis in range(3):
            first = matrix[axis, 0] * plane + matrix[axis, 1] * row + matrix[axis, 3]
            step, along, last = matrix[axis, 2], places[axis], volume.shape[axis] - 1.0
            for column in range(width):
                along[column] = first + step * column
            if axis >= 3 - len(moves):
                move = moves[axis - 3 + len(moves), line]
                for column in range(width):
                    along[column] += move[column]
            for column in range(width):
                inside[column] &= (along[column] >= -reach) & (along[column] <= last + reach)
                along[column] = min(along[column], last) if along[column] > 0 else 0.0
        target = out[plane, row]
        if order == 0:
            _nearest_line(volume, places, target)
        elif order == 1:
            _linear_line(volume, places, target)
        else:
            _cubic_line(volume, places, target)
        for column in range(width):
            if not inside[column]:
                target[column] = np.nan


@kernel
def _nearest_line(volume: Float32Array, places: Float64Array, target: Float32Array) -> None:
    for column in range(len(target)):
        target[column] = volume[
            floor(places[0, column] + 0.5),
            floor(places[1, column] + 0.5),
            floor(places[2, column] + 0.5),
        ]


@kernel
def _linear_line(volume: Float32Array, places: Float64Array, target: Float32Array) -> None:
    depth, height, width = volume.shape
    for column in range(len(target)):
        front, top, left = int(places[0, column]), int(places[1, column]), int(places[2, column])
        deep = np.float32(places[0, column] - front)
        down = np.float32(places[1, column] - top)
        across = np.float32(places[2, column] - left)
        # Unsigned indices spare the check for negative ones.
        upper, lower = np.uintp(top), np.uintp(min(top + 1, height - 1))
        near, far = np.uintp(left), np.uintp(min(left + 1, width - 1))
        value = np.float32(0)
        for step in range(2 if deep > 0 else 1):
            plane = np.uintp(min(front + step, depth - 1))
            above = _blend(volume[plane, upper, near], volume[plane, upper, far], across)
            below = _blend(volume[plane, lower, near], volume[plane, lower, far], across)
            here = _blend(above, below, down)
            value = _blend(value, here, deep) if step else here
        target[column] = value


@kernel
def _blend(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return first + share * (second - first)


@kernel
def _cubic_line(volume: Float32Array, places: Float64Array, target: Float32Array) -> None:
    depth, height, width = volume.shape
    for column in range(len(target)):
        front, top, left = int(places[0, column]), int(places[1, column]), int(places[2, column])
        deep = cubic_weights(np.float32(places[0, column] - front))
        down = cubic_weights(np.float32(places[1, column] - top))
        across = cubic_weights(np.float32(places[2, column] - left))
        total, low, high = np.float32(0), np.float32(np.inf), np.float32(-np.inf)
        for plane_tap in range(4):
            if deep[plane_tap] == 0:
                continue
            plane = _clamped(front + plane_tap - 1, depth)
            for row_tap in range(4):
                row = _clamped(top + row_tap - 1, height)
                line_total = np.float32(0)
                for tap in range(4):
                    value = volume[plane, row, _clamped(left + tap - 1, width)]
                    line_total += across[tap] * value
                    low = value if value < low else low
                    high = value if value > high else high
                total += deep[plane_tap] * down[row_tap] * line_total
        target[column] = low if total < low else high if total > high else total


@kernel
def _clamped(index: int, length: int) -> np.uintp:
    return np.uintp(min(max(index, 0), length - 1))


@kernel
def cubic_weights(part: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Keys's (Catmull-Rom) weights on the pixels at -1, 0, 1 and 2."""
    rest = np.float32(1) - part
    before, after = -HALF * part * rest * rest, -HALF * part * part * rest
    return before, rest - before - before + after, part + before - after - after, after
