"""The measurements of one frame, in world units."""

from dataclasses import dataclass
from math import prod

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.vessels.measurement import centrelines
from napari_fovea.vessels.measurement.graph import polyline_length, trace
from napari_fovea.vessels.measurement.thinning import thin
from napari_fovea.vessels.measurement.walls import Walls

Row = dict[str, object]

WORKING_BYTES = 24
LARGEST_PINHOLE = 4
# Beyond this a segment is a loop, whose ratio would swamp every mean.
MOST_TORTUOUS = 10
# Box sides for the fractal dimension, as shares of the centrelines' extent.
BOX_SHARES = 0.5 ** np.arange(2, 7.5, 0.5)
SMALLEST_BOX = 2.0


@dataclass(frozen=True)
class FrameMeasures:
    """A row for each segment and junction, and one for the frame. Places are pixel indices."""

    segments: list[Row]
    centrelines: list[Float64Array]
    junctions: list[Row]
    junction_places: list[Float64Array]
    summary: Row


def require_room(shape: tuple[int, ...], to_world: Affine) -> None:
    require_memory(WORKING_BYTES * prod(_square_shape(shape, to_world)))


def measure_frame(mask: Mask, region: Mask, to_world: Affine) -> FrameMeasures:
    """Measure the part of `mask` within `region`."""
    mask = mask & region
    shape = _square_shape(mask.shape, to_world)
    steps = np.divide(mask.shape, shape)
    to_pixels = Affine.of(np.diag(steps), (steps - 1) / 2)
    walls = Walls(_repeated(_without_pinholes(mask), shape), _repeated(region, shape))
    with stage(0, 0.4):
        skeleton = thin(walls.mask)
    with stage(0.4, 0.7):
        paths = trace(skeleton, 1 / steps.min())
    with stage(0.7, 1):
        lines = centrelines.centrelines(paths, walls, 1 / steps.min())
    junctions = centrelines.junctions(lines)
    numbers = {junction.node: number for number, junction in enumerate(junctions, 1)}
    square_to_world, axes = to_world @ to_pixels, "zyx"[-mask.ndim :]
    segments = [
        {"segment": number, **_segment_row(line, square_to_world, numbers, axes)}
        for number, line in enumerate(lines, 1)
    ]
    junction_rows: list[Row] = [
        {
            "junction": numbers[junction.node],
            "kind": "crossing" if junction.is_crossing else "branching",
            "arms": junction.arms,
            **dict(zip(axes, square_to_world.map_points(junction.place), strict=True)),
        }
        for junction in junctions
    ]
    return FrameMeasures(
        segments,
        [to_pixels.map_points(line.points) for line in lines],
        junction_rows,
        [to_pixels.map_points(junction.place) for junction in junctions],
        _summary(mask, region, to_world, segments, lines, junctions),
    )


def fractal_dimension(points: Float64Array) -> float | None:
    """The box-counting dimension of curves given as points about a pixel apart."""
    extent = np.ptp(points, axis=0).max() + 1e-6
    sides = extent * BOX_SHARES[extent * BOX_SHARES >= SMALLEST_BOX]
    if len(sides) < 3:
        return None
    counts = []
    for side in sides:
        boxes = ((points - points.min(axis=0)) // side).astype(int).T
        counts.append(len(np.unique(np.ravel_multi_index(boxes, boxes.max(axis=1) + 1))))
    return float(-np.polyfit(np.log(sides), np.log(counts), 1)[0])


def _square_shape(shape: tuple[int, ...], to_world: Affine) -> tuple[int, ...]:
    spacing = np.linalg.norm(to_world.linear, axis=0)
    return tuple(round(length) for length in np.multiply(shape, spacing / spacing.min()))


def _repeated(mask: Mask, shape: tuple[int, ...]) -> Mask:
    """`mask` on a finer grid. Repeating pixels, unlike interpolating, keeps what touches."""
    for axis, (old, new) in enumerate(zip(mask.shape, shape, strict=True)):
        if new != old:
            mask = mask.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return np.ascontiguousarray(mask)


def _without_pinholes(mask: Mask) -> Mask:
    """Thinning would draw a ring around each pinhole, and in 3D a shell around any cavity."""
    gaps, _ = ndi.label(np.pad(~mask, 1, constant_values=True))
    is_filled = np.bincount(gaps.ravel()) <= (LARGEST_PINHOLE if mask.ndim == 2 else np.inf)
    is_filled[:2] = True, False  # The vessels, and the gap that surrounds the image.
    return np.asarray(is_filled[gaps[(slice(1, -1),) * mask.ndim]])


def _segment_row(
    line: centrelines.Centreline, to_world: Affine, junction_numbers: dict[int, int], axes: str
) -> Row:
    points = to_world.map_points(line.points)
    length, chord = polyline_length(points), polyline_length(points[[0, -1]])
    row: Row = {
        "length": length,
        "diameter": line.diameter * to_world.scale,
        "tortuosity": max(length / chord, 1.0) if length < MOST_TORTUOUS * chord else np.nan,
    }
    for end, node, ending, point in zip(
        ("start", "end"), line.nodes, line.endings, points[[0, -1]], strict=True
    ):
        row |= {end: ending, f"{end}_junction": junction_numbers.get(node)}
        row |= {f"{end}_{axis}": place for axis, place in zip(axes, point, strict=True)}
    return row


def _summary(
    mask: Mask,
    region: Mask,
    to_world: Affine,
    segments: list[Row],
    lines: list[centrelines.Centreline],
    junctions: list[centrelines.Junction],
) -> Row:
    lengths, diameters, tortuosities = (
        np.array([row[column] for row in segments], float)
        for column in ("length", "diameter", "tortuosity")
    )
    size, seen = "area" if mask.ndim == 2 else "volume", int(np.count_nonzero(region))
    used = seen * abs(float(np.linalg.det(to_world.linear)))
    endings = [ending for line in lines for ending in line.endings]
    crossings = sum(junction.is_crossing for junction in junctions)
    points = [line.points for line in lines]
    return {
        f"{size}_used": used,
        f"{size}_fraction": int(np.count_nonzero(mask)) / seen if seen else None,
        "total_length": float(lengths.sum()),
        "length_density": float(lengths.sum()) / used if seen else None,
        "mean_diameter": _weighted_mean(diameters, lengths),
        "tortuosity": _weighted_mean(tortuosities, lengths),
        "fractal_dimension": fractal_dimension(np.concatenate(points)) if points else None,
        "segments": len(lines),
        "junctions": len(junctions),
        "branchings": len(junctions) - crossings,
        **({"crossings": crossings} if mask.ndim == 2 else {}),
        "end_points": endings.count("tip"),
        "border_ends": endings.count("border"),
    }


def _weighted_mean(values: Float64Array, weights: Float64Array) -> float | None:
    known = np.isfinite(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else None
