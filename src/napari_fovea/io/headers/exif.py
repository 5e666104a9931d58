"""Turning a picture as its orientation tag asks."""

from dataclasses import replace

import numpy as np

from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Array, sliceable

ORIENTATION_TAG = 274
# The stored axes to reverse. From orientation 5 on, rows and columns then change places.
REVERSED = {2: "X", 3: "YX", 4: "Y", 5: "", 6: "Y", 7: "YX", 8: "X"}


def upright(image: Image, orientation: object) -> Image:
    """`image`, which has pixel sizes but no place, as a photo viewer shows it."""
    if not isinstance(orientation, int) or orientation not in REVERSED:
        return image
    key = image.grid.key(dict.fromkeys(REVERSED[orientation], slice(None, None, -1)))
    axes = image.axes.translate(str.maketrans("YX", "XY")) if orientation > 4 else image.axes

    def turned(data: Array) -> Array:
        view: Array = sliceable(data)[key].transpose(list(map(image.axes.index, axes)))
        return np.ascontiguousarray(view) if isinstance(view, np.ndarray) else view

    data, *levels = map(turned, (image.data, *image.levels))
    grid = replace(image.grid.reordered(axes), axes=image.axes)
    return image.changed(grid=grid, data=data, levels=levels)
