"""An image, and all that is true of it: axes, place, units, missing data and metadata."""

from napari_fovea.core.image.arrays import Array
from napari_fovea.core.image.image import Image, ImageLike, as_image

__all__ = ["Array", "Image", "ImageLike", "as_image"]
