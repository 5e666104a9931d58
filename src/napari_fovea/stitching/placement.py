"""The global fit: all tiles' places from all pairs' offsets, with wrong matches outvoted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.image.sampling import spread
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.stitching.correlation import ENOUGH_PATCHES, Integers
from napari_fovea.stitching.graph import components, fit_differences
from napari_fovea.stitching.layout import TileLayout
from napari_fovea.stitching.pairs import PairMatch, PairMatcher, overlapping

# How far from its given place a neighbour is looked for, as a share of the tile.
REACH, WIDEST_REACH = 0.15, 0.6
# The stage's error as a share of the tile, until enough pairs have measured it.
USUAL_STAGE_ERROR = 0.01
# In pixels: no offset is more exact than the first, and lenses make pairs disagree by the second.
LEAST_ERROR, TOLERANCE = 0.02, 3.0
PROBES = 12
PAIRS_A_STEP = 32

# A `PairMatch` for each pair, in an array so that masks can choose among them.
Matches = NDArray[Any]


@dataclass(frozen=True, eq=False)
class TilePlacement:
    """`poses` take each tile's pixels to the mosaic's, and `pairs` are the matches that hold.

    `correlations` and `residuals` (pixels) are theirs. `unmatched` pairs overlap and have detail,
    but do not agree. `remark` says how the given layout was overruled.
    """

    poses: Sequence[Affine]
    pairs: Integers
    correlations: Float64Array
    residuals: Float64Array
    unmatched: Integers
    remark: str = ""

    @property
    def is_matched(self) -> Mask:
        return np.isin(np.arange(len(self.poses)), self.pairs)

    @property
    def is_doubtful(self) -> Mask:
        """Tiles that disagree with a neighbour, and have no other path of matches to it."""
        group = components(self.pairs, len(self.poses))
        size = np.bincount(group)[group]
        parted = self.unmatched[group[self.unmatched[:, 0]] != group[self.unmatched[:, 1]]]
        if len(self.unmatched) > len(self.pairs):
            parted = self.unmatched
        smaller = parted[size[parted] == size[parted].min(axis=1, keepdims=True)]
        return np.isin(np.arange(len(group)), smaller)

    @property
    def is_reliable(self) -> bool:
        return len(self.pairs) > 0 and not self.is_doubtful.any()


def place(matcher: PairMatcher, layout: TileLayout) -> TilePlacement:
    """Match the tiles near their places in `layout`, or in a variant of it that fits better."""
    with stage(0, 0.9):
        found = _fitted(matcher, layout, REACH)
    if found.is_reliable:
        return found
    with stage(0.9, 0.95):
        trials = [(layout, REACH), *((other, REACH) for other in layout.alternatives())]
        trials.append((layout, WIDEST_REACH))
        shares = staged_map(lambda trial: _convincing_share(matcher, *trial), trials)
    if not (best := int(np.argmax(shares))):
        return found
    with stage(0.95, 1):
        other = _fitted(matcher, *trials[best])
    return other if len(other.pairs) > len(found.pairs) else found


def _convincing_share(matcher: PairMatcher, layout: TileLayout, reach: float) -> float:
    pairs, at_corner = overlapping(layout.origins, layout.shapes)
    pairs = pairs[~at_corner]
    # A seeded draw, since even steps can fall in line with the rows.
    pairs = np.random.default_rng(0).permutation(pairs)[spread(len(pairs), PROBES)]
    matches = _matched(matcher, pairs, layout.origins, reach * np.median(layout.shapes, axis=0))
    return sum(match.is_convincing for match in matches) / max(len(matches), 1)


def _matched(
    matcher: PairMatcher, pairs: Integers, origins: Float64Array, reach: Float64Array
) -> list[PairMatch]:
    def match(pair: Integers) -> PairMatch:
        return matcher.match(pair, origins[pair[1]] - origins[pair[0]], reach)

    steps = [pairs[start : start + PAIRS_A_STEP] for start in range(0, len(pairs), PAIRS_A_STEP)]
    return [one for step in staged_map(lambda s: parallel_map(match, s), steps) for one in step]


def _fitted(matcher: PairMatcher, layout: TileLayout, reach: float) -> TilePlacement:
    tile, count = np.median(layout.shapes, axis=0), len(layout.origins)
    pairs, at_corner = overlapping(layout.origins, layout.shapes)
    matches = np.full(len(pairs), PairMatch(None, 0.0))
    with stage(0, 0.85):
        matches[~at_corner] = _matched(matcher, pairs[~at_corner], layout.origins, reach * tile)
    has_peak = np.array([match.peak is not None for match in matches], bool)
    convincing = np.array([match.is_convincing for match in matches], bool)
    teaching = convincing if convincing.any() else has_peak
    stage_origins, error = _stage_model(layout, pairs[teaching], _offsets(matches[teaching], tile))
    origins, holds = _solved(pairs, matches, convincing, stage_origins, error)

    # The rest are looked for again, only where the others and the stage put them.
    for errors_away in (4, 2):
        group = components(pairs[holds], count)
        is_parted = group[pairs[:, 0]] != group[pairs[:, 1]]
        again = ~holds & (~at_corner | is_parted)
        if errors_away == 2:  # A last, narrow look gets past a ridge or a rival.
            again &= is_parted & holds.any()
        if again.any():
            with stage(0.85, 1):
                matches[again] = _matched(matcher, pairs[again], origins, errors_away * error + 2)
            has_peak = np.array([match.peak is not None for match in matches], bool)
            used = holds | (again & has_peak)
            origins, holds = _solved(pairs, matches, used, stage_origins, error)

    closes_a_loop = holds.sum() > count - len(set(components(pairs[holds], count)))
    if not (closes_a_loop or any(match.is_convincing for match in matches[holds])):
        origins, holds = layout.origins, np.zeros_like(holds)
    first, second = pairs[holds].T
    misses = origins[second] - origins[first] - _offsets(matches[holds], tile)
    return TilePlacement(
        [Affine.translation(origin) for origin in origins],
        pairs[holds],
        np.array([match.peak.correlation for match in matches[holds]]),
        np.linalg.norm(misses[:, -2:], axis=1),
        pairs[~holds & ~at_corner & _has_detail(matches, holds)],
        layout.remark,
    )


def _offsets(matches: Matches, like: Float64Array) -> Float64Array:
    return np.array([match.peak.shift for match in matches if match.peak]).reshape(-1, len(like))


def _has_detail(matches: Matches, holds: Mask) -> Mask:
    """Whether each pair has the noise of a typical matched pair, and half of its signal."""
    levels = [
        match.energy * (1 - match.peak.correlation / 2)
        for match, is_held in zip(matches, holds, strict=True)
        if is_held and match.peak
    ]
    least = np.median(levels) if levels else np.inf
    return np.array([match.energy > least for match in matches], bool)


def _stage_model(
    layout: TileLayout, pairs: Integers, offsets: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """The given places, corrected for the true overlap and the camera's angle, and their error."""
    tile = np.median(layout.shapes, axis=0)
    error = np.maximum(USUAL_STAGE_ERROR * tile, 1)
    if not len(pairs):
        return layout.origins, error
    steps = (layout.origins[pairs[:, 1]] - layout.origins[pairs[:, 0]]) / tile
    misses = offsets - steps * tile
    weights, ridge = np.ones(len(pairs)), 1e-3 * np.eye(len(tile))
    for _ in range(12):  # Least absolute deviations.
        weighted = steps.T * weights / weights.mean()
        change = np.linalg.solve(weighted @ steps + ridge, weighted @ misses)
        left = misses - steps @ change
        weights = 1 / np.maximum(np.linalg.norm(left, axis=1), 0.5)
    if len(pairs) >= 4 * len(tile):
        error = np.maximum(1.5 * np.median(np.abs(left), axis=0), 1)
    else:  # So few pairs cannot tell the stage's errors from its steps.
        error = np.maximum(error, np.minimum(np.abs(misses).max(axis=0), 3 * error))
    return layout.origins + (layout.origins - layout.origins.mean(0)) / tile @ change, error


