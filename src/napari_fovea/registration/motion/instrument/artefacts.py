"""What the instrument lays over a movie: the sensor's pattern, stripes, captions, dust and rims."""

from functools import partial, reduce

import numpy as np
from scipy import fft
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import correlate
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.comparison.features import BAND, DARK, local_mean, zero_filled
from napari_fovea.registration.motion.comparison.fitting import RigidFitter
from napari_fovea.registration.motion.comparison.templates import RunningMean, on_canvas
from napari_fovea.registration.motion.series import Level
from napari_fovea.registration.motion.tracking import track

# A hot or dead pixel lies this many times its neighbours' range from their middle.
SPIKE = 2.5
ALIKE_LINES = 0.7
# Stripes have this many times the power of all other waves of their length, and a rival less.
STRIPE_POWER, RIVAL = 15.0, 0.25
FEWEST_STRIPES = 3
NEIGHBOURHOOD = 2.0
# A place may be fixed to the picture if it changes less than such a share of what others do.
UNCHANGING = 0.3, 0.05
# One account of a place wins if it leaves less than this share of what the other leaves.
BETTER = 0.5
# The specimen is what moves, if that has at least this share of the area of what does not.
LEAST_MOVING = 0.4
# An outline, such as a rim, counts for this share of its area.
OUTLINE = 0.1
# In pixels: the edges of letters are blended with the picture.
BLENDED_EDGE = 2
PATTERN_ROUNDS = 4


def sensor_pattern(frames: Float32Array) -> tuple[Float32Array | None, float]:
    """Any offsets of hot pixels, rows and columns, and the variance that others add to detail.

    Those show as a covariance between frames at the finest scale, which no lens passes.
    """
    frames, half = zero_filled(frames), len(frames) // 2
    early, late = frames[:half].mean(axis=0), frames[half:].mean(axis=0)
    mean = (early + late) / 2
    offsets = _spikes(mean, frames) + _line_offsets(mean, -1) + _line_offsets(mean, -2)
    taps = np.array([1, -2, 1]) / np.sqrt(6)
    one, other = (
        correlate(correlate(each - offsets, taps, -1), taps, -2) for each in (early, late)
    )
    products = (one * other / (4 * (np.maximum(mean - offsets, 0) + DARK)))[..., 1:-1, 1:-1]
    bands = np.array_split(products, 3, -2)
    parts = [part.mean() for band in bands for part in np.array_split(band, 3, -1)]
    # A few sharp edges, as of a caption, are no pattern: that is everywhere.
    variance = np.median(parts) * (min(parts) > np.median(parts) / 3 > 0)
    narrow, wide = np.square(BAND)
    passed = (1 / narrow + 1 / wide - 4 / (narrow + wide)) / (4 * np.pi)
    return offsets if offsets.any() else None, float(passed * variance)


