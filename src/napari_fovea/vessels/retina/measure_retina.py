"""`measure_retina`: calibres and the shape of the arterial and venous trees, as one row an eye."""

from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image, ImageLike
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.image.units import LENGTHS, conversion, symbol
from napari_fovea.core.numerics.transforms import Affine, pixel_to_world
from napari_fovea.core.parameters import Display, operation
from napari_fovea.core.report import IMAGES, Report, flagged
from napari_fovea.vessels.retina import grades
from napari_fovea.vessels.retina.labels import KINDS, NOTICE
from napari_fovea.vessels.retina.measurement import calibres, tables
from napari_fovea.vessels.retina.measurement.drawing import RetinaDrawing
from napari_fovea.vessels.retina.measurement.segments import Eye, trace_tree
from napari_fovea.vessels.retina.measurement.zones import OpticDisc, largest_part
from napari_fovea.vessels.retina.phantom import drawn_retina
from napari_fovea.vessels.retina.photograph import (
    classes_of,
    green_of,
    one_eye,
    plane_of,
    samples_of,
)
from napari_fovea.vessels.retina.trees import Tracing

# Vessels are traced at up to this many pixels a disc diameter, whatever the camera.
TRACED_DISC = 128
# With no disc, the picture is taken to be so many disc diameters wide.
USUAL_FIELD = 8
FEWEST_VESSELS, LEAST_ZONE_SEEN, SMALLEST_DISC_PIXELS = 4, 0.7, 50
PLAUSIBLE_DISC_UM = 900, 3200
PLAUSIBLE_DISC_DIAMETERS = {"crve_dd": (0.07, 0.19), "disc_to_fovea_dd": (1.7, 4.0)}

EMPTY = "the mask has no arteries or no veins"
NO_DISC = "no optic disc is seen, so there are no zones or calibres: paint it if it is there"
CUT_DISC = "badly framed: the border cuts the optic disc, so there are no zones or calibres"
OFF_CENTRE = "badly framed: only {:.0%} of zone B is in the picture"
FEW = "fewer than four arteries or veins cross zone B, so the calibres are unsure"
COARSE = "the disc is only {:.0f} pixels wide, too few for reliable widths"
ODD_DISC = "the disc is out of proportion to the veins or the fovea: check its outline"
ODD_SIZE = "the disc measures {:,.0f} µm, where about 1,800 is usual: check the pixel size"


@dataclass(frozen=True)
class RetinaMeasurements:
    """What `measure_retina` returns.

    `summary` is the eye's row, with None where there is no figure. `segments` has a row for each
    stretch of vessel between forks, and `trunks` one for each vessel in CRAE or CRVE. `drawing`
    has the zones and those vessels as lines.
    """

    TABLES = (IMAGES, "trunks", "segments")

    summary: dict[str, Any]
    segments: pd.DataFrame
    trunks: pd.DataFrame
    drawing: RetinaDrawing = field(repr=False)

    def report(self) -> Report:
        row, unit = self.summary, self.summary["unit"].replace("pixel", "pixels")
        sentences = [f"{row['eye'].capitalize()} eye."] if row["eye"] else []
        if row["avr"] is not None:
            sentences.append(
                f"CRAE {row['crae']:.4g} and CRVE {row['crve']:.4g} {unit}, AVR {row['avr']:.3f}, "
                f"from {row['arteries_used']} arteries and {row['veins_used']} veins in the "
                f"{row['widths_from']}."
            )
        if row["artery_density_field"] is None:
            sentences.append("Nothing was measured.")
        return Report(
            "\n".join(filter(None, [" ".join(sentences), NOTICE])),
            tables={IMAGES: pd.DataFrame([row]), "trunks": self.trunks, "segments": self.segments},
            warning=flagged([row["flag"]] if row["flag"] else [], 1),
            picture=self.drawing.picture,
        )


