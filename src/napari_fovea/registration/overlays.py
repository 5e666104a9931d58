"""Pictures by which to judge a registration by eye."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import to_dtype
from napari_fovea.core.image.sampling import unit_scale
from napari_fovea.core.numerics.resampling import resample
from napari_fovea.core.numerics.transforms import unit_change
from napari_fovea.core.parameters import Channel
from napari_fovea.registration.similarity.reading import one_frame, read_frame
from napari_fovea.registration.transform import Transform

SQUARES_ACROSS = 8


class Overlays:
    """The frames that were compared, both on the fixed image's working pixels, from 0 to 255."""

    def __init__(
        self,
        fixed: Image,
        moving: Image,
        transform: Transform,
        time: int = 0,
        channel: Channel = None,
    ) -> None:
        space, unit = transform.space, transform.unit
        own, other = (
            read_frame(one_frame(image, time, channel), space, unit, unit_scale(image))
            for image in (fixed, moving)
        )
        in_own_units = unit_change(fixed.grid, space, unit).inverse() @ own.to_world
        self._frame = own
        self._grid = replace(
            fixed.grid.reordered(space), shape=own.shape, affine=in_own_units.matrix
        )
        moved = resample(
            Image.on(other.grid(unit), other.values), own.grid(unit), transform.in_common_unit
        )
        self._fixed, self._moving = _bytes(own.values), _bytes(np.asarray(moved))

    def overlay(self) -> Image:
        """The fixed image in magenta and the moving one in green. Where they agree it is grey."""
        colours = np.stack([self._fixed, self._moving, self._fixed], axis=-1)
        return Image.on(self._grid.with_samples(3), colours)

    def checkerboard(self) -> Image:
        """Squares of each in turn. Edges that are aligned run on across them."""
        frame = self._frame
        places = zip(np.indices(frame.shape, sparse=True), frame.spacings, strict=True)
        squares = sum(index * step * SQUARES_ACROSS // frame.size for index, step in places)
        return Image.on(self._grid, np.where(squares % 2, self._moving, self._fixed))


def _bytes(values: Float32Array) -> NDArray[np.uint8]:
    return to_dtype(255 * values, np.dtype(np.uint8))
