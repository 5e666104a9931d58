"""The arteries or the veins as segments in world coordinates, with a width at each point."""

from dataclasses import dataclass, replace

import numpy as np

from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.vessels.measurement.centrelines import Centreline
from napari_fovea.vessels.measurement.graph import polyline_length
from napari_fovea.vessels.retina.labels import CROSSING, RetinaLabels
from napari_fovea.vessels.retina.measurement.widths import CrossSections, typical_width
from napari_fovea.vessels.retina.measurement.zones import values_at
from napari_fovea.vessels.retina.trees import Arm, Tracing, arms_by_node

# A branch under this share of its vessel's width takes about a tenth of the flow or less.
TWIG = 0.55
ENOUGH_SECTIONS = 15


@dataclass(frozen=True)
class Eye:
    """What is measured, on the photograph's own pixels. `green` is the photograph, if given."""

    labels: RetinaLabels
    field: Mask
    green: Float32Array | None
    to_world: Affine


@dataclass(frozen=True, eq=False)
class RetinalSegment:
    """A stretch of one vessel between forks or ends, with points evenly spaced.

    The widths are NaN where they cannot be measured, as at a fork or a crossing.
    """

    points: Float64Array
    mask_widths: Float64Array
    photograph_widths: Float64Array
    pixel: float

    @property
    def length(self) -> float:
        return polyline_length(self.points)

    @property
    def tortuosity(self) -> float:
        """Its length over the distance between its ends."""
        chord = polyline_length(self.points[[0, -1]])
        return max(self.length / chord, 1.0) if chord > self.length / 10 else np.nan

    @property
    def is_from_photograph(self) -> bool:
        return bool(np.isfinite(typical_width(self.photograph_widths, self.pixel)))

    @property
    def width(self) -> float:
        widths = self.photograph_widths if self.is_from_photograph else self.mask_widths
        return typical_width(widths, self.pixel)

    def __getitem__(self, at: slice) -> "RetinalSegment":
        arrays = self.points[at], self.mask_widths[at], self.photograph_widths[at]
        return RetinalSegment(*arrays, self.pixel)

    def __add__(self, onward: "RetinalSegment") -> "RetinalSegment":
        return RetinalSegment(
            np.concatenate([self.points, onward.points]),
            np.concatenate([self.mask_widths, onward.mask_widths]),
            np.concatenate([self.photograph_widths, onward.photograph_widths]),
            self.pixel,
        )

    def runs(self, inside: Mask) -> list[slice]:
        """Each run of its points that are `inside`."""
        bounds = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2)
        return [slice(start, stop) for start, stop in bounds if stop - start > 1]

    def around(self, run: slice, reach: int) -> "RetinalSegment":
        """That stretch, longer by up to `reach` points each way if it has few clear sections."""
        clear = np.flatnonzero(np.isfinite(self.mask_widths))
        away = np.maximum(run.start - clear, clear + 1 - run.stop)
        nearest = np.sort(away[away <= reach])[:ENOUGH_SECTIONS]
        extra = int(nearest.max(initial=0))
        return self[max(run.start - extra, 0) : run.stop + extra]


@dataclass(frozen=True)
class Tree:
    """The segments of one class, and the three arms of each of their forks."""

    segments: list[RetinalSegment]
    forks: list[list[Arm]]

    def vessels(self) -> list[RetinalSegment]:
        """The segments joined through each fork at which only a twig leaves."""
        onward = {}
        for arms in self.forks:
            twig, first, second = sorted(arms, key=lambda arm: arm.diameter)
            if twig.diameter < TWIG * first.diameter and first.heading @ second.heading < 0:
                onward[first.line, first.is_last], onward[second.line, second.is_last] = (
                    second,
                    first,
                )
        ends = [(line, is_last) for line in range(len(self.segments)) for is_last in (False, True)]
        joined, left = [], set(range(len(self.segments)))
        for line, is_last in sorted(ends, key=lambda end: end in onward):  # Rings come last.
            chain = []
            while line in left:
                left.remove(line)
                chain.append(self.segments[line][:: -1 if is_last else 1])
                if arm := onward.get((line, not is_last)):
                    line, is_last = arm.line, arm.is_last
            joined += [sum(chain[1:], chain[0])] if chain else []
        return joined


def trace_tree(eye: Eye, kind: int, tracing: Tracing) -> Tree:
    vessel, crossing = eye.labels & kind > 0, eye.labels == CROSSING
    occupied, others = (eye.labels > 0) | ~eye.field, eye.labels == CROSSING - kind
    to_world = eye.to_world @ tracing.to_pixels
    lines = tracing.lines(vessel, eye.field)

    def measured(line: Centreline) -> RetinalSegment:
        points = to_world.map_points(line.points)
        sections = CrossSections.across(points, line.diameter * to_world.scale, eye.to_world)
        walls = sections.places[:, :, sections.offsets < sections.radius + sections.pixel]
        is_clear = _clear_of_ends(line) & ~values_at(crossing, walls).any(axis=(1, 2))
        in_mask = np.where(is_clear, sections.in_mask(vessel, eye.field), np.nan)
        seen = np.nan if eye.green is None else sections.in_photograph(eye.green, occupied, others)
        return RetinalSegment(
            points, in_mask, np.where(np.isnan(in_mask), np.nan, seen), sections.pixel
        )

    def placed(arm: Arm) -> Arm:
        heading = to_world.linear @ arm.heading / to_world.scale
        return replace(arm, place=to_world.map_points(arm.place), heading=heading)

    forks = [list(map(placed, arms)) for arms in arms_by_node(lines).values() if len(arms) == 3]
    return Tree(_on_one_scale(staged_map(measured, lines)), forks)


def _on_one_scale(segments: list[RetinalSegment]) -> list[RetinalSegment]:
    """Where the mask's widths must stand in for the photograph's, they lose their bias."""
    pairs = [(each.photograph_widths, each.mask_widths) for each in segments]
    seen, drawn = np.hstack([np.empty((2, 0)), *pairs])
    if not (is_seen := np.isfinite(seen)).any():
        return segments
    is_wide = is_seen & (drawn >= np.percentile(drawn[is_seen], 75))
    ratio = np.median(seen[is_wide] / drawn[is_wide])
    return [replace(each, mask_widths=ratio * each.mask_widths) for each in segments]


def _clear_of_ends(line: Centreline) -> Mask:
    """A vessel widens into a fork, and narrows at a tip."""
    steps = np.arange(len(line.points))
    first, last = (line.diameter * (1 if end == "junction" else 0.5) for end in line.endings)
    return np.asarray((steps > first) & (steps[::-1] > last))
