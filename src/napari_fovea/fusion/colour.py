"""Colour in a fusion: brightness is fused, and the coloured sources' chroma is added back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import LUMA_WEIGHTS, Scale

# A matplotlib colormap, one colour to rise to from black, or the colours to pass through.
Colormap = str | Sequence[str]

TABLE_LENGTH = 1024
RED, GREEN, BLUE = LUMA_WEIGHTS
# It stops short of white, which is how bone looks.
UPTAKE_COLORMAP = ("black", "darkred", "orangered", "orange")
# An overlay dims the grey image, which leaves room for yellow.
OVERLAY_COLORMAP = ("black", "#b00000", "#ff4500", "#ffa500", "#ffff40")
SCALE_STOPS = 32
UPTAKE_MODALITIES = ("PT", "NM")
UPTAKE_NAME = re.compile(r"(?<![a-z])(pet|spect)(?![a-z])", re.IGNORECASE)
ANATOMY_NAME = re.compile(r"(?<![a-z])(ct|mri?|t[12])(?![a-z])", re.IGNORECASE)
# Where brightness leaves no room for this share of a colour, the brightness gives way. A grey
# source has nothing but its colormap to set it apart, and so keeps more.
LEAST_CHROMA, LEAST_TINT = 0.2, 0.5
TINY = np.float32(1e-12)


@dataclass(frozen=True)
class ColourScale:
    """The `colours` ("#rrggbb") in which the values from `low` to `high` of a source show."""

    name: str
    colours: tuple[str, ...]
    low: float
    high: float
    unit: str

    @classmethod
    def of(cls, image: Image, scale: Scale, table: Float32Array) -> "ColourScale":
        stops = np.rint(255 * through_table(np.linspace(0, 1, SCALE_STOPS, dtype="f4"), table))
        colours = tuple("#" + bytes(stop).hex() for stop in stops.T.astype(int).tolist())
        unit = image.details.intensity_unit
        return cls(image.name, colours, scale.low, scale.low + scale.span, unit)

    @property
    def range(self) -> str:
        low, high = (float(f"{end:.3g}") for end in (self.low, self.high))
        return f"from {low:g} to {high:g} {self.unit}".strip()


def colour_tables(
    images: Sequence[Image], colormaps: Sequence[Colormap | None] | None, is_overlay: bool = False
) -> list[Float32Array | None]:
    """A (3, length) table for each grey image that is to show in colour.

    In an overlay, the last grey image does if none would.
    """
    if colormaps is not None and (isinstance(colormaps, str) or len(colormaps) != len(images)):
        raise InputError(
            f"colormaps must hold a colormap or None for each of {len(images)} sources."
        )
    uptake = OVERLAY_COLORMAP if is_overlay else UPTAKE_COLORMAP
    chosen = [
        colormap or (uptake if shows_uptake(image) else None)
        for image, colormap in zip(images, colormaps or [None] * len(images), strict=True)
    ]
    tables = [
        None if image.grid.is_colour or colormap in (None, "gray") else _table(colormap or "")
        for image, colormap in zip(images, chosen, strict=True)
    ]
    if is_overlay and all(table is None for table in tables):
        grey = [place for place, image in enumerate(images) if not image.grid.is_colour]
        if not grey:
            raise InputError(
                "An overlay colours a grey image, and all are RGB: choose variational."
            )
        tables[grey[-1]] = _table(uptake)
    return tables


def through_table(grey: Float32Array, table: Float32Array) -> Float32Array:
    """Values from 0 to 1 as (3, *space) colours. NaN stays."""
    places = np.rint(np.nan_to_num(grey).clip(0, 1) * (TABLE_LENGTH - 1)).astype(np.intp)
    return np.where(np.isnan(grey), grey, table.take(places, axis=1))


def add_chroma(
    brightness: Float32Array,
    colours: Sequence[Float32Array],
    shares: Sequence[Float32Array],
    least: float,
) -> Float32Array:
    """`brightness` with the chroma of (3, *space) `colours`, shrunk only as the gamut needs.

    At `least` that share is kept from bleaching to white. Where several are coloured, each counts
    by its `shares` times the strength of its chroma.
    """
    mixed = np.zeros((3, brightness.size), np.float32)
    weights = np.zeros(brightness.size, np.float32)
    for colour, given in zip(colours, shares, strict=True):
        _add_weighted(colour.reshape(3, -1), given.ravel(), mixed, weights)
    _fit_gamut(brightness.ravel(), np.float32(least), weights, *mixed)
    return mixed.reshape(3, *brightness.shape)


def shows_uptake(image: Image) -> bool:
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
    colour: Float32Array, given: Float32Array, mixed: Float32Array, weights: Float32Array
) -> None:
    red, green, blue = colour[0], colour[1], colour[2]
    reds, greens, blues = mixed[0], mixed[1], mixed[2]
    for place in range(len(given)):
        highest = max(red[place], green[place], blue[place])
        weight = given[place] * (highest - min(red[place], green[place], blue[place]))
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
