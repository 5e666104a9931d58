"""From the slices of a focus stack, one at a time, to each slice's share in each pixel.

The maps here are smaller than the slices, by a number of halvings.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.fusion.focus.pyramid import add_doubled, halved

# Beside an edge, only the blurred slices show any structure, and choosing them would draw a halo.
# The window's long tail lets the sharp edge outweigh them.
SHARPNESS_TAIL = 0.2
# With few slices, each one holds large regions, and so distant neighbours get more say.
PAIR_VOTE_TAIL, SHORTEST_VOTE_TAIL = 1.25, 0.06
DEPTH_TAIL = 0.2
COARSER_BAND_WEIGHT = np.float32(0.5)
# In slices.
NARROWEST_BLEND, BLEND_PER_WIDTH = 0.7, 0.65
FAINTEST_DETAIL = np.float32(1e-6)
LEAST_CONFIDENCE = 1e-4


def sharpness(
    brightness: Float32Array, halvings: int
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """How much fine detail lies around each pixel, and the brightness and signed detail there.

    It is the sum of the Laplacian's size over a window, after Nayar and Nakagawa 1994, at two or
    more scales. All are NaN where the slice has no data.
    """
    plane, finest = halved(brightness), _detail(brightness)
    detail, signed = halved(np.abs(finest, out=finest)), _detail(plane)
    detail += np.abs(signed)
    for _ in range(1, halvings):
        plane = halved(plane)
        signed = _detail(plane)
        detail = halved(detail)
        detail += COARSER_BAND_WEIGHT * np.abs(signed)
    coarse, gaps = np.abs(_detail(halved(plane))), np.isnan(detail)
    detail[gaps], coarse[np.isnan(coarse)] = 0, 0
    around = long_tailed_sum(detail, SHARPNESS_TAIL, coarse)
    around[gaps] = np.nan
    return around, plane, signed


def long_tailed_sum(
    values: Float32Array, tail: float, coarse: Float32Array | float = 0.0
) -> Float32Array:
    """A narrow Gaussian blur, plus `tail` times two wide ones. Those also take in `coarse`."""
    near = gaussian(values, 1.0)
    middle = gaussian(halved(near) + coarse, 1.5)
    far = gaussian(halved(middle), 2.0)
    return add_doubled(near, add_doubled(middle, far, 0.5), tail)


class FocusCurves:
    """What is kept of each pixel's sharpness through the stack: its size does not grow."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.slices = 0
        self._previous = np.full(shape, np.nan, np.float32)
        self._state = np.zeros((7, *shape), np.float32)
        self._state[1:3], self._state[4] = np.nan, np.inf

    def add(self, sharpness: Float32Array) -> None:
        arguments = sharpness, self._previous, np.float32(self.slices), *self._state
        over_rows(_follow_rows, *sharpness.shape, *arguments)
        self._previous, self.slices = sharpness, self.slices + 1

    def weights(self, noise_ceiling: float) -> "DepthWeights":
        """Each pixel's own view of its depth. Sharpness above `noise_ceiling` is real detail."""
        peak, before, after, sharpest, lowest, total, count = self._state
        lowest = np.minimum(lowest, peak)
        rise = peak - lowest + FAINTEST_DETAIL**2
        contrast = rise / (lowest + FAINTEST_DETAIL)
        peak_width = np.maximum((total - count * lowest) / rise, 1)
        # Slices that noise cannot tell from the sharpest are averaged, which leaves no patchwork.
        noise = np.minimum(lowest, noise_ceiling) + FAINTEST_DETAIL
        blend = BLEND_PER_WIDTH * peak_width * (noise / rise) ** 0.6
        return DepthWeights(
            depth=sharpest + _peak_offset(before, peak, after),
            blend=blend.clip(NARROWEST_BLEND, 10 * self.slices),
            confidence=contrast / (1 + contrast) + LEAST_CONFIDENCE,
            tail=max(PAIR_VOTE_TAIL * (2 / self.slices) ** 2, SHORTEST_VOTE_TAIL),
        )


