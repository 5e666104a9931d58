"""What the networks see: each pixel against its surroundings, free of gain, offset and lighting."""

import numpy as np

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.resize import local_mean

# The sigma, in working pixels, of what counts as surroundings.
RETINA_SURROUNDINGS = 16.0
MICROSCOPY_SURROUNDINGS = 40.0
# How far above and below a slice the volume network looks, in working pixels.
NEIGHBOUR_REACH = 4.0
# Differences this small, of the image's range, are rounding.
SMALLEST_DEVIATION = 1e-5


def detail(plane: Float32Array, field: Mask, sigma: float) -> Float32Array:
    """`plane` less its surroundings, and zero outside the field."""
    return (plane - local_mean(plane, field, sigma)) * field


def typical_deviation(plane: Float32Array, field: Mask, sigma: float) -> float:
    """How far pixels of the field lie from their surroundings, on average."""
    return float(np.abs(detail(plane, field, sigma)).sum() / max(field.sum(), 1))


def local_contrast(plane: Float32Array, field: Mask, sigma: float, typical: float) -> Float32Array:
    """Detail over its usual size, compressed so that bright spots do not drown faint vessels.

    The usual size is half local, which evens out the lighting, and half the image's `typical`
    deviation, which keeps empty regions quiet.
    """
    difference = detail(plane, field, sigma)
    nearby = local_mean(np.abs(difference), field, 1.5 * sigma)
    return np.arcsinh(difference / (0.5 * (nearby + typical) + SMALLEST_DEVIATION))


def fluorescence_contrast(planes: Float32Array, field: Mask, typical: float) -> Float32Array:
    """The local contrast of `planes[0]`, then each of `planes` above that one's background.

    Fluorescence spans decades, and the second kind of plane is about its logarithm in units of
    the background's own unevenness. Neighbouring slices share one scale, so blur stays dim.
    """
    plane = planes[0]
    background = local_mean(plane, field, MICROSCOPY_SURROUNDINGS)
    for _ in range(2):
        background = local_mean(np.minimum(plane, background), field, MICROSCOPY_SURROUNDINGS)
    unevenness = local_mean(np.maximum(background - plane, 0), field, MICROSCOPY_SURROUNDINGS)
    unit = 8 * unevenness + 0.05 * typical + SMALLEST_DEVIATION
    contrast = local_contrast(plane, field, MICROSCOPY_SURROUNDINGS, typical)
    return np.concatenate([contrast[None], np.arcsinh((planes - background) / unit) * field])


def neighbour_offsets(z_step: float) -> list[int]:
    """The slices that the volume network sees, from its own, for slices `z_step` pixels apart."""
    far = max(2, round(NEIGHBOUR_REACH / z_step))
    return [0, -1, 1, -far, far]
