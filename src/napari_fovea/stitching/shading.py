"""Uneven light across the field, and each tile's brightness, from where two tiles show one point.

A tile is taken to hold `offset + gain * shading * specimen`. So the difference between two
tiles' logarithms, less the offset, is linear in the logarithms of the shading and the gains.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.polynomial.polynomial import polyvander

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.statistics import median
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.stitching.correlation import Integers
from napari_fovea.stitching.graph import fit_differences

DEGREE = 4
# The offset is tried at these shares of the darkest overlap's level.
OFFSET_SHARES = (0.0, 0.3, 0.55, 0.75, 0.88, 0.96)
MOST_FITTED_PAIRS = 200
# The spread of gains that is expected, and the least step between tiles that is worth removing.
GAIN_SPREAD, LEAST_STEP = 0.1, 0.01
# A model is taken if it leaves at most this share of the mismatch in overlaps it has not seen.
IMPROVEMENT = 0.95


def _term(*powers: tuple[int, int, float]) -> Float64Array:
    term = np.zeros((DEGREE + 1, DEGREE + 1))
    for down, across, factor in powers:
        term[down, across] = factor
    return term


# The logarithm of the shading is a sum of these polynomials in y and x, which run from -1 to 1.
# Narrow overlaps cannot tell y**4 from y**2, so the fourth order is that of a round vignette.
TERMS = np.array(
    [_term((order - x, x, 1)) for order in (1, 2, 3) for x in range(order + 1)]
    + [_term(*((4 - 2 * k, 2 * k, comb(2, k) / 4) for k in range(3)))]
)
TERM_SPREADS = np.array([0.5] * 5 + [0.05] * 4 + [0.2])
MODELS = (5, len(TERMS))


@dataclass(frozen=True, eq=False)
class Overlap:
    """Cells that two tiles show: their (2, cells) `values` and (2, cells, y and x) `places`."""

    pair: tuple[int, int]
    values: Float64Array
    places: Float64Array


@dataclass(frozen=True, eq=False)
class Shading:
    """`polynomial[i, j]` is the factor on `y**i * x**j` in the shading's logarithm."""

    polynomial: Float64Array
    gains: Float64Array
    offset: float = 0.0

    @classmethod
    def none(cls, tiles: int) -> "Shading":
        return cls(_term(), np.ones(tiles))

    def field(self, shape: Sequence[int], rows: slice, columns: slice) -> Float32Array:
        """The relative brightness in a window of a tile of this `shape`. Its mean is about 1."""
        down, across = (
            polyvander(in_field(np.arange(length)[part], length), DEGREE).astype(np.float32)
            for length, part in zip(shape[-2:], (rows, columns), strict=True)
        )
        return np.asarray(np.exp(down @ self.polynomial.astype(np.float32) @ across.T))

    def remove(
        self, values: Float32Array, tile: int, shape: Sequence[int], rows: slice, columns: slice
    ) -> None:
        """Correct a window of a tile in place."""
        if self.polynomial.any() or self.gains[tile] != 1:
            values -= self.offset
            values /= np.float32(self.gains[tile]) * self.field(shape, rows, columns)
            values += self.offset


def in_field(pixels: Float64Array | Integers, length: Float64Array | int) -> Float64Array:
    return np.asarray((2 * pixels + 1) / length - 1, np.float64)


