"""Images on one grid as the channels of one image."""

from collections.abc import Sequence
from typing import Any

import dask.array
import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.image import Image


def stack_channels(images: Sequence[Image]) -> Image:
    """One image, with a C axis if there are several. Loads no pixels."""
    first, *others = images
    if not others:
        return first
    for other in others:
        if (other.shape, other.axes) != (first.shape, first.axes):
            raise InputError(
                f"'{first.name}' and '{other.name}' differ in shape or axes, so they cannot be "
                "channels of one image: choose one of them."
            )
    if first.grid.size("C") > 1:
        raise InputError(f"'{first.name}' has channels of its own: choose it alone.")
    planes = [image.select({"C": 0}) for image in images]
    grid = planes[0].grid.reordered("C" + planes[0].axes)
    chunks = [1 if axis in "TZ" else -1 for axis in planes[0].axes]
    data = dask.array.stack([_lazy(plane, chunks) for plane in planes])
    padding, *paddings = (image.padding and image.padding.as_plain() for image in images)
    shared = first.padding if all(other == padding for other in paddings) else None
    return Image.on(grid, data, first.name).changed(padding=shared)


def _lazy(image: Image, chunks: list[int]) -> Any:
    if isinstance(image.data, np.ndarray):
        # Through a wrapper, since dask copies a NumPy array that it is handed.
        return dask.array.from_array(_Uncopied(image.data), chunks, name=False)
    return image.data


class _Uncopied:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, key: Any) -> Any:
        return self._array[key]
