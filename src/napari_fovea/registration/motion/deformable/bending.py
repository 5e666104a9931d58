"""Smooth displacement fields, as sums of cosines under a Gaussian prior that the data sets.

The cosines approximate a Gaussian process (Solin and Särkkä 2020). Each one's variance is learnt
from the frames (MacKay 1992), so a field is only as rough as the movie gives evidence for.
"""

from collections.abc import Mapping
from itertools import combinations_with_replacement
from math import prod

import numpy as np
from scipy.linalg import cholesky, toeplitz
from scipy.linalg.lapack import spotrs
from scipy.sparse.linalg import LinearOperator, cg

from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.motion.comparison.patches import TINY, PatchTerms, patch_centres
from napari_fovea.registration.motion.series import Level

MOST_COSINES = 300
# The cosines are flat at their ends, so those lie this share of the field beyond it.
MARGIN = 0.1
NODES_A_PATCH = 3
# The first guess of how far tissue bends, and the lasting one of how far it shifts, as shares
# of the patch size.
FIRST_GUESS, SHIFT_GUESS = 0.06, 0.2
# A step changes a variance by at most this factor, and a field by at most so many pixels.
LARGEST_CHANGE, LONGEST_STEP = 2.0, 1.0
# Levels and neighbouring patches share their noise, so each counts for this much.
TRUST = 0.5
# In pixels: no patch is placed better than this, even where there is no noise.
BEST_FIT = 0.01
# Keeps the equations positive definite in float32.
DAMPING = 1e-4
# The correlation in time is learnt from at least this many frames, and has these limits.
FEWEST_IN_TIME, MOST_ALIKE, MOST_PARTIAL = 8, 0.95, 0.7
CG_STEPS = 12
# In patches of the comparison.
POOLED = 0.7


