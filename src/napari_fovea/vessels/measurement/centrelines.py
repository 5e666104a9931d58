"""Smooth centrelines with their diameters and junctions, in square pixels."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.graph import Path, degrees
from napari_fovea.vessels.measurement.walls import Walls, unit_vectors

Ending = Literal["junction", "tip", "border", "ring"]

# The least smoothing, in the longest side of the image's own pixels.
SMOOTHING = 2.5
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


def centrelines(paths: list[Path], walls: Walls, coarseness: float) -> list[Centreline]:
    """Smooth and measure each path. The image's own pixels are up to `coarseness` of these long."""
    if not paths:
        return []
    degree = degrees(paths)
    curves = [_smoothed(path, degree, coarseness) for path in paths]
    tangents = unit_vectors(
        np.concatenate([_tangents(*pair) for pair in zip(paths, curves, strict=True)])
    )
    # From the skeleton's own pixels, since a smoothed line can stray out of a thin vessel.
    points = np.concatenate([path.points for path in paths])
    measured = walls.diameters(points, tangents, np.concatenate([path.radii for path in paths]))
    bounds = np.cumsum([len(path.points) for path in paths])[:-1]
    lines = []
    for path, curve, widths, is_cut in zip(
        paths, curves, *(np.split(values, bounds) for values in measured), strict=True
    ):
        usable = _clear_of_ends(path) & ~is_cut
        diameter = widths[usable].mean() if usable.any() else np.percentile(widths, 25)
        nodes = path.start, path.end
        endings = tuple(_ending(degree[node]) for node in nodes)
        lines.append(Centreline(curve, float(diameter), nodes, endings))
    for _end in range(2):
        lines = [_reversed(line) for line in _with_last_tips_placed(lines, walls)]
    return lines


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


def _along(points: Float64Array) -> Float64Array:
    return np.concatenate([[0], np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()])


def _clear_of_ends(path: Path) -> Mask:
    """The points that lie outside the junctions and round caps at either end."""
    along = _along(path.points)
    first, last = np.maximum(path.radii[[0, -1]], np.median(path.radii)) + 1
    return np.asarray((along > first) & (along[-1] - along > last))


def _smoothed(path: Path, degree: Counter[int], coarseness: float) -> Float64Array:
    """Points about a pixel apart along `path`, without its staircase."""
    checkpoint()
    radius, along = float(np.median(path.radii)), _along(path.points)
    # Thinning bends towards corners in the last stretch before a tip.
    trim = min(radius + 1, along[-1] / 4)
    first, last = (trim * (degree[node] == 1) for node in (path.start, path.end))
    places = np.linspace(first, along[-1] - last, max(3, round(along[-1] - first - last) + 1))
    points = np.column_stack([np.interp(places, along, axis) for axis in path.points.T])
    sigma, is_ring = max(SMOOTHING * coarseness, radius), degree[path.start] == 2
    # A blur pulls bends inwards. Blurring what it took away, and adding that, puts them back.
    blurred = _blurred(points, sigma, is_ring)
    return blurred + _blurred(points - blurred, sigma, is_ring)


def _blurred(points: Float64Array, sigma: float, is_ring: bool) -> Float64Array:
    if is_ring:
        ring = ndi.gaussian_filter1d(points[:-1], sigma, axis=0, mode="wrap")
        return np.vstack([ring, ring[:1]])
    reach = int(4 * sigma + 0.5)
    # Turned about its end points, a line keeps them where they are.
    longer = np.pad(points, ((reach, reach), (0, 0)), "reflect", reflect_type="odd")
    return np.asarray(ndi.gaussian_filter1d(longer, sigma, axis=0)[reach:-reach])


def _tangents(path: Path, curve: Float64Array) -> Float64Array:
    """The direction of `curve` beside each point of `path`."""
    along = _along(path.points)
    nearest = np.rint(along / max(along[-1], 1e-9) * (len(curve) - 2)).astype(int)
    return np.asarray(np.diff(curve, axis=0)[nearest])


def _with_last_tips_placed(lines: list[Centreline], walls: Walls) -> list[Centreline]:
    """Carry each tip on to the centre of its round cap, or to the border that cuts it."""
    ends = np.array([line.points[-1] for line in lines])
    behind = [line.points[-min(len(line.points), round(line.diameter) + 3)] for line in lines]
    headings, diameters = unit_vectors(ends - behind), np.array([line.diameter for line in lines])
    reach, is_cut = walls.distances(ends, headings, 2 * diameters + 4)
    tips = ends + headings * np.maximum(reach - diameters / 2 * ~is_cut, 0)[:, None]
    return [
        replace(
            line,
            points=np.vstack([line.points, tip]),
            endings=(line.endings[0], "border" if cut else "tip"),
        )
        if line.endings[1] == "tip"
        else line
        for line, tip, cut in zip(lines, tips, is_cut, strict=True)
    ]


def _is_crossing(arms: Float64Array) -> bool:
    if arms.shape != (4, 2):
        return False
    around = unit_vectors(arms[np.argsort(np.arctan2(*arms.T))])
    return bool(((around[:2] * around[2:]).sum(axis=1) < STRAIGHT_ON).all())