def fitted_pattern(
    frames: Float32Array, poses: Float64Array, level: Level, start: Float32Array
) -> Float32Array:
    """What stays in the pixels while the specimen moves by `poses`, by alternating least squares.

    Whatever the moves are too small to tell from the specimen stays as it is in `start`.
    """
    pattern, back = start, np.linalg.inv(poses).astype(np.float64)
    for _ in range(PATTERN_ROUNDS):
        specimen, rest = RunningMean(level), RunningMean(level)
        specimen.follow(poses[len(poses) // 2])
        specimen.add(specimen.aligned(frames - pattern, poses), np.ones(len(frames)))
        seen = on_canvas(specimen.mean, specimen.canvas, back, level)
        rest.add(frames - seen, np.ones(len(frames)))
        pattern = zero_filled(rest.mean[0])
    return pattern


def noiseless(frames: Float32Array) -> Mask | None:
    """Pixels that are the same in all `frames`, as a burnt-in caption's are, and their edges."""
    is_same = (frames == frames[0]).all(axis=0)
    if not is_same.any():
        return None
    marks = np.asarray(ndi.maximum_filter(is_same, 2 * BLENDED_EDGE + 1, axes=(-2, -1)))
    return None if marks.all() else marks


def _spikes(mean: Float32Array, frames: Float32Array) -> Float32Array:
    height, width = mean.shape[-2:]
    padded = np.pad(mean, [(0, 0)] * (mean.ndim - 2) + [(1, 1)] * 2, "reflect")
    around = [padded[..., y : y + height, x : x + width] for y, x in np.ndindex(3, 3)]
    del around[4]
    low, high = reduce(np.minimum, around), reduce(np.maximum, around)
    excess = mean - (low + high) / 2
    is_spike = np.abs(excess) > SPIKE * (high - low)
    # A bead that passes makes a spike too, but not in every frame.
    is_spike[is_spike] = (
        np.abs(frames[:, is_spike] - mean[is_spike]) < np.abs(excess[is_spike]) / 2
    ).all(axis=0)
    return np.asarray(excess * is_spike, np.float32)


def _line_offsets(mean: Float32Array, across: int) -> Float32Array | float:
    """Each line's median, if lines jump from one to the next alike in both halves of the frame."""
    lines = np.moveaxis(mean, across, 0).reshape(mean.shape[across], -1)
    first, second = (np.diff(half.mean(axis=1), 2) for half in np.array_split(lines, 2, 1))
    is_alike = np.mean(np.abs(first - second) < np.abs(first + second) / 2) > ALIKE_LINES
    # A specimen's straight edges change smoothly, where offsets alternate.
    if not is_alike or np.mean(first[1:] * second[:-1] < 0) < 0.5:
        return 0.0
    medians = np.median(lines, axis=1)
    return np.asarray(medians - medians.mean()).reshape(-1, *[1] * (-1 - across))


def stripe_wave(detail: Float32Array) -> Float64Array | None:
    """The cycles a pixel, down and across, of stripes that outweigh all else in their band."""
    height, width = detail.shape[-2:]
    window = np.outer(np.hanning(height), np.hanning(width)).astype(np.float32)
    spectra = fft.rfft2(zero_filled(detail).reshape(-1, height, width) * window)
    power = (np.abs(spectra) ** 2).mean(axis=0)
    waves = np.stack(np.meshgrid(fft.fftfreq(height), fft.rfftfreq(width), indexing="ij"), -1)
    wave, bins = waves.reshape(-1, 2)[power.argmax()], np.sqrt(height * width)
    length = np.linalg.norm(wave)
    # A lattice has a second wave, in another direction, and belongs to the specimen.
    is_across = np.abs(waves @ [wave[1], -wave[0]]) * bins > 2.5 * length
    alike = power[is_across & (np.abs(np.linalg.norm(waves, axis=-1) - length) * bins < 2)]
    is_stripe = alike.size and power.max() > max(
        STRIPE_POWER * alike.mean(), power[is_across].max() / RIVAL
    )
    return wave if is_stripe and length * bins > FEWEST_STRIPES else None


def fixed_to_picture(detail: Float32Array, fitter: RigidFitter) -> Mask | None:
    """Captions, dust and rims: places that stay as they are, while more of the picture moves."""
    detail = detail[zero_filled(detail).reshape(len(detail), -1).any(axis=1)]
    if len(detail) < 3:
        return None
    known = zero_filled(detail)
    energy = local_mean(np.mean(known**2, axis=0), NEIGHBOURHOOD)
    changing = local_mean(np.var(known, axis=0), NEIGHBOURHOOD) / (energy + 1e-6 * energy.mean())
    for share in UNCHANGING:
        suspects = changing < share * np.quantile(changing, 0.9)
        if not suspects.any():
            break
        rest = np.where(suspects, np.float32(np.nan), detail)
        poses = track(partial(_frames_of, rest), len(rest), fitter).poses
        if 2 * poses.is_located.sum() > len(rest):
            located = poses.is_located
            return _staying(detail[located], poses.matrices[located], suspects, fitter.level)
    return None


def _frames_of(detail: Float32Array, start: int, stop: int) -> Float32Array:
    return detail[start:stop]


def _staying(
    frames: Float32Array, matrices: Float64Array, suspects: Mask, level: Level
) -> Mask | None:
    """Where leaving frames be beats moving them by `matrices`, unless that is the larger part."""
    # Each frame is foretold by the one half the sample away: as it is, and moved with the rest.
    others = np.roll(np.arange(len(frames)), len(frames) // 2)
    moved = on_canvas(frames[others], level, matrices[others] @ np.linalg.inv(matrices), level)
    misses = [(frames - each + 0 * moved) ** 2 for each in (frames[others], moved)]
    left, moving = (local_mean(zero_filled(each).mean(axis=0), NEIGHBOURHOOD) for each in misses)
    stays = left < BETTER * moving
    fixed = (stays | suspects) & (moving >= BETTER * left)
    # What moves is measured where it stands still, or its whole path would count.
    misses = [on_canvas(each, level, matrices, level) for each in misses]
    left, moving = (local_mean(zero_filled(each).mean(axis=0), NEIGHBOURHOOD) for each in misses)
    area = stays * np.maximum(_isotropy(np.mean(zero_filled(frames), 0, keepdims=True)[0]), OUTLINE)
    return fixed if (moving < BETTER * left).sum() > LEAST_MOVING * area.sum() > 0 else None


def _isotropy(detail: Float32Array) -> Float32Array:
    """From 0 along an edge to 1 among spots, by the structure tensor."""
    down, across = np.gradient(detail, axis=(-2, -1))
    yy, xx, xy = (
        local_mean(np.asarray(each), 2 * NEIGHBOURHOOD).astype(float)
        for each in (down**2, across**2, down * across)
    )
    return np.asarray(4 * (yy * xx - xy**2) / ((yy + xx) ** 2 + 1e-60), np.float32)
