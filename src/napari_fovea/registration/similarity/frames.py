"""The grey working copies that are compared, and their pyramids."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.pixels import Scale
from napari_fovea.core.numerics.filters import masked_gaussian
from napari_fovea.core.numerics.interpolation import warp, warp_frames
from napari_fovea.core.numerics.transforms import Affine, Float64Array, SpatialMap, between, corners

CONTRAST_SAMPLE = 1 << 13
# No pixel counts for more than this many times the usual range, or its highest neighbour.
SPIKE = 4.0
EQUALISED_LEVELS = 4096
THINNEST_SLAB = 0.25
SHORTEST_HALVED = 8
SHORTEST_TRIMMED = 32
LIGHT_BLUR, SHADING_SIGMA = 0.6, 2.5


@dataclass(frozen=True, eq=False)
class Frame:
    """Grey values in 2D or 3D, NaN where missing, and the map from their indices to the world."""

    values: Float32Array
    to_world: Affine

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @cached_property
    def to_index(self) -> Affine:
        return self.to_world.inverse()

    @cached_property
    def spacings(self) -> Float64Array:
        return self.to_world.steps

    @cached_property
    def spacing(self) -> float:
        """The finest pixel size, leaving aside axes too short to be halved again."""
        long = np.array(self.shape) >= min(SHORTEST_HALVED, max(self.shape))
        return float(self.spacings[long].min())

    @cached_property
    def corners(self) -> Float64Array:
        return self.to_world.map_points(corners(self.shape))

    @cached_property
    def centre(self) -> Float64Array:
        return np.asarray(self.corners.mean(axis=0))

    @cached_property
    def size(self) -> float:
        """The side of a square or cube as large as this frame, in world units."""
        edges = np.sort(self.spacings * self.shape)
        # However thin a slab is, it is no smaller than its face allows.
        edges[:-2] = np.maximum(edges[:-2], THINNEST_SLAB * edges[-2])
        return float(edges.prod() ** (1 / len(edges)))

    @property
    def is_blank(self) -> bool:
        return not np.fmax.reduce(self.values, None) > np.fmin.reduce(self.values, None)

    @cached_property
    def detail(self) -> "Frame":
        """This frame without its shading, since any two smooth ramps correlate."""
        return Frame(self.values - blurred(self.values, SHADING_SIGMA), self.to_world)

    def grid(self, unit: str) -> Grid:
        ndim = len(self.shape)
        return Grid(self.shape, "ZYX"[-ndim:], self.to_world.matrix, (unit,) * ndim)

    def seen_from(self, other: "Frame", pose: SpatialMap) -> Float32Array:
        """These values on the pixels of `other`, whose world `pose` takes to this one's."""
        in_pixels = between(self.to_index, pose, other.to_world)
        if isinstance(in_pixels, Affine):
            return warp(self.values, in_pixels, other.shape)
        offsets = resampled_field(in_pixels.field, in_pixels.nodes.inverse(), other.shape)
        return warp(self.values, in_pixels.affine, other.shape, offsets=offsets)

    def without(self, left_out: Mask) -> "Frame":
        return Frame(np.where(left_out, np.float32(np.nan), self.values), self.to_world)


