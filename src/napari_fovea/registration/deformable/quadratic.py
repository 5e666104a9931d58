"""A second-order polynomial on top of a linear pose: a curved retina seen from two directions."""

from itertools import combinations_with_replacement

import numpy as np

from napari_fovea.core.numerics.transforms import Affine, Deformation, Float64Array
from napari_fovea.registration.deformable.jacobian import unfolded
from napari_fovea.registration.linear.final_refinement import error_left
from napari_fovea.registration.linear.refinement import GaussNewton, coarse_to_fine
from napari_fovea.registration.linear.verdict import PoseScorer
from napari_fovea.registration.similarity.correlation import Metric
from napari_fovea.registration.similarity.frames import Frame

# The polynomial is kept at nodes, between which it strays by under a thousandth of its size.
NODES_ACROSS = {2: 65, 3: 25}


class QuadraticFitter(GaussNewton[Deformation]):
    """Fits every term up to the second order, along each axis."""

    def __init__(self, fixed: Frame) -> None:
        super().__init__(fixed)
        terms = monomials(self.places, fixed)
        self.jacobian = np.kron(fixed.to_index.linear, terms[:, None]).astype(float)
        self.gram = np.kron(np.eye(len(self.sides)), terms.T @ terms / len(terms)).astype(float)
        self.gram += 1e-6 * np.eye(len(self.gram))  # A thin slab has too few patches across it.

    def advanced(self, pose: Deformation, amounts: Float64Array) -> Deformation:
        moves = amounts.reshape(pose.ndim, -1).T @ pose.affine.linear.T
        return displaced(pose, monomials(pose.node_places, self.fixed) @ moves)


def fit_quadratic(scorer: PoseScorer, pose: Affine, metric: Metric) -> tuple[Deformation, float]:
    """The polynomial that follows `pose` for the scorer's pair, and the error that it leaves."""
    start = undeformed(pose, scorer.pair.fixed.frame)
    fits = coarse_to_fine(scorer.pair, start, QuadraticFitter, metric, scorer.fixed.spacing)
    return unfolded(fits[-1].pose), error_left(fits, scorer)


def monomials(points: Float64Array, frame: Frame) -> Float64Array:
    """1, y, x, y², yx and x², or their like in 3D, about the middle of `frame`."""
    scaled = 2 * frame.to_index.map_points(points) / frame.shape - 1
    factors = [np.ones(points.shape[:-1]), *np.moveaxis(scaled, -1, 0)]
    return np.stack([one * other for one, other in combinations_with_replacement(factors, 2)], -1)


def undeformed(pose: Affine, frame: Frame, across: int | None = None) -> Deformation:
    """`pose`, with a field of zeros at nodes that span `frame`."""
    counts = np.clip(frame.shape, 2, across or NODES_ACROSS[pose.ndim])
    nodes = frame.to_world @ Affine.of(
        np.diag(np.maximum(np.array(frame.shape) - 1, 1) / (counts - 1))
    )
    return Deformation(pose, np.zeros((pose.ndim, *counts), np.float32), nodes)


def displaced(mapping: Deformation, moves: Float64Array) -> Deformation:
    """`mapping` with (*nodes, ndim) `moves` added to its field."""
    field = mapping.field + np.moveaxis(moves, -1, 0).astype(np.float32)
    return Deformation(mapping.affine, np.ascontiguousarray(field), mapping.nodes)