def fit_shading(
    overlaps: Sequence[Overlap], tiles: int, *, with_field: bool, with_gains: bool
) -> Shading:
    """The simplest shading that explains the `overlaps`, and the gains that are left."""
    if not overlaps:
        return Shading.none(tiles)
    polynomial, offset = _term(), 0.0
    if with_field:
        step = -(-len(overlaps) // MOST_FITTED_PAIRS)
        drawn = np.random.default_rng(0).permutation(len(overlaps))[::step]
        polynomial, offset = _fit_field(_Cells.of([overlaps[at] for at in drawn]))
    gains = _fit_gains(overlaps, tiles, polynomial, offset) if with_gains else np.ones(tiles)
    nodes = polyvander(np.linspace(-1, 1, 33), DEGREE)
    polynomial[0, 0] -= np.log(np.exp(nodes @ polynomial @ nodes.T).mean())
    return Shading(polynomial, gains, offset)


@dataclass(frozen=True, eq=False)
class _Cells:
    """All overlaps' cells in a row. Each row of `design` is the difference that a term makes."""

    values: Float64Array
    design: Float64Array
    pair: Integers

    @classmethod
    def of(cls, overlaps: Sequence[Overlap]) -> "_Cells":
        places = np.concatenate([overlap.places for overlap in overlaps], axis=1)
        down, across = (polyvander(places[..., axis], DEGREE) for axis in (0, 1))
        powers = (down[..., :, None] * across[..., None, :]).reshape(*places.shape[:2], -1)
        sizes = [overlap.values.shape[1] for overlap in overlaps]
        return cls(
            np.concatenate([overlap.values for overlap in overlaps], axis=1),
            TERMS.reshape(len(TERMS), -1) @ (powers[0] - powers[1]).T,
            np.repeat(np.arange(len(overlaps)), sizes),
        )

    def fit(
        self, offset: float, terms: int, used: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """The terms' factors, and each cell's mismatch that is left, in units of its own noise."""
        ratios, level = _log_ratios(self.values, offset)
        # Noise grows with the root of the light, and a ratio near the offset is all noise.
        scale = level / np.sqrt(np.maximum(level + offset, 1e-3 * np.abs(level).max() + 1e-300))
        design, factors = self.design[:terms], np.zeros(terms)
        both, left, least_noise = np.vstack([design, ratios]), ratios * scale, 1e-4 * median(scale)
        starts = np.flatnonzero(np.diff(self.pair, prepend=-1))
        for _ in range(4 if terms else 0):
            noise = 1.5 * median(np.abs(left)) + least_noise + 1e-300
            weights = used * (scale / noise) ** 2 / (1 + (left / (2 * noise)) ** 2)
            # What a pair's cells share may be its tiles' gains, so that counts once, not each time.
            totals = np.add.reduceat(weights, starts) + 1e-300
            weighted = both * weights
            means = np.add.reduceat(weighted, starts, axis=1) / totals
            steps = means[-1] - factors @ means[:-1]
            spread = max(1.5 * median(np.abs(steps[totals > 1e-200])), 1e-3)
            between = 1 / (1 / totals + spread**2 + steps**2)
            normal = weighted @ both.T + (means * (between - totals)) @ means.T
            factors = np.linalg.solve(
                normal[:-1, :-1] + np.diag(TERM_SPREADS[:terms] ** -2), normal[:-1, -1]
            )
            left = (ratios - factors @ design) * scale
        return factors, left

    def mismatch(self, left: Float64Array) -> float:
        """What no gains could explain, and a share of what they could."""
        means = np.bincount(self.pair, left) / np.bincount(self.pair)
        return float(np.abs(left - 0.75 * means[self.pair]).mean())


def _log_ratios(values: Float64Array, offset: float) -> tuple[Float64Array, Float64Array]:
    """Of the first tile to the second, and the level above the offset: 0 where there is none."""
    light = values - offset
    is_lit = (light > 0).all(axis=0)
    logarithms = np.log(np.where(is_lit, light, 1))
    return logarithms[0] - logarithms[1], np.exp(logarithms.mean(axis=0)) * is_lit


def _fit_field(cells: _Cells) -> tuple[Float64Array, float]:
    everything = np.ones(len(cells.pair))
    darkest = max(float(np.percentile(cells.values, 0.5)), 0.0)
    offsets = sorted({share * darkest for share in OFFSET_SHARES})
    errors = [cells.mismatch(cells.fit(at, MODELS[-1], everything)[1]) for at in offsets]
    offset = offsets[int(np.argmax(np.less_equal(errors, 1.01 * min(errors))))]
    # Each half of the pairs is predicted from the other. Of a few pairs, each half of the cells.
    half = (cells.pair if cells.pair.max() >= 7 else np.arange(len(cells.pair))) % 2 == 0
    chosen, least = 0, cells.mismatch(cells.fit(offset, 0, everything)[1])
    for terms in MODELS:
        left = np.where(half, *(cells.fit(offset, terms, used)[1] for used in (~half, half)))
        if (error := cells.mismatch(left)) < IMPROVEMENT * least:
            chosen, least = terms, error
    if not chosen:
        return _term(), 0.0
    return np.tensordot(cells.fit(offset, chosen, everything)[0], TERMS[:chosen], 1), offset


def _fit_gains(
    overlaps: Sequence[Overlap], tiles: int, polynomial: Float64Array, offset: float
) -> Float64Array:
    steps, variances, pairs = [], [], []
    for overlap in overlaps:
        ratios, level = _log_ratios(overlap.values, offset)
        if np.count_nonzero(level) < 4:
            continue
        down, across = (polyvander(overlap.places[..., axis], DEGREE) for axis in (0, 1))
        shading = ((down @ polynomial) * across).sum(axis=-1)
        left = (ratios - shading[0] + shading[1])[level >= median(level[level > 0])]
        steps.append(-median(left))
        variances.append((1.5 * median(np.abs(left + steps[-1]))) ** 2 + 1e-6)
        pairs.append(overlap.pair)
    if not (np.abs(steps) > np.maximum(3 * np.sqrt(variances), LEAST_STEP)).any():
        return np.ones(tiles)
    edges, wanted, noise = np.array(pairs), np.array(steps), np.array(variances)
    logarithms = np.zeros(tiles)
    weights = 1 / noise
    for _ in range(3):
        logarithms = fit_differences(edges, wanted, weights, np.zeros(tiles), GAIN_SPREAD**-2)
        left = logarithms[edges[:, 1]] - logarithms[edges[:, 0]] - wanted
        weights = 1 / (noise + left**2)
    return np.asarray(np.exp(logarithms - median(logarithms)))
