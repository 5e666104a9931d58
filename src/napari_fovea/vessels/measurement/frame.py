"""The measurements of one frame, in world units."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import dist, pi

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.image.units import PIXEL, conversion
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.vessels.measurement import tissue
from napari_fovea.vessels.measurement.centrelines import Centreline, TracedVessels, trace_vessels
from napari_fovea.vessels.measurement.graph import polyline_length
from napari_fovea.vessels.measurement.holes import without_pinholes

Row = dict[str, object]

WORKING_BYTES = 24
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
    deleted: int
    foveal_outline: Float64Array | None


def measure_frame(
    mask: Mask,
    region: Mask,
    to_world: Affine,
    unit: str = PIXEL,
    shortest_branch: float = 0.0,
    deleted: Iterable[Float64Array] = (),
    foveal_zone: bool = False,
) -> FrameMeasures:
    """Measure the part of `mask` within `region`, less the segments at the `deleted` pixels."""
    finest = float(to_world.steps.min())
    spacing, axes = to_world.steps / finest, "zyx"[-mask.ndim :]
    with stage(0, 0.8):
        points = [point * spacing for point in deleted]
        traced = trace_vessels(mask, region, spacing, shortest_branch / finest, points)
    traced_to_world = to_world @ Affine.of(np.diag(1 / spacing))
    numbers = {junction.node: number for number, junction in enumerate(traced.junctions, 1)}
    segments = [
        {"segment": number, **_segment_row(line, traced_to_world, finest, numbers, axes)}
        for number, line in enumerate(traced.lines, 1)
    ]
    junctions: list[Row] = [
        {
            "junction": numbers[junction.node],
            "kind": "crossing" if junction.is_crossing else "branching",
            "arms": junction.arms,
            **dict(zip(axes, traced_to_world.map_points(junction.place).tolist(), strict=True)),
        }
        for junction in traced.junctions
    ]
    with stage(0.8, 1):
        summary = _vessel_summary(traced, region, to_world, unit, segments)
        summary |= _tissue_summary(traced.mask, region, to_world)
        zone = tissue.foveal_zone(traced.mask, region, spacing) if foveal_zone else None
    return FrameMeasures(
        segments,
        [line.points / spacing for line in traced.lines],
        junctions,
        [junction.place / spacing for junction in traced.junctions],
        summary | (_foveal_summary(zone, to_world) if foveal_zone else {}),
        traced.deleted,
        zone.outline if zone else None,
    )


def fractal_dimension(points: Float64Array) -> float | None:
    """The box-counting dimension of curves given as points about a pixel apart."""
    extent, points = np.ptp(points, axis=0).max() + 1e-6, (points - points.min(axis=0)).T.copy()
    sides = extent * BOX_SHARES[extent * BOX_SHARES >= SMALLEST_BOX]
    if len(sides) < 3:
        return None
    counts = []
    for side in sides:
        boxes = (points / side).astype(int)
        is_filled = np.zeros(boxes.max(axis=1) + 1, bool)
        is_filled[*boxes] = True
        counts.append(np.count_nonzero(is_filled))
    return float(-np.polyfit(np.log(sides), np.log(counts), 1)[0])


def _segment_row(
    line: Centreline, to_world: Affine, pixel: float, junction_numbers: dict[int, int], axes: str
) -> Row:
    points = to_world.map_points(line.points)
    ends, diameter = (points[0].tolist(), points[-1].tolist()), line.diameter * pixel
    length, chord = polyline_length(points), dist(*ends)
    row: Row = {
        "length": length,
        "diameter": diameter,
        "tortuosity": max(length / chord, 1.0) if length < MOST_TORTUOUS * chord else np.nan,
        "surface_area": pi * diameter * length,
    }
    for end, node, ending, point in zip(
        ("start", "end"), line.nodes, line.endings, ends, strict=True
    ):
        row |= {end: ending, f"{end}_junction": junction_numbers.get(node)}
        row |= {f"{end}_{axis}": place for axis, place in zip(axes, point, strict=True)}
    return row


def _vessel_summary(
    traced: TracedVessels, region: Mask, to_world: Affine, unit: str, segments: list[Row]
) -> Row:
    lengths, diameters, tortuosities, surfaces = (
        np.array([row[column] for row in segments], float)
        for column in ("length", "diameter", "tortuosity", "surface_area")
    )
    ndim, seen, length = region.ndim, int(np.count_nonzero(region)), float(lengths.sum())
    size, used = "area" if ndim == 2 else "volume", seen * to_world.scale**ndim
    endings = [ending for line in traced.lines for ending in line.endings]
    junctions, crossings = len(traced.junctions), sum(at.is_crossing for at in traced.junctions)
    points, millimetres = [line.points for line in traced.lines], conversion(unit, "mm")
    amounts = {"length_mm": length * millimetres, "segments": len(points), "junctions": junctions}
    return {
        f"{size}_used": used,
        f"{size}_fraction": int(np.count_nonzero(traced.mask)) / seen if seen else None,
        "total_length": length,
        "length_density": length / used if seen else None,
        "mean_diameter": _weighted_mean(diameters, lengths),
        "tortuosity": _weighted_mean(tortuosities, lengths),
        "surface_area": float(surfaces.sum()),
        "fractal_dimension": fractal_dimension(np.concatenate(points)) if points else None,
        "segments": len(points),
        "junctions": junctions,
        "branchings": junctions - crossings,
        **({"crossings": crossings} if ndim == 2 else {}),
        "end_points": endings.count("tip"),
        "border_ends": endings.count("border"),
        **{
            f"{name}_per_mm{ndim}": amount / (used * millimetres**ndim)
            if seen and unit != PIXEL
            else None
            for name, amount in amounts.items()
        },
    }


def _tissue_summary(mask: Mask, region: Mask, to_world: Affine) -> Row:
    mean, greatest = tissue.tissue_distances(mask, region, to_world.steps)
    summary: Row = {
        "lacunarity": tissue.lacunarity(mask, region, to_world.steps),
        "mean_tissue_distance": mean,
        "max_tissue_distance": greatest,
    }
    if mask.ndim == 2:
        areas = tissue.avascular_areas(without_pinholes(mask), region) * to_world.scale**2
        summary["avascular_areas"] = len(areas)
        summary["mean_avascular_area"] = float(areas.mean()) if len(areas) else None
        summary["max_avascular_area"] = float(areas.max()) if len(areas) else None
    return summary


def _foveal_summary(zone: tissue.FovealZone | None, to_world: Affine) -> Row:
    names = "faz_area", "faz_perimeter", "faz_circularity"
    if zone is None:
        return dict.fromkeys(names)
    area = zone.pixels * to_world.scale**2
    perimeter = polyline_length(to_world.map_points(zone.outline))
    return dict(zip(names, (area, perimeter, min(4 * pi * area / perimeter**2, 1.0)), strict=True))


def _weighted_mean(values: Float64Array, weights: Float64Array) -> float | None:
    known = np.isfinite(values) & (weights > 0)
    return float(np.average(values[known], weights=weights[known])) if known.any() else None
