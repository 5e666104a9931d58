"""A mask's smooth centrelines, with their diameters and junctions."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from napari_fovea.core.execution.progress import checkpoint, stage
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.deletion import without_segment_at
from napari_fovea.vessels.measurement.graph import cleaned, degrees, mean_step
from napari_fovea.vessels.measurement.holes import without_pinholes
from napari_fovea.vessels.measurement.skeleton import Path, skeleton_paths
from napari_fovea.vessels.measurement.smoothing import distances_along, resampled, smoothed
from napari_fovea.vessels.measurement.walls import Walls, unit_vectors

Ending = Literal["junction", "tip", "border", "ring"]

# The least smoothing along each axis, in pixels.
SMOOTHING = 2.5
PATHS_AT_ONCE = 2000
# Arms that continue each other through a crossing bend by less than 40 degrees.
STRAIGHT_ON = -np.cos(np.radians(40))


@dataclass(frozen=True)
class Centreline:
    """One segment. `nodes` and `endings` are for its first and last point."""

    points: Float64Array
    diameter: float
    nodes: tuple[int, int]
    endings: tuple[Ending, ...]


@dataclass(frozen=True)
class Junction:
    node: int
    place: Float64Array
    arms: int
    is_crossing: bool


@dataclass(frozen=True)
class TracedVessels:
    """The segments and junctions of a `mask`, which lacks the pixels of `deleted` segments."""

    lines: list[Centreline]
    junctions: list[Junction]
    mask: Mask
    deleted: int


def trace_vessels(
    mask: Mask,
    region: Mask | None = None,
    spacing: ArrayLike = 1.0,
    shortest: float = 0.0,
    deleted: Iterable[Float64Array] = (),
) -> TracedVessels:
    """Find the centrelines of the part of `mask` within `region`.

    `spacing` is a pixel's size along each axis, of which the least is 1. All places are pixel
    indices times that. Each point of `deleted` in turn takes away the segment that it lies in.
    """
    region = np.ones(mask.shape, bool) if region is None else np.ascontiguousarray(region)
    mask = np.ascontiguousarray(mask & region)
    walls = Walls(without_pinholes(mask), region, np.full(mask.ndim, spacing, float))
    with stage(0, 0.5):
        paths = skeleton_paths(walls.mask, walls.spacing)
    with stage(0.5, 0.75):
        paths, count = cleaned(paths, walls, shortest), 0
        for point in deleted:
            if rest := without_segment_at(point, paths, mask, walls.spacing):
                (paths, mask), count = rest, count + 1
    with stage(0.75, 1):
        degree, lines = degrees(paths), []
        for first in range(0, len(paths), PATHS_AT_ONCE):
            lines += _centrelines(paths[first : first + PATHS_AT_ONCE], degree, walls)
    return TracedVessels(lines, junctions(lines), mask, count)


def _centrelines(paths: list[Path], degree: Counter[int], walls: Walls) -> list[Centreline]:
    checkpoint()
    shapes = [_Shape.of(path, degree, walls.spacing) for path in paths]
    # From the skeleton's own pixels, since a smoothed line can stray out of a thin vessel.
    points = np.concatenate([shape.probes for shape in shapes])
    tangents = unit_vectors(np.concatenate([shape.tangents for shape in shapes]))
    # A ray that enters a side branch would run its whole length.
    limits = points.shape[1] * np.concatenate([shape.radii for shape in shapes]) + 1.5
    sections = walls.sections(points, tangents, limits)
    diameters = sections.diameters
    bounds = np.cumsum([0, *(len(shape.radii) for shape in shapes)]).tolist()
    lines = []
    for path, shape, (first, stop) in zip(paths, shapes, pairwise(bounds), strict=True):
        widths, is_cut = diameters[first:stop], sections.is_cut[first:stop]
        usable = widths[shape.is_clear_of_ends & ~is_cut]
        diameter = usable.sum() / len(usable) if len(usable) else np.sort(widths)[len(widths) // 4]
        nodes = path.start, path.end
        endings = tuple(_ending(degree[node]) for node in nodes)
        lines.append(Centreline(shape.curve, float(diameter), nodes, endings))
    for _end in range(2):
        lines = [_reversed(line) for line in _with_last_tips_placed(lines, walls)]
    return lines


@dataclass(frozen=True)
class _Shape:
    """A path's smooth `curve`, and the path's own points at which its width is taken."""

    curve: Float64Array
    probes: Float64Array
    radii: Float64Array
    tangents: Float64Array
    is_clear_of_ends: Mask

    @classmethod
    def of(cls, path: Path, degree: Counter[int], spacing: Float64Array) -> "_Shape":
        points, radius = (
            np.ascontiguousarray(path.points),
            np.sort(path.radii)[len(path.radii) // 2],
        )
        along = distances_along(points)
        length = max(float(along[-1]), 1e-9)
        # Thinning bends towards corners in the last stretch before a tip.
        trim = min(radius + 1, length / 4)
        first, last = (trim * (degree[node] == 1) for node in (path.start, path.end))
        step = mean_step(path)
        count = max(3, round((length - first - last) / step) + 1)
        sigmas = np.maximum(SMOOTHING * np.maximum(spacing, step), radius) / step
        even = resampled(points, along, first, length - last, count)
        curve = smoothed(even, sigmas, degree[path.start] == 2)
        # Outside the junctions and round caps at either end.
        first, last = (max(path.radii[end], radius) + 1 for end in (0, -1))
        probed = slice(None, None, max(1, int(radius / step / 2)))
        along = along[probed]
        nearest = (along * ((count - 2) / length) + 0.5).astype(np.intp)
        is_clear = (along > first) & (along < length - last)
        tangents = curve[nearest + 1] - curve[nearest]
        return cls(curve, points[probed], path.radii[probed], tangents, is_clear)


def junctions(lines: list[Centreline]) -> list[Junction]:
    """Where three or more segments meet. In 2D, two straight lines through one are a crossing."""
    places, arms = {}, defaultdict(list)
    for line in (*lines, *map(_reversed, lines)):
        if line.endings[0] == "junction":
            outward = line.points[min(len(line.points) - 1, round(2 * line.diameter) + 4)]
            places[line.nodes[0]] = line.points[0]
            arms[line.nodes[0]].append(outward - line.points[0])
    return [
        Junction(node, places[node], len(arms[node]), _is_crossing(np.array(arms[node])))
        for node in sorted(places)
    ]


def _ending(degree: int) -> Ending:
    return "tip" if degree == 1 else "ring" if degree == 2 else "junction"


def _reversed(line: Centreline) -> Centreline:
    return Centreline(line.points[::-1], line.diameter, line.nodes[::-1], line.endings[::-1])


def _with_last_tips_placed(lines: list[Centreline], walls: Walls) -> list[Centreline]:
    """Carry each tip on to the centre of its round cap, or to the border that cuts it."""
    free = {row: line for row, line in enumerate(lines) if line.endings[1] == "tip"}
    if not free:
        return lines
    ends = np.array([line.points[-1] for line in free.values()])
    diameters = np.array([line.diameter for line in free.values()])
    behind = [
        line.points[-min(len(line.points), round(line.diameter) + 3)] for line in free.values()
    ]
    headings, limits = unit_vectors(ends - behind), 3 * diameters + 2 * walls.spacing.max()
    reach, is_cut = walls.distances(ends, headings, limits)
    # In a rough vessel the last stretch can point at the wall.
    turned = walls.along_vessel(ends, walls.along_vessel(ends, headings, limits), limits)
    further, is_cut_there = walls.distances(ends, turned, limits)
    is_better = (further > reach + diameters / 2) | (is_cut_there & ~is_cut)
    for chosen, other in ((headings, turned), (reach, further), (is_cut, is_cut_there)):
        chosen[is_better] = other[is_better]
    tips = ends + headings * np.maximum(reach - diameters / 2 * ~is_cut, 0)[:, None]
    for (row, line), tip, cut in zip(free.items(), tips, is_cut, strict=True):
        endings: tuple[Ending, ...] = line.endings[0], "border" if cut else "tip"
        points = np.concatenate([line.points, tip[None]])
        free[row] = Centreline(points, line.diameter, line.nodes, endings)
    return [free.get(row, line) for row, line in enumerate(lines)]


def _is_crossing(arms: Float64Array) -> bool:
    if arms.shape != (4, 2):
        return False
    around = unit_vectors(arms[np.argsort(np.arctan2(*arms.T))])
    return bool(((around[:2] * around[2:]).sum(axis=1) < STRAIGHT_ON).all())
