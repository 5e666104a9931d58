"""Which tiles overlap, and by what offset the detail of two of them agrees."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import NoDataError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import read
from napari_fovea.core.image.sampling import spread, value_range
from napari_fovea.core.numerics.resize import binned
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.stitching.correlation import THINNEST_OVERLAP, BandPass, Integers, Peak, best_peak

# Tiles are binned to about this (Z, Y, X) for the search, and then to a third of it, which finds
# what is dim and smooth.
SEARCHED_SHAPE = np.array([32, 400, 400])
COARSER = 3
USUAL, SHARP = BandPass(1.0, 2.0, 4), BandPass(0.6, 0.8, 3)
THIN = BandPass(1.0, 1.5, 2, limited=False)
# Past this correlation there is little noise, so finer detail may place a pair more exactly.
CLEAN = 0.9
# The most of an overlap that is read at full size, by the number of dimensions.
REFINED_SHAPE = {2: np.array([4096, 4096]), 3: np.array([24, 512, 512])}
SLAB_PIXELS = 1 << 22
# Tiles that share less than this of both height and width meet only at a corner.
CORNER = 0.25
MOST_NEIGHBOURS = 12
# A match stands on its own if this many patches of the overlap agree.
CONVINCING_PATCHES = 8


@dataclass(frozen=True)
class PairMatch:
    """What came of comparing two tiles. `peak` has the second's offset in the first's pixels.

    `energy` is how much detail the emptier tile has where they were expected to overlap.
    """

    peak: Peak | None
    energy: float

    @property
    def is_convincing(self) -> bool:
        return self.peak is not None and self.peak.patches >= CONVINCING_PATCHES


def overlapping(origins: Float64Array, shapes: Float64Array) -> tuple[Integers, Mask]:
    """The (pairs, 2) indices of tiles that overlap or touch, and which do so only at a corner."""
    found: dict[tuple[int, int], bool] = {}
    ends = origins + shapes
    by_row = np.argsort(origins[:, -2], kind="stable")
    tops, tallest = origins[by_row, -2], shapes[:, -2].max()
    for tile in range(len(origins)):
        rows = np.searchsorted(tops, (origins[tile, -2] - tallest - 1, ends[tile, -2] + 1))
        near = by_row[slice(*rows)]
        shared = np.minimum(ends[near], ends[tile]) - np.maximum(origins[near], origins[tile])
        meets = (shared >= -0.5).all(axis=1) & (near != tile)
        shares = shared[meets] / np.minimum(shapes[near[meets]], shapes[tile])
        largest = np.argsort(-(shares + 0.01).prod(axis=1), kind="stable")[:MOST_NEIGHBOURS]
        for other, share in zip(near[meets][largest].tolist(), shares[largest], strict=True):
            found[min(tile, other), max(tile, other)] = bool((share < CORNER).sum() > 1)
    pairs = sorted(found)
    return np.array(pairs, np.int64).reshape(-1, 2), np.array([found[p] for p in pairs], bool)


class PairMatcher:
    """Compares tiles at one time point, in one channel or in the sum of all."""

    def __init__(self, tiles: Sequence[Image], time: int, channel: int | None) -> None:
        self._tiles, self._time, self._space = tiles, time, tiles[0].grid.space
        self._channels = range(tiles[0].grid.size("C")) if channel is None else [channel]
        self._shapes = np.array([tile.grid.sizes(self._space) for tile in tiles])
        typical = np.median(self._shapes, axis=0)
        self._bins = np.ceil(typical / SEARCHED_SHAPE[-len(typical) :]).astype(np.int64)
        self._bins[-2:] = self._bins[-2:].min()
        self._floor = 0.0
        for place in spread(len(tiles), 8):
            if tiles[place].dtype.kind in "if":
                with suppress(NoDataError):
                    self._floor = min(self._floor, value_range(tiles[place])[0])

    def match(self, pair: Integers, expected: Float64Array, reach: Float64Array) -> PairMatch:
        """Search within `reach` of the `expected` offset, binned first and then at full size."""
        bins, full = self._bins, np.ones_like(self._bins)
        peak, energy = self._search(pair, expected, reach, bins, USUAL)
        if peak is None:
            # A narrow overlap has no rim to spare, a dim one needs larger bins, and a sparse
            # one needs the full weight of its few objects.
            overlap = (self._shapes[pair[0]] - np.abs(expected))[-2:] / bins[-2:]
            if overlap.min() > COARSER * (2 * THIN.rim + 2 * THINNEST_OVERLAP):
                bins = bins * [*full[:-2], COARSER, COARSER]
            peak, _ = self._search(pair, expected, reach, bins, THIN)
            if peak is None:
                return PairMatch(None, energy)
            peak = self._refined(pair, peak, bins, self._bins, USUAL)
        else:
            energy = peak.energy
        band_pass = SHARP if peak.correlation > CLEAN else USUAL
        return PairMatch(self._refined(pair, peak, self._bins, full, band_pass), energy)

    def _refined(
        self, pair: Integers, peak: Peak, bins: Integers, finer: Integers, band_pass: BandPass
    ) -> Peak:
        """Where the finer detail is mostly noise, `peak` is the more exact, and stays."""
        if (finer == bins).all():
            return peak
        centre = peak.centre if (finer == 1).all() else None
        fine, _ = self._search(pair, peak.shift, (bins + 1).astype(float), finer, band_pass, centre)
        if fine and fine.variance[-2:].sum() < peak.variance[-2:].sum():
            return replace(peak, shift=fine.shift, variance=fine.variance)
        return peak

    def _search(
        self,
        pair: Integers,
        expected: Float64Array,
        reach: Float64Array,
        bins: Integers,
        band_pass: BandPass,
        centre: Float64Array | None = None,
    ) -> tuple[Peak | None, float]:
        """With a `centre`, only a part of bounded size around it is compared."""
        reach = np.maximum(reach, 2 * bins)
        first_shape, second_shape = self._shapes[pair]
        rim = np.zeros_like(bins)
        rim[-2:] = band_pass.rim * bins[-2:]
        start = np.maximum(expected - reach, 0)
        stop = np.minimum(expected + second_shape + reach, first_shape)
        if centre is not None:
            most = REFINED_SHAPE[len(bins)]
            start = np.maximum(start, np.minimum(centre - most / 2, stop - most))
            stop = np.minimum(stop, start + most)
        boxes = [
            np.rint([start, stop]).astype(np.int64),
            np.rint([start - expected - reach, stop - expected + reach])
            .clip(0, second_shape)
            .astype(np.int64),
        ]
        if any((box[1] - box[0] < 2 * rim + bins).any() for box in boxes):
            return None, 0.0
        first, second = (
            band_pass(self._read(self._tiles[tile], box, bins))
            for tile, box in zip(pair, boxes, strict=True)
        )
        apart = boxes[0][0] - boxes[1][0]
        peak, energy = best_peak(first, second, (expected - apart) / bins, reach / bins)
        if peak is None:
            return None, energy
        shift = peak.shift * bins + apart
        # The camera's own pattern and the dust on it agree at no offset, whatever the specimen.
        if (np.abs(shift[-2:]) < 0.5).all() and (np.abs(expected[-2:]) > 2 * bins[-2:]).any():
            return None, energy
        centre = peak.centre * bins + rim + boxes[0][0]
        return replace(peak, shift=shift, variance=peak.variance * bins**2, centre=centre), energy

    def _read(self, tile: Image, box: NDArray[np.int64], bins: Integers) -> Float32Array:
        """The square root, in which photon noise is the same everywhere."""
        if len(bins) == 3:
            depth = max(1, SLAB_PIXELS // ((box[1] - box[0])[1:].prod() * bins[0])) * bins[0]
            if box[1, 0] - box[0, 0] > depth:
                slabs = np.repeat([box], -(-(box[1, 0] - box[0, 0]) // depth), axis=0)
                slabs[:, 0, 0] += depth * np.arange(len(slabs))
                slabs[:-1, 1, 0] = slabs[1:, 0, 0]
                return np.concatenate([self._read(tile, slab, bins) for slab in slabs])
        checkpoint()
        window = dict(zip(self._space, map(slice, *box.tolist()), strict=True))
        roots = []
        for channel in self._channels:
            values = read(tile, {"T": self._time, "C": channel, **window}, self._space)
            grey = binned(values[0] if len(values) == 1 else values.mean(axis=0), bins.tolist())
            roots.append(np.sqrt(np.maximum(grey - self._floor, 0)))
        return np.asarray(np.sum(roots, axis=0), np.float32)
