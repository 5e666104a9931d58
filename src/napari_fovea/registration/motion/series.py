"""The frames of a movie, or the sections of a stack, as grey copies at several resolutions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import luma, read
from napari_fovea.core.image.sampling import unit_scale
from napari_fovea.core.numerics.resize import binned
from napari_fovea.core.numerics.transforms import Affine, Float64Array, corners, pixel_to_world

# The most pixels in a frame's finest copy, in 2D and in 3D, and in one read.
FINEST_PIXELS, READ_PIXELS = {2: 1 << 20, 3: 1 << 21}, 1 << 22
COARSEST_SIDE, SHORTEST_HALVED = 32, {"Z": 8, "Y": 32, "X": 32}
SCALE_FRAMES = 8


@dataclass(frozen=True, eq=False)
class Level:
    """Frames averaged over `factors` pixels, and the map from their indices to the world."""

    factors: tuple[int, ...]
    shape: tuple[int, ...]
    to_world: Affine

    @cached_property
    def to_index(self) -> Float64Array:
        return self.to_world.inverse().matrix

    @cached_property
    def spacing(self) -> float:
        """The pixel size within a plane."""
        return float(self.to_world.steps[-2:].min())

    @cached_property
    def centre(self) -> Float64Array:
        return self.to_world.map_points((np.array(self.shape) - 1) / 2)

    @cached_property
    def corners(self) -> Float64Array:
        return self.to_world.map_points(corners(self.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def pixels(self) -> int:
        return prod(self.shape)

    @property
    def side(self) -> float:
        """That of a square as large as a plane, in pixels."""
        return float(np.sqrt(prod(self.shape[-2:])))

    def shifted(self, pixels: Float64Array) -> "Level":
        return Level(self.factors, self.shape, self.to_world @ Affine.translation(pixels))


class FrameSeries:
    """The frames of `image` along an axis, averaged over channels. `levels` go fine to coarse."""

    def __init__(self, image: Image, along: str) -> None:
        self.image, self.along, self.count = image, along, image.grid.size(along)
        self.space = "YX" if along == "Z" else image.grid.space
        step = max(self.count // SCALE_FRAMES, 1)
        self.scale = unit_scale(image.select({along: slice(None, None, step)}))
        # Shot noise grows from zero, not from the darkest pixel.
        self._pedestal = np.float32(np.clip(self.scale.low / self.scale.span, 0, 4))
        self.levels = self._levels()

    def read(self, frames: Sequence[int], level: Level) -> Float32Array:
        """(frames, *level.shape) brightness from about 0 upwards, and NaN where it is missing."""
        values = np.empty((len(frames), *level.shape), np.float32)
        row_pixels = prod(level.factors) * level.pixels // level.shape[-2]
        rows = min(max(READ_PIXELS // row_pixels, 1), level.shape[-2])
        at_once = max(READ_PIXELS // (rows * row_pixels), 1)
        breaks = np.flatnonzero(np.diff(frames) != 1) + 1
        for run in np.split(np.arange(len(frames)), breaks):
            for part in np.split(run, range(at_once, len(run), at_once)):
                for top in range(0, level.shape[-2], rows):
                    band = slice(top, min(top + rows, level.shape[-2]))
                    chosen = slice(frames[part[0]], frames[part[-1]] + 1)
                    values[part[0] : part[-1] + 1, ..., band, :] = self._band(chosen, band, level)
        values += self._pedestal
        return values

    def _band(self, frames: slice, rows: slice, level: Level) -> Float32Array:
        checkpoint()
        spans = {axis: (0, length) for axis, length in zip(self.space, level.shape, strict=True)}
        spans["Y"] = rows.start, rows.stop
        window = {
            axis: slice(start * factor, stop * factor)
            for (axis, (start, stop)), factor in zip(spans.items(), level.factors, strict=True)
        }
        window[self.along] = frames
        grey, *others = (
            luma(read(self.image, channel | window, self.along + self.space, self.scale))
            for channel in self.image.grid.positions("C")
        )
        mean = sum(others, grey) / np.float32(len(others) + 1) if others else grey
        return binned(mean, (1, *level.factors))

    def _levels(self) -> list[Level]:
        grid, levels = self.image.grid, []
        to_world = pixel_to_world(grid, self.space, grid.length_unit)
        whole, factors = np.array(grid.sizes(self.space)), np.ones(len(self.space), int)
        shortest = [SHORTEST_HALVED[axis] for axis in self.space]
        while True:
            to_pixels = Affine.of(np.diag(factors), (factors - 1) / 2)
            shape = tuple((whole // factors).tolist())
            levels.append(Level(tuple(factors.tolist()), shape, to_world @ to_pixels))
            sizes = np.where(whole // factors >= shortest, to_world.steps * factors, np.inf)
            if levels[-1].side < 2 * COARSEST_SIDE or np.isinf(sizes).all():
                break
            factors = np.where(sizes < 1.5 * sizes.min(), 2 * factors, factors)
        small = [level for level in levels if level.pixels <= FINEST_PIXELS[level.ndim]]
        return small or levels[-1:]
