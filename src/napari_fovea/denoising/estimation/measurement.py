"""Measuring one plane's noise from patches: of frames, and of the differences between frames."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.denoising import rician
from napari_fovea.denoising.estimation import spectrum
from napari_fovea.denoising.estimation.patches import informative
from napari_fovea.denoising.estimation.spectrum import NoiseSpectrum
from napari_fovea.denoising.nnls import Float64Array
from napari_fovea.denoising.noise import VARIANCE_FLOOR, NoiseModel

FEWEST_PATCHES = 8
BRIGHTNESS_BINS = 10
PATCHES_A_BIN = 40
LEAST_GROWTH = 1.5
# Bright parts with less than this share of the noise that was expected of them are texture.
TEXTURE_SHARE = 0.6
# Frames and their differences show the same noise if they agree to within this factor.
AGREEMENT = 1.2
# The share of patches that stands for an image's strongest detail.
BUSIEST = 0.01
# Pure noise has a contrast of about 2.
WEAK_CONTRAST, CLEAR_CONTRAST = 4.0, 12.0
# Above these, noise may be taken for mottle: if a neighbour shares it, and in a single image.
MOTTLE_CORRELATIONS = 0.4, 0.75
UNRELATED = 0.06


class Measured(NamedTuple):
    """`contrast` is the power of the strongest detail, in units of the noise's at its scale.

    `is_unrelated` says that this detail is clear, and that the next frame shows none of it.
    """

    model: NoiseModel
    contrast: float = np.inf
    is_unrelated: bool = False


class _Patches(NamedTuple):
    means: Float64Array
    power: Float64Array

    @classmethod
    def of(cls, patches: Float32Array) -> "_Patches":
        return cls(patches.mean((1, 2), dtype=np.float64), spectrum.patch_power(patches))

    def where(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> "_Patches":
        return _Patches(self.means[chosen], self.power[chosen])

    def relative_to(self, model: NoiseModel) -> Float64Array:
        """The power over the model's variance, in those patches where it expects any."""
        variance = model.gain * self.means + model.offset
        measurable = variance > VARIANCE_FLOOR * model.sigma**2
        return self.power[measurable] / variance[measurable, None]


class _Found(NamedTuple):
    model: NoiseModel
    kind: NoiseSpectrum | None = None


def measure_noise(patches: Float32Array, zero: float | None = None) -> Measured:
    """The noise in (1 to 3 frames, count, side, side) `patches`.

    The later frames are ever further neighbours of the first. `zero` is the value of no signal,
    if the image may be a magnitude.
    """
    patches = patches[:, informative(patches[0])]
    if patches.shape[1] < FEWEST_PATCHES:
        return Measured(NoiseModel.uniform(0.0))
    frames = _Patches.of(patches[0])
    found = None if zero is None else _in_magnitudes(patches[0] - zero, frames.power, zero)
    if not found:
        found = _within(frames)
        if _may_be_mottle(found, patches, frames):
            found = _within(frames, faintest=1)
        if len(patches) > 1:
            found = _with_neighbours(patches, frames, found)
    contrast = _contrast(found, frames)
    is_unrelated = len(patches) > 1 and contrast > CLEAR_CONTRAST and _likeness(patches) < UNRELATED
    model = found.model if found.model.sigma else NoiseModel.uniform(0.0)
    return Measured(model, contrast, is_unrelated)


def _likeness(patches: Float32Array) -> float:
    """How much of the busier patches' coarse detail the next frame shows."""
    own, other = (spectrum.coefficients(each)[:, spectrum.COARSE] for each in patches[:2])
    power = np.square(own).sum(1) + 1e-300
    busy = power >= np.quantile(power, 0.8)
    shared = np.sum(own[busy] * other[busy], 1)
    # By power for a few still spots in the dark, and by patch for a still scene with one flash.
    return float(max(shared.sum() / power[busy].sum(), np.clip(shared / power[busy], -1, 1).mean()))


def _contrast(found: _Found, frames: _Patches) -> float:
    if not found.kind or not found.model.sigma:
        return np.inf
    coarse = frames.relative_to(found.model)[:, spectrum.COARSE].mean(1)
    return float(np.quantile(coarse, 1 - BUSIEST) / found.kind.coarse_share)


def _may_be_mottle(found: _Found, patches: Float32Array, frames: _Patches) -> bool:
    """Whether correlated noise would be all there is, though it could as well be the scene.

    That is so if it is smoother than a detector's noise, or if the next frame shows much of it too.
    """
    correlation = max(found.model.correlation)
    if correlation < MOTTLE_CORRELATIONS[0] or _contrast(found, frames) > CLEAR_CONTRAST:
        return False
    if len(patches) > 1:
        return bool(
            spectrum.patch_power(patches[0] - patches[1]).mean() < 1.5 * frames.power.mean()
        )
    return correlation > MOTTLE_CORRELATIONS[1]


