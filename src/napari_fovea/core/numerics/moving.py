"""Moving stored pixels of any type, with their gaps. Arrays are (frames, samples, *space)."""

from collections.abc import Sequence
from math import floor, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import Scale, fill_missing, to_dtype, with_gaps
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.interpolation import Interpolation, cubic_weights, warp_frames
from napari_fovea.core.numerics.transforms import Float64Array, corners

# Shrinking by less than this aliases too little to be worth a blur.
ALIASING_STEP = 1.5
WHOLE_PIXEL_TOLERANCE = 1e-4


def moved_frames(
    stored: NDArray[Any],
    padded: Mask | None,
    matrices: Float64Array,
    shape: Sequence[int],
    offsets: Float32Array | None,
    blur: Float64Array,
    interpolation: Interpolation,
    fill: NDArray[Any],
) -> NDArray[Any]:
    """As `warp_frames`, in the type of `fill`, which stands outside and for what is `padded`.

    Frames that move by whole pixels are copied exactly.
    """
    is_copy = np.full(len(matrices), interpolation == "nearest")
    if offsets is None and not blur.any():
        is_copy |= _are_whole(matrices, shape)

    def moved(some: slice | Mask) -> NDArray[Any]:
        place = matrices[some], shape, None if offsets is None else offsets[some]
        if is_copy[some].all():
            pixels, outside = _copied(stored[some], *place)
        else:
            known = stored if padded is None else with_gaps(stored, padded)
            pixels, outside = _interpolated(known[some], *place, blur, interpolation)
        if padded is not None:
            outside |= _copied(padded[some], *place)[0]
        pixels = to_dtype(pixels, fill.dtype)
        np.copyto(pixels, fill, where=outside)
        return pixels

    if is_copy.all() or not is_copy.any():
        return moved(slice(None))
    result = np.empty((*stored.shape[:2], *shape), fill.dtype)
    result[is_copy], result[~is_copy] = moved(is_copy), moved(~is_copy)
    return result


def mapped_corners(matrices: Float64Array, shape: Sequence[int]) -> Float64Array:
    """Where each matrix takes the corners of a block: (frames, axes, corners)."""
    return np.asarray(matrices[:, :-1, :-1] @ corners(shape).T + matrices[:, :-1, -1:])


def antialiasing_sigmas(to_source: Float64Array) -> Float64Array:
    """The blur, along each source axis, that sampling at these steps calls for."""
    steps = np.linalg.norm(to_source[:-1, :-1], axis=1)
    return np.where(steps > ALIASING_STEP, 0.5 * np.sqrt(np.abs(steps**2 - 1)), 0.0)


def corrected_lines(
    stored: NDArray[Any], first_odd: int, offset: float, interpolation: Interpolation
) -> NDArray[Any]:
    """`stored` with every other row moved left by `offset`. The ends of those rows repeat."""
    rows, width = stored[..., first_odd::2, :], stored.shape[-1]
    whole = round(offset) if interpolation == "nearest" else floor(offset)
    taps = [
        rows[..., np.clip(np.arange(width) + whole + tap, 0, width - 1)] for tap in range(-1, 3)
    ]
    result, part = stored.copy(), offset - whole
    if interpolation == "nearest" or not part:
        result[..., first_odd::2, :] = taps[1]
        return result
    weights = (
        cubic_weights(np.float32(part)) if interpolation == "cubic" else (0, 1 - part, part, 0)
    )
    with np.errstate(invalid="ignore"):
        mixed = np.tensordot(np.array(weights, float), taps, 1)
    mixed = mixed.clip(np.min(taps, axis=0), np.max(taps, axis=0))
    # Missing data does not spread.
    mixed = np.where(np.isfinite(mixed), mixed, taps[1 + round(part)])
    result[..., first_odd::2, :] = to_dtype(mixed, stored.dtype)
    return result


