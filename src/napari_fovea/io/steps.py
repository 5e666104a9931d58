"""The grid that a file's sizes and origin give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import PIXEL, symbol, units_along


@dataclass(frozen=True)
class Step:
    """The calibration of one axis."""

    size: float = 1.0
    unit: str = PIXEL
    origin: float = 0.0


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
