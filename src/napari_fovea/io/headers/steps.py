"""The grid that a file's sizes, positions and times give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import LENGTHS, PIXEL, symbol, units_along
from napari_fovea.io.cautions import caution

# Clocks and stages jitter: a gap counts as even within this share of the usual one.
MOST_JITTER = 0.35


@dataclass(frozen=True)
class AxisStep:
    """The calibration of one axis."""

    size: float = 1.0
    unit: str = PIXEL
    origin: float = 0.0


def upright_grid(shape: tuple[int, ...], axes: str, steps: Mapping[str, AxisStep]) -> Grid:
    """The grid with these `steps`, whose units may have any spelling.

    An axis with no usable size is in pixels.
    """
    affine, units = np.eye(len(axes) + 1), []
    for place, axis in enumerate(axes):
        step = steps.get(axis, AxisStep())
        if axis in "CS" or step.size == 0 or not np.isfinite([step.size, step.origin]).all():
            step = AxisStep()
        affine[place, [place, -1]] = step.size, step.origin
        units.append(symbol(step.unit, units_along(axis)))
    return Grid(shape, axes, affine, tuple(units))


def placed_grid(grid: Grid, vectors: ArrayLike, origin: ArrayLike, unit: str) -> Grid:
    """`grid` with these steps along X, Y and perhaps Z, as (left, posterior, superior) `vectors`.

    Vectors and `origin` may lack their last entry.
    """
    given, corner = np.asarray(vectors, np.float64), np.asarray(origin, np.float64)
    space = np.eye(4)
    space[: given.shape[1], : len(given)] = given.T
    space[: len(corner), 3] = corner
    if len(given) < 3:
        normal = np.cross(space[:3, 0], space[:3, 1])
        space[:3, 2] = normal / np.linalg.norm(normal)
    volume = grid.reordered(grid.axes if "Z" in grid.axes else "Z" + grid.axes)
    places = [*map(volume.axes.index, "XYZ"), -1]
    affine = volume.affine.copy()
    affine[np.ix_(places, places)] = space + 0.0
    length = symbol(unit, LENGTHS)
    units = (
        length if axis in "ZYX" else old
        for axis, old in zip(volume.axes, volume.units, strict=True)
    )
    return replace(volume, affine=affine, units=tuple(units)).reordered(grid.axes)


def measured_step(
    path: Path, axis: str, places: ArrayLike, unit: str, stated: AxisStep | None = None
) -> AxisStep:
    """The step along T or Z, from the recorded time or position of each plane.

    The `stated` step stands where the records agree with it or tell nothing. Uneven planes have
    no step, and the user is told.
    """
    stated = stated if stated and stated.size else AxisStep()
    records = np.asarray(places, np.float64)
    gaps = np.diff(records)
    if not len(gaps) or not np.isfinite(gaps).all() or not gaps.any():
        return stated
    mean = float(f"{gaps.mean():.10g}")
    # Records that are rounded, or stamped in bursts, still follow the line.
    line = np.linspace(records[0], records[-1], len(records))
    is_close = len(gaps) > 8 and np.abs(records - line).max() < abs(mean)
    if np.abs(gaps - np.median(gaps)).max() > MOST_JITTER * abs(mean) and not is_close:
        what, kind = ("frames", "timed") if axis == "T" else ("planes", "spaced")
        caution(
            f"The {what} of '{path.name}' are unevenly {kind} ({np.abs(gaps).min():.3g} to "
            f"{np.abs(gaps).max():.3g} {unit} apart), so {axis} has no step and counts {what}."
        )
        return AxisStep()
    if stated.unit != PIXEL and abs(abs(stated.size / mean) - 1) < 0.02:
        mean = float(np.copysign(stated.size, mean))
    return AxisStep(mean, unit, float(records[0]) if axis == "Z" else 0.0)


def steps_of(grid: Grid) -> dict[str, AxisStep]:
    """What a format without orientation can keep of `grid`.

    A turned or mirrored image gets no origin, which would put its pixels in the wrong place.
    """
    is_upright = np.allclose(
        grid.affine[:-1, :-1] / grid.spacing, np.eye(len(grid.axes)), atol=1e-9
    )
    origins = grid.affine[:-1, -1] if is_upright else np.zeros(len(grid.axes))
    return {
        axis: AxisStep(size, symbol(unit, units_along(axis)), origin)
        for axis, size, unit, origin in zip(
            grid.axes, grid.spacing, grid.units, origins.tolist(), strict=True
        )
    }
