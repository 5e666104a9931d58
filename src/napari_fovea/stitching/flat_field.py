"""Tiles as they are read for the mosaic: corrected by the user's flat and dark frames, if any."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import read
from napari_fovea.core.image.sampling import spread
from napari_fovea.stitching.footprint import Window

MOST_AVERAGED = 32
# Where a flat frame has less than this share of its mean light, the tiles hold no data.
LEAST_LIGHT = 0.02


class TileReader:
    """`flat` and `dark` become (channels, samples, Y, X). The dark frame's mean level is kept."""

    def __init__(
        self, tiles: Sequence[Image], flat: Image | None = None, dark: Image | None = None
    ) -> None:
        self.tiles = tiles
        self.samples = 3 if tiles[0].grid.is_colour else 1
        self.dark = None if dark is None else self._averaged(dark)
        self.flat = None if flat is None else self._relative(flat)
        dtype = tiles[0].dtype
        is_raw = dtype.kind in "iu" and flat is None and dark is None
        self.saturation = np.iinfo(dtype).max - 0.5 if is_raw else np.inf
        if self.dark is not None:
            self._level = np.nanmean(self.dark, axis=(2, 3), keepdims=True)

    def read(self, tile: int, frame: dict[str, int], window: Window) -> Float32Array:
        """A new (samples, *window) array, with NaN where there is no data."""
        values = read(self.tiles[tile], frame | window, "".join(window))
        planes = values if values.ndim == 3 else values.swapaxes(0, 1)
        part = (frame["C"], slice(None), window["Y"], window["X"])
        if self.dark is not None:
            planes -= self.dark[part]
        if self.flat is not None:
            planes /= self.flat[part]
        if self.dark is not None:
            planes += self._level[frame["C"]]
        return values

    def _averaged(self, frames: Image) -> Float32Array:
        own, channels = frames.grid, self.tiles[0].grid.size("C")
        shapes = {tile.grid.sizes("YX") for tile in self.tiles}
        if shapes != {own.sizes("YX")} or own.size("C") not in (1, channels):
            raise InputError(
                f"'{frames.name}' must have the tiles' height and width, and one channel or as "
                "many as they have: take it with the same camera settings."
            )
        if own.is_colour and self.samples == 1:
            raise InputError(f"'{frames.name}' is in colour and the tiles are not: make it grey.")
        planes = list(own.positions("TZ"))
        chosen = [planes[at] for at in spread(len(planes), MOST_AVERAGED)]
        means = [
            sum(read(frames, {**plane, "C": channel}) / len(chosen) for plane in chosen)
            for channel in range(own.size("C"))
        ]
        return np.broadcast_to(
            np.array(means, np.float32), (channels, self.samples, *own.sizes("YX"))
        )

    def _relative(self, flat: Image) -> Float32Array:
        light = self._averaged(flat) - (np.float32(0) if self.dark is None else self.dark)
        mean = np.nanmean(light, axis=(2, 3), keepdims=True)
        if not (mean > 0).all():
            raise InputError(
                f"'{flat.name}' is no brighter than the dark frame, or than 0: choose a picture "
                "of an evenly lit field."
            )
        return np.where(light > LEAST_LIGHT * mean, light / mean, np.float32(np.nan))
