"""From the slices of a focus stack, one at a time, to each slice's share in each pixel.

Every map here has half the resolution of the slices.
"""

from dataclasses import dataclass

import numpy as np

from napari_fovea.core.filters import gaussian
from napari_fovea.core.parallel import kernel, over_rows
from napari_fovea.core.pixels import Floats
from napari_fovea.fusion.pyramid import add_doubled, halved

# Windows are sums of Gaussians, one for each of three levels of a pyramid.
SHARPNESS_SIGMAS = (1.0, 1.5, 2.0)
VOTE_SIGMAS = (1.0, 2.0, 2.0)
# Beside an edge, only the blurred slices show any structure, and choosing them would draw a halo.
# The window's long tail lets the sharp edge outweigh them.
SHARPNESS_TAIL = 0.3
FAR_TAIL = 0.5
NARROWEST_BLEND = 0.7
BLEND_PER_DOUBT = 0.7
FAINTEST_DETAIL = np.float32(1e-6)
LEAST_CONFIDENCE = 1e-4
# Keeps a pixel filled where the slices that won it have no data.
LEAST_SHARE = np.float32(1e-12)
W0 = 1.0
W2 = 1.0
U = 2.0
UMIN = 0.1


def sharpness(brightness: Floats) -> Floats:
    """How much fine detail lies around each pixel. NaN where the slice has no data."""
    half = halved(brightness)
    near = np.float32(W0) * halved(_detail(brightness))
    near += _detail(half)
    coarse = np.float32(W2) * _detail(halved(half))
    gaps = np.isnan(near)
    if gaps.any():
        near[gaps], coarse[np.isnan(coarse)] = 0, 0
    near = gaussian(near, SHARPNESS_SIGMAS[0])
    middle = gaussian(halved(near) + coarse, SHARPNESS_SIGMAS[1])
    far = gaussian(halved(middle), SHARPNESS_SIGMAS[2])
    near = add_doubled(near, add_doubled(middle, far, FAR_TAIL), SHARPNESS_TAIL)
    near[gaps] = np.nan
    return near


class FocusCurves:
    """What is kept of each pixel's sharpness through the stack: its size does not grow."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.slices = 0
        self._previous = np.full(shape, np.nan, np.float32)
        self._state = np.zeros((7, *shape), np.float32)
        self._state[1:3], self._state[4] = np.nan, np.inf

    def add(self, sharpness: Floats) -> None:
        arguments = sharpness, self._previous, np.float32(self.slices), *self._state
        over_rows(_follow_rows, *sharpness.shape, *arguments)
        self._previous, self.slices = sharpness, self.slices + 1

    def ballot(self) -> "Ballot":
        """Each pixel's own view of its depth."""
        peak, before, after, sharpest, lowest, total, count = self._state
        lowest = np.minimum(lowest, peak)
        rise = peak - lowest + FAINTEST_DETAIL * np.float32(1e-3)
        contrast = rise / (lowest + FAINTEST_DETAIL)
        peak_width = np.maximum((total - count * lowest) / rise, 1)
        # Slices that noise cannot tell from the sharpest are averaged, which leaves no patchwork.
        blend = np.maximum(BLEND_PER_DOUBT * peak_width / np.sqrt(contrast), NARROWEST_BLEND)
        confidence = (contrast / (1 + contrast)) ** 2 + LEAST_CONFIDENCE
        depth = sharpest + _peak_offset(before, peak, after)
        # With few slices, each one holds large regions, and so neighbours get more say.
        return Ballot(depth, blend, confidence, tail=max(U / self.slices, UMIN))


@dataclass(frozen=True)
class Ballot:
    """Each pixel votes, by its `confidence`, for the slices within `blend` of its `depth`."""

    depth: Floats
    blend: Floats
    confidence: Floats
    tail: float

    def share(self, slice_index: int) -> Floats:
        """That slice's weight in each pixel, up to a factor that all slices have in common."""
        votes = np.empty_like(self.depth)
        arguments = self.depth, self.blend, self.confidence, np.float32(slice_index), votes
        over_rows(_vote_rows, *votes.shape, *arguments)
        return self._among_neighbours(votes)

    def agreed_depth(self) -> Floats:
        weighted = self._among_neighbours(self.confidence * self.depth)
        return weighted / self._among_neighbours(self.confidence)

    def _among_neighbours(self, votes: Floats) -> Floats:
        near = gaussian(votes, VOTE_SIGMAS[0])
        middle = gaussian(halved(near), VOTE_SIGMAS[1])
        far = gaussian(halved(middle), VOTE_SIGMAS[2])
        return add_doubled(near, add_doubled(middle, far, FAR_TAIL), self.tail)


def _peak_offset(before: Floats, peak: Floats, after: Floats) -> Floats:
    """Where a Gaussian through three slices peaks. Zero at the ends of the stack."""
    left, right = (
        np.log((peak + FAINTEST_DETAIL) / (side + FAINTEST_DETAIL)) for side in (before, after)
    )
    offset: Floats = (left - right) / (2 * (left + right) + FAINTEST_DETAIL)
    offset[np.isnan(offset)] = 0
    return offset


def _detail(plane: Floats) -> Floats:
    """How far each pixel lies from the binomial mean of its 3 x 3 neighbourhood."""
    detail = np.empty_like(plane)
    over_rows(_detail_rows, *plane.shape, plane, detail)
    return detail


@kernel
def _detail_rows(plane: Floats, detail: Floats, start: int, stop: int) -> None:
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
            out[place] = abs(line[place] - np.float32(1 / 16) * total)


@kernel
def _follow_rows(
    sharpness: Floats,
    previous: Floats,
    slice_index: float,
    peak: Floats,
    before: Floats,
    after: Floats,
    sharpest: Floats,
    lowest: Floats,
    total: Floats,
    count: Floats,
    start: int,
    stop: int,
) -> None:
    one, zero = np.float32(1), np.float32(0)
    for row in range(start, stop):
        for column in range(sharpness.shape[1]):
            at = row, column
            value = sharpness[at]
            wins, known = value > peak[at], value >= zero
            following = value if sharpest[at] == slice_index - one else after[at]
            after[at] = np.float32(np.nan) if wins else following
            before[at] = previous[at] if wins else before[at]
            sharpest[at] = slice_index if wins else sharpest[at]
            peak[at] = value if wins else peak[at]
            lowest[at] = value if value < lowest[at] else lowest[at]
            total[at] += value if known else zero
            count[at] += one if known else zero


@kernel
def _vote_rows(
    depth: Floats,
    blend: Floats,
    confidence: Floats,
    slice_index: float,
    votes: Floats,
    start: int,
    stop: int,
) -> None:
    one, zero = np.float32(1), np.float32(0)
    for row in range(start, stop):
        depths, widths, weights, out = depth[row], blend[row], confidence[row], votes[row]
        for place in range(len(out)):
            nearness = max(one - abs(depths[place] - slice_index) / widths[place], zero)
            out[place] = nearness * weights[place] / max(widths[place], one)
