"""A movie as two layers: one that stays in the pixels, and one that moves along a path.

At each spatial frequency a frame is `fixed + moving * phase + noise`. All three are Gaussian, with
a power for each ring of frequencies, so both layers can be integrated out. The path's likelihood
then has no pull towards standing still, however strong the fixed layer is.
"""

from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.comparison.features import zero_filled
from napari_fovea.registration.motion.comparison.search import peaks

Spectrum = NDArray[np.complexfloating]

# The edges of the rings, in cycles a pixel.
RINGS = np.geomspace(0.02, 0.32, 9)
# The share of each side over which frames fade out, since spectra wrap round.
TAPER = 0.15
# The noise is taken for at least this share of the power, which covers what the fading distorts.
LEAST_NOISE = 1e-4
# The root mean square sizes, in pixels, at which a small drift is tried.
TRIED_SIZES = 0.3, 1.0, 2.5
POWER_ROUNDS, MOST_STEPS = 3, 30


class Account(NamedTuple):
    """A (frames, 2) `path` in pixels, and the log `powers` of (fixed, moving, noise) by ring."""

    misfit: float
    path: Float64Array
    powers: Float64Array


@dataclass(frozen=True)
class _Posterior:
    """`ratios` are the powers that the layers and the noise show, over those assumed."""

    misfit: float
    fixed: Spectrum
    moving: Spectrum
    phases: Spectrum
    ratios: Float64Array
    by_path: Float64Array


