"""The calibration in ImageJ's description, a slide scanner's, or TIFF's own tags."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tifffile import RESUNIT, TiffFile, TiffPage
from tifffile.tifffile import svs_description_metadata

from napari_fovea.core.image.units import LENGTHS, PIXEL, symbol
from napari_fovea.io.steps import Step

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

    steps: Mapping[str, Step] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    note: object = None
    any_stack_is_depth: bool = False


def stated(tiff: TiffFile, page: TiffPage) -> Stated:
    if tiff.is_imagej:
        return _imagej(tiff.imagej_metadata, page)
    if page.is_svs and (size := svs_description_metadata(page.description).get("MPP")):
        return Stated(dict.fromkeys("YX", Step(size, "µm")))
    microns, densities = MICRONS.get(page.resolutionunit), _densities(page)
    if not microns or min(densities.values()) * 25_400 / microns <= FINEST_PRINT_DPI + 1:
        return Stated()
    return Stated({axis: Step(microns / density, "µm") for axis, density in densities.items()})


def _imagej(fields: Mapping[str, Any], page: TiffPage) -> Stated:
    densities, steps = _densities(page), {}
    unit = symbol(fields.get("unit"), LENGTHS)
    dpi = densities["X"] * {"in": 1, "cm": 2.54}.get(unit, 0)
    is_print = any(abs(dpi - usual) < 0.1 for usual in USUAL_PRINT_DPI)
    if fields.get("unit") and not is_print and min(densities.values()) > 0:
        sizes = {axis: 1 / density for axis, density in densities.items()}
        for axis, size in (sizes | {"Z": abs(float(fields.get("spacing", 1)))}).items():
            origin = -size * float(fields.get(f"{axis.lower()}origin", 0))
            steps[axis] = Step(size, fields.get(f"{axis.lower()}unit", unit), origin)
    elif "spacing" in fields and not is_print:
        steps["Z"] = Step(abs(float(fields["spacing"])), PIXEL)
    if "finterval" in fields:
        steps["T"] = Step(float(fields["finterval"]), fields.get("tunit", "s"))
    # There is a label a plane. They name channels where the planes are nothing else.
    labels = fields.get("Labels", ())
    names = tuple(map(str, labels)) if isinstance(labels, list) else ()
    # ImageJ calls the planes of every plain stack slices, those of a movie too.
    is_plain = not {"spacing", "frames", "channels"} & fields.keys()
    return Stated(steps, names, any_stack_is_depth=is_plain)


def _densities(page: TiffPage) -> dict[str, float]:
    """Pixels a unit. 0 where the file gives none."""
    ratios = {axis: page.tags.valueof(f"{axis}Resolution", (1, 1)) for axis in "YX"}
    return {axis: ratio[0] / ratio[1] if ratio[1] else 0 for axis, ratio in ratios.items()}
