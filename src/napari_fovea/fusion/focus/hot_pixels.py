"""Hot and dead pixels. Aligning would draw each as a streak, with a dot for every slice."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.fusion.thumbnails import median_of_nine

# In every slice, it stands out by this many times what a pixel usually does.
STANDS_OUT = 8


def hot_pixels(planes: Iterable[Float32Array]) -> NDArray[np.intp]:
    """The (count, 2) pixels that stand out alone in all these slices, while the specimen moves."""

    def outliers(plane: Float32Array) -> NDArray[np.int8]:
        excess = plane - median_of_nine(plane)
        sample = np.abs(excess[::3, ::3])
        least = STANDS_OUT * sample[sample > 0].mean() if (sample > 0).any() else np.inf
        return (excess > least).view(np.int8) - (excess < -least).view(np.int8)

    signs = reduce(lambda one, other: one * (one == other), map(outliers, planes))
    return np.argwhere(signs)


def repaired(pixels: NDArray[Any], places: NDArray[np.intp]) -> NDArray[Any]:
    """A copy of (rows, columns, samples) `pixels`, with the median around each of `places`."""
    if not len(places):
        return pixels
    last = np.array(pixels.shape[:2]) - 1
    places = places[((places >= 0) & (places <= last)).all(axis=1)]
    around = (places[:, None] + np.indices((3, 3)).reshape(2, -1).T - 1).clip(0, last)
    pixels = pixels.copy()
    pixels[*places.T] = np.sort(pixels[around[..., 0], around[..., 1]], axis=1)[:, 4]
    return pixels