class CosineBasis:
    """The cosines over the field of `level` whose half wave is at least `patch_size` world units.

    Coefficients are (frames, axes, cosines), in world units along the level's axes.
    """

    def __init__(self, level: Level, patch_size: float) -> None:
        self.level, self.patch_size = level, patch_size
        lengths = (1 + 2 * MARGIN) * level.to_world.steps * level.shape
        highest = np.minimum(lengths / patch_size, np.array(level.shape) // 2).astype(int)
        orders = np.indices((highest + 1).tolist()).reshape(level.ndim, -1)
        roughness = np.linalg.norm(orders.T * patch_size / lengths, axis=1)
        kept = np.argsort(roughness, kind="stable")[: min((roughness <= 1).sum(), MOST_COSINES)]
        self.orders, self.roughness = orders[:, kept], roughness[kept]
        self.counts = tuple((self.orders.max(axis=1) + 1).tolist())

    def along(self, axis: int, indices: Float64Array, level: Level) -> Float32Array:
        """(places, orders): the cosines of one axis, at these `indices` of any `level`."""
        shares = (indices + 0.5) * level.factors[axis]
        shares = (shares / (self.level.shape[axis] * self.level.factors[axis])).clip(0, 1)
        phases = np.pi * (shares + MARGIN) / (1 + 2 * MARGIN)
        return np.asarray(np.cos(np.outer(phases, range(self.counts[axis]))), np.float32)

    def offsets(self, coefficients: Float32Array, level: Level) -> Float32Array:
        """The fields at every pixel of `level`, in its pixels."""
        field = np.zeros((*coefficients.shape[:2], *self.counts), np.float32)
        field[..., *self.orders] = coefficients / level.to_world.steps[:, None]
        for axis, length in enumerate(level.shape):
            field = np.tensordot(
                field, self.along(axis, np.arange(length, dtype=float), level), (2, 1)
            )
        return field

    def at(self, coefficients: Float32Array, points: Float64Array, canvas: Level) -> Float64Array:
        """The fields, in the world, at (points, axes) of the world that `canvas` lies in."""
        indices = Affine(canvas.to_index).map_points(points)
        cosines = prod(
            self.along(axis, indices[:, axis], canvas)[:, orders]
            for axis, orders in enumerate(self.orders)
        )
        directions = canvas.to_world.linear / canvas.to_world.steps
        return np.asarray(directions @ (coefficients @ np.transpose(cosines)))

    def nodes(self, canvas: Level) -> tuple[Affine, tuple[int, ...]]:
        """A lattice over `canvas` that is fine enough to hold a field: its place and its shape."""
        last = np.array(canvas.shape) - 1
        gaps = np.minimum(
            np.ceil(NODES_A_PATCH * np.array(self.counts) / (1 + 2 * MARGIN)), last
        ).clip(1)
        return canvas.to_world @ Affine.of(np.diag(last.clip(1) / gaps)), tuple(
            (gaps + 1).astype(int).tolist()
        )


class FieldFitter:
    """Gauss-Newton steps on the coefficients of many frames, which share one prior."""

    def __init__(self, basis: CosineBasis) -> None:
        self.basis = basis
        spectrum = np.exp(-((3 * basis.roughness) ** 2)) + 1e-3
        spectrum *= 2**basis.level.ndim * (FIRST_GUESS * basis.patch_size) ** 2 / spectrum.sum()
        spectrum[0] = (SHIFT_GUESS * basis.patch_size) ** 2
        self.variances = np.tile(spectrum, (basis.level.ndim, 1))
        gaps = np.linalg.norm(basis.orders[:, None] - basis.orders[..., None], axis=0)
        self._kinship, counts = np.exp(-(gaps**2)), np.array(basis.counts)
        pairs = basis.orders[:, None] * counts[:, None, None] + basis.orders[..., None]
        self._correlations = np.zeros(2)
        self._pairs = np.ravel_multi_index(tuple(pairs), (counts**2).tolist())

    def zeros(self, count: int) -> Float32Array:
        return np.zeros((count, *self.variances.shape), np.float32)

    def step(
        self, compared: Mapping[Level, PatchTerms], start: Float32Array, in_time: bool = False
    ) -> Float32Array:
        """The coefficients after one step from those at which the frames were `compared`.

        Each level holds another band of detail, so their evidence adds up. With `in_time`, frames
        also lean on their neighbours, as far as the steps before showed them to bend alike.
        """
        parts = [
            (
                *_calibrated(terms, level),
                [self.basis.along(*each, level) for each in enumerate(patch_centres(level))],
            )
            for level, terms in compared.items()
        ]
        # Coefficients are counted in their prior's deviations here, which float32 needs.
        deviations = np.sqrt(self.variances).astype(np.float32).ravel()
        scales = np.outer(deviations, deviations)
        hessians = self._hessians([(own, cosines) for _, own, cosines in parts])
        hessians *= scales
        np.einsum("fii->fi", hessians)[:] *= 1 + DAMPING
        pulls = sum(_projected(own.swapaxes(0, 1), cosines) for own, _, cosines in parts)
        pulls = np.asarray(pulls)[..., *self.basis.orders].reshape(len(start), -1) * deviations
        wanted = _times(hessians, start.reshape(len(start), -1) / deviations) - pulls
        unit = np.eye(len(deviations), dtype=np.float32)
        coupling = _precision_in_time(self._correlations * in_time, len(start))
        factors = parallel_map(
            lambda frame: cholesky(
                hessians[frame] + coupling[frame, frame] * unit, check_finite=False
            ),
            range(len(start)),
        )

        def alone(values: Float32Array) -> Float32Array:
            each = zip(factors, values.reshape(wanted.shape), strict=True)
            return np.array([spotrs(factor, own)[0] for factor, own in each])

        def together(values: Float32Array) -> Float32Array:
            values = values.reshape(wanted.shape)
            return np.asarray(_times(hessians, values) + coupling @ values)

        found = alone(wanted)
        if in_time:
            system, inverse = (
                LinearOperator((wanted.size,) * 2, each, dtype=np.float32)
                for each in (together, alone)
            )
            found = cg(
                system,
                wanted.ravel(),
                found.ravel(),
                rtol=0,
                maxiter=CG_STEPS,
                atol=1e-6,
                M=inverse,
            )[0]
        else:
            self._learn(found.reshape(start.shape), hessians.mean(axis=0) + unit)
        steps = (found.reshape(wanted.shape) * deviations).reshape(start.shape) - start
        # The comparison holds for about a pixel of the finest level in it.
        coarsest, finest = next(iter(compared)), next(reversed(list(compared)))
        reaches = np.abs(self.basis.offsets(steps, coarsest)).reshape(len(start), -1).max(axis=1)
        reaches *= coarsest.spacing / finest.spacing / LONGEST_STEP
        return np.asarray(start + steps / np.maximum(reaches, 1)[:, None, None], np.float32)

    def _learn(self, found: Float32Array, precision: Float32Array) -> None:
        """A cosine's variance is its mean square over the share of it that the data determines."""
        determined = (1 - np.diag(np.linalg.inv(precision)).reshape(self.variances.shape)).clip(0)
        # Cosines of like orders pool their evidence, and one frame's worth speaks for no change.
        change = ((found**2).sum(axis=0) @ self._kinship + 1) / (
            len(found) * determined @ self._kinship + 1
        )
        self.variances[:, 1:] *= change.clip(1 / LARGEST_CHANGE, LARGEST_CHANGE)[:, 1:]
        if len(found) >= FEWEST_IN_TIME:
            # The best determined cosines tell, but for the first: a common shift may be jitter.
            bends = (found * determined**2)[..., 1:]
            products = [(bends[lag:] * bends[:-lag]).mean() for lag in (1, 2)]
            self._correlations = np.divide(products, (bends**2).mean() + TINY)

    def _hessians(self, parts: list[tuple[Float32Array, list[Float32Array]]]) -> Float32Array:
        """From each level's (axes, axes, frames, patches) curvatures, and its cosines."""
        (ndim, count), frames = self.variances.shape, parts[0][0].shape[2]
        hessians = np.empty((frames, ndim, count, ndim, count), np.float32)
        products = [
            [(each[:, None] * each[..., None]).reshape(len(each), -1) for each in cosines]
            for _, cosines in parts
        ]

        def fill(axes: tuple[int, int]) -> None:
            sums = sum(
                _projected(own[axes], each) for (own, _), each in zip(parts, products, strict=True)
            )
            block = np.reshape(sums, (frames, -1)).take(self._pairs, 1)
            hessians[:, axes[0], :, axes[1]] = hessians[:, axes[1], :, axes[0]] = block

        parallel_map(fill, combinations_with_replacement(range(ndim), 2))
        return hessians.reshape(frames, ndim * count, -1)


def _times(matrices: Float32Array, vectors: Float32Array) -> Float32Array:
    return np.asarray((matrices @ vectors[..., None])[..., 0])


def _precision_in_time(correlations: Float64Array, count: int) -> Float32Array:
    """Of `count` frames of the autoregression that has these `correlations` at lags 1 and 2."""
    first = np.clip(correlations[0], -MOST_ALIKE, MOST_ALIKE)
    second = np.clip((correlations[1] - first**2) / (1 - first**2), -MOST_PARTIAL, MOST_PARTIAL)
    lags = [1.0, first]
    while len(lags) < count:
        lags.append(first * (1 - second) * lags[-1] + second * lags[-2])
    return np.asarray(np.linalg.inv(toeplitz(lags[:count])), np.float32)


def _calibrated(terms: PatchTerms, level: Level) -> tuple[Float32Array, Float32Array]:
    """The gradient and curvature of each patch's negative log likelihood, in world units."""
    shape = (level.ndim, *map(len, patch_centres(level)))
    measured, expected = (
        gaussian(np.einsum("aafp->ap", each).reshape(shape), [0] + [POOLED] * level.ndim)
        for each in (terms.hessian, terms.expected)
    )
    # The share of a template's gradient that is no noise, which is what its patch can be trusted.
    signal = (measured / (expected + TINY)).clip(0, 1).reshape(level.ndim, 1, -1)
    gradient, curvature = signal * terms.gradient, signal * signal[:, None] * terms.expected
    # Noise is correlated between pixels. The patches' scatter tells by how much.
    size = np.trace(curvature)
    scatter = (gradient**2).sum() + ((BEST_FIT * size) ** 2).sum() + TINY
    precision = TRUST * size.sum() / scatter
    steps = level.to_world.steps.astype(np.float32)[:, None, None]
    return gradient * (precision / steps), curvature * (precision / (steps * steps[:, None]))


def _projected(values: Float32Array, functions: list[Float32Array]) -> Float32Array:
    """(..., patches) values summed against separable functions, one axis at a time."""
    first = values.ndim - 1
    values = values.reshape(*values.shape[:-1], *map(len, functions))
    for each in functions:
        values = np.tensordot(values, each, (first, 0))
    return values
