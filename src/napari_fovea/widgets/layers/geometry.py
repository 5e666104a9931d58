"""The axes, pixel size and unit that a layer is taken to have, and users' corrections of them."""

import re
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pint
from napari.layers import Layer
from napari.utils.transforms import CompositeAffine
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.grid import PIXEL, Grid, check_axes

Value = TypeVar("Value")

AXIS_NAMES = {
    **dict.fromkeys(("t", "time", "frame", "frames"), "T"),
    **dict.fromkeys(("c", "ch", "channel", "channels"), "C"),
    **dict.fromkeys(("z", "depth", "plane", "slice", "slices"), "Z"),
    **dict.fromkeys(("y", "row", "rows"), "Y"),
    **dict.fromkeys(("x", "col", "column", "columns"), "X"),
}
MOST_CHANNELS = 4
# In the metadata of a stack that the reader has turned to face the viewer: the file's own letters.
ACQUIRED_KEY = "acquired_axes"


@dataclass(frozen=True)
class Correction:
    """What the user typed in place of what the layer says. Empty text changes nothing."""

    axes: str = ""
    pixel_size: str = ""
    unit: str = ""


@dataclass(frozen=True)
class Guess:
    """How a widget reads axes that nobody typed.

    `stack` names an unlabelled axis. `as_acquired` is for work on a scanner's own slices.
    """

    stack: str = "Z"
    as_acquired: bool = False


USUAL_GUESS = Guess()


def layer_matrix(layer: Layer) -> NDArray[np.float64]:
    """The pixel-to-world affine by which napari draws `layer`."""
    own = CompositeAffine(layer.scale, layer.translate, rotate=layer.rotate, shear=layer.shear)
    return np.asarray(layer.affine.affine_matrix @ own.affine_matrix)


def scale_and_affine(matrix: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """The reverse of `layer_matrix`: a layer's keywords, with an affine only if it needs one."""
    scale = np.linalg.norm(matrix[:-1, :-1], axis=0)
    unscaled = matrix / [*scale, 1]
    if np.allclose(unscaled[:-1, :-1], np.eye(len(scale)), rtol=0, atol=1e-12):
        return {"scale": scale, "translate": matrix[:-1, -1]}
    return {"scale": scale, "affine": unscaled}


def full_resolution(layer: Layer) -> NDArray[np.generic]:
    data: NDArray[np.generic] = layer.data[0] if layer.multiscale else layer.data
    return data


def layer_grid(layer: Layer, correction: Correction, guess: Guess) -> Grid:
    """The grid of an Image or Labels layer, without colour."""
    shape = tuple(full_resolution(layer).shape[: layer.ndim])
    axes = "".join(correction.axes.split()).upper() or _guess_axes(layer, shape, guess)
    if "S" in axes:
        raise InputError("Axes take the letters T, C, Z, Y and X: use C for colours.")
    check_axes(axes, shape)
    grid = Grid(shape, axes, layer_matrix(layer), tuple(map(unit_name, layer.units)))
    places = space_places(grid)
    if correction.pixel_size.strip():
        sizes = _one_an_axis(_parse_sizes(correction.pixel_size), places, "pixel sizes")
        stretch = np.ones(len(axes) + 1)
        stretch[places] = np.divide(sizes, np.take(grid.spacing, places))
        grid = replace(grid, affine=grid.affine * stretch)
    if correction.unit.strip():
        typed = [_parse_length(word) for word in correction.unit.replace(",", " ").split()]
        units = dict(zip(places, _one_an_axis(typed, places, "units"), strict=True))
        grid = replace(grid, units=tuple(units.get(*old) for old in enumerate(grid.units)))
    return grid


def space_places(grid: Grid) -> list[int]:
    return [place for place, axis in enumerate(grid.axes) if axis in "ZYX"]


def describe(grid: Grid) -> Correction:
    """`grid` as the user would type it."""
    places = space_places(grid)
    sizes = [f"{grid.spacing[place]:.6g}" for place in places]
    units = [grid.units[place] for place in places]
    return Correction(
        grid.axes,
        " × ".join(sizes if len(set(sizes)) > 1 else sizes[:1]),
        " ".join(units if len(set(units)) > 1 else units[:1]),
    )


def unit_name(unit: pint.Unit) -> str:
    return {PIXEL: PIXEL, "dimensionless": PIXEL, "micron": "µm"}.get(f"{unit:D}", f"{unit:~P}")


def _guess_axes(layer: Layer, shape: tuple[int, ...], guess: Guess) -> str:
    """The axes that labels or a unit of time name, and the usual ones for the rest."""
    acquired = str(layer.metadata.get(ACQUIRED_KEY, ""))
    if guess.as_acquired and len(acquired) == len(shape):
        return acquired
    if len(shape) > 5:
        raise InputError(f"'{layer.name}' has {len(shape)} axes: reduce it to T, C, Z, Y and X.")
    named: dict[int, str] = {}
    for place, (label, unit) in enumerate(zip(layer.axis_labels, layer.units, strict=True)):
        axis = "T" if unit.is_compatible_with("s") else AXIS_NAMES.get(label.strip().lower())
        if axis and axis not in named.values():
            named[place] = axis
    unnamed = [place for place in range(len(shape)) if place not in named]
    # Rows and columns come last, unless a few channels do.
    by_choice = sorted(unnamed, key=lambda place: (shape[place] > MOST_CHANNELS, place))
    for axis in "XY":
        if axis not in named.values() and by_choice:
            named[by_choice.pop()] = axis
    rest = [place for place in unnamed if place not in named]
    long = [place for place in rest if shape[place] > 1]
    spare = [axis for axis in dict.fromkeys(guess.stack + "ZTC") if axis not in named.values()]
    few = [place for place in long if shape[place] <= MOST_CHANNELS]
    if few and "C" in spare and (len(long) > 1 or few[-1] == len(shape) - 1):
        named[few[-1]] = "C"
        long.remove(few[-1])
        spare.remove("C")
    ordered = [*sorted(spare[: len(long)], key="TCZ".index), *spare[len(long) :]]
    short = [place for place in rest if shape[place] <= 1]
    named |= zip([*long, *short], ordered, strict=False)
    return "".join(named[place] for place in range(len(shape)))


def _parse_sizes(text: str) -> list[float]:
    # A comma between digits is a decimal comma.
    words = re.split(r",?[\s;×xX*]+", text.strip())
    try:
        sizes = [float(word.replace(",", ".")) for word in words]
    except ValueError:
        raise InputError(
            f"Pixel size '{text}' is not a number: type it as 2 × 0.5 × 0.5."
        ) from None
    if not all(0 < size < np.inf for size in sizes):
        raise InputError(f"Pixel size '{text}' must be above zero.")
    return sizes


def _parse_length(word: str) -> str:
    if word.lower() in ("px", "pixel", "pixels"):
        return PIXEL
    try:
        unit = pint.get_application_registry().Unit(word.lower())
    except Exception:  # pint's parser raises many kinds.
        unit = None
    if unit is None or not unit.is_compatible_with("m"):
        raise InputError(f"'{word}' is not a unit of length: type nm, um, mm or pixel.")
    return unit_name(unit)


def _one_an_axis(values: list[Value], places: list[int], what: str) -> list[Value]:
    if len(values) not in (1, len(places)):
        raise InputError(f"Give one or {len(places)} {what}, not {len(values)}.")
    return values * (len(places) // len(values))
