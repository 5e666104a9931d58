"""Separable filters on float32 arrays of any dimension, with mirrored edges."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from napari_fovea.core.parallel import kernel, over_rows
from napari_fovea.core.pixels import Floats

GAUSSIAN_REACH = 3.0


def correlate(values: Floats, taps: ArrayLike, axis: int) -> Floats:
    """Weigh each value's neighbours along `axis` by an odd number of `taps`."""
    values = np.ascontiguousarray(values, np.float32)
    weights, result = np.array(taps, np.float32), np.empty_like(values)
    axis %= values.ndim
    length, inner = values.shape[axis], prod(values.shape[axis + 1 :])
    if inner == 1:
        lines = values.reshape(-1, length)
        over_rows(_along_lines, len(lines), length, lines, weights, result.reshape(lines.shape))
    else:
        lines = values.reshape(-1, inner)
        out = result.reshape(lines.shape)
        over_rows(_across_lines, len(lines), inner, lines, weights, length, out)
    return result


def gaussian_radius(sigma: float) -> int:
    """How far `gaussian` reaches: the halo that it needs."""
    return int(GAUSSIAN_REACH * sigma + 0.5)


def gaussian(values: Floats, sigma: float | Sequence[float]) -> Floats:
    """A Gaussian blur, with one `sigma` in pixels or one an axis. Zero leaves an axis alone."""
    for axis, width in enumerate(np.broadcast_to(sigma, values.ndim)):
        if radius := gaussian_radius(width):
            taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
            values = correlate(values, taps / taps.sum(), axis)
    return values


@kernel
def mirrored(index: int, length: int) -> int:
    """`index` folded back into `range(length)`, repeating the edge: -1 gives 0."""
    if 0 <= index < length:
        return index
    index %= 2 * length
    return index if index < length else 2 * length - 1 - index


@kernel
def _along_lines(lines: Floats, taps: Floats, out: Floats, start: int, stop: int) -> None:
    length, radius = lines.shape[1], len(taps) // 2
    padded = np.empty(length + 2 * radius, np.float32)
    middle = padded[radius:]
    for row in range(start, stop):
        line, target = lines[row], out[row]
        for place in range(length):
            middle[place] = line[place]
            target[place] = 0
        for place in range(radius):
            padded[place] = line[mirrored(place - radius, length)]
            middle[length + place] = line[mirrored(length + place, length)]
        for tap in range(len(taps)):
            _add_weighted(target, padded[tap:], taps[tap])


@kernel
def _across_lines(
    lines: Floats, taps: Floats, length: int, out: Floats, start: int, stop: int
) -> None:
    for row in range(start, stop):
        place = row % length
        out[row] = 0
        for tap in range(len(taps)):
            neighbour = row - place + mirrored(place + tap - len(taps) // 2, length)
            _add_weighted(out[row], lines[neighbour], taps[tap])


@kernel
def _add_weighted(target: Floats, source: Floats, weight: float) -> None:
    for place in range(len(target)):
        target[place] += weight * source[place]
