"""One channel's slices, as the two passes of focus stacking read them."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel, over_rows, parallel_map, streamed_map
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.pixels import LUMA_WEIGHTS, UNSCALED, Scale, load
from napari_fovea.core.image.sampling import sample_windows, spread, value_range
from napari_fovea.fusion.focus.sharpness import sharpness
from napari_fovea.fusion.scales import shared_scale
from napari_fovea.fusion.sources import Sources
from napari_fovea.fusion.thumbnails import Thumbnail, thumbnail_step

SLICES_AT_ONCE = 4
# Larger frames show an object, and its blur, on more pixels. Their maps are coarser to match.
SIDES_FOR_A_HALVING = (0, 1200, 3600)
SAMPLED_SLICES, SAMPLED_PIXELS = 3, 1 << 18
# Coarser thumbnails would hide the few pixels by which a large frame is off.
LONGEST_STEP = 8
RED, GREEN, BLUE = LUMA_WEIGHTS


def halvings_for(grid: Grid) -> int:
    """How many times a frame is halved to give the maps of sharpness and depth."""
    return bisect(SIDES_FOR_A_HALVING, sqrt(prod(grid.sizes("YX"))))


@dataclass(frozen=True)
class Slices:
    """With `keeps_units` they are mixed as they are stored."""

    sources: Sources
    scales: Sequence[Scale]
    keeps_units: bool

    @classmethod
    def of(cls, sources: Sources, keeps_units: bool) -> "Slices":
        if keeps_units:
            return cls(sources, [shared_scale(sources.as_given)] * len(sources), keeps_units)
        scales = [Scale.between(*value_range(image)) for image in sources.images]
        return cls(sources, scales, keeps_units)

    @property
    def scale(self) -> Scale:
        """What brings loaded pixels to 0 to 1."""
        return self.scales[0] if self.keeps_units else UNSCALED

    def load(self, place: int, index: Index) -> NDArray[Any]:
        """Part of a slice as contiguous (rows, columns, samples), with NaN where it has no data."""
        pixels = load(self.sources.part(place, index), {}, "YXS")
        if not self.keeps_units:
            pixels = self.scales[place].normalise(pixels)
        if self.sources.is_colour and pixels.shape[-1] == 1:
            pixels = pixels.repeat(3, axis=-1)
        if pixels.dtype in (np.uint8, np.uint16):  # These have no gaps, and kernels of their own.
            return np.ascontiguousarray(pixels)
        pixels = np.ascontiguousarray(pixels, np.result_type(pixels.dtype, np.float32))
        if not (known := np.isfinite(pixels)).all():
            pixels = np.where(known.all(axis=-1, keepdims=True), pixels, np.nan)
        return pixels

    def brightness(self, pixels: NDArray[Any]) -> Float32Array:
        """Of what `load` gave, from 0 to 1."""
        brightness = np.empty(pixels.shape[:2], np.float32)
        exact = np.result_type(pixels.dtype, np.float32).type
        arguments = pixels, exact(self.scale.low), exact(1 / self.scale.span), brightness
        over_rows(_brightness_rows, len(pixels), pixels[0].size, *arguments)
        return brightness

    def thumbnails(self, time: int, side: int) -> Iterator[Thumbnail]:
        step = min(thumbnail_step(self.sources.grid, side), LONGEST_STEP)
        return streamed_map(
            lambda place: Thumbnail.of(self.sources, place, time, self.scales[place], step),
            range(len(self.sources)),
            SLICES_AT_ONCE,
        )

    def noise_ceiling(self) -> float:
        """The most sharpness that may be noise: most places in a stack are out of focus."""
        windows = sample_windows(self.sources.grid, SAMPLED_PIXELS)
        places = spread(len(self.sources), SAMPLED_SLICES)

        def measured(at: tuple[int, Index]) -> Float32Array:
            brightness = self.brightness(self.load(*at))
            return sharpness(brightness, halvings_for(self.sources.grid))[0].ravel()

        found = np.concatenate(parallel_map(measured, product(places, windows)))
        return 2 * float(np.median(found[found > 0])) if (found > 0).any() else 0.0


@kernel
def _brightness_rows(
    pixels: NDArray[Any], low: float, gain: float, brightness: Float32Array, start: int, stop: int
) -> None:
    for row in range(start, stop):
        line, out = pixels[row].ravel(), brightness[row]
        if pixels.shape[2] == 1:
            for place in range(len(out)):
                out[place] = gain * (line[place] - low)
        else:
            for place in range(len(out)):
                red, green, blue = line[3 * place], line[3 * place + 1], line[3 * place + 2]
                out[place] = gain * (
                    RED * (red - low) + GREEN * (green - low) + BLUE * (blue - low)
                )
