"""Phase congruency and the hat transforms: steps 2 to 4 of Tan, Cao and Huang."""

from dataclasses import dataclass, replace
from functools import lru_cache, reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from napari_fovea.core.execution.parallel import kernel, parallel_map
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.field_of_view import shrunk
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import local_mean, resize, zoomed
from napari_fovea.vessels.segmentation.scene import Patch, Scene

Complexes = NDArray[np.complex64]

SIGMA_OVER_FREQUENCY = 0.55
NOISE_DEVIATIONS = 2.0
SPREAD_CUT_OFF, SPREAD_GAIN = 0.5, 10.0
DIMMEST_LIGHT = 0.05
# The sigma, in working pixels, of what counts as a pixel's surroundings.
RETINA_SURROUNDINGS, MICROSCOPY_SURROUNDINGS = 16.0, 40.0
# Differences this small, of the image's range, are rounding.
SMALLEST_DEVIATION = 1e-5
# In working pixels.
BACKGROUND_WINDOW = 42
BACKGROUND_ZOOM = 1 / 6
# A wider bottom-hat would deepen the bright reflex along large vessels, and split them.
HAT_WINDOW, LITERAL_HAT_WINDOW = 3, 15
LITERAL_RIM = 10
PADDING = 16
# A line's energy is under this many times its height. More is the ringing round a tip.
MOST_ENERGY = 2.0


@dataclass(frozen=True)
class Congruency:
    """A log-Gabor bank, and how its responses combine.

    With `bright_lines` only the phase at the middle of a bright line counts, in the strongest
    orientation. Otherwise any agreeing phase does, summed over orientations.
    """

    wavelengths: tuple[float, ...]
    orientations: int
    epsilon: float
    bright_lines: bool


TUNED = Congruency((8.0, 16.0, 32.0), 6, epsilon=10.0, bright_lines=True)
LITERAL = Congruency((3.0, 6.3, 13.2, 27.8), 6, epsilon=1e-4, bright_lines=False)


def with_contrast(scene: Scene, patches: list[Patch]) -> Scene:
    """`scene` with the usual deviation and brightness of `patches`."""
    sigma = RETINA_SURROUNDINGS if scene.kind == "fundus" else MICROSCOPY_SURROUNDINGS
    area = max(sum(int(np.count_nonzero(field)) for _, field in patches), 1)
    details = (
        np.abs(values - local_mean(values, field, sigma))[field] for values, field in patches
    )
    return replace(
        scene,
        typical=sum(float(detail.sum()) for detail in details) / area,
        brightness=sum(abs(float(np.vdot(*patch))) for patch in patches) / area,
    )


def line_strength(plane: Float32Array, field: Mask, scene: Scene) -> Float32Array:
    """Steps 2 to 4 as Fovea sets them, for bright vessels at the working size."""
    lines = above_background(plane, field, scene)
    return enhance_by_hats(phase_congruency(lines, field, TUNED), HAT_WINDOW) * field


def literal_line_strength(plane: Float32Array, field: Mask) -> Float32Array:
    """Steps 2 to 4 as published: mask the green channel, filter, enhance, and mask again."""
    congruency = phase_congruency(plane * field, field, LITERAL)
    return enhance_by_hats(congruency, LITERAL_HAT_WINDOW) * shrunk(field, LITERAL_RIM)


def above_background(plane: Float32Array, field: Mask, scene: Scene) -> Float32Array:
    """How far pixels rise above the median around them, over the usual deviation there."""
    background = resize(_coarse_median(plane, field), plane.shape)
    rise = (plane - background) * field
    if scene.vessels == "dark":  # They absorb a share of the light, so the lighting divides out.
        usual = scene.typical * (np.abs(background) / max(scene.brightness, 1e-6) + DIMMEST_LIGHT)
    else:
        usual = 0.5 * (local_mean(np.abs(rise), field, BACKGROUND_WINDOW) + scene.typical)
    return np.asarray(np.maximum(rise, 0) / (usual + SMALLEST_DEVIATION), np.float32)


