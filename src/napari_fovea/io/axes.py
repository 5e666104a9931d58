"""Naming the axes that a file leaves open, and the user's corrections of a file's geometry."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.grid import AXIS_LETTERS, PIXEL, Grid, check_axes
from napari_fovea.core.image import Image
from napari_fovea.io.series import size_text
from napari_fovea.io.units import LENGTHS, symbol

UNKNOWN = "?"
MOST_CHANNELS = 4


def name_axes(path: Path, letters: str, shape: Sequence[int]) -> tuple[str, str]:
    """`letters` with each that is not one of ours replaced by a guess, and those guesses.

    One open axis is depth. Of several, a short one is channels.
    """
    named = [letter if letter in AXIS_LETTERS else UNKNOWN for letter in letters]
    unnamed = [place for place, letter in enumerate(named) if letter == UNKNOWN]
    spare = [axis for axis in "ZTC" if axis not in named]
    if len(unnamed) > len(spare):
        raise InputError(
            f"'{path.name}' has more axes ({size_text(shape)}) than time, channel and depth: "
            "export a part of it."
        )
    guesses = {}
    if len(unnamed) > 1 and "C" in spare:
        shortest = min(reversed(unnamed), key=shape.__getitem__)
        if shape[shortest] <= MOST_CHANNELS or len(unnamed) == len(spare):
            guesses[shortest] = spare.pop()
    guesses |= zip(
        [place for place in reversed(unnamed) if place not in guesses], spare, strict=False
    )
    axes = "".join(guesses.get(place, letter) for place, letter in enumerate(named))
    return axes, "".join(axes[place] for place in unnamed if shape[place] > 1)


def with_axes(image: Image, axes: str) -> Image:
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


def with_spacing(image: Image, spacing: float | Sequence[float]) -> Image:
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


def with_unit(image: Image, unit: str) -> Image:
    """`image` with its pixel sizes, as they stand, taken to be in `unit`."""
    length = symbol(unit, LENGTHS)
    if length == PIXEL and unit.strip().lower() not in ("px", "pixel", "pixels"):
        raise InputError(f"'{unit}' is not a unit of length: use nm, um, mm or pixel.")
    pairs = zip(image.axes, image.units, strict=True)
    units = tuple(length if axis in "ZYX" else old for axis, old in pairs)
    return image.changed(grid=replace(image.grid, units=units))