@operation
def measure_retina(
    mask: ImageLike,
    disc: ImageLike,
    *,
    fovea_mask: ImageLike | None = None,
    photograph: ImageLike | None = None,
    measure_flagged: Annotated[
        bool, Display(advanced=True, label="Measure even if ungradable")
    ] = False,
) -> RetinaMeasurements:
    """Measure CRAE, CRVE, AVR and the shape of the arteries and the veins, for research.

    Parameters
    ----------
    mask
        1 on arteries, 2 on veins and 3 where they cross, or a tracing in red, blue and green.
        One from Segment Retina carries its field of view and the photograph's grade.
    disc
        Not zero on the optic disc. If it is empty, there are no zones and no calibres.
    fovea_mask
        A spot on the fovea, which gives the eye's side and the distance to the disc.
    photograph
        With it, widths are measured on the photograph itself, and without it on the mask.
    measure_flagged
        Also measure a photograph that is too hazy, dark or blurred. It keeps its flag.

    Returns
    -------
    RetinaMeasurements
        Lengths are in the mask's unit, or the photograph's. With no pixel size, that is pixels.
    """
    source = one_eye(mask, "mask")
    picture = None if photograph is None else _beside(source, photograph, "photograph")
    sized = picture if picture and not source.grid.is_calibrated else source
    if axis := sized.grid.unsized("YX"):
        raise InputError(f"'{sized.name}' has no pixel size along {axis}: give both, or neither.")
    grid = sized.grid if sized.grid.is_calibrated else source.grid
    unit, to_world = grid.length_unit, pixel_to_world(grid, "YX", grid.length_unit)
    labels, seen = classes_of(source)
    green = None if picture is None else green_of(samples_of(picture))
    eye = Eye(labels, seen, green, to_world)
    outlined = OpticDisc.of(_marked(source, disc, "disc"), seen, to_world)
    centred = None if outlined is None or outlined.is_cut else outlined
    fovea = None
    if fovea_mask is not None and (spot := largest_part(_marked(source, fovea_mask, "fovea"))).size:
        fovea = to_world.map_points(spot.mean(axis=0))

    extent = float(np.max(labels.shape * to_world.steps))
    side = (centred.diameter if centred else extent / USUAL_FIELD) / TRACED_DISC
    tracing = Tracing.of(labels.shape, to_world.steps, side)
    reasons = grades.reasons_of(source.flags.values())
    grade = grades.grade_of(reasons)
    is_measured = measure_flagged or grade != "ungradable"
    kinds = list(KINDS) if is_measured else []
    trees = dict(
        zip(kinds, staged_map(partial(trace_tree, eye, tracing=tracing), kinds), strict=True)
    )
    trunks = {
        kind: calibres.widest_trunks(tree.vessels(), centred) if centred else []
        for kind, tree in trees.items()
    }
    row = tables.calibre_cells(trunks, centred) | tables.landmark_cells(outlined, fovea)
    row |= tables.zone_cells(eye, trees, centred, tracing)
    if grades.NO_RETINA not in reasons:
        reasons += _doubts(row, outlined, to_world, unit)
        reasons += [EMPTY] * (not all(tree.segments for tree in trees.values()))
    head = {
        "grade": "doubtful" if reasons and grade == "good" else grade,
        "flag": grades.SEPARATOR.join(reasons),
        "unit": unit,
        "widths_from": "mask" if green is None else "photograph",
    }
    return RetinaMeasurements(
        head | row,
        tables.segment_table({kind: tree.segments for kind, tree in trees.items()}, centred, unit),
        tables.segment_table(trunks, centred, unit),
        RetinaDrawing.of(eye, centred, fovea, trunks),
    )


def _doubts(row: dict[str, Any], disc: OpticDisc | None, to_world: Affine, unit: str) -> list[str]:
    if disc is None or disc.is_cut:
        return [NO_DISC if disc is None else CUT_DISC]
    pixels, size = disc.diameter / to_world.steps.max(), disc.diameter * conversion(unit, "µm")
    low, high = PLAUSIBLE_DISC_UM
    used = [row[name] for name in ("arteries_used", "veins_used") if row[name] is not None]
    doubts = {
        OFF_CENTRE.format(row["zone_b_seen"]): row["zone_b_seen"] < LEAST_ZONE_SEEN,
        FEW: min(used, default=FEWEST_VESSELS) < FEWEST_VESSELS,
        COARSE.format(pixels): pixels < SMALLEST_DISC_PIXELS,
        ODD_DISC: any(
            row[name] and not least < row[name] < most
            for name, (least, most) in PLAUSIBLE_DISC_DIAMETERS.items()
        ),
        ODD_SIZE.format(size): symbol(unit) in LENGTHS and not low < size < high,
    }
    return [doubt for doubt, holds in doubts.items() if holds]


def _beside(mask: Image, value: ImageLike, role: str) -> Image:
    image = one_eye(value, role)
    own, other = (" x ".join(map(str, each.grid.sizes("YX"))) for each in (mask, image))
    if own != other:
        raise InputError(
            f"'{image.name}' has {other} pixels and '{mask.name}' has {own}: "
            f"choose the {role} that belongs to this mask."
        )
    return image


def _marked(mask: Image, value: ImageLike, role: str) -> Mask:
    marked = np.asarray(plane_of(image := _beside(mask, value, role)) > 0)
    if np.count_nonzero(marked) > marked.size / 2:
        raise InputError(f"'{image.name}' is mostly not zero, so it is no mask of the {role}.")
    return marked


def example() -> dict[str, Any]:
    drawn = drawn_retina(384)
    return {"mask": Image(drawn.mask), "disc": Image(drawn.disc)}