class Pyramid:
    """A frame blurred by a pixel, and then halved again and again towards cubic voxels."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.levels: list[Frame] = []
        self._halved: list[Frame] = []
        while True:
            self._halved.append(frame)
            halved = (frame.spacings < 1.5 * frame.spacing) & (
                np.array(frame.shape) >= SHORTEST_HALVED
            )
            sigmas = np.where(halved, 1.0, np.minimum(frame.spacing / frame.spacings, 0.5))
            smooth = blurred(frame.values, sigmas)
            steps = np.where(halved, 2, 1)
            smaller = smooth[tuple(slice(None, None, step) for step in steps)].copy()
            self.levels.append(Frame(_trimmed(smooth), frame.to_world))
            if max(smaller.shape) < SHORTEST_HALVED:
                break
            frame = Frame(smaller, frame.to_world @ Affine.of(np.diag(steps)))
        self._spacings = np.log([level.spacing for level in self.levels])

    def sharpened(self, spacing: float = 0.0) -> "Pyramid":
        """With less blur on the level at `spacing`: a shorter reach, but a more exact fit."""
        sharp, place = copy(self), self.levels.index(self.at(max(spacing, self.frame.spacing)))
        frame = self._halved[place]
        # Every level but the first was blurred before it was halved.
        sigmas = LIGHT_BLUR * np.minimum(frame.spacing / frame.spacings, 1) * (place == 0)
        sharp.levels = self.levels.copy()
        sharp.levels[place] = Frame(_trimmed(blurred(frame.values, sigmas)), frame.to_world)
        return sharp

    def at(self, spacing: float) -> Frame:
        """The level whose pixel size is nearest to `spacing`."""
        return self.levels[int(np.abs(self._spacings - np.log(spacing)).argmin())]


@dataclass(frozen=True)
class Pair:
    """Two pyramids. A pose takes the world of `fixed` to that of `moving`."""

    fixed: Pyramid
    moving: Pyramid

    @property
    def ndim(self) -> int:
        return self.fixed.frame.values.ndim

    @property
    def size(self) -> float:
        return min(self.fixed.frame.size, self.moving.frame.size)

    @property
    def finest(self) -> float:
        """The smallest pixel size at which both hold detail."""
        return max(self.fixed.frame.spacing, self.moving.frame.spacing)

    def spacing_for(self, side: float) -> float:
        """The pixel size at which the smaller image is `side` pixels across, if it has as many."""
        return max(self.size / side, self.finest)

    def levels_from(self, coarsest: float) -> list[Frame]:
        """The fixed image's levels from the pixel size `coarsest` to the finest that both have."""
        levels = self.fixed.levels
        first, last = (levels.index(self.fixed.at(size)) for size in (coarsest, self.finest))
        return levels[last : max(first, last) + 1][::-1]

    def sharpened(self) -> "Pair":
        """With less blur on the finest level that both have."""
        return Pair(self.fixed.sharpened(self.finest), self.moving.sharpened(self.finest))

    def swapped(self) -> "Pair":
        return Pair(self.moving, self.fixed)


def blurred(values: Float32Array, sigmas: Float64Array | float) -> Float32Array:
    """A new, blurred array. Gaps take no part: pinholes close, and wider ones stay missing."""
    widths = np.broadcast_to(sigmas, values.ndim).tolist()
    smooth = masked_gaussian(values, ~np.isnan(values), widths, least=0.5)
    return smooth.copy() if smooth is values else smooth


def resampled_field(field: Float32Array, to_nodes: Affine, shape: tuple[int, ...]) -> Float32Array:
    """A displacement at the indices of `shape`, which `to_nodes` takes to those of `field`."""
    return warp_frames(field, to_nodes.matrix, shape, reach=np.inf)


def sorted_sample(values: Float32Array, size: int = CONTRAST_SAMPLE) -> Float32Array:
    """About `size` evenly spread values, less any that are missing, from the lowest up."""
    sample = values.ravel()[:: values.size // size | 1]
    return np.sort(sample[~np.isnan(sample)])


def equalised(values: Float32Array) -> Float32Array:
    """Halfway to an even histogram, so that soft tissue shows beside bone or a hot spot."""
    sample, last = sorted_sample(values), EQUALISED_LEVELS - 1
    table = np.searchsorted(sample, (np.arange(last + 1) + 0.5) / last) / max(len(sample), 1)
    clipped = values.clip(0, 1)
    levels = np.fmax(clipped * np.float32(last) + np.float32(0.5), 0).astype(np.uint16)
    return np.asarray((clipped + table.astype(np.float32)[levels]) / np.float32(2))


def normalised(values: Float32Array) -> Float32Array:
    """`values` with most of them between 0 and 1, whatever a few hot pixels hold."""
    if not (sample := sorted_sample(values)).size:
        return values
    tail = len(sample) // 200
    low, high = sample[tail], sample[-1 - tail]
    if low == high:
        low, high = np.nanmin(values), np.nanmax(values)
    return _without_spikes(Scale.between(low, high).normalise(values))


def _without_spikes(values: Float32Array) -> Float32Array:
    """Cap lone pixels far out of range, in place: each would outweigh the picture around it."""
    if not (is_extreme := (values > SPIKE) | (values < -SPIKE)).any():
        return values
    places = np.argwhere(is_extreme)
    steps = np.concatenate([way * np.eye(values.ndim, dtype=int)[-2:] for way in (1, -1)])
    beside = (places + steps[:, None]) % values.shape
    around = np.fmax.reduce(np.abs(values[*np.moveaxis(beside, -1, 0)]), axis=0, initial=1)
    values[is_extreme] = values[is_extreme].clip(-SPIKE * around, SPIKE * around)
    return values


def _trimmed(values: Float32Array) -> Float32Array:
    """Drop the outermost pixels, which the blur has mixed with their own mirror image."""
    for axis, length in enumerate(values.shape):
        if length >= SHORTEST_TRIMMED:
            np.moveaxis(values, axis, 0)[:: length - 1] = np.nan
    return values
