"""Between an image's own pixels and the size at which the methods work."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.pixels import Float32Array
from napari_fovea.core.numerics.filters import gaussian

Places = NDArray[np.uint32]

# A wide blur is computed on a grid on which its sigma is about this many pixels.
COARSE_SIGMA = 3.0


def resize(values: Float32Array, shape: Sequence[int]) -> Float32Array:
    """The same extent on another number of pixels: linear when growing, averaged when shrinking."""
    values = np.ascontiguousarray(values, np.float32)
    # The last axis is the slow one, so it goes when the array is at its smallest.
    for axis in sorted(range(values.ndim), reverse=prod(shape) > values.size):
        old, new = values.shape[axis], shape[axis]
        if old != new:
            before, after = values.shape[:axis], values.shape[axis + 1 :]
            lines = values.reshape(prod(before), old, prod(after))
            mixed = np.empty((len(lines), new, prod(after)), np.float32)
            if after:
                over_rows(
                    _mix_rows, len(lines) * new, prod(after), lines, *_weights(old, new), mixed
                )
            else:
                over_rows(_mix_values, len(lines), new, lines, *_weights(old, new), mixed)
            values = mixed.reshape(*before, new, *after)
    return values


def zoomed(shape: Sequence[int], zoom: float) -> tuple[int, ...]:
    return tuple(max(1, round(length * zoom)) for length in shape)


def wide_blur(plane: Float32Array, sigma: float) -> Float32Array:
    """Close to a Gaussian blur, at a cost that does not grow with `sigma`."""
    zoom = min(1.0, COARSE_SIGMA / sigma)
    return resize(gaussian(resize(plane, zoomed(plane.shape, zoom)), sigma * zoom), plane.shape)


@lru_cache(maxsize=256)
def _weights(old: int, new: int) -> tuple[Places, Float32Array]:
    """Each new pixel's old ones, and its share of each: the overlap of two boxes."""
    step = old / new
    width = max(step, 1.0)
    starts = (np.arange(new)[:, None] + 0.5) * step - width / 2
    sources = np.floor(starts) + np.arange(int(np.ceil(width)) + 1)
    overlap = np.clip(np.minimum(sources + 1, starts + width) - np.maximum(sources, starts), 0, 1)
    return np.clip(sources, 0, old - 1).astype(np.uint32), (overlap / width).astype(np.float32)


@kernel
def _mix_rows(
    lines: Float32Array,
    sources: Places,
    shares: Float32Array,
    out: Float32Array,
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        line, place = divmod(row, len(sources))
        target = out[line, place]
        target[:] = 0
        for tap in range(sources.shape[1]):
            source, share = lines[line, sources[place, tap]], shares[place, tap]
            for column in range(len(target)):
                target[column] += share * source[column]


@kernel
def _mix_values(
    lines: Float32Array,
    sources: Places,
    shares: Float32Array,
    out: Float32Array,
    start: int,
    stop: int,
) -> None:
    for row in range(start, stop):
        line, target = lines[row].ravel(), out[row].ravel()
        target[:] = 0
        for tap in range(sources.shape[1]):
            for place in range(len(target)):
                target[place] += shares[place, tap] * line[sources[place, tap]]
