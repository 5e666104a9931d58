"""Small pictures of images of any size."""

import base64
import io

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from napari_fovea.batch.state import Picture
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import luma
from napari_fovea.core.image.sampling import read_thumbnail
from napari_fovea.core.image.units import conversion

SIDE = 320
# Every nth pixel is read, up to this many a side, and those are then averaged.
MOST_READ = 2048
SHOWN_PERCENTILES = 0.2, 99.8
MASK_COLOUR = np.array([0, 0.9, 1], np.float32)[:, None, None]
JPEG_QUALITY = 85


def thumbnail(image: Image, caption: str, over: Image | None = None) -> Picture:
    """The middle frame and slice. A mask is drawn `over` an image on the same pixels."""
    shown = _shown(image)
    if over and image.dtype == bool and over.grid.sizes("ZYX") == image.grid.sizes("ZYX"):
        shown = np.where(shown > 0, MASK_COLOUR, 0.7 * luma(_shown(over)))
    picture = PIL.Image.fromarray(_as_bytes(shown)).resize(_size(image), PIL.Image.Resampling.BOX)
    picture.save(content := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return Picture(caption, base64.b64encode(content.getvalue()).decode())


def _shown(image: Image) -> Float32Array:
    """(1 or 3, Y, X) values from 0 to 1. Up to three channels are green, magenta and blue."""
    count = 1 if image.grid.is_colour else min(image.grid.size("C"), 3)
    planes = [
        _stretched(read_thumbnail(image, MOST_READ, channel), image) for channel in range(count)
    ]
    if count == 1:
        return 1 - planes[0] if image.details.inverted else planes[0]
    return np.concatenate([planes[1], planes[0], np.maximum(planes[1], planes[-1])])


def _stretched(values: Float32Array, image: Image) -> Float32Array:
    finite = values[np.isfinite(values)]
    if image.dtype == bool or not finite.size:
        return np.nan_to_num(values)
    low, high = np.percentile(finite, SHOWN_PERCENTILES).astype(float)
    low, high = (low, high) if high > low else (float(finite.min()), float(finite.max()))
    stretched = (values.astype(float) - low) / (high - low or 1)
    return np.asarray(np.nan_to_num(np.clip(stretched, 0, 1)), np.float32)


def _as_bytes(shown: Float32Array) -> NDArray[np.uint8]:
    colour = np.broadcast_to(shown, (3, *shown.shape[1:]))
    return np.moveaxis(np.rint(255 * colour).astype(np.uint8), 0, -1)


def _size(image: Image) -> tuple[int, int]:
    """Width and height, in the proportions that the image has in the world."""
    grid = image.grid.reordered("XY")
    factors = [conversion(unit, grid.length_unit) for unit in grid.units]
    extent = np.multiply(grid.shape, grid.spacing) * factors
    width, height = np.maximum(np.rint(SIDE * extent / extent.max()), 1).astype(int).tolist()
    return width, height
