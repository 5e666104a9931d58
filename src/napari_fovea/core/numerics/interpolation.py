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
from napari_fovea.core.numerics.subroutines import subroutine
from napari_fovea.core.numerics.transforms import Affine, Float64Array

Interpolation = Literal["nearest", "linear", "cubic"]
Lines = tuple[np.uintp, ...]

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
    ndim, flat = len(shape), 3 - len(shape)
    matrices = matrices.reshape(-1, ndim + 1, ndim + 1)
    count, rows = max(len(frames), len(matrices)), prod(shape[:-1])
    lifted = np.zeros((count, 4, 4))
    lifted[:, flat:, flat:] = matrices
    source = np.ascontiguousarray(frames, np.float32).reshape(-1).view()
    moves = np.empty(0, np.float32) if offsets is None else offsets
    moves = np.ascontiguousarray(moves, np.float32).reshape(count, -1, rows, shape[-1])
    source.flags.writeable = moves.flags.writeable = False  # One compiled version serves both.
    out = np.empty((count, *shape), np.float32)
    sizes = source.size // len(frames), None if flat else frames.shape[1], frames.shape[-2:]
    how = lifted, moves, ORDERS[interpolation], float(reach), int(shape[-2]), out.reshape(-1)
    over_rows(_warp_rows, count * rows, shape[-1], source, *sizes, *how)
    return out


# For planes `depth` is None, and numba then compiles nothing of what only volumes need.