def _solved(
    pairs: Integers,
    matches: Matches,
    used: Mask,
    stage_origins: Float64Array,
    stage_error: Float64Array,
) -> tuple[Float64Array, Mask]:
    """The tiles' places, and which of the `used` matches agree with them."""
    first, second = pairs.T
    by_stage = stage_origins[second] - stage_origins[first]
    offsets, variances = by_stage.copy(), np.ones_like(by_stage)
    patches = np.zeros(len(pairs))
    for place in np.flatnonzero(used):
        if peak := matches[place].peak:
            offsets[place], variances[place] = peak.shift, peak.variance + LEAST_ERROR**2
            patches[place] = min(max(peak.patches, 1), ENOUGH_PATCHES)

    def solve(weights: Float64Array) -> Float64Array:
        # Every pair is also drawn weakly to the stage's step, which places the blank tiles.
        pull = 1e-2 / stage_error**2
        total = weights + pull
        steps = (weights * offsets + pull * by_stage) / total
        columns = zip(steps.T, total.T, stage_origins.T, 1e-3 * pull, strict=True)
        return np.column_stack([fit_differences(pairs, *column) for column in columns])

    def misses(origins: Float64Array) -> Float64Array:
        apart = origins[second] - origins[first] - offsets
        return np.asarray(np.linalg.norm(apart / np.sqrt(1 + variances), axis=1))

    # A match has a vote for each patch that agrees. Starting from the stage settles a tie.
    origins = stage_origins
    for scale in np.geomspace(max(2 * stage_error.max(), TOLERANCE), 1, 8):
        votes = patches / (1 + (misses(origins) / scale) ** 2)
        origins = solve(10 * votes[:, None] / np.maximum(variances, 1))
    holds = used & (misses(origins) < TOLERANCE)
    # Where the lens makes pairs disagree, none is as exact as its own peak says.
    disagreement = np.median(misses(origins)[holds]) ** 2 if holds.any() else 0
    return solve(holds[:, None] / (variances + disagreement)), holds
