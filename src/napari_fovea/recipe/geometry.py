"""Axes, pixel size and unit, as a recipe or a command gives them for an input."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.io.formats import PathLike
from napari_fovea.io.read import read
from napari_fovea.recipe.suggestions import located, require_known

Geometry = Mapping[str, Any]

CALIBRATION = "axes", "pixel_size", "unit"


def check_geometry(geometry: Geometry) -> None:
    """Refuse what would fit no image."""
    for name in geometry:
        require_known(name, (*CALIBRATION, "series"), "setting")
    if type(series := geometry.get("series", 1)) is not int or series < 1:
        raise InputError(f"series must be a whole number, counted from 1, not {series!r}.")
    calibration_of(geometry)


def calibration_of(geometry: Geometry) -> Calibration:
    return Calibration.parse(*map(geometry.get, CALIBRATION))


def open_input(
    given: ImageLike | PathLike, name: str, geometry: Geometry, stack: str
) -> tuple[Image, str]:
    """A file or an array under `geometry`, and a sentence if its axes had to be guessed.

    `stack` is what a lone unnamed axis is taken for.
    """
    calibration = calibration_of(geometry)
    if hasattr(given, "shape"):
        is_plain, axes = not isinstance(given, Image), calibration.axes
        array: Any = Image(given, axes) if is_plain and axes else given  # type: ignore[arg-type]
        image = as_image(array, name, stack=stack, smallest=1)
    else:
        image = read(given, series=geometry.get("series"))
    is_guessed = image.details.guessed_axes and "axes" not in geometry
    if is_guessed and image.details.guessed_axes == "Z" and stack not in image.axes:
        calibration = replace(calibration, axes=image.axes.replace("Z", stack))
    if calibration:
        with located(f"'{image.name}'"):
            image = calibration.apply(image)
    guess = f"'{image.name}' does not name its axes, so {image.axes} is a guess."
    return image, guess if is_guessed else ""
