"""Values between pixels, in 2D and 3D arrays.

Under a small turn or a smooth deformation, long runs of a row take their values from equally long
runs of the source, and such a run is one vector loop. All other pixels are looked up one by one.
"""

from collections.abc import Sequence
from math import floor, prod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Affine, Float64Array

Interpolation = Literal["nearest", "linear", "cubic"]
Sides = tuple[int, int, int]

ORDERS = {"nearest": 0, "linear": 1, "cubic": 3}
HALF = np.float32(0.5)
# Runs are too short to pay where the place slips by more pixels a column than this times the order.
LARGEST_SLIP = 0.04
FARTHEST = np.float32(1 << 24)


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
    moves = None if offsets is None else offsets[None]
    frames = warp_frames(values[None], to_source.matrix, shape, interpolation, moves, reach=reach)
    return frames.reshape(shape)


def warp_frames(
    frames: Float32Array,
    matrices: Float64Array,
    shape: Sequence[int],
    interpolation: Interpolation = "linear",
    offsets: Float32Array | None = None,
    *,
    reach: float = 0.5,
) -> Float32Array:
    """`warp` for a stack of `frames`, each by its own homogeneous matrix and `offsets`.

    A single frame, or a single matrix, serves for all. The result is (count, *shape).
    """
    lift, ndim = (1,) * (3 - len(shape)), len(shape)
    matrices = matrices.reshape(-1, ndim + 1, ndim + 1)
    count, rows = max(len(frames), len(matrices)), prod(shape[:-1])
    lifted = np.zeros((count, 4, 4))
    lifted[:, len(lift) :, len(lift) :] = matrices
    sides = tuple(map(int, (*lift, *frames.shape[1:])))
    source = np.ascontiguousarray(frames, np.float32).reshape(-1).view()
    moves = np.empty(0, np.float32) if offsets is None else offsets
    moves = np.ascontiguousarray(moves, np.float32).reshape(count, -1, rows, shape[-1])
    source.flags.writeable = moves.flags.writeable = False  # One compiled version serves both.
    out = np.empty((count, *lift, *shape), np.float32)
    arguments = (source, sides, lifted, moves, len(lift), ORDERS[interpolation], float(reach), out)
    over_rows(_warp_rows, count * rows, shape[-1], *arguments)
    return out.reshape(count, *shape)


