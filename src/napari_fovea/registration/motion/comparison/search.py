"""The shift of each frame, among all shifts: a jump counts only if it beats staying."""

from math import hypot
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.comparison.features import BAND, local_mean
from napari_fovea.registration.motion.comparison.patches import SIDE

# A frame within this many pixels of the one before has not jumped.
NEAR = 5
# Among peaks that near, one at the limit must be higher by this share.
NEAR_PENALTY = 0.15
# A peak's height in deviations of all shifts, near by and anywhere.
LEAST_NEAR, LEAST_FAR = 4.2, 5.5
# A pattern that repeats has no prominent peak, yet matches this well at the nearest.
CLEAR_CORRELATION = 0.7
# A jump must fit better than staying by this many standard errors, and in this many structures:
# one cell that fades as another lights up looks just like one that jumps.
LEAST_GAIN, FEWEST_STRUCTURES = 2.5, 3.0
# Levelled detail above this is a structure.
STRUCTURE = 0.4


def correlation_surfaces(frames: Float32Array, templates: Float32Array) -> Float32Array:
    """The correlation of each frame with its template at every whole shift, wrapping round."""
    axes = range(1, frames.ndim)
    spectra = fft.rfftn(frames, axes=axes)
    spectra *= fft.rfftn(templates, axes=axes).conj()
    return np.asarray(fft.irfftn(spectra, frames.shape[1:], axes, overwrite_x=True))


def peaks(surfaces: Float32Array) -> tuple[NDArray[np.intp], Float32Array, Float32Array]:
    """Each surface's highest shift, of at most half its size, that height, and its deviation."""
    flat, shape = surfaces.reshape(len(surfaces), -1), np.array(surfaces.shape[1:])
    places = flat.argmax(axis=1)
    shifts = np.transpose(np.unravel_index(places, surfaces.shape[1:]))
    deviations = np.sqrt(_energies(flat) / flat.shape[1]) + np.float32(1e-12)
    return (
        (shifts + shape // 2) % shape - shape // 2,
        flat[np.arange(len(flat)), places],
        deviations,
    )


def find_shifts(frames: Float32Array, templates: Float32Array) -> tuple[Float64Array, Mask]:
    """The shifts, in pixels, of successive levelled `frames`, and which of them are evident.

    The frame before the first had no shift.
    """
    surfaces = correlation_surfaces(frames, templates)
    shifts, heights, deviations = peaks(surfaces)
    clear = CLEAR_CORRELATION * np.sqrt(_energies(frames) * _energies(templates))
    needed = np.minimum(LEAST_NEAR * deviations, clear + 1e-6)
    last = np.zeros(shifts.shape[1], np.intp)
    for frame, shift in enumerate(shifts):
        if heights[frame] > needed[frame] and hypot(*(shift - last).tolist()) > NEAR / 2:
            staying, height = _highest_near(surfaces[frame], last)
            template = templates[frame % len(templates)]
            is_evident = heights[frame] > min(LEAST_FAR * deviations[frame], clear[frame])
            if not (is_evident and _has_jumped(frames[frame], template, shift, staying)):
                shift[:], heights[frame] = staying, height
        if heights[frame] > needed[frame]:
            last = shift
    return shifts + _fractions(surfaces, shifts), heights > needed


def has_moved(frames: Float32Array, templates: Float32Array) -> bool:
    """Whether the levelled frames that clearly lie shifted do so in several separate places.

    One place alone may be a cell that crawls.
    """
    shifts, heights, deviations = peaks(correlation_surfaces(frames, templates))
    counts = []
    for frame in np.flatnonzero(shifts.any(axis=1) & (heights > LEAST_FAR * deviations)):
        moved = np.roll(templates[frame], shifts[frame], range(frames.ndim - 1))
        # The blur joins a spot to the ring that the band-pass lays around it.
        agreement = local_mean(frames[frame] * moved, BAND[1])
        counts.append(ndi.label(agreement > STRUCTURE * agreement.max())[1])
    return bool(counts and np.median(counts) > 1)


def _energies(frames: Float32Array) -> Float32Array:
    flat = frames.reshape(len(frames), -1)
    return np.asarray(np.einsum("fp,fp->f", flat, flat))


def _highest_near(
    surface: Float32Array, place: NDArray[np.intp]
) -> tuple[NDArray[np.intp], np.float32]:
    reaches = np.minimum(NEAR, (np.array(surface.shape) - 1) // 2)
    around = zip(place, reaches, surface.shape, strict=True)
    near = surface[np.ix_(*(np.arange(at - r, at + r + 1) % length for at, r, length in around))]
    steps = np.indices(near.shape).reshape(len(place), -1).T - reaches
    squares = (steps**2).sum(axis=1) / NEAR**2
    best = np.where(squares <= 1, near.ravel() * (1 - NEAR_PENALTY * squares), -np.inf).argmax()
    return place + steps[best], near.flat[best]


def _has_jumped(
    frame: Float32Array, template: Float32Array, shift: NDArray[np.intp], staying: NDArray[np.intp]
) -> bool:
    if (shift == staying).all():
        return False
    moved, stayed = (np.roll(template, by, range(frame.ndim)) for by in (shift, staying))
    gains = frame * (moved - stayed)
    for axis, length in enumerate(frame.shape):
        gains = np.add.reduceat(gains, np.arange(0, length, SIDE), axis)
    if t_statistic(gains) < LEAST_GAIN:
        return False
    # The bright structures and the dark ones are counted apart: a spot has one of each.
    labels = (ndi.label(sign * moved > STRUCTURE * np.abs(moved).max())[0] for sign in (1, -1))
    sums = (np.bincount(each.ravel(), (frame * moved).ravel())[1:] for each in labels)
    return bool(min(map(t_statistic, sums)) > np.sqrt(FEWEST_STRUCTURES))


def t_statistic(values: NDArray[Any]) -> float:
    """At most the square root of their number."""
    return float(values.sum() / np.sqrt((values**2).sum() + 1e-12))


def _fractions(surfaces: Float32Array, shifts: NDArray[np.intp]) -> Float64Array:
    """The top of a parabola through each peak and its two neighbours, along each axis."""
    steps = np.multiply.outer([-1, 0, 1], np.eye(shifts.shape[1], dtype=int))
    places = (shifts[:, None] + steps[:, None]) % surfaces.shape[1:]
    frames = np.arange(len(shifts))[:, None]
    before, top, after = surfaces[frames, *np.moveaxis(places, -1, 0)].astype(float)
    return np.asarray(
        ((after - before) / np.maximum(4 * top - 2 * (before + after), 1e-9)).clip(-1, 1)
    )