@kernel
def _warp_rows(
    source: Float32Array,
    frame_size: int,
    depth: int | None,
    sides: tuple[int, int],
    matrices: Float64Array,
    moves: Float32Array,
    order: int,
    reach: float,
    rows: int,
    target: Float32Array,
    start: int,
    stop: int,
) -> None:
    height, length = sides
    unmoved, frame_rows, width = 3 - moves.shape[1], moves.shape[2], moves.shape[3]
    # A place is its row's origin, plus a whole number and a part of a pixel, plus the column in X.
    origin, wholes = np.empty(3, np.int64), np.empty((4, width), np.int32)
    parts, ends = np.empty((3, width), np.float32), np.empty(width + 1, np.int64)
    around = np.empty(4 * width, np.float32)
    for line in range(start, stop):
        frame, row = line // frame_rows, line % frame_rows
        base, slips = frame * frame_size % len(source), 0.0
        for axis in range(int(depth is None), 3):
            first = matrices[frame, axis, 0] * (row // rows) + matrices[frame, axis, 3]
            first += matrices[frame, axis, 1] * (row % rows)
            origin[axis], slip = floor(first), matrices[frame, axis, 2] - (axis == 2)
            slips += abs(slip)
            _along_row(np.float32(first - origin[axis]), slip, axis, wholes, parts)
            if axis >= unmoved:
                for column in range(np.uintp(width)):
                    place = parts[axis, column] + moves[frame, axis - unmoved, row, column]
                    place = place if abs(place) < FARTHEST else FARTHEST
                    whole = np.floor(place)
                    wholes[axis, column] += np.int32(whole)
                    parts[axis, column] = place - whole
        runs = _run_ends(wholes, depth, ends) if slips < LARGEST_SLIP * order else 0
        done, at, taps = 0, line * width, order // 2
        for run in range(runs + 1):  # The last, empty one brings up the rest of the row.
            begin = end = width
            front = top = left = 0
            if run < runs:
                begin, end = ends[run], ends[run + 1]
                top, left = origin[1] + wholes[1, begin], origin[2] + wholes[2, begin]
                if depth is not None:
                    front = origin[0] + wholes[0, begin]
                    if not 0 <= front < depth - 1:
                        continue
                begin, end = max(begin, taps - left), min(end, length - 1 - taps - left)
                if (begin >= end) | (top < 0) | (top >= height - 1):
                    continue
            gap = at, done, begin
            _one_by_one(
                source, base, depth, sides, origin, wholes, parts, order, reach, target, gap
            )
            done, span = end, (at, begin, end)
            if begin == end:
                break
            if order == 1:
                corner = base + (front * height + top) * length + left
                _linear_run(source, corner, depth, sides, parts, target, span)
            elif depth is None:
                lines = _lines(top, height, length)
                _cubic_run(source, base + left - 1, lines, parts, target, span)
            else:
                lines, slabs = _lines(top, height, length), _lines(front, depth, height * length)
                _deep_cubic_run(source, base + left - 1, slabs, lines, parts, around, target, span)


@subroutine
def _along_row(
    part: np.float32, slip: float, axis: int, wholes: NDArray[np.int32], parts: Float32Array
) -> None:
    """The places along one `axis`, which start at `part` and grow by `slip` a column."""
    stride = np.int32(np.rint(slip))  # Apart, so that float32 is exact enough for the rest.
    rest = np.float32(slip - stride)
    for column in range(np.uintp(parts.shape[1])):
        place = part + rest * np.float32(np.int32(column))
        whole = np.floor(place)
        wholes[axis, column] = np.int32(whole) + stride * np.int32(column)
        parts[axis, column] = place - whole


@subroutine
def _run_ends(
    wholes: NDArray[np.int32],
    depth: int | None,
    ends: NDArray[np.int64],
) -> int:
    """Fill `ends` with the columns at which any whole number changes, and count the runs.

    The last row of `wholes` is spare, and is written over.
    """
    width, any_change, count = wholes.shape[1], np.int32(0), 0
    for column in range(np.uintp(width - 1)):
        after = column + np.uintp(1)
        change = (wholes[1, after] ^ wholes[1, column]) | (wholes[2, after] ^ wholes[2, column])
        if depth is not None:
            change |= wholes[0, after] ^ wholes[0, column]
        wholes[3, column], any_change = change, np.int32(any_change | change)
    ends[0] = 0
    for column in range(width - 1 if any_change else 0):
        if wholes[3, column]:
            count += 1
            ends[count] = column + 1
    ends[count + 1] = width
    return count + 1


# Indices are unsigned from here on, which spares the check for negative ones. A `span` is where
# the row starts in `target`, and the columns of it to fill.


@subroutine
def _linear_run(
    source: Float32Array,
    corner: int,
    depth: int | None,
    sides: tuple[int, int],
    parts: Float32Array,
    target: Float32Array,
    span: tuple[int, int, int],
) -> None:
    at, begin, end = span
    right, under = np.uintp(1), np.uintp(sides[1])
    for behind in range(2 - (depth is None)):
        first = np.uintp(corner + begin + behind * sides[0] * sides[1])
        for step in range(np.uintp(end - begin)):
            column, to = np.uintp(begin) + step, np.uintp(at + begin) + step
            value = _bilinear(
                source, first + step, under, right, parts[1, column], parts[2, column]
            )
            if depth is not None and behind:
                deeper = _blend(target[to], value, parts[0, column])
                value = deeper if parts[0, column] > 0 else target[to]
            target[to] = value


@subroutine
def _cubic_run(
    source: Float32Array,
    corner: int,
    lines: Lines,
    parts: Float32Array,
    target: Float32Array,
    span: tuple[int, int, int],
) -> None:
    """Within one plane."""
    at, begin, end = span
    first, column, to = np.uintp(corner + begin), np.uintp(begin), np.uintp(at + begin)
    columns = np.uintp(0), np.uintp(1), np.uintp(2), np.uintp(3)
    for step in range(np.uintp(end - begin)):
        down, across = parts[1, column + step], parts[2, column + step]
        target[to + step] = _bicubic(source, first + step, lines, columns, down, across)


@subroutine
def _deep_cubic_run(
    source: Float32Array,
    corner: int,
    slabs: Lines,
    lines: Lines,
    parts: Float32Array,
    around: Float32Array,
    target: Float32Array,
    span: tuple[int, int, int],
) -> None:
    """Within each of four planes, which go to `around`, and then between them."""
    (at, begin, end), width = span, parts.shape[1]
    for tap in range(4):
        first = corner + int(np.int64(slabs[tap]))
        _cubic_run(source, first, lines, parts, around, (tap * width, begin, end))
    for column in range(np.uintp(begin), np.uintp(end)):
        target[np.uintp(at) + column] = _between_planes(
            around[column],
            around[np.uintp(1 * width) + column],
            around[np.uintp(2 * width) + column],
            around[np.uintp(3 * width) + column],
            parts[0, column],
        )


@subroutine
def _one_by_one(
    source: Float32Array,
    base: int,
    depth: int | None,
    sides: tuple[int, int],
    origin: NDArray[np.int64],
    wholes: NDArray[np.int32],
    parts: Float32Array,
    order: int,
    reach: float,
    target: Float32Array,
    span: tuple[int, int, int],
) -> None:
    (height, width), (at, begin, end) = sides, span
    for place in range(begin, end):
        column, front, deep, z_out = np.uintp(place), 0, np.float32(0), 0.0
        if depth is not None:
            front, deep, z_out = _inside(origin[0] + wholes[0, column], parts[0, column], depth)
        top, down, y_out = _inside(origin[1] + wholes[1, column], parts[1, column], height)
        left, across, x_out = _inside(
            origin[2] + wholes[2, column] + place, parts[2, column], width
        )
        if z_out > reach or y_out > reach or x_out > reach:
            value = np.float32(np.nan)
        elif order == 0:
            line = (front + (deep >= HALF)) * height + top + (down >= HALF)
            value = source[np.uintp(base + line * width + left + (across >= HALF))]
        elif order == 1:
            upper = np.uintp(base + (front * height + top) * width + left)
            right, under = np.uintp(left < width - 1), np.uintp(width * (top < height - 1))
            value = _bilinear(source, upper, under, right, down, across)
            if depth is not None and deep > 0:
                upper += np.uintp(height * width)
                value = _blend(value, _bilinear(source, upper, under, right, down, across), deep)
        else:
            lines, columns = _lines(top, height, width), _lines(left, width, 1)
            if depth is None:
                value = _bicubic(source, np.uintp(base), lines, columns, down, across)
            else:
                slabs = _lines(front, depth, height * width)
                a = b = c = d = np.float32(0)
                for plane in range(4) if deep > 0 else range(1, 2):
                    first = np.uintp(base) + slabs[plane]
                    a, b, c, d = b, c, d, _bicubic(source, first, lines, columns, down, across)
                value = _between_planes(a, b, c, d, deep) if deep > 0 else d
        target[np.uintp(at + place)] = value


@subroutine
def _bilinear(
    source: Float32Array,
    upper: np.uintp,
    under: np.uintp,
    right: np.uintp,
    down: np.float32,
    across: np.float32,
) -> np.float32:
    above = _blend(source[upper], source[upper + right], across)
    below = _blend(source[upper + under], source[upper + under + right], across)
    return _blend(above, below, down)


@subroutine
def _bicubic(
    source: Float32Array,
    first: np.uintp,
    lines: Lines,
    columns: Lines,
    down: np.float32,
    across: np.float32,
) -> np.float32:
    rows, taps, total = cubic_weights(down), cubic_weights(across), np.float32(0)
    low = high = source[first + lines[0] + columns[0]]
    for row in range(4):
        along = np.float32(0)
        for tap in range(4):
            value = source[first + lines[row] + columns[tap]]
            along += taps[tap] * value
            low, high = value if value < low else low, value if value > high else high
        total += rows[row] * along
    return np.float32(low if total < low else high if total > high else total)


@subroutine
def _inside(whole: int, part: np.float32, length: int) -> tuple[int, np.float32, float]:
    """A place brought within an axis of this `length`, and how far outside it lay."""
    if whole < 0:
        return 0, np.float32(0), -float(whole + part)
    if whole >= length - 1:
        return length - 1, np.float32(0), float(whole - length + 1 + part)
    return whole, part, 0.0


@subroutine
def _lines(index: int, length: int, stride: int) -> Lines:
    """Where the four lines around `index` start. The edge repeats."""
    own = index * stride
    before, after = own - stride * (index > 0), own + stride * (index < length - 1)
    last = after + stride * (index < length - 2)
    return np.uintp(before), np.uintp(own), np.uintp(after), np.uintp(last)


@subroutine
def _between_planes(
    a: np.float32, b: np.float32, c: np.float32, d: np.float32, part: np.float32
) -> np.float32:
    weights = cubic_weights(part)
    total = weights[0] * a + weights[1] * b + weights[2] * c + weights[3] * d
    low, high = min(min(a, b), min(c, d)), max(max(a, b), max(c, d))
    return (low if total < low else high if total > high else total) if part > 0 else b


@subroutine
def _blend(first: np.float32, second: np.float32, share: np.float32) -> np.float32:
    return first + share * (second - first)


@subroutine
def cubic_weights(part: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Keys's (Catmull-Rom) weights on the pixels at -1, 0, 1 and 2."""
    rest = np.float32(1) - part
    before, after = -HALF * part * rest * rest, -HALF * part * part * rest
    return before, rest - before - before + after, part + before - after - after, after
