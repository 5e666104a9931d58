"""A smooth displacement on top of a linear pose, which lets organs slide and never folds.

It minimises the patches' dissimilarity plus the bilateral smoothness loss, the sum over
neighbouring nodes of `exp(-alpha |F(p) - F(q)|) |φ(p) - φ(q)|`, by reweighted Gauss-Newton steps.
"""

from dataclasses import dataclass, replace
from itertools import product
from math import ceil, prod

import numpy as np
from scipy import ndimage as ndi
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from napari_fovea.core.execution.progress import checkpoint, stage
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine, Deformation, Float64Array
from napari_fovea.registration.similarity.correlation import (
    COUNT,
    FIXED,
    SAME_CONTRAST,
    Metric,
    normal_equations,
    patch_centres,
    patch_sums,
)
from napari_fovea.registration.similarity.frames import Frame, Pair

NODE_SPACING = 4
MOST_NODES = 60_000
# Correlation is measured over this Gaussian window, in nodes.
WINDOW_SIGMAS = {2: 2.0, 3: 0.6}
STEPS, FINEST_STEPS = 16, 6
SOLVER_STEPS = 25
# In pixels of the level.
LONGEST_STEP = 1.0
# Alpha, for intensities of 0 to 1.
EDGE_SENSITIVITY = 3.0
# The absolute value in the loss is rounded off below this strain.
SLIDING_STRAIN = 0.1
LEAST_VOLUME = 0.1


@dataclass(frozen=True)
class Regularisation:
    """The weights on stretching and bending, and how many pixels across the fit starts."""

    stretching: float
    bending: float
    coarsest_side: int

    def scaled(self, factor: float) -> "Regularisation":
        return replace(self, stretching=factor * self.stretching, bending=factor * self.bending)


# By dimension, and by whether the contrast is the same. Like images give sharp pulls, which a stiff
# field averages. Unlike ones agree only on their boldest structures, which the field must follow.
SPRINGS = {
    (2, True): Regularisation(2.0, 900.0, 48),
    (2, False): Regularisation(0.3, 1.8, 100),
    (3, True): Regularisation(3.0, 90.0, 32),
    (3, False): Regularisation(0.3, 9.0, 32),
}


def deform(pair: Pair, pose: Affine, measure: Metric, smoothness: float) -> Deformation:
    """Fit the field on each level, coarse to fine, starting from `pose`."""
    springs = SPRINGS[pair.ndim, measure is SAME_CONTRAST].scaled(smoothness)
    levels = pair.levels_from(pair.spacing_for(springs.coarsest_side))
    field, nodes = np.zeros((pair.ndim,) + (1,) * pair.ndim, np.float32), Affine.identity(pair.ndim)
    done, work = 0.0, sum(level.values.size for level in levels)
    for fixed in levels:
        lattice = _Lattice(fixed, pair.moving.at(fixed.spacing * pose.scale), pose, measure)
        field = _resampled(field, nodes.inverse() @ lattice.nodes, lattice.shape)
        nodes, steps = (
            lattice.nodes,
            FINEST_STEPS if fixed is levels[-1] is not levels[0] else STEPS,
        )
        for _ in range(steps):
            with stage(done, done := done + fixed.values.size / work / steps):
                field = lattice.improved(field, springs)
        field = unfolded(field, nodes)
    return Deformation(pose, np.tensordot(pose.linear.astype(np.float32), field, 1), nodes)


def unfolded(field: Float32Array, nodes: Affine) -> Float32Array:
    """`field` smoothed wherever x + field(x) would fold or nearly so, until it does nowhere."""
    sigma = 1.0
    while (squeezed := _squeezed(np.tensordot(nodes.inverse().linear, field, 1))).any():
        checkpoint()
        share = np.minimum(2 * gaussian(ndi.binary_dilation(squeezed).astype("f4"), sigma), 1)
        field = field + share * (gaussian(field, [0] + [sigma] * nodes.ndim) - field)
        sigma *= 1.1
    return field


def _squeezed(field: Float64Array) -> Mask:
    """The nodes at which the Jacobian of any cell around them is too small. `field` is in nodes."""
    ndim = len(field)
    padded = np.pad(field, [(0, 0)] + [(1, 1)] * ndim, "edge")
    inner = (slice(None), *[slice(1, -1)] * ndim)
    edges = [
        [way * (np.roll(padded, -way, 1 + axis)[inner] - field) for way in (1, -1)]
        for axis in range(ndim)
    ]
    squeezed = np.zeros(field.shape[1:], bool)
    for corner in product(*edges):
        jacobian = np.moveaxis(np.array(corner), (0, 1), (-1, -2)) + np.eye(ndim)
        squeezed |= np.linalg.det(jacobian) < LEAST_VOLUME
    return squeezed


