"""The user's axes, pixel size and unit, in place of what a file or a layer says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.axes import check_axes, check_letters
from napari_fovea.core.image.grid import Grid, affine_along
from napari_fovea.core.image.image import Image
from napari_fovea.core.image.units import PIXEL, parse_length

Value = TypeVar("Value")
PixelSize = float | Sequence[float]


@dataclass(frozen=True)
class Calibration:
    """What is left empty stays as it is.

    `pixel_size` and `unit` have one entry for all of Z, Y and X, two for Y and X, or one for each.
    """

    axes: str = ""
    pixel_size: tuple[float, ...] = ()
    unit: tuple[str, ...] = ()

    @classmethod
    def parse(cls, axes: Any = None, pixel_size: Any = None, unit: Any = None) -> "Calibration":
        """From numbers or from typed text, such as "zyx", "2 x 0,5 x 0,5" and "microns"."""
        if not isinstance(axes, str | None) or not isinstance(unit, str | None):
            raise InputError(
                f'axes and unit must be text, as in "TYX" and "um", not {axes or unit}.'
            )
        if letters := "".join((axes or "").split()).upper():
            check_letters(letters)
        words = (unit or "").replace(",", " ").split()
        return cls(letters, _parse_sizes(pixel_size), tuple(map(parse_length, words)))

    @classmethod
    def of(cls, grid: Grid) -> "Calibration":
        """All that `grid` says, in the fewest entries."""
        frame = grid.reordered("".join(axis for axis in grid.axes if axis in "ZYX"))
        sizes = tuple(float(f"{size:.6g}") for size in frame.spacing)
        return cls(grid.axes, _fewest(sizes), _fewest(frame.units))

    @property
    def texts(self) -> tuple[str, str, str]:
        """The axes, pixel size and unit as the user would type them."""
        return self.axes, " × ".join(f"{size:.6g}" for size in self.pixel_size), " ".join(self.unit)

    def __str__(self) -> str:
        axes, *size = self.texts
        return ", ".join(filter(None, (axes, " ".join(size).strip())))

    def __bool__(self) -> bool:
        return any(self.texts)

    def as_plain(self) -> dict[str, Any]:
        """The keywords of `parse`, for what is not empty."""
        sizes = list(self.pixel_size) if self.pixel_size[1:] else next(iter(self.pixel_size), 0)
        plain = {"axes": self.axes, "pixel_size": sizes, "unit": " ".join(self.unit)}
        return {name: value for name, value in plain.items() if value}

    def apply(self, image: Image) -> Image:
        """The same pixels under this calibration."""
        details = replace(image.details, guessed_axes="") if self.axes else image.details
        return image.changed(details=details).changed(grid=self.on_grid(image.grid))

    def apply_to_tile(self, tile: Image) -> Image:
        """As `apply`, but a place that was given in pixels stays as many pixels from the origin."""
        calibrated = self.apply(tile)
        affine, in_pixels = calibrated.affine, np.equal(tile.units, PIXEL)
        affine[:-1, -1] *= np.where(in_pixels, np.divide(calibrated.spacing, tile.spacing), 1)
        return calibrated.changed(grid=replace(calibrated.grid, affine=affine))

    def on_grid(self, grid: Grid) -> Grid:
        grid = _renamed(grid, self.axes) if self.axes else grid
        sizes = _by_place(self.pixel_size, grid, "pixel size")
        stretch = np.ones(len(grid.axes) + 1)
        stretch[list(sizes)] = np.divide(list(sizes.values()), np.take(grid.spacing, list(sizes)))
        units = _by_place(self.unit, grid, "unit")
        if len(self.unit) == 1 and "Z" in grid.axes and (sizes or grid.length_unit != PIXEL):
            depth = grid.axes.index("Z")
            if depth not in sizes and (grid.units[depth], grid.spacing[depth]) == (PIXEL, 1):
                del units[depth]  # Nobody has given the Z step, so it is no length.
        named = tuple(units.get(*old) for old in enumerate(grid.units))
        return Grid(grid.shape, grid.axes, grid.affine * stretch, named)


def _parse_sizes(given: Any) -> tuple[float, ...]:
    sizes = () if given is None else given if np.ndim(given) else (given,)
    if isinstance(given, str):
        # A comma between digits is a decimal comma.
        words = filter(None, re.split(r",?[\s;×xX*]+", given.strip()))
        try:
            sizes = [float(word.replace(",", ".")) for word in words]
        except ValueError:
            raise InputError(
                f"The pixel size '{given}' is not a number: write 0.5, or 2x0.5x0.5."
            ) from None
    if not all(
        type(at) is not bool and isinstance(at, Real) and 0 < float(at) < inf for at in sizes
    ):
        raise InputError(f"The pixel size {given!r} must be a number above zero.")
    return tuple(map(float, sizes))


def _fewest(values: tuple[Value, ...]) -> tuple[Value, ...]:
    return values if len(set(values)) > 1 else values[:1]


def _by_place(values: tuple[Value, ...], grid: Grid, what: str) -> dict[int, Value]:
    space = [axis for axis in grid.axes if axis in "ZYX"]
    meanings = {0: "", 1: space, 2: "YX", len(space): space, len(grid.axes): grid.axes}
    if len(values) not in meanings:
        raise InputError(f"Axes {grid.axes} take one {what} or {len(space)}, not {len(values)}.")
    return {
        grid.axes.index(axis): values[place % len(values)]
        for place, axis in enumerate(meanings[len(values)])
    }


def _renamed(grid: Grid, axes: str) -> Grid:
    """An axis that stops being space, or time, loses its calibration."""
    if "S" not in axes and grid.axes.endswith("S") and len(axes) == len(grid.axes) - 1:
        axes += "S"
    check_axes(axes, grid.shape)
    pairs = enumerate(zip(grid.axes, axes, strict=True))
    kept = [place for place, (old, new) in pairs if old == new or {old, new} <= set("ZYX")]
    units = tuple(unit if place in kept else PIXEL for place, unit in enumerate(grid.units))
    return Grid(grid.shape, axes, affine_along(grid.affine, kept, kept, len(axes)), units)
