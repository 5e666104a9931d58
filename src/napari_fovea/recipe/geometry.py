"""Axes, pixel size and unit, as a recipe or a command gives them for an input."""

from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.grid import AXIS_LETTERS
from napari_fovea.io.corrections import with_geometry
from napari_fovea.io.formats import PathLike
from napari_fovea.io.read import read
from napari_fovea.recipe.suggestions import located, require_known

Geometry = Mapping[str, Any]

WANTED = {
    "axes": 'letters from T, C, Z, Y, X and S, as in "TYX"',
    "pixel_size": "a number above zero, or one for each of Z, Y and X",
    "unit": 'a unit of length, such as "um"',
    "series": "a whole number, counted from 1",
}


def check_geometry(geometry: Geometry) -> None:
    """Refuse what would fit no image."""
    for name, value in geometry.items():
        require_known(name, WANTED, "setting")
        if not _is_valid(name, value):
            raise InputError(f"{name} must be {WANTED[name]}, not {value!r}.")
    with_geometry(Image(np.empty((1, 1))), unit=geometry.get("unit"))


def corrections_of(geometry: Geometry) -> dict[str, Any]:
    """The keywords of `with_geometry`."""
    return {name: value for name, value in geometry.items() if name != "series"}


def open_input(
    given: ImageLike | PathLike, name: str, geometry: Geometry, stack: str
) -> tuple[Image, str]:
    """A file or an array under `geometry`, and a sentence if its axes had to be guessed.

    `stack` is what a lone unnamed axis is taken for.
    """
    corrections = corrections_of(geometry)
    if hasattr(given, "shape"):
        is_plain, axes = not isinstance(given, Image), geometry.get("axes")
        array: Any = Image(given, axes) if is_plain and axes else given  # type: ignore[arg-type]
        image = as_image(array, name, stack=stack, smallest=1)
    else:
        image = read(given, series=geometry.get("series"))
    is_guessed = image.details.guessed_axes and "axes" not in geometry
    if is_guessed and image.details.guessed_axes == "Z" and stack not in image.axes:
        corrections["axes"] = image.axes.replace("Z", stack)
    if corrections:
        with located(f"'{image.name}'"):
            image = with_geometry(image, **corrections)
    guess = f"'{image.name}' does not name its axes, so {image.axes} is a guess."
    return image, guess if is_guessed else ""


def _is_valid(name: str, value: Any) -> bool:
    match name:
        case "axes" if isinstance(value, str):
            letters = "".join(value.split()).upper()
            is_unique = len(set(letters)) == len(letters)
            return is_unique and set("YX") <= set(letters) <= set(AXIS_LETTERS)
        case "pixel_size":
            sizes = value if isinstance(value, list | tuple) and value else [value]
            return all(type(size) in (int, float) and 0 < size < inf for size in sizes)
        case "series":
            return type(value) is int and value >= 1
    return name == "unit" and isinstance(value, str)
