"""Functional images in their colours over a grey anatomical one, as they are usually shown."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import Scale, luma
from napari_fovea.fusion.colour import shows_uptake, through_table
from napari_fovea.fusion.scales import Limits, default_limits, sampled_values

# Hounsfield units: the usual window of width 400 at level 40, and what air measures.
SOFT_TISSUE, AIR = (-160.0, 240.0), (-1050, -950)
# The grey image is dimmed so that colours stand out from it, even where it is white.
BACKDROP = np.float32(0.8)
# On the colour scale from 0 to 1: a colormap that does not start from black fades in up to the
# first, and every colormap hides the backdrop from the second on.
FADED_IN, OPAQUE = 0.15, 0.6
MOST_BACKGROUND = 0.35


def overlay_scales(
    images: Sequence[Image], tables: Sequence[Float32Array | None], limits: Limits | None
) -> list[Scale]:
    """From the user's `limits`, or else the file's window, or else what suits the image."""
    return [
        Scale.between(*(pair or image.details.window or _usual_limits(image, table is not None)))
        for image, table, pair in zip(images, tables, limits or [None] * len(images), strict=True)
    ]


def overlay(
    values: Sequence[Float32Array], tables: Sequence[Float32Array | None]
) -> tuple[Float32Array, NDArray[np.float32]]:
    """Colours, and the source that shows most, from (samples, *space) `values` from 0 to 1."""
    shape = values[0].shape[1:]
    backdrop, glow = np.zeros((2, 3, *shape), np.float32)
    hidden, most, source = np.zeros((3, *shape), np.float32)
    for place in sorted(range(len(values)), key=lambda at: tables[at] is not None):
        own, table = np.nan_to_num(values[place]), tables[place]
        if table is None:
            np.maximum(backdrop, BACKDROP * own, out=backdrop)
            shows = 0.5 * luma(own)
        else:
            colour = through_table(own[0], _faded(table))
            glow += colour
            shows = np.maximum(colour.max(axis=0), np.minimum(own[0] / OPAQUE, 1))
            np.maximum(hidden, shows, out=hidden)
        np.copyto(source, place, where=shows > most)
        np.maximum(most, shows, out=most)
    picture = np.minimum(glow + (1 - hidden) * backdrop, 1)
    missing = np.all([np.isnan(own[0]) for own in values], axis=0)
    picture[:, missing] = source[missing] = np.nan
    return picture, source


def _faded(table: Float32Array) -> Float32Array:
    if not table[:, 0].any():
        return table
    return table * np.minimum(np.linspace(0, 1 / FADED_IN, table.shape[1], dtype=np.float32), 1)


def _usual_limits(image: Image, is_functional: bool) -> tuple[float, float]:
    if image.grid.is_colour:
        return default_limits(image)
    values = sampled_values(image)
    values = values[np.isfinite(values)]
    if not values.size:
        return default_limits(image)
    if not is_functional:
        has_air = np.mean((values > AIR[0]) & (values < AIR[1])) > 0.02
        is_ct = image.modality.upper() == "CT" if image.modality else has_air
        if is_ct and values.min() < SOFT_TISSUE[1]:
            return SOFT_TISSUE
        low, high = np.percentile(values, (0.1, 99.9))
        return (float(low), float(high)) if high > low else default_limits(image)
    # The top is that of the signal, however little of it there is.
    low, median, peak = np.percentile(values, (1, 50, 99.99))
    signal = values[values > median + 0.1 * (peak - median)]
    top = float(np.percentile(signal, 99) if signal.size else values.max())
    if shows_uptake(image) and top > 0:
        return 0.0, top
    # A fluorescent background, and its noise, stay clear.
    return float(min(2 * median - low, low + MOST_BACKGROUND * (top - low))), top
