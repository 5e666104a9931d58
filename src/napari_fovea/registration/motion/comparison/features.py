"""What of a frame is compared: its detail, without shading, stripes or the pull of bright spots."""

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian, masked_gaussian
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.series import Level

# The two Gaussians of the band-pass, in pixels of the level.
BAND = 1.0, 2.5
# Keeps the square root's slope finite in the dark.
DARK = np.float32(0.01)
TRIMMED, SHORTEST_TRIMMED = 2, 24
# Rows are stripes where their left and right halves correlate above this, in one frame or most.
STRIPED, MOSTLY_STRIPED = 0.6, 0.35
MEDIAN_STEPS = 4
WAVE_NODES = 7
# In robust deviations of the frame.
SATURATION, NOISE_REACH = 2.5, 3.5
SPREAD_SAMPLE = 512


def band_passed(
    frames: Float32Array, level: Level, band: tuple[float, float] = BAND
) -> Float32Array:
    """The detail of the square root of (frames, *space), in which shot noise is even."""
    known = ~np.isnan(frames)
    shares = np.minimum(level.spacing / level.to_world.steps, 1)
    smooth = masked_gaussian(frames, known, [0, *(band[0] * shares)], least=0.5)
    roots = np.maximum(smooth, 0)
    roots += DARK
    np.sqrt(roots, out=roots)
    wide = [0] * (frames.ndim - 2) + list(np.sqrt(band[1] ** 2 - band[0] ** 2) * shares[-2:])
    roots -= masked_gaussian(roots, known if known.all() else ~np.isnan(roots), wide)
    # The blurs have mixed the outermost pixels with their own mirror image.
    for axis in (-2, -1):
        edges = np.moveaxis(roots, axis, 0)
        trimmed = TRIMMED if len(edges) >= SHORTEST_TRIMMED else 1
        edges[:trimmed] = edges[-trimmed:] = np.nan
    return roots


def destripe(detail: Float32Array) -> None:
    """Take from each row and column its median, in frames where they run as stripes."""
    planes = detail.reshape(-1, *detail.shape[-2:])
    for along_rows in (True, False):
        alike = np.empty(len(planes), np.float32)
        over_rows(_compare_halves, len(planes), planes[0].size, planes, along_rows, alike)
        is_usual = len(planes) > 2 and 2 * (alike > MOSTLY_STRIPED).sum() > len(planes)
        if (chosen := np.flatnonzero(is_usual | (alike > STRIPED))).size:
            over_rows(_subtract_medians, len(chosen), planes[0].size, planes, along_rows, chosen)


