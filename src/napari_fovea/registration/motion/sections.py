"""Serial sections, laid down at any angle, aligned neighbour to neighbour."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.interpolation import warp_frames
from napari_fovea.core.numerics.transforms import (
    Affine,
    Deformation,
    Float64Array,
    SpatialMap,
    rotation,
)
from napari_fovea.registration.motion.comparison.features import band_passed, levelled, zero_filled
from napari_fovea.registration.motion.comparison.fitting import Poses, RigidFitter, RigidModel
from napari_fovea.registration.motion.comparison.patches import patch_terms
from napari_fovea.registration.motion.comparison.search import correlation_surfaces, peaks
from napari_fovea.registration.motion.comparison.templates import on_canvas
from napari_fovea.registration.motion.deformable.tissue import field_fitter, schedule
from napari_fovea.registration.motion.series import FrameSeries, Level

# The search starts on the coarsest level this many pixels across, and goes no finer than that.
SEARCHED_SIDE, FINEST_SEARCHED = 72, 300
# How far, in pixels, the edge of a section moves from one angle to the next.
ANGLE_STEP, ANGLES_AT_ONCE = 2.5, 16
# By how many deviations the best pose must beat the usual best of an angle, which chance puts at 3.
LEAST_EXCESS, AMPLE_EXCESS, CHANCE = 2.0, 3.5, 3.2
FARTHEST_NEIGHBOUR = 3
# The share of a section's width by which a loop of three may fail to close.
LOOP_TOLERANCE = 0.03
PATCHES_ACROSS, PAIRS_AT_ONCE = 5, 16
# In sections: bends that last longer than about this are the specimen's own shape.
SHAPE_SIGMA = 2.0


@dataclass(frozen=True)
class Link:
    """The pose from one section's world to a later one's, and how clearly it was found."""

    pose: Poses
    excess: float
    level: Level

    @property
    def is_evident(self) -> bool:
        return self.excess > LEAST_EXCESS


class SectionMatcher:
    """Finds the links between the sections of one `series`."""

    def __init__(self, series: FrameSeries, model: RigidModel) -> None:
        self.series, self.model = series, model
        levels = [each for each in series.levels if each.side <= FINEST_SEARCHED] or series.levels[
            -1:
        ]
        usual = max(sum(level.side >= SEARCHED_SIDE for level in levels) - 1, 0)
        self._searched = [*levels[usual::-1], *levels[usual + 1 :]]
        self._fitter = lru_cache(lambda level: RigidFitter(level, model))
        self.detail = lru_cache((FARTHEST_NEIGHBOUR + 1) * len(series.levels))(self._detail)

    def link(self, earlier: int, later: int, level: Level | None = None) -> Link:
        """Searched on this `level`, or on each until it is clear."""
        tried = []
        for each in [level] if level else self._searched:
            tried.append((*self._search(earlier, later, each), each))
            if tried[-1][0] > AMPLE_EXCESS:
                break
        excess, pose, level = max(tried, key=lambda each: each[0])
        levels, best = self.series.levels, Poses(pose[None], np.full(1, level.spacing), np.zeros(1))
        for each in levels[levels.index(level) :: -1] if excess > 0 else ():
            own, other = self.detail(later, each), self.detail(earlier, each)
            fit = self._fitter(each).fit(own, other, best.matrices, each)
            if each is level:
                best.scores[:] = fit.scores
            if fit.errors[0] < best.errors[0]:
                best = fit
            elif each is not level:
                break
        return Link(best, excess, level)

    def _detail(self, section: int, level: Level) -> Float32Array:
        return levelled(band_passed(self.series.read([section], level), level))

    def _search(self, earlier: int, later: int, level: Level) -> tuple[float, Float64Array]:
        """Every shift at every angle, by the FFT: the best pose, and its excess over chance."""
        details = [self.detail(section, level) for section in (earlier, later)]
        places = [np.argwhere(np.isfinite(each[0])) for each in details]
        if not all(map(len, places)):
            return 0.0, np.eye(3)
        widest = max((np.ptp(each, axis=0) * level.to_world.steps).max() for each in places)
        side = fft.next_fast_len(ceil(widest / level.spacing) + 1, True)
        count = ceil(np.pi * side / ANGLE_STEP) if self.model == "rigid" else 1
        middle, centres = (
            np.full(2, side / 2),
            [level.to_world.map_points(each.mean(axis=0)) for each in places],
        )
        to_earlier = Affine.taking(middle, centres[0], level.spacing * np.eye(2))
        turns = [level.spacing * rotation(360 * step / count) for step in range(count)]
        to_later = np.array([Affine.taking(middle, centres[1], turn).matrix for turn in turns])
        fixed, moving = details

        def seen(values: Float32Array, to_world: Float64Array) -> Float32Array:
            return zero_filled(warp_frames(values, level.to_index @ to_world, (side, side)))

        template = seen(fixed, to_earlier.matrix)
        found = parallel_map(
            lambda some: peaks(correlation_surfaces(seen(moving, some), template)),
            np.array_split(to_later, ceil(count / ANGLES_AT_ONCE)),
        )
        shifts, heights, deviations = map(np.concatenate, zip(*found, strict=True))
        best, deviation = int(heights.argmax()), np.median(deviations)
        if heights[best] <= 0:
            return 0.0, np.eye(3)
        usual = np.median(heights) if count > 1 else CHANCE * deviation
        if count > 1:
            # A round outline matches at every angle, and widens the deviation of all shifts.
            deviation = min(deviation, 6 * np.median(np.abs(heights - usual)) + 1e-6)
        pose = Affine(to_later[best]) @ Affine.translation(shifts[best]) @ to_earlier.inverse()
        return float((heights[best] - usual) / deviation), pose.matrix


def follow_sections(
    series: FrameSeries, model: RigidModel, bends: bool, patch_size: float | None
) -> tuple[Poses, Sequence[SpatialMap]]:
    """Each section's rigid pose, and its whole map, which `bends` if asked."""
    matcher = SectionMatcher(series, model)
    with stage(0, 0.7 if bends else 1):
        poses = align_sections(matcher)
    if not bends:
        return poses, list(map(Affine, poses.matrices))
    with stage(0.7, 1):
        return poses, bend_sections(matcher, poses, patch_size)


