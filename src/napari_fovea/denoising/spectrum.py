"""Telling noise from the scene by the spectrum of flat patches.

A scene's power keeps rising towards low frequencies. Noise is white, or blurred over a few pixels
by the detector or the reconstruction, so its power levels off.
"""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import fft, optimize
from scipy import ndimage as ndi

from napari_fovea.core.pixels import Floats

Doubles = NDArray[np.float64]

PATCH_SIDE = 12
# Each coefficient's place in the cosine transform. The first, the patch's mean, is left out.
DOWN, ACROSS = np.indices((PATCH_SIDE, PATCH_SIDE)).reshape(2, -1)[:, 1:]
RADIUS = np.hypot(DOWN, ACROSS) / PATCH_SIDE
COARSE = RADIUS < 0.4
FINE = ~COARSE
FLAT_SHARE = 0.15
FEWEST_FLAT = 40
BLUR_WIDTHS = (0.0, 0.4, 0.5, 0.6, 0.72, 0.87, 1.05, 1.3)
SCENE_EXPONENTS = (0.7, 1.2, 1.9)
SCENE_BLURS = (0.0, 0.6, 1.2)
CORRELATION_LAGS = (1, 0, 2, 0), (0, 1, 0, 2)
FAINTEST_CORRELATION = 0.08


def patch_power(patches: Floats) -> Doubles:
    """Each patch's squared cosine coefficients, as (count, frequencies)."""
    coefficients = fft.dctn(patches.astype(np.float64), axes=(1, 2), norm="ortho")
    power: Doubles = coefficients.reshape(len(patches), -1)[:, 1:] ** 2
    return power


def flat_power(power: Doubles) -> Doubles:
    """The mean power of the flattest patches.

    Each half of the frequencies picks the patches for the other, since picking by the measured
    coefficients themselves would favour patches whose noise happens to be weak.
    """
    count = max(FEWEST_FLAT, int(FLAT_SHARE * len(power)))
    half = (DOWN + ACROSS // 2) % 2 == 0
    result = np.empty(power.shape[1])
    for measured in (half, ~half):
        roughness = power[:, COARSE & ~measured].sum(1)
        flattest = np.argsort(roughness, kind="stable")[:count]
        result[measured] = power[flattest][:, measured].mean(0)
    return result


def fit_noise(power: Doubles) -> tuple[float, tuple[float, ...]]:
    """The variance and the correlations of the noise that, with some scene, best gives `power`."""
    power = power + 1e-9 * power.mean()
    scenes, shapes = _scene_spectra(), _noise_shapes()
    white_power, white_covariance = shapes[0]
    fits = []
    for shape_power, covariance in shapes:
        basis = np.column_stack([white_power, shape_power, scenes])
        weights, misfit = optimize.nnls(basis / power[:, None], np.ones(len(power)))
        weights, _ = optimize.nnls(basis / (basis @ weights)[:, None], power / (basis @ weights))
        variance = float(weights[:2].sum())
        lagged = weights[0] * white_covariance + weights[1] * covariance
        fits.append((misfit, variance, tuple((lagged / (variance or 1)).tolist())))
    best = min(fits)
    if best[0] > 0.8 * fits[0][0] or max(best[2]) < FAINTEST_CORRELATION:
        best = fits[0]
    return best[1:]


def _expected_power(covariance: Doubles) -> Doubles:
    """The mean `patch_power` of a field whose `covariance` is given by distance down and across."""
    cosines = fft.dct(np.eye(PATCH_SIDE), axis=0, norm="ortho")
    by_distance = np.array([np.correlate(row, row, "full")[PATCH_SIDE - 1 :] for row in cosines])
    by_distance[:, 1:] *= 2
    return np.asarray(by_distance @ covariance @ by_distance.T).ravel()[1:]


@cache
def _scene_spectra() -> Doubles:
    """Columns of power for scenes: rough to smooth, sharp to soft, and with a grain."""
    reach = 2 * PATCH_SIDE
    down, across = np.abs(np.mgrid[-reach : reach + 1, -reach : reach + 1]).astype(np.float64)
    distances = [np.hypot(down * stretch, across / stretch) for stretch in (0.7, 1, 1.4)]
    variograms = [distance**exponent for distance in distances for exponent in SCENE_EXPONENTS]
    near = slice(reach, reach + PATCH_SIDE)
    return np.column_stack(
        [
            _expected_power(-ndi.gaussian_filter(variogram, blur)[near, near])
            for variogram in (*variograms, down, across)
            for blur in SCENE_BLURS
        ]
    )


@cache
def _noise_shapes() -> list[tuple[Doubles, Doubles]]:
    """The power and the correlations of each kind of unit noise, white first."""
    side = 4 * PATCH_SIDE
    impulse = np.zeros((side, side))
    impulse[0, 0] = 1

    def blurred(widths: tuple[float, ...]) -> Doubles:
        return np.asarray(abs(fft.rfft2(ndi.gaussian_filter(impulse, widths, mode="wrap"))) ** 2)

    spectra = [blurred(widths) for widths in product(BLUR_WIDTHS, repeat=2)]
    # Filtered back-projection, in CT, also hollows out the low frequencies.
    hollows = [1 - 0.9 * blurred((width, width)) for width in (1.5, 2.5)]
    spectra += [hollow * blurred((width, width)) for hollow in hollows for width in BLUR_WIDTHS[2:]]
    covariances = [fft.irfft2(power)[:PATCH_SIDE, :PATCH_SIDE] for power in spectra]
    units = [covariance / covariance[0, 0] for covariance in covariances]
    return [(_expected_power(unit), unit[CORRELATION_LAGS]) for unit in units]