def levelled(detail: Float32Array, is_sparse: bool = False) -> Float32Array:
    """`detail` saturated at a few times its usual size, so that area outvotes brightness.

    If it `is_sparse`, as a few beads in a wide field are, all that noise could reach becomes zero.
    """
    flat = detail.reshape(len(detail), -1)
    out = np.empty_like(flat)
    sample = np.abs(flat[:, :: flat.shape[1] // SPREAD_SAMPLE | 1])
    sample.sort(axis=1)
    counts, frames = (sample == sample).sum(axis=1), np.arange(len(flat))
    # A frame free of noise may be flat in most places.
    usual = np.fmax(sample[frames, counts // 2] / 0.6745, 0.02 * sample[frames, counts - 1])
    floor = np.float32(NOISE_REACH / SATURATION * is_sparse)
    over_rows(_level_rows, *flat.shape, flat, np.fmax(SATURATION * usual, 1e-5), floor, out)
    # What is left of a bead may be one pixel, which has no gradient to fit.
    return local_mean(out.reshape(detail.shape), BAND[0] * is_sparse)


def zero_filled(detail: Float32Array) -> Float32Array:
    return np.where(detail == detail, detail, np.float32(0))


def without_wave(detail: Float32Array, cycles: Float64Array) -> Float32Array:
    """`detail` less the stripes of these `cycles` a pixel, whatever their phase in each frame."""
    down, across = map(_tents, detail.shape[-2:])
    waves = [
        np.exp(2j * np.pi * each * np.arange(len(tents)))
        for each, tents in zip(cycles, (down, across), strict=True)
    ]
    rows, columns = (
        (tents * wave[:, None]).astype(np.complex64)
        for tents, wave in zip((down, across), waves, strict=True)
    )
    # The stripes' amplitude and phase are found at a few nodes, and are linear between them.
    known = down.T @ (detail == detail).astype(np.float32) @ across
    pairs = (zero_filled(detail) @ columns.conj().view(np.float32)).view(np.complex64)
    stripes = rows @ (2 * (rows.conj().T @ pairs) / (known + 1))
    return np.asarray(detail - stripes.view(np.float32) @ columns.conj().view(np.float32).T)


def _tents(length: int) -> Float32Array:
    places = np.linspace(0, WAVE_NODES - 1, length)[:, None]
    return np.asarray(np.maximum(1 - np.abs(places - np.arange(WAVE_NODES)), 0), np.float32)


def local_mean(values: Float32Array, sigma: float) -> Float32Array:
    """Within each plane."""
    return gaussian(values, [0] * (values.ndim - 2) + [sigma, sigma])


@kernel
def _level_rows(
    flat: Float32Array,
    limits: Float32Array,
    floor: np.float32,
    out: Float32Array,
    start: int,
    stop: int,
) -> None:
    for frame in range(start, stop):
        square, least = limits[frame] * limits[frame], floor * limits[frame]
        for place in range(flat.shape[1]):
            value = flat[frame, place]
            value -= least if value > least else -least if value < -least else value
            out[frame, place] = value / np.sqrt(value * value + square)


@kernel
def _compare_halves(
    planes: Float32Array, along_rows: bool, alike: Float32Array, start: int, stop: int
) -> None:
    """How the sums of rows, or of columns, correlate between the two halves of their length."""
    _, height, width = planes.shape
    sums, middle = np.empty((2, height if along_rows else width), np.float32), width // 2
    for plane in range(start, stop):
        sums[:] = 0
        for row in range(height):
            if along_rows:
                for half in range(2):
                    total, first = np.float32(0), np.uintp(half * middle)
                    for step in range(np.uintp(middle)):
                        value = planes[plane, row, first + step]
                        total += value if value == value else np.float32(0)
                    sums[half, row] = total
            else:
                half = 2 * row // height
                for column in range(width):
                    value = planes[plane, row, column]
                    sums[half, column] += value if value == value else np.float32(0)
        shared = own = 1e-30
        for line in range(sums.shape[1]):
            shared += 2 * sums[0, line] * sums[1, line]
            own += sums[0, line] ** 2 + sums[1, line] ** 2
        alike[plane] = shared / own


@kernel
def _subtract_medians(
    planes: Float32Array, along_rows: bool, chosen: NDArray[np.intp], start: int, stop: int
) -> None:
    """By Weiszfeld's steps from each line's mean."""
    _, height, width = planes.shape
    flat, (lines, length) = planes.reshape(-1), (height, width) if along_rows else (width, height)
    values, (between, within) = (
        np.empty(length, np.float32),
        (width, 1) if along_rows else (1, width),
    )
    for line in range(start * lines, stop * lines):
        first = chosen[line // lines] * height * width + line % lines * between
        for place in range(length):
            values[place] = flat[np.uintp(first + place * within)]
        middle, slack = np.float32(0), np.float32(1e6)
        for _ in range(MEDIAN_STEPS + 1):
            total = weights = spread = count = np.float32(0)
            for place in range(length):
                is_known = values[place] == values[place]
                gap = values[place] - middle if is_known else np.float32(0)
                weight = np.float32(is_known) / (abs(gap) + slack)
                total, weights = total + weight * gap, weights + weight
                spread, count = spread + abs(gap), count + np.float32(is_known)
            middle += total / weights
            slack = np.float32(0.2) * spread / count + np.float32(1e-9)
        for place in range(length):
            flat[np.uintp(first + place * within)] -= middle
