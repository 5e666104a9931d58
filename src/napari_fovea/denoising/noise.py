"""The noise model of one plane."""

from dataclasses import dataclass, replace

import numpy as np

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import Scale
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.denoising import rician

# The blur that stands in for the unknown signal when a pixel's noise level is looked up.
SIGNAL_BLUR = 1.5
WHITE = (0.0, 0.0, 0.0, 0.0)
# No pixel is taken to have less than this share of the typical variance.
VARIANCE_FLOOR = 0.02


@dataclass(frozen=True)
class NoiseModel:
    """Noise whose variance is `gain * signal + offset`, and whose neighbours are correlated.

    `sigma` is its root mean square over the image. `correlation` is between pixels 1 apart down,
    1 across, 2 down and 2 across. `rician_zero` is the value of no signal in a magnitude image,
    whose noise is Rician with parameter `sigma`, and otherwise None.
    """

    sigma: float
    gain: float
    offset: float
    correlation: tuple[float, ...] = WHITE
    rician_zero: float | None = None

    @classmethod
    def uniform(cls, sigma: float, correlation: tuple[float, ...] = WHITE) -> "NoiseModel":
        return cls(sigma, 0.0, sigma**2, correlation)

    def __str__(self) -> str:
        if not self.sigma:
            return "No noise found. If you can see some, give its strength as sigma."
        text = f"{'Noise' if self.rician_zero is None else 'Rician noise'} σ {self.sigma:.3g}"
        if self.gain:
            sign = "+" if self.offset >= 0 else "−"
            text += f", variance {self.gain:.3g} × signal {sign} {abs(self.offset):.3g}"
        if any(self.correlation):
            text += ", pixels correlated {:.2f} down and {:.2f} across".format(*self.correlation)
        return text + "."

    def level(self, plane: Float32Array) -> Float32Array:
        """The standard deviation at each pixel of the noisy `plane`."""
        if self.rician_zero is not None:
            mean = (gaussian(plane, SIGNAL_BLUR) - self.rician_zero) / self.sigma
            return self.sigma * rician.deviation(mean)
        if not self.gain:
            return np.full_like(plane, self.sigma)
        variance = np.maximum(self.gain * gaussian(plane, SIGNAL_BLUR) + self.offset, 0)
        level: Float32Array = np.sqrt(variance + VARIANCE_FLOOR * self.sigma**2)
        return level

    def floor(self, denoised: Float32Array) -> Float32Array:
        """How far noise has raised each pixel's mean above its signal."""
        if self.rician_zero is None:
            return np.zeros_like(denoised)
        return self.sigma * rician.bias((denoised - self.rician_zero) / self.sigma)

    def share_after_blur(self, sigma: float) -> float:
        """About how much of its variance a Gaussian blur leaves."""
        near, far = np.exp(-np.array([1, 4]) / (4 * sigma**2))
        down, across = (
            1 + 2 * near * np.array(self.correlation[:2]) + 2 * far * np.array(self.correlation[2:])
        )
        return float(down * across / (4 * np.pi * sigma**2))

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
        zero = None if self.rician_zero is None else 0.0
        return NoiseModel(self.sigma * scale.span, gain, offset, self.correlation, zero)
