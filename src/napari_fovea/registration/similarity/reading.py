"""One frame of an image as a grey working copy of bounded size."""

from itertools import product
from math import ceil, prod

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.pixels import Scale, luma, read
from napari_fovea.core.numerics.resize import binned
from napari_fovea.core.numerics.transforms import Affine, pixel_to_world
from napari_fovea.core.parameters import Channel
from napari_fovea.registration.similarity.frames import SHORTEST_HALVED, Frame, normalised

WORKING_PIXELS = 1 << 23
WORKING_BYTES = 32
READ_SIDES = {2: 2048, 3: 160}


def one_frame(image: Image, time: int, channel: Channel) -> Image:
    """The part of `image` that is compared. An image without T or C ignores that choice."""
    index = {}
    if (count := image.grid.size("T")) > 1:
        if time >= count:
            raise InputError(
                f"'{image.name}' has no time point {time}: choose one from 0 to {count - 1}."
            )
        index["T"] = time
    if channel is not None and image.grid.size("C") > 1:
        index["C"] = image.channel_index(channel)
    return image.select(index)


def shrink_factors(
    grid: Grid, space: str, unit: str, pixels: int = WORKING_PIXELS
) -> NDArray[np.int_]:
    """How many pixels to average along each axis for a frame to hold at most `pixels`."""
    spacings = pixel_to_world(grid, space, unit).steps
    shape, factors = np.array(grid.sizes(space)), np.ones(len(space), int)
    while prod((shape // factors).tolist()) > pixels:
        sizes = np.where(shape // factors >= SHORTEST_HALVED, spacings * factors, np.inf)
        factors += sizes < 1.01 * sizes.min()
    return factors


def read_frame(
    image: Image, space: str, unit: str, scale: Scale, factors: NDArray[np.int_] | None = None
) -> Frame:
    """The brightness of a single frame, averaged over its channels and over `factors` pixels."""
    if factors is None:
        factors = shrink_factors(image.grid, space, unit)
    shape = (np.array(image.grid.sizes(space)) // factors).tolist()
    require_memory(WORKING_BYTES * prod(shape))
    values = np.empty(shape, np.float32)
    sides = [ceil(READ_SIDES[len(space)] / factor) for factor in factors]
    cuts = [
        [slice(start, min(start + side, length)) for start in range(0, length, side)]
        for length, side in zip(shape, sides, strict=True)
    ]
    for tile in product(*cuts):
        checkpoint()
        window = {
            axis: slice(part.start * factor, part.stop * factor)
            for axis, part, factor in zip(space, tile, factors, strict=True)
        }
        parts: list[Index] = [{**channel, **window} for channel in image.grid.positions("C")]
        grey = sum(luma(read(image, part, space, scale)) for part in parts)
        values[tile] = binned(np.asarray(grey), factors.tolist())
    to_pixels = Affine.of(np.diag(factors), (factors - 1) / 2)
    return Frame(normalised(values), pixel_to_world(image.grid, space, unit) @ to_pixels)
