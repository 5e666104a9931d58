"""Separable filters on float32 arrays of any dimension, with mirrored edges."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array, Mask

GAUSSIAN_REACH = 3.0


def correlate(values: Float32Array, taps: ArrayLike, axis: int) -> Float32Array:
    """Weigh each value's neighbours along `axis` by an odd number of `taps`."""
    values = np.ascontiguousarray(values, np.float32)
    weights, result = np.ascontiguousarray(taps, np.float32), np.empty_like(values)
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


def gaussian(values: Float32Array, sigma: float | Sequence[float]) -> Float32Array:
    """A Gaussian blur, with one `sigma` in pixels or one an axis. Zero leaves an axis alone."""
    for axis, width in enumerate(np.full(values.ndim, sigma).tolist()):
        if radius := gaussian_radius(width):
            values = correlate(values, _gaussian_taps(float(width), radius), axis)
    return values


def masked_gaussian(
    values: Float32Array,
    known: Mask,
    sigma: Any,
    blur: Callable[[Float32Array, Any], Float32Array] = gaussian,
    least: float = 0.0,
) -> Float32Array:
    """The blur of the `known` values alone. NaN where they have under `least` of the weight."""
    if known.all():
        return blur(values, sigma)
    weight = blur(known.astype(np.float32), sigma)
    total = blur(np.where(known, values, np.float32(0)), sigma)
    mean = np.asarray(total / np.maximum(weight, np.float32(1e-6)), np.float32)
    if least:
        mean[weight < least] = np.nan
    return mean


@lru_cache(maxsize=64)
def _gaussian_taps(sigma: float, radius: int) -> Float32Array:
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


@kernel
def mirrored(index: int, length: int) -> int:
    """`index` folded back into `range(length)`, repeating the edge: -1 gives 0."""
    if 0 <= index < length:
        return index
    index %= 2 * length
    return index if index < length else 2 * length - 1 - index


# Both kernels take four taps a sweep, and make no view of a row, which would cost as much as one.


@kernel
def _along_lines(
    lines: Float32Array, taps: Float32Array, out: Float32Array, start: int, stop: int
) -> None:
    length, radius = lines.shape[1], len(taps) // 2
    padded = np.empty(length + 2 * radius, np.float32)
    for row in range(start, stop):
        for place in range(length):
            padded[np.uintp(radius + place)] = lines[row, place]
            out[row, place] = 0
        for place in range(radius):
            padded[place] = lines[row, mirrored(place - radius, length)]
            padded[radius + length + place] = lines[row, mirrored(length + place, length)]
        for first in range(0, len(taps), 4):
            (a, b, c, d), weights = _four_taps(taps, first)
            for place in range(length):
                out[row, place] += (
                    weights[0] * padded[np.uintp(place + a)]
                    + weights[1] * padded[np.uintp(place + b)]
                    + weights[2] * padded[np.uintp(place + c)]
                    + weights[3] * padded[np.uintp(place + d)]
                )


@kernel
def _across_lines(
    lines: Float32Array, taps: Float32Array, length: int, out: Float32Array, start: int, stop: int
) -> None:
    neighbours = np.empty(len(taps), np.uintp)
    for row in range(start, stop):
        line = row % length
        for tap in range(len(taps)):
            neighbours[tap] = row - line + mirrored(line + tap - len(taps) // 2, length)
        for place in range(lines.shape[1]):
            out[row, place] = 0
        for first in range(0, len(taps), 4):
            (a, b, c, d), weights = _four_taps(taps, first)
            rows = neighbours[a], neighbours[b], neighbours[c], neighbours[d]
            for place in range(lines.shape[1]):
                out[row, place] += (
                    weights[0] * lines[rows[0], place]
                    + weights[1] * lines[rows[1], place]
                    + weights[2] * lines[rows[2], place]
                    + weights[3] * lines[rows[3], place]
                )


@kernel
def _four_taps(taps: Float32Array, first: int) -> tuple[tuple[int, ...], tuple[np.float32, ...]]:
    """Their indices and weights. Past the end the last one repeats, with no weight."""
    last, zero = len(taps) - 1, np.float32(0)
    return (first, min(first + 1, last), min(first + 2, last), min(first + 3, last)), (
        taps[first],
        taps[first + 1] if first + 1 <= last else zero,
        taps[first + 2] if first + 2 <= last else zero,
        taps[first + 3] if first + 3 <= last else zero,
    )
