"""Turn and scale from magnitude spectra, which shifts leave alone (Reddy and Chatterji 1996)."""

from functools import cache

import numpy as np
from scipy import fft
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine
from napari_fovea.registration.similarity.frames import Pair, Pyramid

SIDE = 128
# The share of the pixel size of the level that is sampled: high frequencies tell angles best.
SHARPNESS = 0.6
ANGLES, RADII = 120, 48
LOWEST, HIGHEST = 5.0, 50.0
LOG_STEP = np.log(HIGHEST / LOWEST) / (RADII - 1)


def fourier_mellin(
    pair: Pair, scales: tuple[float, float], count: int
) -> list[tuple[float, float]]:
    """The `count` likeliest (degrees, scale) of a 2D pair. Each may be half a turn out."""
    fixed, moving = (
        fft.rfft2(log_polar_spectrum(pyramid, pair.size / SIDE), (ANGLES, 2 * RADII))
        for pyramid in (pair.fixed, pair.moving)
    )
    cross = fixed.conj() * moving
    surface = fft.irfft2(cross / np.sqrt(np.abs(cross) + 1e-12))
    # A larger image has a smaller spectrum.
    low, high = np.rint(np.log(scales) / LOG_STEP).astype(int)
    steps = np.arange(low, high + 1)
    allowed = surface[:, -steps]
    is_peak = allowed == ndi.maximum_filter(allowed, 5, mode=("wrap", "nearest"))
    proposals = []
    for angle, place in np.argwhere(is_peak)[np.argsort(-allowed[is_peak], kind="stable")[:count]]:
        step, near = steps[place], np.arange(-1, 2)
        degrees = 180 / ANGLES * (angle + _summit(surface[(angle + near) % ANGLES, -step]))
        scale = np.exp(LOG_STEP * (step + _summit(surface[angle, -step - near])))
        proposals.append((float(degrees), float(np.clip(scale, *scales))))
    return proposals


def log_polar_spectrum(pyramid: Pyramid, spacing: float) -> Float32Array:
    """The magnitudes at the middle of an image, as (angles, log radii), levelled by ring."""
    level = pyramid.at(SHARPNESS * spacing)
    to_world = Affine.taking(np.full(2, (SIDE - 1) / 2), pyramid.frame.centre, spacing * np.eye(2))
    values = warp(level.values, level.to_index @ to_world, (SIDE, SIDE))
    known = ~np.isnan(values)
    centred = np.where(known, values - values[known].sum() / max(known.sum(), 1), 0)
    magnitudes = np.abs(fft.fftshift(fft.rfft2(centred * _window()), axes=0))
    polar = warp(magnitudes, Affine.of(np.zeros((2, 2))), (ANGLES, RADII), offsets=_polar_places())
    polar = np.sqrt(polar / (polar.mean(axis=0) + 1e-12))
    return np.asarray(polar - polar.mean(axis=0))


def _summit(heights: Float32Array) -> float:
    """How far from the middle of three heights the parabola through them peaks."""
    before, middle, after = heights
    return float(
        np.clip((after - before) / max(4 * middle - 2 * (before + after), 1e-12), -0.5, 0.5)
    )


@cache
def _window() -> Float32Array:
    """Round, so that it has no direction of its own."""
    radius = np.hypot(*(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)) / (SIDE / 2)
    return np.asarray(np.sin(np.pi * np.clip(1 - radius, 0, 0.5)) ** 2, np.float32)


@cache
def _polar_places() -> Float32Array:
    angles = np.pi * np.arange(ANGLES)[:, None] / ANGLES
    radii = np.geomspace(LOWEST, HIGHEST, RADII)
    return np.array([SIDE // 2 + radii * np.cos(angles), radii * np.sin(angles)], np.float32)
