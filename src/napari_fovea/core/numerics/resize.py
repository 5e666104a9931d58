"""Other numbers of pixels over the same extent, and the blurs that rest on them."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import to_dtype
from napari_fovea.core.numerics.filters import gaussian, masked_gaussian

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


def binned(values: Float32Array, factors: Sequence[int]) -> Float32Array:
    """The mean of each block of `factors` pixels, without its NaN. Edge blocks may be smaller."""
    if all(factor == 1 for factor in factors):
        return values
    blocks = [-(-length // factor) for length, factor in zip(values.shape, factors, strict=True)]
    volume = np.ascontiguousarray(values, np.float32).reshape(-1, *values.shape[-2:])
    out = np.empty((prod(blocks[:-2]), *blocks[-2:]), np.float32)
    sides = (prod(factors[:-2]), *factors[-2:])
    over_rows(_bin_rows, out[..., 0].size, out.shape[2] * prod(sides), volume, *sides, out)
    return out.reshape(blocks)


def halved_level(stored: NDArray[Any], axes: str, is_labels: bool) -> NDArray[Any]:
    """The next level of a stored pyramid: 2 x 2 means in the stored type, or labels as they are."""
    planes = np.moveaxis(stored, (axes.index("Y"), axes.index("X")), (-2, -1))
    if is_labels:
        small = planes[..., ::2, ::2]
    else:
        flat = planes.reshape(-1, *planes.shape[-2:]).astype(np.float32, copy=False)
        small = to_dtype(binned(flat, (1, 2, 2)), stored.dtype)
        small = small.reshape(*planes.shape[:-2], *small.shape[-2:])
    return np.moveaxis(small, (-2, -1), (axes.index("Y"), axes.index("X")))


def wide_blur(plane: Float32Array, sigma: float) -> Float32Array:
    """Close to a Gaussian blur, at a cost that does not grow with `sigma`."""
    zoom = min(1.0, COARSE_SIGMA / sigma)
    return resize(gaussian(resize(plane, zoomed(plane.shape, zoom)), sigma * zoom), plane.shape)


def local_mean(plane: Float32Array, known: Mask, sigma: float) -> Float32Array:
    """The `wide_blur` of the `known` pixels alone. It is zero far from any."""
    return masked_gaussian(plane, known, sigma, wide_blur)


@kernel
def _bin_rows(
    volume: Float32Array, deep: int, high: int, wide: int, out: Float32Array, start: int, stop: int
) -> None:
    depth, height, width = volume.shape
    sums, counts = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(start, stop):
        z, y = divmod(row, out.shape[1])
        sums[:], counts[:] = 0, 0
        for plane in range(z * deep, min((z + 1) * deep, depth)):
            for line in range(y * high, min((y + 1) * high, height)):
                values = volume[plane, line]
                for x in range(width):
                    is_known = values[x] == values[x]
                    sums[x] += values[x] if is_known else np.float32(0)
                    counts[x] += np.float32(is_known)
        for x in range(out.shape[2]):
            total, count = np.float32(0), np.float32(0)
            for column in range(x * wide, min((x + 1) * wide, width)):
                total += sums[np.uintp(column)]
                count += counts[np.uintp(column)]
            out[z, y, x] = total / count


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
