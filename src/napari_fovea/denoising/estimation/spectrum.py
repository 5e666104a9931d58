"""Telling noise from the scene by the spectrum of flat patches.

A scene's power keeps rising towards low frequencies. Noise is white, or blurred over a few pixels
by the detector or the reconstruction, so its power levels off.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import fft
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.denoising.nnls import Float64Array, nnls

PATCH_SIDE = 12
_WAVES = np.cos(np.outer(np.arange(PATCH_SIDE), np.arange(PATCH_SIDE) + 0.5) * np.pi / PATCH_SIDE)
COSINES = _WAVES / np.linalg.norm(_WAVES, axis=1, keepdims=True)
# Each coefficient's place in the cosine transform. The first, the patch's mean, is left out.
DOWN, ACROSS = np.indices((PATCH_SIDE, PATCH_SIDE)).reshape(2, -1)[:, 1:]
RADIUS = np.hypot(DOWN, ACROSS) / PATCH_SIDE
COARSE = RADIUS < 0.4
FINE = ~COARSE
FINEST = RADIUS >= 0.8
HALF = (DOWN + ACROSS // 2) % 2 == 0
FLAT_SHARE = 0.15
FEWEST_FLAT = 40
BLUR_WIDTHS = (0.0, 0.4, 0.5, 0.6, 0.72, 0.87, 1.05, 1.3)
SCENE_EXPONENTS = (0.7, 1.2, 1.9)
SCENE_BLURS = (0.0, 0.6, 1.2)
CORRELATION_LAGS = (1, 0, 2, 0), (0, 1, 0, 2)
# Texture alone can feign less than the first, and what is left of it in a difference the second.
FAINTEST_CORRELATION, FAINTEST_BETWEEN_FRAMES = 0.17, 0.08
# The fit gives some of correlated noise's low frequencies to the scene, and leaving noise in costs
# far more than taking a little too much.
CORRELATED_MARGIN = 0.3
TEXTURE_UNEVENNESS = 0.3
# Power that grows by more than this, down across either of these frequencies, is a scene's.
TEXTURE_RISE = 2.4
LOWEST_OCTAVES = 0.15, 0.2


class NoiseSpectrum(NamedTuple):
    """Noise as fitted. `shape` is its place among the kinds tried, of which 0 is white."""

    misfit: float
    variance: float
    correlation: tuple[float, ...]
    shape: int
    # The mean power of its coarse coefficients, over its variance.
    coarse_share: float


def coefficients(patches: Float32Array) -> Float64Array:
    """Each patch's cosine coefficients, as (count, frequencies)."""
    transformed: Float64Array = COSINES @ patches.astype(np.float64) @ COSINES.T
    return transformed.reshape(len(patches), -1)[:, 1:]


def patch_power(patches: Float32Array) -> Float64Array:
    return coefficients(patches) ** 2


def find_noise(
    power: Float64Array, shape: int | None = None, faintest: float = FAINTEST_CORRELATION
) -> NoiseSpectrum:
    """The noise in patches of this `power`: of any kind, or else white or of this `shape`.

    A correlation below `faintest` is put down to the scene.
    """
    flat = flat_power(power)
    white = _fit(flat, 0)
    if rise(flat) > TEXTURE_RISE and _unevenness(power, flat, FINE & ~FINEST) > TEXTURE_UNEVENNESS:
        # Even the flattest patches are texture.
        return white._replace(variance=white.variance * even_share(power))
    if shape is not None:
        fit = _fit(flat, shape)
    else:
        best = min(_fit(flat, other) for other in range(1, len(_noise_shapes())))
        is_clear = best.misfit < 0.8 * white.misfit and max(best.correlation) > faintest
        fit = best if is_clear else white
    return fit._replace(variance=fit.variance * (1 + CORRELATED_MARGIN * max(fit.correlation)))


def likeliest_noise(flat: Float64Array) -> NoiseSpectrum:
    """The noise of any kind in a mean spectrum, beside whatever scene it holds."""
    return min(_fit(flat, shape) for shape in range(len(_noise_shapes())))


