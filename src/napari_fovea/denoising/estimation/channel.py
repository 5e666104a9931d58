"""The estimate half of denoising: one channel's scale, colour planes and noise."""

from dataclasses import dataclass

import numpy as np

from napari_fovea.core.errors import NoDataError
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import Scale
from napari_fovea.core.image.sampling import unit_scale, value_range
from napari_fovea.denoising.estimation.measurement import CLEAR_CONTRAST, measure_noise
from napari_fovea.denoising.estimation.patches import colour_planes, sample_patches
from napari_fovea.denoising.estimation.resampled import missed_noise
from napari_fovea.denoising.noise import NoiseModel

# In units of the image's range, which its noise cannot exceed. More would mislead the network.
LARGEST_SIGMA = 1.0


@dataclass(frozen=True)
class ChannelNoise:
    """`mixing` has a row for each plane, and `planes` has its noise after `scale`.

    `contrast` and `is_unrelated` are those that were `Measured` in the first plane.
    """

    scale: Scale
    mixing: Float32Array
    planes: tuple[NoiseModel, ...]
    contrast: float = np.inf
    is_unrelated: bool = False

    @property
    def doubt(self) -> float:
        """From 0, where some detail is clear, to 1, where even the strongest is faint."""
        return float(np.clip(2 - 2 * self.contrast / CLEAR_CONTRAST, 0, 1))

    def split(self, samples: Float32Array) -> Float32Array:
        """(samples, ...) values as (planes, ...)."""
        return _mixed(self.mixing, samples)

    def join(self, planes: Float32Array) -> Float32Array:
        return _mixed(self.mixing.T, planes)

    def in_image_units(self) -> NoiseModel:
        """The noise as users know it. For colour, that of the brightness plane."""
        return self.planes[0].restored(self.scale)


def _mixed(rows: Float32Array, values: Float32Array) -> Float32Array:
    return values if rows.size == 1 else np.asarray(np.einsum("ps,s...->p...", rows, values))


def estimate_all(image: Image, sigma: float | None, along: str) -> list[ChannelNoise]:
    """Each channel's estimate. One that holds no data has no noise, unless none holds any."""

    def unless_empty(channel: Image) -> ChannelNoise:
        try:
            return estimate(channel, sigma, along)
        except NoDataError:
            value_range(image)
            mixing = np.eye(3 if image.grid.is_colour else 1, dtype=np.float32)
            return ChannelNoise(Scale(), mixing, (NoiseModel.uniform(0.0),) * len(mixing))

    return staged_map(unless_empty, image.channels())


def estimate(channel: Image, sigma: float | None = None, along: str = "") -> ChannelNoise:
    """Measure `channel` from a sample of its frames, and of their neighbours `along` an axis.

    `sigma` overrules the noise's strength.
    """
    scale = unit_scale(channel)
    patches = sample_patches(channel, scale, along)
    mixing = colour_planes(patches[:, 0])
    may_be_mr = len(patches) == 1 and channel.modality in ("", "MR")
    zero = -scale.low / scale.span if may_be_mr and scale.low >= 0 else None
    measured = [measure_noise(np.einsum("s,s...->...", row, patches), zero) for row in mixing]
    if may_be_mr and along != "T":  # What stays from frame to frame is no resampled noise.
        measured = [missed_noise(channel, scale, patches[0, 0], measured[0]) or measured[0]]
    planes = [each.model for each in measured]
    if sigma is not None:
        # Samples that are copies of one plane add up their noise in it.
        copies = 1 / float(np.abs(mixing).max()) if len(mixing) == 1 else 1
        told = min(sigma * copies / scale.span, LARGEST_SIGMA)
        planes = [NoiseModel.uniform(told, plane.correlation) for plane in planes]
    return ChannelNoise(
        scale, mixing, tuple(planes), measured[0].contrast, measured[0].is_unrelated
    )