def _are_whole(matrices: Float64Array, shape: Sequence[int]) -> Mask:
    """Whether every pixel lands on a pixel centre."""
    errors = mapped_corners(matrices - np.rint(matrices), shape)
    return np.asarray(np.abs(errors).max(axis=(1, 2)) < WHOLE_PIXEL_TOLERANCE)


def _copied(
    stored: NDArray[Any], matrices: Float64Array, shape: Sequence[int], offsets: Float32Array | None
) -> tuple[NDArray[Any], Mask]:
    """The nearest stored values, which never pass through float32, and where there are none."""
    if offsets is None and (matrices[:, :-1, :-1] == np.eye(len(shape))).all():
        return _shifted(stored, np.floor(matrices[:, :-1, -1] + 0.5).astype(int), shape)
    along, lift = np.indices(shape, sparse=True), (..., *(None,) * (len(shape) + 1))
    outside = np.zeros((len(stored), 1, *shape), bool)
    flat: Any = np.arange(prod(stored.shape[:2])).reshape(*stored.shape[:2], *(1,) * len(shape))
    for axis, length in enumerate(stored.shape[2:]):
        *steps, first = matrices[:, axis].T
        moves = (step[lift] * index for step, index in zip(steps, along, strict=True) if step.any())
        place = sum(moves, first[lift] + 0.5)
        nearest = np.floor(place if offsets is None else place + offsets[:, axis, None])
        outside |= (nearest < 0) | (nearest >= length)
        flat = flat * length + nearest.clip(0, length - 1).astype(np.intp)
    return stored.take(np.broadcast_to(flat, (*stored.shape[:2], *shape))), outside


def _shifted(
    stored: NDArray[Any], shifts: NDArray[np.int_], shape: Sequence[int]
) -> tuple[NDArray[Any], Mask]:
    pixels = np.zeros((*stored.shape[:2], *shape), stored.dtype)
    outside = np.ones((len(stored), 1, *shape), bool)
    starts = (-shifts).clip(0, shape)
    stops = np.maximum((stored.shape[2:] - shifts).clip(0, shape), starts)
    for frame, (start, stop, shift) in enumerate(zip(starts, stops, shifts, strict=True)):
        there: Any = (frame, ..., *map(slice, start, stop))
        pixels[there] = stored[frame][:, *map(slice, start + shift, stop + shift)]
        outside[there] = False
    return pixels, outside


def _interpolated(
    stored: NDArray[Any],
    matrices: Float64Array,
    shape: Sequence[int],
    offsets: Float32Array | None,
    blur: Float64Array,
    interpolation: Interpolation,
) -> tuple[NDArray[Any], Mask]:
    """The interpolated values, missing where the nearest pixel is, and where there are none."""
    finite, missing = stored, None
    if stored.dtype.kind == "f" and not (known := np.isfinite(stored)).all():
        finite, stored = stored[known], np.where(known, stored, np.nan)
        missing = ~known.all(axis=1, keepdims=True)
    # Wide dtypes would lose digits, or overflow, on their way to float32.
    is_wide = stored.dtype != np.float32 and stored.dtype.itemsize > 2 and finite.size
    scale = Scale.between(finite.min(), finite.max()) if is_wide else Scale()
    values = scale.normalise(stored) if is_wide else stored.astype(np.float32, copy=False)
    if missing is not None:
        values = np.stack([fill_missing(frame)[0] for frame in values])
    values = gaussian(values, [0, 0, *blur]) if blur.any() else values
    samples = [
        warp_frames(sample, matrices, shape, interpolation, offsets)
        for sample in values.swapaxes(0, 1)
    ]
    pixels = samples[0][:, None] if len(samples) == 1 else np.stack(samples, axis=1)
    outside = np.isnan(pixels[:, :1])
    if missing is not None:
        np.copyto(pixels, np.nan, where=_copied(missing, matrices, shape, offsets)[0])
    return scale.restore(pixels) if is_wide else pixels, outside