class _Lattice:
    """The nodes of one level: one at the centre of each patch. Fields are in the fixed world."""

    def __init__(self, fixed: Frame, moving: Frame, pose: Affine, measure: Metric) -> None:
        self.fixed, self.moving, self.pose, self.measure = fixed, moving, pose, measure
        ndim = len(fixed.shape)
        side = max(NODE_SPACING, (fixed.values.size / MOST_NODES) ** (1 / ndim))
        self.sides = [
            ceil(side * min(fixed.spacing / size, 1) - 0.25) or 1 for size in fixed.spacings
        ]
        self.shape = tuple(-(-np.array(fixed.shape) // self.sides))
        self.nodes = fixed.to_world @ patch_centres(self.sides)
        self.differences = _differences(self.shape, fixed.spacings * self.sides / fixed.spacing)
        sums = patch_sums(fixed.values, fixed.values, self.sides)[..., COUNT, :]
        brightness = (sums[..., FIXED] / np.maximum(sums[..., COUNT], 1)).clip(0, 1)
        contrast = np.abs(self.differences.sign() @ brightness.ravel())
        self.likeness = np.exp(-EDGE_SENSITIVITY * contrast)

    def improved(self, field: Float32Array, springs: Regularisation) -> Float32Array:
        """`field` after one step."""
        gradient, hessian = self._data_terms(field)
        # In pixels of this level, so that one set of weights serves all levels.
        moves = field.reshape(len(field), -1).T / np.float32(self.fixed.spacing)
        strain = np.linalg.norm(self.differences @ moves, axis=1)
        weights = self.likeness / np.hypot(1, strain / SLIDING_STRAIN)
        laplacian = (self.differences.T * weights.astype(np.float32)).tocsr() @ self.differences

        def penalty(change: Float32Array) -> Float32Array:
            bent = laplacian @ change
            return np.asarray(springs.stretching * bent + springs.bending * (laplacian @ bent))

        def resistance(flat: Float32Array) -> Float32Array:
            checkpoint()
            change = flat.reshape(moves.shape)
            return np.ravel(np.einsum("nab,nb->na", hessian, change) + penalty(change))

        own = laplacian.diagonal()[:, None]
        diagonal = np.einsum("naa->na", hessian) + own * (
            springs.stretching + springs.bending * own
        )
        system = LinearOperator((moves.size,) * 2, resistance, dtype=np.float32)
        jacobi = sparse.diags_array(1 / (diagonal.ravel() + np.float32(1e-6)))
        step = cg(system, -(gradient + penalty(moves)).ravel(), maxiter=SOLVER_STEPS, M=jacobi)[0]
        step = step.reshape(moves.shape)
        step /= np.maximum(np.linalg.norm(step, axis=1, keepdims=True) / LONGEST_STEP, 1)
        return np.asarray(field + self.fixed.spacing * step.T.reshape(field.shape), np.float32)

    def _data_terms(self, field: Float32Array) -> tuple[Float32Array, Float32Array]:
        fixed, moving = self.measure.view(self.fixed), self.measure.view(self.moving)
        to_moving = moving.to_index @ self.pose
        offsets = np.tensordot(to_moving.linear.astype(np.float32), field, 1)
        offsets = _resampled(offsets, patch_centres(self.sides).inverse(), fixed.shape)
        warped = warp(moving.values, to_moving @ fixed.to_world, fixed.shape, offsets=offsets)
        sums = patch_sums(fixed.values, warped, self.sides).astype(np.float32)
        window = [WINDOW_SIGMAS[len(field)]] * len(field)
        found = normal_equations(gaussian(sums, [*window, 0, 0]), self.measure)
        to_pixels, pixels = fixed.to_index.linear * fixed.spacing, prod(self.sides)
        gradient, hessian = found.gradient @ to_pixels, to_pixels.T @ found.hessian @ to_pixels
        return (gradient / pixels).astype(np.float32), (hessian / pixels).astype(np.float32)


def _differences(shape: tuple[int, ...], distances: Float64Array) -> sparse.csr_array:
    """The matrix that takes values at the nodes to their slopes between neighbours."""
    slopes = []
    for axis, (length, distance) in enumerate(zip(shape, distances, strict=True)):
        along = sparse.eye_array(length - 1, length, k=1) - sparse.eye_array(length - 1, length)
        before, after = (sparse.eye_array(prod(part)) for part in (shape[:axis], shape[axis + 1 :]))
        slopes.append(sparse.kron(before, sparse.kron(along / distance, after, "csr"), "csr"))
    return sparse.vstack(slopes, "csr", np.float32)


def _resampled(field: Float32Array, to_nodes: Affine, shape: tuple[int, ...]) -> Float32Array:
    return np.stack([warp(part, to_nodes, shape, reach=np.inf) for part in field])
