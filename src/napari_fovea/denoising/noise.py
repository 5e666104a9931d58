"""The noise model of one plane, and its measurement from flat patches."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import Scale
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.denoising import spectrum

# The blur that stands in for the unknown signal when a pixel's noise level is looked up.
SIGNAL_BLUR = 1.5
WHITE = (0.0, 0.0, 0.0, 0.0)
# No pixel is taken to have less than this share of the typical variance.
VARIANCE_FLOOR = 0.02
FEWEST_PATCHES = 8
BRIGHTNESS_BINS = 10
PATCHES_A_BIN = 40
LEAST_GROWTH = 1.5


@dataclass(frozen=True)
class NoiseModel:
    """Noise whose variance is `gain * signal + offset`, and whose neighbours are correlated.

    `sigma` is its root mean square over the image. `correlation` is between pixels 1 apart down,
    1 across, 2 down and 2 across.
    """

    sigma: float
    gain: float
    offset: float
    correlation: tuple[float, ...] = WHITE

    @classmethod
    def uniform(cls, sigma: float, correlation: tuple[float, ...] = WHITE) -> "NoiseModel":
        return cls(sigma, 0.0, sigma**2, correlation)

    def __str__(self) -> str:
        if not self.sigma:
            return "no noise found."
        text = f"noise σ {self.sigma:.3g}"
        if self.gain:
            sign = "+" if self.offset >= 0 else "−"
            text += f", variance {self.gain:.3g} × signal {sign} {abs(self.offset):.3g}"
        if any(self.correlation):
            text += ", neighbours correlated {:.2f} down and {:.2f} across".format(
                *self.correlation
            )
        return text + "."

    def level(self, plane: Float32Array) -> Float32Array:
        """The standard deviation at each pixel of the noisy `plane`."""
        if not self.gain:
            return np.full_like(plane, self.sigma)
        variance = np.maximum(self.gain * gaussian(plane, SIGNAL_BLUR) + self.offset, 0)
        level: Float32Array = np.sqrt(variance + VARIANCE_FLOOR * self.sigma**2)
        return level

    def times(self, factor: float) -> "NoiseModel":
        """This noise, `factor` times as strong."""
        squared = factor**2
        return replace(
            self, sigma=factor * self.sigma, gain=squared * self.gain, offset=squared * self.offset
        )

    def restored(self, scale: Scale) -> "NoiseModel":
        """The model of a normalised plane, in the units that the plane had before."""
        gain = self.gain * scale.span
        offset = self.offset * scale.span**2 - gain * scale.low
        return NoiseModel(self.sigma * scale.span, gain, offset, self.correlation)


def measure_noise(patches: Float32Array) -> NoiseModel:
    """The noise in (count, side, side) `patches`.

    Fine detail in flat patches shows how the variance grows with the signal. With that divided
    out, the flat patches' spectrum gives the noise's strength and its correlation.
    """
    if len(patches) < FEWEST_PATCHES:
        return NoiseModel.uniform(0.0)
    means = patches.mean((1, 2), dtype=np.float64)
    power = spectrum.patch_power(patches)
    gain, offset = _fit_growth(*_variance_by_brightness(means, power))
    variance = gain * means + offset
    typical = float(np.maximum(variance, 0).mean())
    if typical <= 0:
        return NoiseModel.uniform(0.0)
    measurable = variance > VARIANCE_FLOOR * typical
    relative = power[measurable] / variance[measurable, None]
    strength, correlation = spectrum.find_noise(relative)
    return NoiseModel(typical**0.5, gain, offset, correlation).times(strength**0.5)


def _variance_by_brightness(
    means: NDArray[np.float64], power: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The brightness and the fine-detail variance of the flattest patches in each bin."""
    points = [spectrum.flat_detail(means[members], power[members]) for members in _bins(means)]
    brightness, variance = np.transpose(points)
    return brightness, variance


def _bins(means: NDArray[np.float64]) -> list[NDArray[np.intp]]:
    """Patches grouped by brightness, by rank and by value: a few bright cells get bins too."""
    order = np.argsort(means, kind="stable")
    ranked = means[order]
    steps = np.arange(1, BRIGHTNESS_BINS) / BRIGHTNESS_BINS
    by_value = np.searchsorted(ranked, ranked[0] + steps**2 * np.ptp(ranked))
    cuts = [0]
    for cut in np.union1d(by_value, (steps * len(order)).astype(int)):
        if min(cut - cuts[-1], len(order) - cut) >= PATCHES_A_BIN:
            cuts.append(cut)
    return np.split(order, cuts[1:])


def _fit_growth(
    brightness: NDArray[np.float64], variance: NDArray[np.float64]
) -> tuple[float, float]:
    """The gain and offset of the line that most bins lie on: texture lifts some far above it."""
    first, second = np.triu_indices(len(brightness), 1)
    apart = brightness[second] > brightness[first]
    first, second = first[apart], second[apart]
    slopes = (variance[second] - variance[first]) / (brightness[second] - brightness[first])
    gains = np.concatenate([np.zeros(len(variance)), slopes])
    offsets = np.concatenate([variance, variance[first] - slopes * brightness[first]])
    tiny = 1e-4 * variance.mean() + 1e-30
    expected = np.maximum(gains[:, None] * brightness + offsets[:, None], 0)
    errors = np.log((variance + tiny) / (expected + tiny))
    costs = (np.log1p((errors / 0.08) ** 2) * np.where(errors < 0, 2, 1)).mean(1)
    # A slope must earn its place, or chance and texture would give white noise one.
    is_slight = expected.max(1) < LEAST_GROWTH * expected.min(1)
    best = np.argmin(costs + np.select([gains == 0, is_slight], [0, np.inf], 0.3))
    return float(gains[best]), float(offsets[best])