def align_sections(matcher: SectionMatcher) -> Poses:
    """Each section's pose. One that is torn or matches no neighbour is lost, and passed over."""
    count = matcher.series.count
    poses, is_torn = Poses.unknown(count, np.eye(3)), np.zeros(count, bool)
    parents: dict[int, int] = {}

    def place(section: int, parent: int, link: Link) -> None:
        poses.matrices[section] = link.pose.matrices[0] @ poses.matrices[parent]
        if link.is_evident:
            for one in (section, parent)[: 1 if parents else 2]:
                poses.errors[one], poses.scores[one] = link.pose.errors[0], link.pose.scores[0]
            parents[section] = parent

    for section in range(1, count):
        nearest = range(section - 1, max(section - FARTHEST_NEIGHBOUR, 0) - 1, -1)
        with stage((section - 1) / (count - 1), section / (count - 1)):
            links = {}
            for parent in sorted(
                nearest, key=lambda one: is_torn[one] or not poses.is_located[one]
            ):
                links[parent] = matcher.link(parent, section)
                if links[parent].is_evident:
                    break
            else:
                parent = section - 1  # It is lost, and lies where it fits its neighbour best.
            place(section, parent, link := links[parent])
            if not link.is_evident or parent not in parents:
                continue
            # A torn section may match the one before with one half, and the next with the other.
            skip = matcher.link(parents[parent], section, link.level)
            gap = skip.pose.matrices[0] @ poses.matrices[parents[parent]] - poses.matrices[section]
            miss = np.linalg.norm(Affine(gap).map_points(link.level.corners), axis=1).mean()
            size = link.level.side * link.level.spacing
            if skip.excess > AMPLE_EXCESS and miss > LOOP_TOLERANCE * size:
                place(section, parents[parent], skip)
                is_torn[parent] = True
    poses.errors[is_torn] = np.inf
    return poses


def bend_sections(
    matcher: SectionMatcher, poses: Poses, patch_size: float | None
) -> list[SpatialMap]:
    """The maps that also undo each section's own distortion, and keep the specimen's shape.

    Bends between neighbours are summed along the stack, and the smooth part of that sum is kept.
    """
    fitter, levels = field_fitter(matcher.series.levels, patch_size, PATCHES_ACROSS)
    # On coarser levels, holes and stain outweigh the tissue.
    levels = [level for level in levels if level.side >= SEARCHED_SIDE] or levels[-1:]
    located = np.flatnonzero(poses.is_located)
    maps: list[SpatialMap] = [Affine(pose) for pose in poses.matrices]
    if len(located) < 3:
        return maps
    bends = fitter.zeros(len(located))
    ends = np.linspace(0, len(located) - 1, ceil(len(located) / PAIRS_AT_ONCE) + 1).astype(int)
    for start, end in pairwise(ends):
        sections, found = located[start : end + 1], bends[start + 1 : end + 1]
        own, details = poses.matrices[sections], {}
        for level in levels:
            detail = np.concatenate([matcher.detail(int(section), level) for section in sections])
            details[level] = on_canvas(detail[:-1], level, own[:-1], level), detail[1:]
        for count in schedule(len(levels)):
            compared = {}
            with stage(start / len(located), start / len(located)):
                for level in levels[:count]:
                    templates, detail = details[level]
                    offsets = fitter.basis.offsets(found, level)
                    aligned = on_canvas(detail, level, own[1:], level, offsets)
                    compared[level] = patch_terms(aligned, templates, level)
                found[:] = fitter.step(compared, found)
    summed = bends.cumsum(axis=0)
    distortions = (summed - _local_lines(summed, located)).astype(np.float32)
    nodes, shape = fitter.basis.nodes(levels[-1])
    points = nodes.map_points(np.indices(shape).reshape(2, -1).T)
    fields = poses.matrices[located, :-1, :-1] @ fitter.basis.at(distortions, points, levels[-1])
    for section, field in zip(located, fields.astype(np.float32), strict=True):
        maps[section] = Deformation(
            Affine(poses.matrices[section]), field.reshape(2, *shape), nodes
        )
    return maps


def _local_lines(values: Float32Array, places: NDArray[np.intp]) -> Float64Array:
    """`values` smoothed by a line fitted around each place, which keeps a slope at the ends."""
    smooth, reach = np.empty(values.shape), ceil(3 * SHAPE_SIGMA)
    for one, place in enumerate(places):
        near = slice(max(one - reach, 0), one + reach + 1)
        gaps = places[near] - place
        roots = np.exp(-((gaps / SHAPE_SIGMA) ** 2) / 4) + 1e-6
        shares = np.linalg.pinv(np.column_stack([roots, roots * gaps]))[0] * roots
        smooth[one] = np.tensordot(shares, values[near], 1)
    return smooth