class TwoLayers:
    """Frames of detail, as (frames, height, width), that can be split into the two layers."""

    def __init__(self, detail: Float32Array) -> None:
        self.count, self.shape = len(detail), detail.shape[1:]
        self._window = np.outer(*map(_taper, self.shape)).astype(np.float32)
        self._cycles = fft.fftfreq(self.shape[0]), fft.rfftfreq(self.shape[1])
        rings = np.digitize(np.hypot(self._cycles[0][:, None], self._cycles[1]), RINGS) - 1
        self._band = np.nonzero((rings >= 0) & (rings < len(RINGS) - 1))
        self._rings = np.unique(rings[self._band], return_inverse=True)[1]
        self._sizes = np.bincount(self._rings)
        self._waves = 2 * np.pi * np.array([*map(np.take, self._cycles, self._band)], np.float32)
        spectra = fft.rfft2(zero_filled(detail) * self._window)[:, *self._band]
        self._scales = np.sqrt(self._by_ring(_power(spectra).mean(axis=0)) + 1e-30)[self._rings]
        self._frames = np.ascontiguousarray(spectra / self._scales, np.complex64)
        self._sum = self._frames.sum(axis=0, dtype=complex)
        self._energy = _power(self._frames).sum(axis=0, dtype=float)

    def along(self, path: Float64Array) -> Account:
        """With the powers that suit this `path`, by expectation maximisation."""
        changes = self._by_ring(self._energy - _power(self._sum) / self.count) / self.count
        powers = np.log([0.5 + 0 * changes, 0.5 + 0 * changes, changes + LEAST_NOISE])
        phases = self._phases(path)
        for _ in range(POWER_ROUNDS):
            found = self._posterior(phases, powers)
            powers = np.log(np.maximum(np.exp(powers) * found.ratios, LEAST_NOISE))
        return Account(found.misfit, path, powers)

    def best(self, start: Float64Array) -> Account:
        """The likeliest account near `start`, or of a drift that the fixed layer hid from it."""
        nudges, chained = self._nudges(start), self._chained()
        kinds = [start + size * nudges for size in TRIED_SIZES], [chained, -chained]
        by_misfit = attrgetter("misfit")
        starts = (min(map(self.along, paths), key=by_misfit) for paths in kinds)
        best = min(map(self.refined, starts), key=by_misfit)
        # A small drift changes frames much as its mirror image does, and no step leads across.
        mirrored = self.refined(best._replace(path=2 * start - best.path))
        return min(best, mirrored, key=by_misfit)

    def refined(self, start: Account, keeps_path: bool = False) -> Account:
        from scipy.optimize import minimize  # Slow to import, and most movies need none of this.

        # In these units each unknown has about the same curvature.
        moving, noise = np.exp(start.powers[1:, self._rings])
        pixel = (1 + np.sum(self._waves**2 * np.minimum(moving / noise, 1e3)) / 4) ** -0.5
        steps = (self._sizes * [[1], [1], [self.count]]) ** -0.5
        units = np.append(np.full(start.path.size, 0 if keeps_path else pixel), steps)

        def account(unknowns: Float64Array) -> tuple[Float64Array, Float64Array]:
            path, powers = np.split(unknowns * units, [start.path.size])
            return start.path + path.reshape(-1, 2), start.powers + powers.reshape(3, -1)

        def misfit(unknowns: Float64Array) -> tuple[float, Float64Array]:
            checkpoint()
            path, powers = account(unknowns)
            found = self._posterior(self._phases(path), powers, not keeps_path)
            return found.misfit, units * np.append(found.by_path, (1 - found.ratios) / steps**2)

        limits = (np.log([LEAST_NOISE, 10])[:, None, None] - start.powers) / steps
        bounds = [(None, None)] * start.path.size + [*limits.reshape(2, -1).T]
        options = {"maxfun": MOST_STEPS, "ftol": 1e-6}
        fit = minimize(misfit, 0 * units, jac=True, bounds=bounds, options=options)
        return Account(float(fit.fun), *account(fit.x))

    def fixed_share(self, path: Float64Array) -> float:
        """Of the power that frames which moved by `path` share, by least squares."""
        phases = self._phases(path)
        overlap, followed = phases.sum(axis=0), np.sum(phases.conj() * self._frames, axis=0)
        room = self.count - _power(overlap) / self.count + 1e-3
        fixed = _power(self._sum - overlap * followed / self.count)
        moving = _power(followed - overlap.conj() * self._sum / self.count)
        noise = (self._energy - _power(followed) / self.count - fixed / room) / (self.count - 2)
        totals = [max(float(np.sum(each - noise * room)), 0) for each in (fixed, moving)]
        return totals[0] / (sum(totals) + 1e-30)

    def misfits(self, account: Account) -> Float32Array:
        """Each pixel's part of the misfit, but for a factor."""
        found = self._posterior(self._phases(account.path), account.powers)
        deviations = np.exp(account.powers[2, self._rings] / 2)
        rest = self._frames - found.fixed - found.moving * found.phases
        seen, left = (self._in_pixels(each / deviations) for each in (self._frames, rest))
        return np.asarray(np.sum(seen * left, axis=0))

    def pictures(self, account: Account) -> Float32Array:
        """Of the fixed layer and the moving one, fading out towards their borders."""
        found = self._posterior(self._phases(account.path), account.powers)
        return self._in_pixels(np.array([found.fixed, found.moving]) * self._scales)

    def fixed_layer(self, account: Account) -> Float32Array:
        """What of the frames' mean the moving layer does not explain."""
        return np.asarray(self.pictures(account)[0] / np.maximum(self._window, 0.3), np.float32)

    def _posterior(self, phases: Spectrum, powers: Float64Array, slope: bool = False) -> _Posterior:
        count, (fixed_power, moving_power, noise) = self.count, np.exp(powers)[:, self._rings]
        back = phases.conj() * self._frames
        overlap, followed = phases.sum(axis=0, dtype=complex), back.sum(axis=0, dtype=complex)
        first, second = count + noise / fixed_power, count + noise / moving_power
        determinant = np.maximum(first * second - _power(overlap), 1e-9)
        fixed = (second * self._sum - overlap * followed) / determinant
        moving = (first * followed - overlap.conj() * self._sum) / determinant
        left = (self._energy - (self._sum.conj() * fixed + followed.conj() * moving).real) / noise
        logs = np.log(determinant).sum() + self._sizes @ ([1, 1, count - 2] @ powers)
        ratios = [
            (_power(fixed) + noise * second / determinant) / fixed_power,
            (_power(moving) + noise * first / determinant) / moving_power,
        ]
        ratios.append((left + 2 - sum(ratios)) / count)
        by_path = np.zeros((count, 2))
        if slope:
            shared = fixed.conj() * moving / noise - overlap.conj() / determinant
            pulls = phases * shared.astype(np.complex64)
            pulls += back * (moving.conj() / noise).astype(np.complex64)
            by_path = 2 * (pulls.imag @ self._waves.T).astype(float)
        by_ring = np.array([*map(self._by_ring, ratios)])
        return _Posterior(float(logs + left.sum()), fixed, moving, phases, by_ring, by_path)

    def _nudges(self, path: Float64Array) -> Float64Array:
        """Which way each frame leans from the mean along `path`, with a root mean square of 1."""
        back = self._phases(path).conj() * self._frames
        mean = back.mean(axis=0)
        changes = self._by_ring(_power(back - mean).mean(axis=0))[self._rings] + LEAST_NOISE
        leans = (back.conj() * mean / changes).imag @ self._waves.T
        return np.asarray(leans / np.sqrt(2 * np.mean(leans**2) + 1e-30), float)

    def _chained(self) -> Float64Array:
        """The path of what is left without the mean, in whole pixels."""
        changes = self._frames - self._sum / self.count
        changes /= np.sqrt(self._by_ring(_power(changes).mean(axis=0)) + LEAST_NOISE)[self._rings]
        path, template = np.zeros((self.count, 2)), changes[0].copy()
        for time in range(1, self.count):
            path[time] = peaks(self._in_pixels(changes[time, None] * template.conj()))[0][0]
            template += changes[time] * self._phases(path[time, None])[0].conj()
        return path

    def _phases(self, path: Float64Array) -> Spectrum:
        down, across = (
            np.exp(-2j * np.pi * np.outer(shifts, cycles)).astype(np.complex64).take(places, 1)
            for shifts, cycles, places in zip(path.T, self._cycles, self._band, strict=True)
        )
        return np.asarray(down * across)

    def _in_pixels(self, spectra: Spectrum) -> Float32Array:
        whole = np.zeros((len(spectra), *map(len, self._cycles)), np.complex64)
        whole[:, self._band[0], self._band[1]] = spectra
        return np.asarray(fft.irfft2(whole, self.shape))

    def _by_ring(self, values: NDArray[np.floating]) -> Float64Array:
        return np.asarray(np.bincount(self._rings, values) / self._sizes)


def _power(spectrum: Spectrum) -> NDArray[np.floating]:
    return np.asarray(spectrum.real**2 + spectrum.imag**2)


def _taper(length: int) -> Float64Array:
    inwards = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    return np.asarray(np.sin(np.pi / 2 * np.minimum(inwards / (TAPER * length), 1)) ** 2)