def rise(flat: Float64Array) -> float:
    """The factor by which power grows down across the lowest frequencies."""
    rises = (flat[at > RADIUS].mean() / flat[RADIUS // at == 1].mean() for at in LOWEST_OCTAVES)
    return float(max(rises))


def is_even(power: Float64Array) -> bool:
    """Whether the flatter patches differ from each other by no more than chance."""
    return _unevenness(power, flat_power(power), FINE & ~FINEST) < TEXTURE_UNEVENNESS / 2


def even_share(power: Float64Array) -> float:
    """The share of the flatter patches' finest detail that even the smoothest of them hold."""
    excess = _unevenness(power, flat_power(power), FINEST) - TEXTURE_UNEVENNESS / 2
    return float(np.exp(-3 * max(excess, 0)))


def finest_power(power: Float64Array) -> float:
    """The power of the flattest patches' finest detail, which their noise cannot exceed."""
    return float(flat_power(power)[FINEST].mean())


def flat_detail(means: Float64Array, power: Float64Array) -> Float64Array:
    """The mean brightness of the flattest patches, and a measure of their fine detail's power."""
    halves = []
    for measured in (HALF, ~HALF):
        # Squared again, so that the few strong frequencies of a fine pattern count as rough.
        roughness = (power[:, ~measured] ** 2).sum(1)
        flat = np.argsort(roughness, kind="stable")[: round(2 * FLAT_SHARE * len(power))]
        halves.append((means[flat].mean(), np.sqrt(power[flat][:, FINE & measured]).mean() ** 2))
    return np.asarray(np.mean(halves, 0))


def flat_power(power: Float64Array) -> Float64Array:
    """The mean power of the flattest patches.

    Each half of the frequencies picks the patches for the other, since picking by the measured
    coefficients themselves would favour patches whose noise happens to be weak.
    """
    result = np.empty(power.shape[1])
    for measured in (HALF, ~HALF):
        result[measured] = flattest(power, COARSE & ~measured, FLAT_SHARE)[:, measured].mean(0)
    return result + (1e-9 * float(result.mean()) + 1e-300)


def flattest(power: Float64Array, judged_by: NDArray[np.bool_], share: float) -> Float64Array:
    order = np.argsort(power[:, judged_by].sum(1), kind="stable")
    return power[order[: max(FEWEST_FLAT, int(share * len(power)))]]


def _unevenness(power: Float64Array, flat: Float64Array, band: NDArray[np.bool_]) -> float:
    """How far `band` differs between flat patches beyond chance, as texture makes it."""
    relative = flattest(power, COARSE, 2 * FLAT_SHARE) / flat
    first, second = (np.log(relative[:, band & half].mean(1) + 1e-3) for half in (HALF, ~HALF))
    return float(np.sqrt(max(np.mean((first - first.mean()) * second), 0)))


def _fit(flat: Float64Array, shape: int) -> NoiseSpectrum:
    """The mix of white noise, noise of this shape and any scenes that best gives `flat`."""
    shape_power, shape_correlation = _noise_shapes()[shape]
    basis = np.column_stack([np.ones_like(flat), shape_power, _scene_spectra()])
    # Errors count relative to the power, except where there is next to none to remove.
    floor = 0.1 * flat[FINE].mean()
    size = flat + floor
    for _ in range(2):  # The measured power favours its own low values, so go again by the fit.
        weights, misfit = nnls(basis / size[:, None], flat / size)
        # A regular pattern's few peaks fit no scene, and must not outweigh all the rest.
        size = np.maximum(basis @ weights, flat / 2) + floor
    variance = float(weights[:2].sum())
    shaped = weights[1] / (variance or 1)
    correlation = tuple(((shaped * shape_correlation).round(4) + 0.0).tolist())
    coarse_share = float(1 - shaped + shaped * shape_power[COARSE].mean())
    return NoiseSpectrum(misfit, variance, correlation, shape, coarse_share)


def _expected_power(covariance: Float64Array) -> Float64Array:
    """The mean `patch_power` of a field whose `covariance` is given by distance down and across."""
    by_distance = np.array([np.correlate(row, row, "full")[PATCH_SIDE - 1 :] for row in COSINES])
    by_distance[:, 1:] *= 2
    return np.asarray(by_distance @ covariance @ by_distance.T).ravel()[1:]


@cache
def _blurring(side: int, width: float) -> Float64Array:
    """The matrix of a Gaussian blur around a ring of `side` values."""
    apart = np.abs(np.subtract.outer(range(side), range(side)))
    taps = np.exp(-0.5 * (np.minimum(apart, side - apart) / max(width, 1e-3)) ** 2)
    return np.asarray(taps / taps[0].sum())


@cache
def _scene_spectra() -> Float64Array:
    """Columns of power for scenes: rough to smooth, sharp to soft, and with a grain."""
    reach = 2 * PATCH_SIDE
    down, across = np.abs(np.mgrid[-reach : reach + 1, -reach : reach + 1]).astype(np.float64)
    distances = [np.hypot(down * stretch, across / stretch) for stretch in (0.7, 1, 1.4)]
    variograms = [distance**exponent for distance in distances for exponent in SCENE_EXPONENTS]
    blurs = [_blurring(2 * reach + 1, width)[reach : reach + PATCH_SIDE] for width in SCENE_BLURS]
    return np.column_stack(
        [
            _expected_power(-blur @ variogram @ blur.T)
            for variogram in (*variograms, down, across, down**2, across**2)
            for blur in blurs
        ]
    )


@cache
def _noise_shapes() -> list[tuple[Float64Array, Float64Array]]:
    """The power and the correlations of each kind of unit noise, white first."""
    side = 4 * PATCH_SIDE

    def blurred(widths: tuple[float, ...]) -> Float64Array:
        down, across = (_blurring(side, width)[0] for width in widths)
        return np.outer(fft.fft(down).real, fft.rfft(across).real) ** 2

    spectra = [blurred(widths) for widths in product(BLUR_WIDTHS, repeat=2)]
    # Filtered back-projection, in CT, also hollows out the low frequencies.
    hollows = [1 - 0.9 * blurred((width, width)) for width in (1.5, 2.5)]
    spectra += [hollow * blurred((width, width)) for hollow in hollows for width in BLUR_WIDTHS[2:]]
    # Demosaicing and resampling cut the highest frequencies off sharply.
    frequency = np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side))
    spectra += [
        blurred((width, width)) / (1 + (frequency / cutoff) ** 12)
        for width in (0.0, 0.45, 0.6)
        for cutoff in (0.22, 0.28, 0.34, 0.42)
    ]
    covariances = [fft.irfft2(power)[:PATCH_SIDE, :PATCH_SIDE] for power in spectra]
    units = [covariance / covariance[0, 0] for covariance in covariances]
    return [(_expected_power(unit), unit[CORRELATION_LAGS]) for unit in units]