def _coarse_median(plane: Float32Array, field: Mask) -> Float32Array:
    """Of a small copy, which is continued beyond the field by its local mean."""
    shape, window = zoomed(plane.shape, BACKGROUND_ZOOM), round(BACKGROUND_WINDOW * BACKGROUND_ZOOM)
    total, share = resize(plane * field, shape), resize(field.astype(np.float32), shape)
    around = gaussian(total, window / 6) / np.maximum(gaussian(share, window / 6), 1e-6)
    coarse = np.pad(total + (1 - share) * around, window // 2, "symmetric")
    # NumPy sorts short rows several times as fast as SciPy's filter ranks them.
    squares = sliding_window_view(coarse, (window, window)).reshape(*shape, -1)
    return np.asarray(np.sort(squares)[..., window**2 // 2], np.float32)


def phase_congruency(plane: Float32Array, field: Mask, settings: Congruency) -> Float32Array:
    """`W ⌊E - T⌋ / (ΣA + ε)`. The noise threshold T is measured within `field`."""
    rows, columns = plane.shape
    shape = tuple(fft.next_fast_len(length + 2 * PADDING, real=True) for length in plane.shape)
    padding = (PADDING, shape[0] - rows - PADDING), (PADDING, shape[1] - columns - PADDING)
    padded = np.pad(plane, padding, "symmetric")
    spectrum = fft.fft2(padded)
    radial, angular = log_gabor_bank(shape, settings)
    inner = np.s_[..., PADDING : PADDING + rows, PADDING : PADDING + columns]

    def filtered(wedge: Float32Array) -> tuple[Complexes, float]:
        responses = _responses(spectrum, radial, wedge)
        checkpoint()
        return responses, noise_threshold(responses[0][inner][::4, ::4][field[::4, ::4]], settings)

    def line_congruency(wedge: Float32Array) -> Float32Array:
        (responses, threshold), ratio = filtered(wedge), np.empty(shape, np.float32)
        _line_congruency(responses.view(np.float32), padded, threshold, settings.epsilon, ratio)
        return ratio

    def energy_and_amplitude(wedge: Float32Array) -> Float32Array:
        (responses, threshold), both = filtered(wedge), np.empty((2, *shape), np.float32)
        _weighted_energy(responses.reshape(len(radial), -1), threshold, *both.reshape(2, -1))
        return both

    if settings.bright_lines:
        return np.ascontiguousarray(
            reduce(np.maximum, parallel_map(line_congruency, angular))[inner]
        )
    energy, amplitude = reduce(np.add, parallel_map(energy_and_amplitude, angular))[inner]
    return np.asarray(energy / (amplitude + settings.epsilon))


def _responses(spectrum: Complexes, radial: Float32Array, wedge: Float32Array) -> Complexes:
    """The image through each scale's filter. A wedge fills half of the rows or of the columns."""
    responses = np.empty(radial.shape, np.complex64)
    _pass_bands(spectrum, radial, wedge, responses)
    rows, columns = (np.flatnonzero(wedge.any(axis)) for axis in (1, 0))
    if np.ptp(rows) / len(wedge) < np.ptp(columns) / wedge.shape[1]:
        filled, first, second = np.s_[:, rows[0] : rows[-1] + 1, :], 2, 1
    else:
        filled, first, second = np.s_[:, :, columns[0] : columns[-1] + 1], 1, 2
    responses[filled] = fft.ifft(responses[filled], axis=first, overwrite_x=True)
    return np.asarray(fft.ifft(responses, axis=second, overwrite_x=True))


@lru_cache(maxsize=2)
def log_gabor_bank(
    shape: tuple[int, ...], settings: Congruency
) -> tuple[Float32Array, Float32Array]:
    """The filters' radial parts (a wavelength each) and angular parts (an orientation each)."""
    down, across = (fft.fftfreq(length).astype(np.float32) for length in shape)
    radius, angle = np.hypot(down[:, None], across), np.arctan2(down[:, None], across)
    radius[0, 0] = 1
    width = 2 * np.log(SIGMA_OVER_FREQUENCY) ** 2
    radial = [
        np.exp(-(np.log(radius * length) ** 2) / float(width)) for length in settings.wavelengths
    ]
    passed = (radius < 0.5).astype(np.float32)
    wedges = []
    for place in range(settings.orientations):
        turn = np.abs((angle - place * np.pi / settings.orientations + np.pi) % (2 * np.pi) - np.pi)
        wedges.append(1 + np.cos(np.minimum(turn * settings.orientations / 2, np.pi)))
    # Rounding leaves crumbs along a wedge's sides, and the mean has no direction.
    angular = np.where(np.greater(wedges, 1e-6), wedges, np.float32(0)) * passed
    return np.stack(radial), angular


def noise_threshold(finest: Complexes, settings: Congruency) -> float:
    """The energy that noise seldom passes, from the Rayleigh-distributed finest responses."""
    if not finest.size:
        return 0.0
    mode = np.median(np.abs(finest)) / np.sqrt(np.log(4))
    total = mode * sum(settings.wavelengths[0] / length for length in settings.wavelengths)
    return float(total * (np.sqrt(np.pi / 2) + NOISE_DEVIATIONS * np.sqrt(2 - np.pi / 2)))


def enhance_by_hats(congruency: Float32Array, window: int) -> Float32Array:
    """The map plus its top-hat, less its bottom-hat."""
    checkpoint()
    opened, closed = parallel_map(
        lambda picks: _extreme(_extreme(congruency, window, picks[0]), window, picks[1]),
        [(np.minimum, np.maximum), (np.maximum, np.minimum)],
    )
    top, bottom = congruency - opened, closed - congruency
    enhanced: Float32Array = np.maximum(congruency + top - bottom, 0)
    return enhanced


def _extreme(plane: Float32Array, window: int, pick: np.ufunc) -> Float32Array:
    """The least or greatest value in a square, several times as fast as SciPy for a small one."""
    (rows, columns), padded = plane.shape, np.pad(plane, window // 2, "edge")
    down = reduce(pick, (padded[shift : shift + rows] for shift in range(window)))
    return reduce(pick, (down[:, shift : shift + columns] for shift in range(window)))


@kernel
def _pass_bands(
    spectrum: Complexes, radial: Float32Array, wedge: Float32Array, bands: Complexes
) -> None:
    for scale in range(len(radial)):
        for row in range(len(wedge)):
            for column in range(wedge.shape[1]):
                gain, value = radial[scale, row, column] * wedge[row, column], spectrum[row, column]
                bands[scale, row, column] = complex(gain * value.real, gain * value.imag)


@kernel
def _line_congruency(
    responses: Float32Array,
    heights: Float32Array,
    threshold: float,
    epsilon: float,
    ratio: Float32Array,
) -> None:
    """The even responses' sum above the threshold, over the amplitudes' sum and `epsilon`.

    Even and odd responses alternate along each row.
    """
    amplitude = np.empty(ratio.shape[1], np.float32)
    for row in range(len(ratio)):
        energy = ratio[row]
        energy[:], amplitude[:] = -threshold, epsilon
        for scale in range(len(responses)):
            line = responses[scale, row]
            for place in range(len(energy)):
                even, odd = line[2 * place], line[2 * place + 1]
                energy[place] += even
                amplitude[place] += np.sqrt(even * even + odd * odd)
        for place in range(len(energy)):
            most = np.float32(MOST_ENERGY) * heights[row, place]
            energy[place] = max(min(energy[place], most), np.float32(0)) / amplitude[place]


@kernel
def _weighted_energy(
    responses: Complexes, threshold: float, energy: Float32Array, amplitude: Float32Array
) -> None:
    """The local energy above the threshold, weighted by how many scales share in it."""
    scales = len(responses)
    for place in range(len(energy)):
        total, summed, largest = np.complex64(0), 0.0, 1e-12
        for scale in range(scales):
            size = abs(responses[scale, place])
            total, summed, largest = (
                total + responses[scale, place],
                summed + size,
                max(largest, size),
            )
        spread = (summed / largest - 1) / (scales - 1)
        weight = 1 / (1 + np.exp(SPREAD_GAIN * (SPREAD_CUT_OFF - spread)))
        energy[place], amplitude[place] = weight * max(abs(total) - threshold, 0), summed
