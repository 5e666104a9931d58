"""Rician noise: that of a magnitude image, such as MRI, which raises dark pixels to a floor.

All values here are in units of the noise's σ, but for those of `find_air`.
"""

from functools import cache

import numpy as np

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.denoising.estimation import spectrum
from napari_fovea.denoising.nnls import Float64Array

# Where there is no signal the distribution is Rayleigh's: its mean over its deviation, and skew.
AIR_RATIO, AIR_SKEW = 1.913, 0.631
AIR_VARIANCE = 2 - np.pi / 2
FEWEST_PATCHES = 40
# In units of air's mean: what one pixel of air in 25,000 exceeds, and the dimmest tissue.
BRIGHTEST_AIR = 3.6
TISSUE = 3.0
# Zero-filling by a quarter correlates neighbours this much.
ZERO_FILLED = 0.23
# Below this signal the mean hardly moves, and its exact inverse would amplify what noise is left.
FAINTEST_SIGNAL = 0.8


def deviation(mean: Float32Array) -> Float32Array:
    """The standard deviation of magnitudes that have this `mean`."""
    signals, means = _table()
    return np.asarray(np.interp(mean, means, np.sqrt(2 + signals**2 - means**2)), np.float32)


def bias(mean: Float32Array) -> Float32Array:
    """How far this `mean` lies above its signal. All of a mean below that of air is bias."""
    signals, means = _table()
    return np.asarray(np.interp(mean, [0, *means], [0, *(means - signals)]), np.float32)


def find_air(
    patches: Float32Array, power: Float64Array
) -> tuple[Mask, tuple[float, ...] | None] | None:
    """Which `patches` hold no signal, if their noise and that of the tissue are Rician.

    In a zero-filled scan the tissue's noise has another correlation than the air's, which is given.
    """
    means = patches.mean((1, 2))
    floor = np.median(means[means <= 1.35 * abs(np.quantile(means, 0.02))])
    air = (np.abs(means - floor) < 0.2 * floor) & (patches.max((1, 2)) < BRIGHTEST_AIR * floor)
    tissue = means > TISSUE * floor
    if patches.min() < 0 or min(air.sum(), tissue.sum()) < FEWEST_PATCHES:
        return None
    values = patches[air].astype(np.float64)
    ratio = values.mean() / values.std()
    skew = np.mean((values / values.std() - ratio) ** 3)
    if abs(ratio - AIR_RATIO) > 0.12 or abs(skew - AIR_SKEW) > 0.18:
        return None
    # A background of four photons looks much the same, but its variance grows with the signal.
    in_air = spectrum.finest_power(power[air])
    over_photons = spectrum.finest_power(power[tissue] * (floor / means[tissue, None])) / in_air
    over_rician = spectrum.finest_power(power[tissue]) * AIR_VARIANCE / in_air
    if over_photons >= 0.85:
        return None
    if over_rician > 0.7:
        return air, None
    # Zero-filling empties tissue's finest detail. In air, taking the magnitude fills it again.
    correlation = _before_magnitude(values)
    in_all = spectrum.flat_power(power[tissue]).mean() * AIR_VARIANCE / values.var()
    return (air, correlation) if max(correlation) > ZERO_FILLED and in_all > 0.7 else None


def _before_magnitude(air: Float64Array) -> tuple[float, ...]:
    """The correlation of the complex noise, whose square is that of the squared magnitudes."""
    squares = air**2 - np.mean(air**2)
    lines = np.moveaxis(squares, 1, 0), np.moveaxis(squares, 2, 0)
    near = np.sqrt(np.clip([np.mean(at[1:] * at[:-1]) / squares.var() for at in lines], 0, 1))
    # It falls as a sinc, and the network knows no negative correlation.
    widths = np.linspace(1, 0, 50)
    far = np.interp(near, np.sinc(widths), np.sinc(2 * widths)).clip(0)
    return tuple(np.concatenate([near, far]).tolist())


@cache
def _table() -> tuple[Float64Array, Float64Array]:
    """Signals, and the mean magnitude of each."""
    from scipy.special import i0e, i1e  # Slow to import, and few images need it.

    signals = np.array([0, *np.geomspace(FAINTEST_SIGNAL, 1000, 60)])
    quarter = signals**2 / 4
    means = np.sqrt(np.pi / 2) * ((1 + 2 * quarter) * i0e(quarter) + 2 * quarter * i1e(quarter))
    return signals, means
