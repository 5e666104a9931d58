"""The arteries or the veins as segments in world coordinates, with a width at each point."""

from dataclasses import dataclass, replace

import numpy as np

from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.vessels.measurement.centrelines import Centreline
from napari_fovea.vessels.measurement.graph import polyline_length
from napari_fovea.vessels.retina.labels import CROSSING, RetinaLabels
from napari_fovea.vessels.retina.measurement.widths import Sections, typical_width
from napari_fovea.vessels.retina.measurement.zones import values_at
from napari_fovea.vessels.retina.trees import Arm, Tracing, arms_by_node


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

    def parts(self, inside: Mask) -> list["RetinalSegment"]:
        """Each run of points that are `inside`."""
        bounds = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2)
        runs = [slice(*ends) for ends in bounds if ends[1] - ends[0] > 1]
        arrays = self.points, self.mask_widths, self.photograph_widths
        return [
            RetinalSegment(arrays[0][at], arrays[1][at], arrays[2][at], self.pixel) for at in runs
        ]


@dataclass(frozen=True)
class Tree:
    """The segments of one class, and the three arms of each of their forks."""

    segments: list[RetinalSegment]
    forks: list[list[Arm]]


def trace_tree(eye: Eye, kind: int, tracing: Tracing) -> Tree:
    vessel, crossing = eye.labels & kind > 0, eye.labels == CROSSING
    occupied = (eye.labels > 0) | ~eye.field
    to_world = eye.to_world @ tracing.to_pixels
    lines = tracing.lines(vessel, eye.field)

    def measured(line: Centreline) -> RetinalSegment:
        points = to_world.map_points(line.points)
        sections = Sections.across(points, line.diameter * to_world.scale, eye.to_world)
        walls = sections.places[:, :, sections.offsets < sections.radius + sections.pixel]
        is_clear = _clear_of_ends(line) & ~values_at(crossing, walls).any(axis=(1, 2))
        in_mask = np.where(is_clear, sections.in_mask(vessel, eye.field), np.nan)
        seen = np.nan if eye.green is None else sections.in_photograph(eye.green, occupied)
        return RetinalSegment(
            points, in_mask, np.where(np.isnan(in_mask), np.nan, seen), sections.pixel
        )

    def placed(arm: Arm) -> Arm:
        heading = to_world.linear @ arm.heading / to_world.scale
        return replace(arm, place=to_world.map_points(arm.place), heading=heading)

    forks = [list(map(placed, arms)) for arms in arms_by_node(lines).values() if len(arms) == 3]
    return Tree(staged_map(measured, lines), forks)


def _clear_of_ends(line: Centreline) -> Mask:
    """A vessel widens into a fork, and narrows at a tip."""
    steps = np.arange(len(line.points))
    first, last = (line.diameter * (1 if end == "junction" else 0.5) for end in line.endings)
    return np.asarray((steps > first) & (steps[::-1] > last))