def _in_magnitudes(magnitudes: Float32Array, power: Float64Array, zero: float) -> _Found | None:
    """Rician noise, if there is air with Rayleigh's distribution beside tissue to match."""
    if (found := rician.find_air(magnitudes, power)) is None:
        return None
    air, correlation = found
    kind = spectrum.find_noise(power[air])
    sigma = float(np.sqrt(np.square(magnitudes[air], dtype=np.float64).mean() / 2))
    model = NoiseModel.uniform(sigma, correlation or kind.correlation)
    return _Found(replace(model, rician_zero=zero), kind)


def _with_neighbours(patches: Float32Array, frames: _Patches, alone: _Found) -> _Found:
    """The noise that differences show, in which a still scene cancels, however fine it is.

    Where that is not what the frames show `alone`, each must prove that its excess is noise.
    """
    usable = informative(patches[1]) & (patches[0] != patches[1]).any((1, 2))
    if usable.sum() < max(FEWEST_PATCHES, len(usable) / 4):
        return alone
    own, *others = patches[:, usable]
    means = np.asarray(np.mean([own, others[0]], (0, 2, 3), dtype=np.float64))
    near, *far = (_Patches(means, spectrum.patch_power(own - other) / 2) for other in others)
    model, kind = found = _within(near, spectrum.FAINTEST_BETWEEN_FRAMES)
    if not kind or not model.sigma or len(relative := frames.relative_to(model)) < FEWEST_PATCHES:
        return alone
    changes = near.relative_to(model)
    if model.sigma < alone.model.sigma:
        # Neighbours may share noise, such as a fixed pattern. It has the spectrum of noise.
        is_shared = spectrum.find_noise(relative, kind.shape).variance > AGREEMENT
        # Where the bright parts move, their differences hide how noise grows, and disprove nothing.
        bright = near.where(_bins(near.means)[-1]).relative_to(model)
        is_hidden = len(bright) >= FEWEST_PATCHES and (
            spectrum.finest_power(bright) > LEAST_GROWTH * spectrum.finest_power(changes)
        )
        return alone if is_shared or is_hidden else found
    # Noise differs as much from any frame and at any place. A changing scene does not.
    is_steady = far and (
        spectrum.flat_power(far[0].relative_to(model)).mean()
        < AGREEMENT * spectrum.flat_power(changes).mean()
    )
    return found if is_steady and spectrum.is_even(changes) else alone


def _within(patches: _Patches, faintest: float = spectrum.FAINTEST_CORRELATION) -> _Found:
    """Fine detail in flat patches shows how the variance grows with the signal.

    With that divided out, the flat patches' spectrum gives the noise's strength and correlation.
    """
    model = _line(patches, *_fit_growth(*_variance_by_brightness(*patches)))
    if not model.sigma:
        return _Found(model)
    kind = spectrum.find_noise(patches.relative_to(model), faintest=faintest)
    model = replace(model, correlation=kind.correlation).times(kind.variance**0.5)
    return _Found(_without_texture(model, kind, patches) if model.gain else model, kind)


def _without_texture(model: NoiseModel, kind: NoiseSpectrum, patches: _Patches) -> NoiseModel:
    """Noise has one spectrum at any brightness. Growth that has another is texture."""
    variance = np.maximum(
        model.gain * patches.means + model.offset, VARIANCE_FLOOR * model.sigma**2
    )
    is_loud = variance > np.quantile(variance, (0.02, 0.98)).mean() / 2
    if min(is_loud.sum(), (~is_loud).sum()) < PATCHES_A_BIN:
        return model
    parts = patches.where(~is_loud), patches.where(is_loud)
    in_quiet, in_loud = (part.relative_to(model) for part in parts)
    if len(in_quiet) < PATCHES_A_BIN:
        return model
    share = spectrum.finest_power(in_loud) * spectrum.even_share(in_loud)
    share /= spectrum.finest_power(in_quiet)
    strength = spectrum.find_noise(in_quiet, kind.shape).variance
    # Dark parts that are not plain noise themselves are no standard.
    if share > TEXTURE_SHARE * spectrum.even_share(in_quiet) or strength < TEXTURE_SHARE:
        return model
    quiet, loud = (float(np.median(part.means)) for part in parts)
    low = strength * float(np.median(variance[~is_loud]))
    high = max(low, strength * share * float(np.median(variance[is_loud])))
    gain = (high - low) / (loud - quiet)
    return replace(_line(patches, gain, low - gain * quiet), correlation=model.correlation)


def _line(patches: _Patches, gain: float, offset: float) -> NoiseModel:
    typical = float(np.maximum(gain * patches.means + offset, 0).mean())
    return NoiseModel(typical**0.5, gain, offset)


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