@kernel
def _warp_rows(
    source: Float32Array,
    sides: Sides,
    matrices: Float64Array,
    moves: Float32Array,
    is_flat: int,
    order: int,
    reach: float,
    out: Float32Array,
    start: int,
    stop: int,
) -> None:
    _, planes, rows, width = out.shape
    depth, height, length = sides
    target, unmoved = out.reshape(-1), 3 - moves.shape[1]
    # A place is its row's origin, plus a whole number and a part of a pixel, plus the column in X.
    # Each other way of making an array would be compiled too, as would a constant for `done`.
    origin, wholes = np.empty(3, np.int64), np.empty((3, width), np.int32)
    parts, ends = np.empty((3, width), np.float32), np.empty(width + 1, np.int64)
    changes, around = np.empty(width, np.int32), np.empty(4 * width, np.float32)
    columns, origin[0] = np.empty(width, np.float32), 0
    for column in range(width):
        columns[column], wholes[0, column], parts[0, column], changes[column] = column, 0, 0, 0
    for line in range(start, stop):
        frame, row = divmod(line, planes * rows)
        base, slips = frame * depth * height * length % len(source), 0.0
        for axis in range(is_flat, 3):
            first = matrices[frame, axis, 0] * (row // rows) + matrices[frame, axis, 3]
            first += matrices[frame, axis, 1] * (row % rows)
            origin[axis], slip = floor(first), matrices[frame, axis, 2] - (axis == 2)
            slips += abs(slip)
            stride = np.int32(np.rint(slip))  # Apart, so that float32 is exact enough for the rest.
            part, rest = np.float32(first - origin[axis]), np.float32(slip - stride)
            for column in range(width):
                place = part + rest * columns[column]
                wholes[axis, column] = np.int32(np.floor(place)) + stride * np.int32(column)
                parts[axis, column] = place - np.floor(place)
            if axis >= unmoved:
                for column in range(width):
                    moved = parts[axis, column] + moves[frame, axis - unmoved, row, column]
                    moved = moved if abs(moved) < FARTHEST else FARTHEST
                    wholes[axis, column] += np.int32(np.floor(moved))
                    parts[axis, column] = moved - np.floor(moved)
        done, at = np.int64(0), line * width
        has_runs = order > 0 and slips < LARGEST_SLIP * order
        for run in range(_run_ends(wholes, changes, ends) if has_runs else 0):
            begin, end = ends[run], ends[run + 1]
            front, top = origin[0] + wholes[0, begin], origin[1] + wholes[1, begin]
            left, taps = origin[2] + wholes[2, begin], order // 2
            begin, end = max(begin, taps - left), min(end, length - 1 - taps - left)
            if begin >= end or not (0 <= top < height - 1 and (is_flat or 0 <= front < depth - 1)):
                continue
            _one_by_one(
                source, base, sides, origin, wholes, parts, order, reach, target, at, done, begin
            )
            if order == 1:
                corner = base + (front * height + top) * length + left
                _linear_run(source, corner, sides, parts, target, at, begin, end)
            elif is_flat:
                lines = _lines(top, height, length)
                _cubic_run(source, base + left - 1, lines, parts, target, at, begin, end)
            else:
                lines, slabs = _lines(top, height, length), _lines(front, depth, height * length)
                for tap in range(4):
                    corner = base + np.int64(slabs[tap]) + left - 1
                    _cubic_run(source, corner, lines, parts, around, tap * width, begin, end)
                for column in range(np.uintp(begin), np.uintp(end)):
                    target[np.uintp(at) + column] = _between_planes(
                        (
                            around[column],
                            around[np.uintp(1 * width) + column],
                            around[np.uintp(2 * width) + column],
                            around[np.uintp(3 * width) + column],
                        ),
                        parts[0, column],
                    )
            done = end
        _one_by_one(
            source, base, sides, origin, wholes, parts, order, reach, target, at, done, width
        )


@kernel
def _run_ends(
    wholes: NDArray[np.int32], changes: NDArray[np.int32], ends: NDArray[np.int64]
) -> int:
    """Fill `ends` with the columns at which any whole number changes, and count the runs."""
    width, any_change, count = len(changes), np.int32(0), 0
    for column in range(width - 1):
        after = np.uintp(column + 1)
        changes[column] = (
            (wholes[0, after] ^ wholes[0, column])
            | (wholes[1, after] ^ wholes[1, column])
            | (wholes[2, after] ^ wholes[2, column])
        )
        any_change = np.int32(any_change | changes[column])
    ends[0] = 0
    for column in range(width - 1 if any_change else 0):
        if changes[column]:
            count += 1
            ends[count] = column + 1
    ends[count + 1] = width
    return count + 1


# Indices are unsigned from here on, which spares the check for negative ones.


@kernel
def _linear_run(
    source: Float32Array,
    corner: int,
    sides: Sides,
    parts: Float32Array,
    target: Float32Array,
    at: int,
    begin: int,
    end: int,
) -> None:
    one, down = np.uintp(1), np.uintp(sides[2])
    for behind in range(min(sides[0], 2)):
        first = np.uintp(corner + begin + behind * sides[1] * sides[2])
        for step in range(np.uintp(end - begin)):
            column, upper = np.uintp(begin) + step, first + step
            above = _blend(source[upper], source[upper + one], parts[2, column])
            below = _blend(source[upper + down], source[upper + down + one], parts[2, column])
            value, to = _blend(above, below, parts[1, column]), np.uintp(at) + column
            deeper = _blend(target[to], value, parts[0, column])
            target[to] = value if not behind else deeper if parts[0, column] > 0 else target[to]


@kernel
def _cubic_run(
    source: Float32Array,
    corner: int,
    lines: tuple[np.uintp, ...],
    parts: Float32Array,
    target: Float32Array,
    at: int,
    begin: int,
    end: int,
) -> None:
    """Within one plane."""
    first, column, to = np.uintp(corner + begin), np.uintp(begin), np.uintp(at + begin)
    for step in range(np.uintp(end - begin)):
        rows, taps = cubic_weights(parts[1, column + step]), cubic_weights(parts[2, column + step])
        total = np.float32(0)
        low = high = source[first + lines[0] + step]
        for row in range(4):
            line = np.float32(0)
            for tap in range(4):
                value = source[first + lines[row] + step + np.uintp(tap)]
                line += taps[tap] * value
                low, high = value if value < low else low, value if value > high else high
            total += rows[row] * line
        target[to + step] = _clipped(total, low, high)


@kernel
def _one_by_one(
    source: Float32Array,
    base: int,
    sides: Sides,
    origin: NDArray[np.int64],
    wholes: NDArray[np.int32],
    parts: Float32Array,
    order: int,
    reach: float,
    target: Float32Array,
    at: int,
    begin: int | np.int64,
    end: int | np.int64,
) -> None:
    depth, height, width = sides
    for place in range(begin, end):
        column, to = np.uintp(place), np.uintp(at + place)
        front, deep, z_out = _inside(origin[0] + wholes[0, column], parts[0, column], depth)
        top, down, y_out = _inside(origin[1] + wholes[1, column], parts[1, column], height)
        left, across, x_out = _inside(
            origin[2] + wholes[2, column] + place, parts[2, column], width
        )
        if z_out > reach or y_out > reach or x_out > reach:
            target[to] = np.nan
        elif order == 0:
            line = (front + (deep >= HALF)) * height + top + (down >= HALF)
            target[to] = source[np.uintp(base + line * width + left + (across >= HALF))]
        elif order == 1:
            upper = np.uintp(base + (front * height + top) * width + left)
            right, under = np.uintp(left < width - 1), np.uintp(width * (top < height - 1))
            value = np.float32(0)
            for behind in range(2 if deep > 0 else 1):
                above = _blend(source[upper], source[upper + right], across)
                below = _blend(source[upper + under], source[upper + under + right], across)
                here = _blend(above, below, down)
                value = _blend(value, here, deep) if behind else here
                upper += np.uintp(height * width)
            target[to] = value
        else:
            slabs = _lines(front, depth, height * width)
            lines, columns = _lines(top, height, width), _lines(left, width, 1)
            rows, taps = cubic_weights(down), cubic_weights(across)
            a = b = c = d = np.float32(0)
            for plane in range(4) if deep > 0 else range(1, 2):
                first, total = np.uintp(base) + slabs[plane], np.float32(0)
                low = high = source[first + lines[0] + columns[0]]
                for row in range(4):
                    along = np.float32(0)
                    for tap in range(4):
                        value = source[first + lines[row] + columns[tap]]
                        along += taps[tap] * value
                        low, high = value if value < low else low, value if value > high else high
                    total += rows[row] * along
                a, b, c, d = b, c, d, _clipped(total, low, high)
            target[to] = _between_planes((a, b, c, d), deep) if deep > 0 else d


@kernel
def _inside(whole: int, part: np.float32, length: int) -> tuple[int, np.float32, float]:
    """A place brought within an axis of this `length`, and how far outside it lay."""
    if whole < 0:
        return 0, np.float32(0), -float(whole + part)
    if whole >= length - 1:
        return length - 1, np.float32(0), float(whole - length + 1 + part)
    return whole, part, 0.0


@kernel
def _lines(index: int, length: int, stride: int) -> tuple[np.uintp, ...]:
    """Where the four lines around `index` start. The edge repeats."""
    return (
        np.uintp(max(index - 1, 0) * stride),
        np.uintp(index * stride),
        np.uintp(min(index + 1, length - 1) * stride),
        np.uintp(min(index + 2, length - 1) * stride),
    )


@kernel
def _between_planes(values: tuple[np.float32, ...], part: np.float32) -> np.float32:
    a, b, c, d = values
    weights = cubic_weights(part)
    total = weights[0] * a + weights[1] * b + weights[2] * c + weights[3] * d
    low, high = min(min(a, b), min(c, d)), max(max(a, b), max(c, d))
    return _clipped(total, low, high) if part > 0 else b


@kernel
def _clipped(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    return low if value < low else high if value > high else value


@kernel
def _blend(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return first + share * (second - first)


@kernel
def cubic_weights(part: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Keys's (Catmull-Rom) weights on the pixels at -1, 0, 1 and 2."""
    rest = np.float32(1) - part
    before, after = -HALF * part * rest * rest, -HALF * part * part * rest
    return before, rest - before - before + after, part + before - after - after, after
