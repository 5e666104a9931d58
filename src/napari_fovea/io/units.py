"""Units as files spell them, and the grid that a file's sizes and origin give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from napari_fovea.core.image.grid import PIXEL, Grid

# napari's symbol, then the name in OME-Zarr, then other spellings.
LENGTHS = {
    "pm": ("picometer",),
    "Å": ("angstrom", "å"),
    "nm": ("nanometer",),
    "µm": ("micrometer", "um", "μm", "micron", "\\u00b5m"),
    "mm": ("millimeter",),
    "cm": ("centimeter",),
    "m": ("meter",),
    "in": ("inch", "inches"),
}
TIMES = {
    "ns": ("nanosecond",),
    "µs": ("microsecond", "us", "μs", "usec"),
    "ms": ("millisecond", "msec"),
    "s": ("second", "sec"),
    "min": ("minute",),
    "h": ("hour", "hr"),
    "d": ("day",),
}


@dataclass(frozen=True)
class Step:
    """The calibration of one axis."""

    size: float = 1.0
    unit: str = PIXEL
    origin: float = 0.0


def symbol(spelling: object, known: Mapping[str, tuple[str, ...]]) -> str:
    """The symbol among the `known` units, or "pixel" if it is none of them."""
    word = str(spelling).strip().lower().replace("metre", "meter")
    for short, names in known.items():
        if word in (short.lower(), *names) or word.removesuffix("s") in names:
            return short
    return PIXEL


def units_along(axis: str) -> Mapping[str, tuple[str, ...]]:
    return TIMES if axis == "T" else LENGTHS if axis in "ZYX" else {}


def upright_grid(shape: tuple[int, ...], axes: str, steps: Mapping[str, Step]) -> Grid:
    """The grid with these `steps`, whose units may have any spelling.

    An axis with no usable size is in pixels.
    """
    affine, units = np.eye(len(axes) + 1), []
    for place, axis in enumerate(axes):
        step = steps.get(axis, Step())
        if axis in "CS" or step.size == 0 or not np.isfinite([step.size, step.origin]).all():
            step = Step()
        affine[place, [place, -1]] = step.size, step.origin
        units.append(symbol(step.unit, units_along(axis)))
    return Grid(shape, axes, affine, tuple(units))


def steps_of(grid: Grid) -> dict[str, Step]:
    """What a format without orientation can keep of `grid`."""
    return {
        axis: Step(size, symbol(unit, units_along(axis)), origin)
        for axis, size, unit, origin in zip(
            grid.axes, grid.spacing, grid.units, grid.affine[:-1, -1].tolist(), strict=True
        )
    }
