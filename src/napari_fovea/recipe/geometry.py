"""Axes, pixel size and unit, as a recipe or a command gives them for an input."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Array, Image, ImageLike, as_image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.io.formats import PathLike
from napari_fovea.io.read import read, read_tiles
from napari_fovea.io.tiles import open_tiles
from napari_fovea.recipe.suggestions import located, require_known

Geometry = Mapping[str, Any]
Input = ImageLike | PathLike | Sequence[ImageLike] | Sequence[PathLike]

CALIBRATION = "axes", "pixel_size", "unit"


def check_geometry(geometry: Geometry) -> None:
    """Refuse what would fit no image."""
    for name in geometry:
        require_known(name, (*CALIBRATION, "series", "suv"), "setting")
    if not isinstance(suv := geometry.get("suv", False), bool):
        raise InputError(f"suv must be true or false, not {suv!r}.")
    if type(series := geometry.get("series", 1)) is not int or series < 1:
        raise InputError(f"series must be a whole number, counted from 1, not {series!r}.")
    calibration_of(geometry)


def calibration_of(geometry: Geometry) -> Calibration:
    return Calibration.parse(*map(geometry.get, CALIBRATION))


def open_input(
    given: Input, name: str, geometry: Geometry, stack: str, as_tiles: bool = False
) -> tuple[list[Image], str]:
    """The image, or the tiles, of an input under `geometry`, and a sentence if axes were guessed.

    `stack` is what a lone unnamed axis is taken for.
    """
    calibration, series = calibration_of(geometry), geometry.get("series")
    is_list = isinstance(given, Sequence) and not isinstance(given, str)
    items: list[Any] = list(cast(Sequence[Any], given)) if is_list else [given]
    if not all(isinstance(item, str | os.PathLike) for item in items):
        arrays: list[Any] = items if as_tiles else [given]
        images = [_named(array, name, calibration.axes, stack) for array in arrays]
    elif as_tiles and items:
        found = (read_tiles(path, series=series) if series else open_tiles(path) for path in items)
        images = [tile for tiles in found for tile in tiles]
    else:
        images = [read(items, series=series, suv=geometry.get("suv", False))]
    first = images[0]
    is_guessed = first.details.guessed_axes and not calibration.axes
    if is_guessed and "Z" in first.details.guessed_axes and stack not in first.axes:
        calibration = replace(calibration, axes=first.axes.replace("Z", stack))
    if calibration:
        with located(f"'{first.name}'"):
            images = list(map(calibration.apply_to_tile if as_tiles else calibration.apply, images))
    guess = f"'{first.name}' does not name its axes, so {images[0].axes} is a guess."
    return images, guess if is_guessed else ""


def _named(array: ImageLike, name: str, axes: str, stack: str) -> Image:
    has_axes = axes and not isinstance(array, Image)
    return as_image(
        Image(cast(Array, array), axes) if has_axes else array, name, stack=stack, smallest=1
    )
