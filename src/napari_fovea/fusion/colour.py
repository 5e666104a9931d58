"""Colour in a fusion: brightness is fused, and the coloured sources' chroma is added back."""

import re
from collections.abc import Sequence

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import LUMA_WEIGHTS

# A matplotlib colormap, one colour to rise to from black, or the colours to pass through.
Colormap = str | Sequence[str]

TABLE_LENGTH = 1024
RED, GREEN, BLUE = LUMA_WEIGHTS
# It stops short of white, which is how bone looks.
UPTAKE_COLORMAP = ("black", "darkred", "orangered", "orange")
UPTAKE_MODALITIES = ("PT", "NM")
UPTAKE_NAME = re.compile(r"(?<![a-z])(pet|spect)(?![a-z])", re.IGNORECASE)
ANATOMY_NAME = re.compile(r"(?<![a-z])(ct|mri?|t[12])(?![a-z])", re.IGNORECASE)
# Where brightness leaves no room for this share of a colour, the brightness gives way. A grey
# source has nothing but its colormap to set it apart, and so keeps more.
LEAST_CHROMA, LEAST_TINT = 0.2, 0.5
TINY = np.float32(1e-12)


def colour_tables(
    images: Sequence[Image], colormaps: Sequence[Colormap | None] | None
) -> list[Float32Array | None]:
    """A (3, length) table for each grey image that is to show in colour."""
    if colormaps is not None and (isinstance(colormaps, str) or len(colormaps) != len(images)):
        raise InputError(
            f"colormaps must hold a colormap or None for each of {len(images)} sources."
        )
    chosen = [
        colormap or (UPTAKE_COLORMAP if _shows_uptake(image) else None)
        for image, colormap in zip(images, colormaps or [None] * len(images), strict=True)
    ]
    return [
        None if image.grid.is_colour or colormap in (None, "gray") else _table(colormap or "")
        for image, colormap in zip(images, chosen, strict=True)
    ]


def through_table(grey: Float32Array, table: Float32Array) -> Float32Array:
    """Values from 0 to 1 as (3, *space) colours. NaN stays."""
    places = np.rint(np.nan_to_num(grey).clip(0, 1) * (TABLE_LENGTH - 1)).astype(np.intp)
    return np.where(np.isnan(grey), grey, table.take(places, axis=1))


def add_chroma(
    brightness: Float32Array,
    colours: Sequence[Float32Array],
    says: Sequence[Float32Array],
    least: float,
) -> Float32Array:
    """`brightness` with the chroma of (3, *space) `colours`, shrunk only as the gamut needs.

    At `least` that share is kept from bleaching to white. Where several are coloured, each counts
    by its `says` times the strength of its chroma.
    """
    mixed = np.zeros((3, brightness.size), np.float32)
    weights = np.zeros(brightness.size, np.float32)
    for colour, say in zip(colours, says, strict=True):
        _add_weighted(colour.reshape(3, -1), say.ravel(), mixed, weights)
    _fit_gamut(brightness.ravel(), np.float32(least), weights, *mixed)
    return mixed.reshape(3, *brightness.shape)


def _shows_uptake(image: Image) -> bool:
    if image.modality:
        return image.modality.upper() in UPTAKE_MODALITIES
    # napari's own reader passes on no modality, which leaves the name.
    return bool(UPTAKE_NAME.search(image.name)) and not ANATOMY_NAME.search(image.name)


def _table(colormap: Colormap) -> Float32Array:
    import matplotlib  # Slow to import, and most fusions need no table.
    from matplotlib.colors import LinearSegmentedColormap, is_color_like

    if isinstance(colormap, str) and colormap in matplotlib.colormaps:
        mapping = matplotlib.colormaps[colormap]
    else:
        colours = ["black", colormap] if isinstance(colormap, str) else list(colormap)
        if len(colours) < 2 or not all(map(is_color_like, colours)):
            raise InputError(
                f"{colormap!r} is no colormap: name one of matplotlib's, a colour, "
                "or a list of colours."
            )
        mapping = LinearSegmentedColormap.from_list("", colours, TABLE_LENGTH)
    return np.ascontiguousarray(mapping(np.linspace(0, 1, TABLE_LENGTH))[:, :3].T, np.float32)


@kernel
def _add_weighted(
    colour: Float32Array, say: Float32Array, mixed: Float32Array, weights: Float32Array
) -> None:
    red, green, blue = colour[0], colour[1], colour[2]
    reds, greens, blues = mixed[0], mixed[1], mixed[2]
    for place in range(len(say)):
        highest = max(red[place], green[place], blue[place])
        weight = say[place] * (highest - min(red[place], green[place], blue[place]))
        reds[place] += weight * red[place]
        greens[place] += weight * green[place]
        blues[place] += weight * blue[place]
        weights[place] += weight


@kernel
def _fit_gamut(
    brightness: Float32Array,
    least: np.float32,
    weights: Float32Array,
    reds: Float32Array,
    greens: Float32Array,
    blues: Float32Array,
) -> None:
    """Turn the weighted sums of colours into colours of this brightness."""
    one, zero = np.float32(1), np.float32(0)
    for place in range(len(weights)):
        share = one / max(weights[place], TINY)
        red, green, blue = share * reds[place], share * greens[place], share * blues[place]
        own = RED * red + GREEN * green + BLUE * blue
        highest, lowest = max(red, green, blue), min(red, green, blue)
        above, below = max(highest - own, TINY), max(own - lowest, TINY)
        # A scale from a sample can leave values beyond 0 and 1, and those must survive.
        ceiling, floor = max(one, highest, brightness[place]), min(zero, lowest, brightness[place])
        level = min(brightness[place], ceiling - least * above)
        kept = min(one, (ceiling - level) / above, (level - floor) / below)
        reds[place] = level + kept * (red - own)
        greens[place] = level + kept * (green - own)
        blues[place] = level + kept * (blue - own)