@dataclass(frozen=True)
class DepthWeights:
    """Each pixel votes, by its `confidence`, for the slices within `blend` of its `depth`."""

    depth: Float32Array
    blend: Float32Array
    confidence: Float32Array
    tail: float

    def share(self, slice_index: int) -> Float32Array:
        """That slice's votes among each pixel's neighbours."""
        votes = np.empty_like(self.depth)
        arguments = self.depth, self.blend, self.confidence, np.float32(slice_index), votes
        over_rows(_vote_rows, len(votes), votes[0].size, *arguments)
        return long_tailed_sum(votes, self.tail)

    def overrule(self, box: tuple[slice, ...], where: Mask, depth: Float32Array | int) -> None:
        """Set the depth of some pixels in a `box`, where sharpness is no guide to it."""
        self.depth[box][where], self.blend[box][where] = depth, NARROWEST_BLEND
        self.confidence[box][where] = 1

    def agreed_depth(self) -> Float32Array:
        """The depth, taken from further away where a pixel is unsure of its own."""
        weights = self.confidence**3
        weighted = long_tailed_sum(weights * self.depth, DEPTH_TAIL)
        return weighted / long_tailed_sum(weights, DEPTH_TAIL)


def _peak_offset(before: Float32Array, peak: Float32Array, after: Float32Array) -> Float32Array:
    """Where a Gaussian through three slices peaks. Zero at the ends of the stack."""
    left, right = (
        np.log((peak + FAINTEST_DETAIL) / (side + FAINTEST_DETAIL)) for side in (before, after)
    )
    offset: Float32Array = (left - right) / (2 * (left + right) + FAINTEST_DETAIL)
    offset[np.isnan(offset)] = 0
    return offset


def _detail(plane: Float32Array) -> Float32Array:
    """How far each pixel lies above the binomial mean of its 3 x 3 neighbourhood."""
    detail = np.empty_like(plane)
    over_rows(_detail_rows, *plane.shape, plane, detail)
    return detail


@kernel
def _detail_rows(plane: Float32Array, detail: Float32Array, start: int, stop: int) -> None:
    rows, columns = plane.shape
    sums = np.empty(columns + 2, np.float32)
    middle = sums[1:]
    for row in range(start, stop):
        above, line, below = plane[max(row - 1, 0)], plane[row], plane[min(row + 1, rows - 1)]
        for place in range(columns):
            middle[place] = above[place] + line[place] + line[place] + below[place]
        sums[0], sums[-1] = sums[1], sums[-2]
        out = detail[row]
        for place in range(columns):
            total = sums[place] + middle[place] + middle[place] + sums[place + 2]
            out[place] = line[place] - np.float32(1 / 16) * total


@kernel
def _follow_rows(
    sharpness: Float32Array,
    previous: Float32Array,
    slice_index: float,
    peak: Float32Array,
    before: Float32Array,
    after: Float32Array,
    sharpest: Float32Array,
    lowest: Float32Array,
    total: Float32Array,
    count: Float32Array,
    start: int,
    stop: int,
) -> None:
    one, zero, columns = np.float32(1), np.float32(0), sharpness.shape[1]
    for row in range(start, stop):
        # Short loops, since the compiler vectorises only one that writes to few arrays.
        for column in range(columns):
            value, highest = sharpness[row, column], peak[row, column]
            follows = sharpest[row, column] == slice_index - one
            following = value if follows else after[row, column]
            after[row, column] = np.float32(np.nan) if value > highest else following
        for column in range(columns):
            wins, last = sharpness[row, column] > peak[row, column], previous[row, column]
            before[row, column] = last if wins else before[row, column]
        for column in range(columns):
            value, highest = sharpness[row, column], peak[row, column]
            sharpest[row, column] = slice_index if value > highest else sharpest[row, column]
            peak[row, column] = value if value > highest else highest
        for column in range(columns):
            value, least = sharpness[row, column], lowest[row, column]
            lowest[row, column] = value if value < least else least
            total[row, column] += value if value >= zero else zero
            count[row, column] += one if value >= zero else zero


@kernel
def _vote_rows(
    depth: Float32Array,
    blend: Float32Array,
    confidence: Float32Array,
    slice_index: float,
    votes: Float32Array,
    start: int,
    stop: int,
) -> None:
    one, zero = np.float32(1), np.float32(0)
    for row in range(start, stop):
        depths, widths, weights, out = depth[row], blend[row], confidence[row], votes[row]
        for place in range(len(out)):
            nearness = max(one - abs(depths[place] - slice_index) / widths[place], zero)
            out[place] = nearness * weights[place] / max(widths[place], one)
