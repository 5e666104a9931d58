"""Going through an image of any size in storage order, a bounded piece at a time."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import computed

Key = tuple[slice, ...]

# Bytes. Small planes go together, since each call into dask has its cost.
SMALL_SLAB = 1 << 22
LARGEST_UNBANDED = 1 << 26
LARGEST_SLAB = 1 << 30
TILE_SIDE = 512


def slabs(image: Image, dtype: DTypeLike) -> Iterator[tuple[Key, NDArray[Any]]]:
    """Each next stretch of `image` in C order, with its subscript. Reports progress.

    A slab is whole planes, or a band of one plane that is a multiple of `TILE_SIDE` high. It
    follows the chunks of a dask array, so that each is computed once.
    """
    shape = image.shape
    axis, step = _cut(image)
    keys = [
        (*(slice(index, index + 1) for index in outer), slice(start, start + step))
        for outer in np.ndindex(shape[:axis])
        for start in range(0, shape[axis], step)
    ]
    require_memory(2 * step * prod(shape[axis + 1 :]) * image.dtype.itemsize)
    for place, key in enumerate(keys):
        with stage(place / len(keys), (place + 1) / len(keys)):
            pixels = np.ascontiguousarray(computed(image.data[key]), dtype)
        yield key, pixels


def in_storage_order(image: Image, order: str) -> Image:
    """`image` with its axes in this `order`, and without those of length one but Y and X."""
    return image.arranged(
        "".join(axis for axis in order if axis in "YX" or image.grid.size(axis) > 1)
    )


def _cut(image: Image) -> tuple[int, int]:
    """The axis along which slabs follow each other, and their length along it."""
    rows = image.axes.index("Y")
    depths = getattr(image.data, "chunksize", (1,) * len(image.shape))
    sizes = [prod(image.shape[axis + 1 :]) * image.dtype.itemsize for axis in range(rows + 1)]
    for axis, size in enumerate(sizes[:rows]):
        depth = depths[axis]
        is_last = axis == rows - 1 and not is_banded(image)
        if is_last or size <= SMALL_SLAB or (depth > 1 and 2 * size <= LARGEST_SLAB):
            step = depth * max(1, SMALL_SLAB // (depth * size))
            return axis, min(step, LARGEST_SLAB // size, image.shape[axis])
    if not is_banded(image):
        return rows, image.shape[rows]
    height = max(1, min(depths[rows], LARGEST_SLAB // sizes[rows]))
    return rows, -(-height // TILE_SIDE) * TILE_SIDE


def is_banded(image: Image) -> bool:
    """Whether the slabs of `image` may be less than whole planes."""
    return prod(image.shape[image.axes.index("Y") :]) * image.dtype.itemsize > LARGEST_UNBANDED
