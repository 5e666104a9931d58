"""Between an image's own pixels and the size at which the methods work."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import sparse

from napari_fovea.core.filters import gaussian
from napari_fovea.core.pixels import Floats
from napari_fovea.core.progress import checkpoint

# A wide blur is computed on a grid on which its sigma is about this many pixels.
COARSE_SIGMA = 3.0


def resize(values: Floats, shape: Sequence[int]) -> Floats:
    """The same extent on another number of pixels: linear when growing, averaged when shrinking."""
    # The last axis needs a transposed copy, so it goes when the array is at its smallest.
    growing = np.prod(shape) > values.size
    for axis in sorted(range(values.ndim), reverse=bool(growing)):
        if values.shape[axis] != shape[axis]:
            checkpoint()
            lines = np.moveaxis(values, axis, 0)
            mixed = _weights(len(lines), shape[axis]) @ lines.reshape(len(lines), -1)
            values = np.moveaxis(mixed.reshape(-1, *lines.shape[1:]), 0, axis)
    return np.ascontiguousarray(values, np.float32)


def zoomed(shape: Sequence[int], zoom: float) -> tuple[int, ...]:
    return tuple(max(1, round(length * zoom)) for length in shape)


def wide_blur(plane: Floats, sigma: float) -> Floats:
    """Close to a Gaussian blur, at a cost that does not grow with `sigma`."""
    zoom = min(1.0, COARSE_SIGMA / sigma)
    return resize(gaussian(resize(plane, zoomed(plane.shape, zoom)), sigma * zoom), plane.shape)


@lru_cache(maxsize=256)
def _weights(old: int, new: int) -> sparse.csr_array:
    """Each new pixel's share of the old ones: the overlap of two boxes."""
    step = old / new
    width = max(step, 1.0)
    starts = (np.arange(new)[:, None] + 0.5) * step - width / 2
    sources = np.floor(starts) + np.arange(int(np.ceil(width)) + 1)
    overlap = np.clip(np.minimum(sources + 1, starts + width) - np.maximum(sources, starts), 0, 1)
    columns = np.clip(sources, 0, old - 1).astype(np.int32).ravel()
    rows = np.arange(new + 1, dtype=np.int32) * sources.shape[1]
    return sparse.csr_array(
        ((overlap / width).astype(np.float32).ravel(), columns, rows), (new, old)
    )
