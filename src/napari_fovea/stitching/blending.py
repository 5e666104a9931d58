"""The mosaic as a plan: each block is the weighted mean of the tiles that reach into it."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from napari_fovea.core.execution.driver import Block, Tiling
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.interpolation import Interpolation
from napari_fovea.stitching.correlation import Integers
from napari_fovea.stitching.flat_field import TileReader
from napari_fovea.stitching.footprint import Footprint, Window, shared_box
from napari_fovea.stitching.shading import Shading

TILINGS = {
    "YX": Tiling("YX", (2048, 2048), (0, 0), working_bytes=64, side_by_side=True),
    "ZYX": Tiling("ZYX", (16, 1024, 1024), (0, 0, 0), working_bytes=48),
}


class Blender:
    """Without `feather`, each pixel comes from the one tile whose middle is nearest."""

    def __init__(
        self,
        reader: TileReader,
        footprints: Sequence[Footprint],
        interpolation: Interpolation,
        feather: bool,
    ) -> None:
        self._reader, self._footprints = reader, footprints
        self._interpolation, self._feather = interpolation, feather
        self._boxes = np.array([footprint.box for footprint in footprints])

    def apply(self, shadings: Sequence[Shading], block: Block) -> list[Float32Array]:
        """`shadings` has an entry for each colour sample."""
        mean = np.zeros((self._reader.samples, *block.shape), np.float32)
        total = np.zeros(block.shape, np.float32)
        for tile, box, part in self._tiles_in(block):
            values, weights = self._weighted(tile, box, block, shadings)
            if self._feather:
                # A running mean, so that a pixel of one tile alone keeps its exact value.
                total[part] += weights
                weights /= np.maximum(total[part], np.float32(1e-30))
                values -= mean[:, *part]
                values *= weights
                mean[:, *part] += values
            else:
                np.copyto(mean[:, *part], values, where=weights > total[part])
                np.maximum(total[part], weights, out=total[part])
        np.copyto(mean, np.nan, where=total == 0)
        return [mean]

    def covered(self, block: Block) -> Mask:
        inside = np.zeros(block.shape, bool)
        for tile, box, part in self._tiles_in(block):
            footprint = self._footprints[tile]
            if self._reader.tiles[tile].may_have_gaps or self._reader.flat is not None:
                inside[part] |= self._weighted(tile, box, block, ())[1] > 0
            elif footprint.is_shifted_only and footprint.field is None:
                inside[part] = True
            else:
                inside[part] |= footprint.weights(box) > 0
        return inside

    def _tiles_in(self, block: Block) -> Iterator[tuple[int, Integers, tuple[slice, ...]]]:
        own = np.array([(part.start, part.stop) for part in block.window.values()]).T
        reaches = ((self._boxes[:, 0] < own[1]) & (self._boxes[:, 1] > own[0])).all(axis=1)
        for tile in np.flatnonzero(reaches).tolist():
            checkpoint()
            box = shared_box(self._boxes[tile], own)
            assert box is not None
            yield tile, box, tuple(map(slice, *(box - own[0]).tolist()))

    def _weighted(
        self, tile: int, box: Integers, block: Block, shadings: Sequence[Shading]
    ) -> tuple[Float32Array, Float32Array]:
        footprint = self._footprints[tile]
        read = partial(self._corrected, tile, block.position, shadings)
        values, weights = footprint.pixels(read, box, self._interpolation), footprint.weights(box)
        if (missing := np.isnan(values).any(axis=0)).any():
            values[:, missing] = weights[missing] = 0
        return values, weights

    def _corrected(
        self, tile: int, frame: dict[str, int], shadings: Sequence[Shading], window: Window
    ) -> Float32Array:
        values = self._reader.read(tile, frame, window)
        for colour, shading in zip(values, shadings, strict=False):
            shading.remove(colour, tile, self._footprints[tile].shape, window["Y"], window["X"])
        return values
