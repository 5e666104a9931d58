"""The cells of an eye's row, and the table of its segments. A missing figure is None."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.retina.labels import ARTERY, KINDS, VEIN
from napari_fovea.vessels.retina.measurement.calibres import BRANCHING_COEFFICIENTS, knudtson
from napari_fovea.vessels.retina.measurement.morphology import MEASURES, morphology
from napari_fovea.vessels.retina.measurement.segments import Eye, RetinalSegment, Tree
from napari_fovea.vessels.retina.measurement.zones import ZONES, OpticDisc, values_at
from napari_fovea.vessels.retina.trees import Tracing

Cells = dict[str, Any]

# What studies take the disc's diameter to be when they have no pixel size.
NOMINAL_DISC_UM = 1800
CALIBRES = {ARTERY: ("crae", "arteries_used"), VEIN: ("crve", "veins_used")}
SEGMENT_COLUMNS = "vessel,width,width_dd,width_from,length,tortuosity,from_disc_dd,y,x,unit"


def landmark_cells(disc: OpticDisc | None, fovea: Float64Array | None) -> Cells:
    """The fovea lies to the temple's side of the disc: on the left, in a right eye's photograph."""
    cells: Cells = dict.fromkeys(["eye", "disc_diameter", "disc_to_fovea", "disc_to_fovea_dd"])
    if disc and fovea is not None:
        down, across = fovea - disc.centre
        cells["eye"] = None if abs(across) < abs(down) else "right" if across < 0 else "left"
    if disc and not disc.is_cut:
        cells["disc_diameter"] = disc.diameter
        if fovea is not None:
            distance = float(disc.distance(fovea))
            cells |= {"disc_to_fovea": distance * disc.diameter, "disc_to_fovea_dd": distance}
    for name, place in (("disc", disc and not disc.is_cut and disc.centre), ("fovea", fovea)):
        y, x = place.tolist() if isinstance(place, np.ndarray) else (None, None)
        cells |= {f"{name}_y": y, f"{name}_x": x}
    return cells


def calibre_cells(trunks: Mapping[int, Sequence[RetinalSegment]], disc: OpticDisc | None) -> Cells:
    names = [f"{name}{scale}" for scale in ("_dd", "_nominal_um") for name in ("crae", "crve")]
    cells: Cells = dict.fromkeys(["crae", "crve", "avr", *names, "arteries_used", "veins_used"])
    for kind, (name, count) in CALIBRES.items():
        if disc and kind in trunks:
            cells[count] = len(trunks[kind])
        if disc and cells[count]:
            calibre = knudtson([each.width for each in trunks[kind]], BRANCHING_COEFFICIENTS[kind])
            cells |= {name: calibre, f"{name}_dd": calibre / disc.diameter}
            cells[f"{name}_nominal_um"] = NOMINAL_DISC_UM * calibre / disc.diameter
    if cells["crae"] and cells["crve"]:
        cells["avr"] = cells["crae"] / cells["crve"]
    return cells


def zone_cells(
    eye: Eye, trees: Mapping[int, Tree], disc: OpticDisc | None, tracing: Tracing
) -> Cells:
    """How much of each zone is in the picture, and the measures of each class there."""
    cells: Cells = dict.fromkeys(f"{zone}_seen" for zone in ZONES)
    for zone in (*ZONES, "field"):
        cells |= dict.fromkeys(
            f"{kind}_{name}_{zone}" for name in MEASURES for kind in KINDS.values()
        )
    regions = {"field": (_everywhere, eye.labels[eye.field])}
    for zone, ring in ZONES.items() if disc else ():
        assert disc is not None
        places = eye.to_world.inverse().map_points(disc.spread_over(ring))
        is_seen = values_at(eye.field, places)
        cells[f"{zone}_seen"] = float(is_seen.mean())
        regions[zone] = partial(disc.within, ring), values_at(eye.labels, places[is_seen])
    step = (eye.to_world @ tracing.to_pixels).scale
    for zone, (within, labels) in regions.items():
        for kind, tree in trees.items() if labels.size else ():
            density = np.count_nonzero(labels & kind) / labels.size
            measures = {"density": float(density), **morphology(tree, within, disc, step)}
            cells |= {f"{KINDS[kind]}_{name}_{zone}": value for name, value in measures.items()}
    return cells


def segment_table(
    segments: Mapping[int, Sequence[RetinalSegment]], disc: OpticDisc | None, unit: str
) -> pd.DataFrame:
    """`y`, `x` and `from_disc_dd` are those of a segment's middle."""
    rows = []
    for kind, found in segments.items():
        for each in found:
            middle, width = each.points[len(each.points) // 2], each.width
            source = "photograph" if each.is_from_photograph else "mask"
            widths = width, width / disc.diameter if disc else np.nan
            distance = float(disc.distance(middle)) if disc else np.nan
            shape = each.length, each.tortuosity, distance
            source = source if np.isfinite(width) else ""
            rows.append((KINDS[kind], *widths, source, *shape, *middle, unit))
    return pd.DataFrame(rows, columns=SEGMENT_COLUMNS.split(","))


def _everywhere(points: Float64Array) -> Mask:
    return np.ones(len(points), bool)
