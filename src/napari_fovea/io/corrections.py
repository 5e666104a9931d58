"""The user's axes, pixel size and unit, in place of what a file says."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import PIXEL, Grid, check_axes
from napari_fovea.io.units import LENGTHS, symbol

PixelSize = float | Sequence[float]


def with_geometry(
    image: Image,
    axes: str | None = None,
    pixel_size: PixelSize | None = None,
    unit: str | None = None,
) -> Image:
    """The same pixels with whichever of these is given."""
    image = image if axes is None else _with_axes(image, axes)
    image = image if pixel_size is None else _with_spacing(image, pixel_size)
    return image if unit is None else _with_unit(image, unit)


def _with_axes(image: Image, axes: str) -> Image:
    """`image` with its axes renamed. One that stops being space, or time, loses its calibration."""
    axes = "".join(axes.split()).upper()
    if "S" not in axes and image.axes.endswith("S") and len(axes) == len(image.axes) - 1:
        axes += "S"
    check_axes(axes, image.shape)
    affine, units = image.affine.copy(), list(image.units)
    for place, (old, new) in enumerate(zip(image.axes, axes, strict=True)):
        if old != new and not {old, new} <= set("ZYX"):
            # Selecting lays tilted planes flat, which zeroing the axis alone would shrink.
            grid = Grid(image.shape, image.axes, affine, image.units)
            others = [index for index in range(len(axes) + 1) if index != place]
            affine = np.eye(len(axes) + 1)
            affine[np.ix_(others, others)] = grid.select({old: 0}).affine
            units[place] = PIXEL
    same_channels = axes.find("C") == image.axes.find("C")
    names = image.details.channel_names if same_channels else ()
    details = replace(image.details, guessed_axes="", channel_names=names)
    return image.changed(grid=Grid(image.shape, axes, affine, tuple(units)), details=details)


def _with_spacing(image: Image, spacing: PixelSize) -> Image:
    """`spacing` has one size for all of Z, Y and X, for Y and X, for each of them, or for all."""
    sizes = np.atleast_1d(np.asarray(spacing, np.float64))
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError(f"The pixel size {spacing} must be above zero.")
    space = [axis for axis in image.axes if axis in "ZYX"]
    meanings = {1: space, 2: "YX", len(space): space, len(image.axes): image.axes}
    if len(sizes) not in meanings:
        raise InputError(
            f"Axes {image.axes} take one pixel size or {len(space)}, not {len(sizes)}."
        )
    places = [image.axes.index(axis) for axis in meanings[len(sizes)]]
    stretch = np.ones(len(image.axes) + 1)
    stretch[places] = sizes / np.take(image.spacing, places)
    return image.changed(grid=replace(image.grid, affine=image.affine * stretch))


def _with_unit(image: Image, unit: str) -> Image:
    """`image` with its pixel sizes, as they stand, taken to be in `unit`."""
    length = symbol(unit, LENGTHS)
    if length == PIXEL and unit.strip().lower() not in ("px", "pixel", "pixels"):
        raise InputError(f"'{unit}' is not a unit of length: use nm, um, mm or pixel.")
    pairs = zip(image.axes, image.units, strict=True)
    units = tuple(length if axis in "ZYX" else old for axis, old in pairs)
    return image.changed(grid=replace(image.grid, units=units))
