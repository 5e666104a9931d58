"""Small copies of the sources, on which they are compared and aligned."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.pixels import Scale, luma
from napari_fovea.core.numerics.filters import masked_gaussian
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.resize import binned
from napari_fovea.core.numerics.transforms import Affine
from napari_fovea.fusion.sources import Sources

NARROWEST = 32
# Of a larger frame, only the middle is read.
LARGEST_VIEW = 8192
# In pixels of a thumbnail: defocus hides what is finer, and shading is coarser.
STRUCTURE_SIGMAS = (1.5, 5.0)


@dataclass(frozen=True)
class Thumbnail:
    """A frame's brightness at one pixel in `step`. `to_pixels` leads to the frame's own pixels."""

    values: Float32Array
    to_pixels: Affine

    @classmethod
    def of(cls, sources: Sources, source: int, time: int, scale: Scale, step: int) -> "Thumbnail":
        """Of a volume, the middle plane. Each pixel is the mean of four, against aliasing."""
        stride, middle = max(step // 2, 1), sources.grid.size("Z") // 2
        starts = [max(length - LARGEST_VIEW, 0) // 2 for length in sources.grid.sizes("YX")]
        rows, columns = (slice(start, start + LARGEST_VIEW, stride) for start in starts)
        index: Index = {"T": time, "Z": slice(middle, middle + 1), "Y": rows, "X": columns}
        values = luma(sources.read(source, index, scale))
        values = values.reshape(values.shape[-2:])
        if step < 2:
            return cls(values, Affine.translation(starts))
        to_pixels = Affine.of(2 * stride * np.eye(2), np.add(starts, stride / 2))
        return cls(binned(values, (2, 2)), to_pixels)

    @cached_property
    def despeckled(self) -> Float32Array:
        """Without hot pixels, which stay on the sensor while the specimen moves."""
        return median_of_nine(self.values)

    @cached_property
    def structure(self) -> Float32Array:
        """The scales that defocus and shading leave alone."""
        fine, coarse = (blurred(self.despeckled, sigma) for sigma in STRUCTURE_SIGMAS)
        return fine - coarse

    def moved(self, move: Affine, reach: float = 0.5) -> "Thumbnail":
        values = warp(self.values, move, self.values.shape, reach=reach)
        return Thumbnail(values, self.to_pixels @ move)


def thumbnail_step(grid: Grid, side: int) -> int:
    """The step at which a thumbnail is a little longer than `side`, and no sliver."""
    lengths = grid.sizes("YX")
    return min(min(max(lengths), LARGEST_VIEW) // side, min(lengths) // NARROWEST)


def blurred(plane: Float32Array, sigma: float) -> Float32Array:
    """NaN stays, and does not spread."""
    known = ~np.isnan(plane)
    smooth = masked_gaussian(plane, known, sigma)
    return smooth if known.all() else np.where(known, smooth, plane)


def median_of_nine(plane: Float32Array) -> Float32Array:
    """The median of three down and then across, which is far quicker than that of 3 x 3."""
    plane = plane.copy()
    for lines in (plane, plane.T):
        before, middle, after = lines[:-2], lines[1:-1], lines[2:]
        low, high = np.fmin(before, after), np.fmax(before, after)
        np.maximum(low, np.minimum(high, middle), out=middle)
    return plane
