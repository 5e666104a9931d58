"""Smooth displacement fields, as sums of cosines under a Gaussian prior that the data sets.

The cosines approximate a Gaussian process (Solin and Särkkä 2020). Each one's variance is learnt
from the frames (MacKay 1992), so a field is only as rough as the movie gives evidence for.
"""

from math import prod

import numpy as np

from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.motion.patches import patch_centres, patch_terms
from napari_fovea.registration.motion.series import Level

TOLERANCE = 0.02
MOST_COSINES = 300
# The cosines are flat at their ends, so those lie this share of the field beyond it.
MARGIN = 0.1
NODES_A_PATCH = 3
# The first guess of how far tissue bends, as a share of the patch size.
FIRST_GUESS = 0.15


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
        self.variances = np.tile(spectrum, (basis.level.ndim, 1))
        gaps = np.linalg.norm(basis.orders[:, None] - basis.orders[..., None], axis=0)
        self._kinship = np.exp(-(gaps**2))

    def zeros(self, count: int) -> Float32Array:
        return np.zeros((count, *self.variances.shape), np.float32)

    def step(
        self, aligned: Float32Array, templates: Float32Array, level: Level, start: Float32Array
    ) -> Float32Array:
        """The coefficients after one step from those at which the frames were `aligned`."""
        terms, steps = patch_terms(aligned, templates, level, TOLERANCE), level.to_world.steps
        # Noise is correlated between pixels. The patches' scatter tells by how much.
        scatter = (terms.gradient**2).sum(axis=(0, 2)) + 1e-20
        precision = np.trace(terms.expected).sum(axis=1) / scatter
        gradient = terms.gradient * (precision[:, None] / steps[:, None, None]).astype(np.float32)
        scales = precision[:, None] / np.outer(steps, steps)[..., None, None]
        expected = terms.expected * scales.astype(np.float32)
        cosines = [self.basis.along(*each, level) for each in enumerate(patch_centres(level))]
        prior = np.diag(1 / self.variances.ravel())

        def solved(frame: int) -> Float64Array:
            hessian = self._hessian(expected[:, :, frame], cosines)
            pull = self._projected(gradient[:, frame], cosines)[:, *self.basis.orders].ravel()
            return np.linalg.solve(hessian + prior, hessian @ start[frame].ravel() - pull)

        found = np.reshape(parallel_map(solved, range(len(start))), start.shape)
        self._learn(found, self._hessian(expected.mean(axis=2), cosines) + prior)
        return found.astype(np.float32)

    def _learn(self, found: Float64Array, precision: Float64Array) -> None:
        """A cosine's variance is its mean square over the share of it that the data determines."""
        uncertain = np.diag(np.linalg.inv(precision)).reshape(self.variances.shape)
        determined = len(found) * (1 - uncertain / self.variances).clip(0)
        surprise = (found**2).sum(axis=0) / self.variances
        # Cosines of like orders pool their evidence, and one frame's worth speaks for no change.
        self.variances *= (surprise @ self._kinship + 1) / (determined @ self._kinship + 1)

    def _hessian(self, curvatures: Float32Array, cosines: list[Float32Array]) -> Float32Array:
        """The patches' (axes, axes, patches) curvatures, summed one axis of space at a time."""
        ndim, orders, counts = len(cosines), self.basis.orders, np.array(self.basis.counts)
        products = [(each[:, None] * each[..., None]).reshape(len(each), -1) for each in cosines]
        sums = self._projected(curvatures.reshape(ndim * ndim, -1), products)
        pairs = orders[:, None] * counts[:, None, None] + orders[..., None]
        blocks = sums.reshape(ndim * ndim, -1).take(
            np.ravel_multi_index(tuple(pairs), sums.shape[1:]), 1
        )
        size = ndim * orders.shape[1]
        return blocks.reshape(ndim, ndim, *pairs.shape[1:]).swapaxes(1, 2).reshape(size, size)

    @staticmethod
    def _projected(values: Float32Array, functions: list[Float32Array]) -> Float32Array:
        values = values.reshape(len(values), *map(len, functions))
        for each in functions:
            values = np.tensordot(values, each, (1, 0))
        return values
