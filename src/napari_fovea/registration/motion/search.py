"""The shift of each frame, among all shifts: a jump counts only if it beats staying."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.patches import SIDE

# A frame within this many pixels of the one before has not jumped.
NEAR = 4
# A peak's height in deviations of all shifts, near by and anywhere.
LEAST_NEAR, LEAST_FAR = 4.2, 5.5
# A pattern that repeats has no prominent peak, yet matches this well at the nearest.
CLEAR_CORRELATION = 0.7
# The paired t statistic over patches. One or two bright spots cannot reach it.
LEAST_GAIN = 2.5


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
        if max(map(abs, (shift - last).tolist())) > NEAR:
            staying, height = _highest_near(surfaces[frame], last)
            template = templates[frame % len(templates)]
            is_evident = heights[frame] > min(LEAST_FAR * deviations[frame], clear[frame])
            if not (is_evident and _gain(frames[frame], template, shift, staying) > LEAST_GAIN):
                shift[:], heights[frame] = staying, height
        if heights[frame] > needed[frame]:
            last = shift
    return shifts + _fractions(surfaces, shifts), heights > needed


def _energies(frames: Float32Array) -> Float32Array:
    flat = frames.reshape(len(frames), -1)
    return np.asarray(np.einsum("fp,fp->f", flat, flat))


def _highest_near(
    surface: Float32Array, place: NDArray[np.intp]
) -> tuple[NDArray[np.intp], np.float32]:
    reaches = np.minimum(NEAR, (np.array(surface.shape) - 1) // 2)
    around = zip(place, reaches, surface.shape, strict=True)
    near = surface[np.ix_(*(np.arange(at - r, at + r + 1) % length for at, r, length in around))]
    return place - reaches + np.unravel_index(near.argmax(), near.shape), near.max()


def _gain(
    frame: Float32Array, template: Float32Array, shift: NDArray[np.intp], other: NDArray[np.intp]
) -> float:
    """By how many standard errors the frame's patches fit better at `shift` than at the `other`."""
    moved, stayed = (np.roll(template, by, range(frame.ndim)) for by in (shift, other))
    gains = frame * (moved - stayed)
    for axis, length in enumerate(frame.shape):
        gains = np.add.reduceat(gains, np.arange(0, length, SIDE), axis)
    return float(gains.sum() / np.sqrt((gains**2).sum() + 1e-12))


def _fractions(surfaces: Float32Array, shifts: NDArray[np.intp]) -> Float64Array:
    """The top of a parabola through each peak and its two neighbours, along each axis."""
    steps = np.multiply.outer([-1, 0, 1], np.eye(shifts.shape[1], dtype=int))
    places = (shifts[:, None] + steps[:, None]) % surfaces.shape[1:]
    frames = np.arange(len(shifts))[:, None]
    before, top, after = surfaces[frames, *np.moveaxis(places, -1, 0)].astype(float)
    return np.asarray(
        ((after - before) / np.maximum(4 * top - 2 * (before + after), 1e-9)).clip(-1, 1)
    )
