"""What the XML of an OME-TIFF states."""

from dataclasses import replace
from math import nan
from pathlib import Path
from xml.etree.ElementTree import Element

from napari_fovea.core.image.units import LENGTHS, PIXEL, conversion, symbol
from napari_fovea.io.formats.tiff.tags import Stated
from napari_fovea.io.headers import embedded_metadata
from napari_fovea.io.headers.channels import hex_colour
from napari_fovea.io.headers.steps import AxisStep, measured_step

SIZE_FIELDS = {"T": "TimeIncrement", **{axis: f"PhysicalSize{axis}" for axis in "ZYX"}}
RECORD_FIELDS = {"T": "DeltaT", **{axis: f"Position{axis}" for axis in "ZYX"}}


def stated(path: Path, image: Element) -> Stated:
    (pixels,) = image.findall("{*}Pixels")
    channels = pixels.findall("{*}Channel")
    numbers = (int(channel.get("Color", -1)) % 2**32 for channel in channels)
    return Stated(
        {axis: _step(path, pixels, axis) for axis in SIZE_FIELDS},
        [channel.get("Name") or channel.get("Fluor", "") for channel in channels],
        [hex_colour(number.to_bytes(4)) for number in numbers],
        note=embedded_metadata.from_text(image.findtext("{*}Description")),
    )


def _step(path: Path, pixels: Element, axis: str) -> AxisStep:
    size_field, record_field = SIZE_FIELDS[axis], RECORD_FIELDS[axis]
    size = float(pixels.get(size_field, 0))
    unit = symbol(pixels.get(f"{size_field}Unit", "s" if axis == "T" else "µm"))
    planes = _planes_along(pixels, axis)
    records = [float(plane.get(record_field, nan)) for plane in planes]
    # A position with no unit is in the stage's own.
    units = [plane.get(f"{record_field}Unit", "s" if axis == "T" else "") for plane in planes]
    if not planes or (axis != "T" and symbol(units[0], LENGTHS) == PIXEL):
        descends = axis == "Z" and len(records) > 1 and records[-1] < records[0]
        return AxisStep(-size if descends else size, unit)
    unit = unit if size else symbol(units[0])
    records = [value * conversion(own, unit) for value, own in zip(records, units, strict=True)]
    step = AxisStep(size, unit)
    if axis != "T" and record_field in planes[0].attrib:
        step = replace(step, origin=records[0])
    if axis in "YX" or len(planes) != int(pixels.get(f"Size{axis}", 1)):
        return step
    return measured_step(path, axis, records, unit, step)


def _planes_along(pixels: Element, axis: str) -> list[Element]:
    """Those that come first along the other axes, in order. None without the very first."""
    planes = {
        int(plane.get(f"The{axis}", 0)): plane
        for plane in pixels.iterfind("{*}Plane")
        if not any(int(plane.get(f"The{other}", 0)) for other in "TCZ" if other != axis)
    }
    return [planes[index] for index in sorted(planes)] if 0 in planes else []
