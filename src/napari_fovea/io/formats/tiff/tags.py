"""The calibration in ImageJ's description, a slide scanner's, or TIFF's own tags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tifffile import RESUNIT, TiffFile, TiffPage
from tifffile.tifffile import svs_description_metadata

from napari_fovea.core.image.units import LENGTHS, PIXEL, symbol
from napari_fovea.io.headers.channels import colour_of_table, window_of
from napari_fovea.io.headers.exif import ORIENTATION_TAG
from napari_fovea.io.headers.steps import AxisStep

MICRONS = {
    RESUNIT.INCH: 25_400,
    RESUNIT.CENTIMETER: 10_000,
    RESUNIT.MILLIMETER: 1000,
    RESUNIT.MICROMETER: 1,
}
FINEST_PRINT_DPI = 2400
USUAL_PRINT_DPI = (72, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)


@dataclass(frozen=True)
class Stated:
    """What a TIFF's metadata says, whichever kind it is."""

    steps: Mapping[str, AxisStep] = field(default_factory=dict)
    channel_names: Sequence[str] = ()
    channel_colours: Sequence[str] = ()
    window: tuple[float, ...] = ()
    orientation: int = 1
    note: object = None
    any_stack_is_depth: bool = False


def stated(tiff: TiffFile, page: TiffPage) -> Stated:
    if tiff.is_imagej:
        return _imagej(tiff.imagej_metadata, page)
    if page.is_svs and (size := svs_description_metadata(page.description).get("MPP")):
        return Stated(dict.fromkeys("YX", AxisStep(size, "µm")))
    microns, densities = MICRONS.get(page.resolutionunit), _densities(page)
    steps = _shape_alone(densities)
    if microns and min(densities.values()) * 25_400 / microns > FINEST_PRINT_DPI + 1:
        steps = {axis: AxisStep(microns / density, "µm") for axis, density in densities.items()}
    orientation = int(page.tags.valueof(ORIENTATION_TAG, 1))
    return Stated(steps, channel_colours=_tint(page), orientation=orientation)


def _shape_alone(densities: Mapping[str, float]) -> dict[str, AxisStep]:
    """Pixels of unknown size can still be oblong."""
    return (
        {"Y": AxisStep(round(densities["X"] / densities["Y"], 3))}
        if all(densities.values())
        else {}
    )


def _tint(page: TiffPage) -> list[str]:
    return [] if page.colormap is None else [colour_of_table(page.colormap)]


def _imagej(fields: Mapping[str, Any], page: TiffPage) -> Stated:
    densities = _densities(page)
    steps = _shape_alone(densities)
    unit = symbol(fields.get("unit"), LENGTHS)
    dpi = densities["X"] * {"in": 1, "cm": 2.54}.get(unit, 0)
    is_print = any(abs(dpi - usual) < 0.1 for usual in USUAL_PRINT_DPI)
    if fields.get("unit") and not is_print and min(densities.values()) > 0:
        sizes = {axis: 1 / density for axis, density in densities.items()}
        for axis, size in (sizes | {"Z": abs(float(fields.get("spacing", 0)))}).items():
            origin = -size * float(fields.get(f"{axis.lower()}origin", 0))
            steps[axis] = AxisStep(size, fields.get(f"{axis.lower()}unit", unit), origin)
    elif "spacing" in fields and not is_print:
        steps["Z"] = AxisStep(abs(float(fields["spacing"])), PIXEL)
    if "finterval" in fields:
        steps["T"] = AxisStep(float(fields["finterval"]), fields.get("tunit", "s"))
    # There is a label a plane. They name channels where each channel's are all the same.
    labels, count = fields.get("Labels", ()), int(fields.get("channels", 1))
    labels = list(map(str, labels)) if isinstance(labels, list) else []
    names = labels[:count] if labels == labels[:count] * (len(labels) // count) else []
    tables = np.reshape(fields.get("LUTs", ()), (-1, 3, 256))
    colours = list(map(colour_of_table, tables)) or _tint(page)
    window = window_of([fields.get("min"), fields.get("max")]) if count == 1 else ()
    # ImageJ calls the planes of every plain stack slices, those of a movie too.
    is_plain = not {"spacing", "frames", "channels"} & fields.keys()
    return Stated(steps, names, colours, window, any_stack_is_depth=is_plain)


def _densities(page: TiffPage) -> dict[str, float]:
    """Pixels a unit. 0 where the file gives none."""
    ratios = {axis: page.tags.valueof(f"{axis}Resolution", (1, 1)) for axis in "YX"}
    return {axis: ratio[0] / ratio[1] if ratio[1] else 0 for axis, ratio in ratios.items()}
