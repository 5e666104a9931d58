"""Noise that resampling has smoothed, which the usual measurement takes for texture.

It shows in the quietest tissue and, in an enlarged image, between pixels that lie further apart.
"""

import numpy as np

from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import Scale
from napari_fovea.denoising.estimation import spectrum
from napari_fovea.denoising.estimation.measurement import CLEAR_CONTRAST, Measured
from napari_fovea.denoising.estimation.patches import informative, sample_patches
from napari_fovea.denoising.nnls import Float64Array
from napari_fovea.denoising.noise import NoiseModel

# Tissue is this share as bright as the brightest parts, and this share of it is the quietest.
DIMMEST_TISSUE, QUIET_SHARE = 0.25, 0.2
# Shares of that tissue's power: noise below the first was missed, and above the second is all.
MISSED, NEARLY_ALL = 0.25, 0.75
# Air has 0.43 of the variance of tissue's noise. Where it has much less, the tissue is textured.
LEAST_IN_AIR = 0.2
STEPS = 1, 2
# Detail whose pixels correlate more than this is too coarse for one patch to show its spectrum.
ENLARGED = 0.75
# Differences between pixels have a kurtosis of 3 in noise, and more in edges and texture.
NOISE_KURTOSIS = 4.0
# In millimetres: with larger pixels no patch fits within one tissue.
COARSEST_SCAN = 1.25


def missed_noise(
    channel: Image, scale: Scale, patches: Float32Array, first: Measured
) -> Measured | None:
    """The noise in a grey `channel`'s quietest tissue, if its `first` measurement missed it.

    That tissue's spectrum must level off, unless the image is a fine scan, which always has noise.
    """
    for step in STEPS:
        if step > 1:
            if min(channel.grid.sizes("YX")) < 2 * step * spectrum.PATCH_SIDE:
                break
            sparse = channel.select(dict.fromkeys("YX", slice(None, None, step)))
            patches = sample_patches(sparse, scale)[0, 0]
        patches = patches[informative(patches)]
        if len(patches) < 2 * spectrum.FEWEST_FLAT:
            break
        means = patches.mean((1, 2))
        is_tissue = means > DIMMEST_TISSUE * np.quantile(means, 0.98)
        if is_tissue.sum() < spectrum.FEWEST_FLAT:
            break
        power = spectrum.patch_power(patches[is_tissue])
        flat = spectrum.flat_power(spectrum.flattest(power, spectrum.COARSE, QUIET_SHARE))
        known = first.model.gain * means[is_tissue].mean() + first.model.offset
        if known > MISSED * flat.mean():
            break
        kind = spectrum.likeliest_noise(flat)
        is_enlarged = max(kind.correlation) > ENLARGED
        is_level = spectrum.rise(flat) < spectrum.TEXTURE_RISE
        is_level &= kind.variance > NEARLY_ALL * flat.mean()
        in_all = spectrum.patch_power(patches)
        is_noise = (
            is_level
            and _kurtosis(patches[is_tissue], power) < NOISE_KURTOSIS
            and spectrum.flat_power(in_all).mean() > LEAST_IN_AIR * kind.variance
        )
        if is_noise or (_is_fine_scan(channel, step) and not is_enlarged):
            busiest = np.quantile(in_all[:, spectrum.COARSE].mean(1), 0.99)
            contrast = float(busiest / (kind.variance * kind.coarse_share + 1e-300))
            if contrast < CLEAR_CONTRAST or known >= MISSED * kind.variance:
                break
            model = NoiseModel.uniform(kind.variance**0.5, _between_pixels(kind.correlation, step))
            return first._replace(model=model, contrast=contrast)
        if not is_enlarged:
            break
    return None


def _kurtosis(patches: Float32Array, power: Float64Array) -> float:
    """Of the differences between neighbours in the very quietest `patches`."""
    quiet = patches[np.argsort(power[:, spectrum.COARSE].sum(1))[: spectrum.FEWEST_FLAT]]
    squares = np.square([np.diff(quiet, axis=axis).ravel() for axis in (1, 2)], dtype=float)
    return float(np.mean(squares**2) / squares.mean() ** 2)


def _is_fine_scan(channel: Image, step: int) -> bool:
    """NIfTI and NRRD name no modality, so any volume in millimetres counts."""
    grid = channel.grid
    is_scan = grid.length_unit == "mm" and (channel.modality == "MR" or grid.size("Z") > 1)
    return is_scan and step * max(grid.reordered("YX").spacing) <= COARSEST_SCAN


def _between_pixels(correlation: tuple[float, ...], step: int) -> tuple[float, ...]:
    """That of neighbours, from that of pixels `step` apart, if it falls as a Gaussian does."""
    if step == 1:
        return correlation
    apart = np.clip(correlation[:2], 0, 1)
    return tuple(np.concatenate([apart ** (lag / step) ** 2 for lag in (1, 2)]).tolist())
