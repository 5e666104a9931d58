"""The units of length and time, however they are spelt.

"pixel" is no length. Against a physical unit its numbers are taken as they stand, which is also
how napari draws such layers.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from napari_fovea.core.errors import InputError

PIXEL = "pixel"
PIXEL_SPELLINGS = ("pixel", "pixels", "px", "voxel", "voxels", "frame", "frames")


class Unit(NamedTuple):
    """`size` is in metres or seconds. The first of the `names` is the one in OME-Zarr."""

    size: float
    names: tuple[str, ...]


# By napari's symbol.
LENGTHS = {
    "pm": Unit(1e-12, ("picometer",)),
    "Å": Unit(1e-10, ("angstrom", "å", "ångström")),
    "nm": Unit(1e-9, ("nanometer",)),
    "µm": Unit(1e-6, ("micrometer", "um", "μm", "micron", "\\u00b5m", "µ")),
    "mm": Unit(1e-3, ("millimeter",)),
    "cm": Unit(1e-2, ("centimeter",)),
    "dm": Unit(0.1, ("decimeter",)),
    "m": Unit(1.0, ("meter",)),
    "km": Unit(1e3, ("kilometer",)),
    "in": Unit(0.0254, ("inch", "inches")),
    "ft": Unit(0.3048, ("foot", "feet")),
}
TIMES = {
    "ps": Unit(1e-12, ("picosecond",)),
    "ns": Unit(1e-9, ("nanosecond",)),
    "µs": Unit(1e-6, ("microsecond", "us", "μs", "usec")),
    "ms": Unit(1e-3, ("millisecond", "msec")),
    "s": Unit(1.0, ("second", "sec")),
    "min": Unit(60.0, ("minute",)),
    "h": Unit(3600.0, ("hour", "hr")),
    "d": Unit(86400.0, ("day",)),
}
UNITS = LENGTHS | TIMES


def symbol(spelling: object, known: Mapping[str, Unit] = UNITS) -> str:
    """The symbol among the `known` units, or "pixel" if it is none of them."""
    word = str(spelling).strip().lower().replace("metre", "meter")
    for short, (_, names) in known.items():
        if word in (short.lower(), *names) or word.removesuffix("s") in names:
            return short
    return PIXEL


def parse_length(spelling: str) -> str:
    """The symbol of a unit of length that the user typed, or "pixel"."""
    short = symbol(spelling, LENGTHS)
    if short == PIXEL and spelling.strip().lower() not in PIXEL_SPELLINGS:
        raise InputError(f"'{spelling}' is not a unit of length: use nm, um, mm or pixel.")
    return short


@cache
def checked_unit(spelling: str) -> str:
    """A unit of length or time as it was spelt, or "pixel" for any spelling of that."""
    if str(spelling).strip().lower() in PIXEL_SPELLINGS:
        return PIXEL
    if symbol(spelling) == PIXEL:
        raise InputError(
            f"'{spelling}' is not a unit of length or time: use nm, um, mm, s or pixel."
        )
    return spelling


def units_along(axis: str) -> Mapping[str, Unit]:
    return TIMES if axis == "T" else LENGTHS if axis in "ZYX" else {}


@cache
def conversion(source: str, target: str) -> float:
    """How many of the unit `target` one `source` is."""
    old, new = symbol(source), symbol(target)
    if PIXEL in (old, new):
        return 1.0
    if (old in LENGTHS) != (new in LENGTHS):
        raise InputError(
            f"The units '{source}' and '{target}' do not convert into each other: "
            "give both images a length unit such as um or mm."
        )
    # Rounding keeps 1000 nm at exactly 1 um.
    return float(f"{UNITS[old].size / UNITS[new].size:.14g}")
