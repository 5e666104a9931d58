"""A smooth displacement on top of a linear pose, which lets organs slide and never folds.

It minimises the patches' dissimilarity plus the bilateral smoothness loss, the sum over
neighbouring nodes of `exp(-alpha |F(p) - F(q)|) |φ(p) - φ(q)|`, by reweighted Gauss-Newton steps.
"""

from dataclasses import dataclass, replace
from math import ceil, prod

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.resize import binned, resize
from napari_fovea.core.numerics.transforms import Affine, Deformation
from napari_fovea.registration.deformable.jacobian import unfolded
from napari_fovea.registration.deformable.solver import regularised_step
from napari_fovea.registration.similarity.correlation import (
    ANY_CONTRAST,
    SAME_CONTRAST,
    Metric,
    NormalEquations,
    normal_equations,
    patch_centres,
    patch_sums,
)
from napari_fovea.registration.similarity.frames import Frame, Pair, resampled_field

NODE_SPACING = 4
MOST_NODES = 60_000
# Correlation is measured over this Gaussian window, in nodes.
WINDOW_SIGMAS = {2: 2.0, 3: 0.6}
STEPS, FINEST_STEPS, FEWEST_STEPS = 16, 6, 3
# A large level starts from a good field, so it takes only as many steps as these pixels allow.
STEP_BUDGET = 1 << 22
# In pixels of the level.
LONGEST_STEP = 1.0
# Alpha, for intensities of 0 to 1.
EDGE_SENSITIVITY = 3.0
# The absolute value in the loss is rounded off below this strain.
SLIDING_STRAIN = 0.1
STEADY_POLARITY = 0.7


@dataclass(frozen=True)
class Regularisation:
    """The weights on stretching and bending, and how many pixels across the fit starts."""

    stretching: float
    bending: float
    coarsest_side: int

    def scaled(self, factor: float) -> "Regularisation":
        return replace(self, stretching=factor * self.stretching, bending=factor * self.bending)


# By dimension, and by whether the contrast is the same. Like images give sharp gradients, which a
# stiff field averages. Unlike ones agree only on bold structures, which the field must follow.
REGULARISATION = {
    (2, True): Regularisation(2.0, 900.0, 48),
    (2, False): Regularisation(0.3, 1.8, 100),
    (3, True): Regularisation(3.0, 90.0, 32),
    (3, False): Regularisation(0.3, 9.0, 32),
}


def deform(
    pair: Pair, pose: Affine, rough: NormalEquations, smoothness: float, is_check: bool = False
) -> tuple[Deformation, Metric]:
    """The field that follows `pose`, fitted coarse to fine, and the metric that it was fitted by.

    `rough` is how the patches correlate under `pose`. A check leaves out the finest level.
    """
    metric = _local_metric(rough)
    weights = REGULARISATION[pair.ndim, metric is SAME_CONTRAST].scaled(smoothness)
    levels = pair.levels_from(pair.spacing_for(weights.coarsest_side))
    levels = levels[: max(len(levels) - is_check, 1)]
    field, nodes = np.zeros((pair.ndim,) + (1,) * pair.ndim, np.float32), Affine.identity(pair.ndim)
    done, work = 0.0, sum(level.values.size for level in levels)
    for fixed in levels:
        lattice = _Lattice(fixed, pair.moving.at(fixed.spacing * pose.scale), pose, metric)
        field = resampled_field(field, nodes.inverse() @ lattice.nodes, lattice.shape)
        is_finest = fixed is levels[-1] is not levels[0]
        affordable = max(STEP_BUDGET // fixed.values.size, FEWEST_STEPS)
        steps = min(FINEST_STEPS if is_finest else STEPS, affordable)
        for _ in range(steps):
            with stage(done, done := done + fixed.values.size / work / steps):
                field = lattice.improved(field, weights)
        nodes, mapping = lattice.nodes, unfolded(lattice.mapping(field))
        field = np.tensordot(pose.inverse().linear.astype(np.float32), mapping.field, 1)
    return mapping, metric


def _local_metric(rough: NormalEquations) -> Metric:
    """Local correlation, held to the sign of the contrast if there is one."""
    if rough.is_same_contrast:
        return SAME_CONTRAST
    sign = int(np.sign(rough.polarity)) if abs(rough.polarity) > STEADY_POLARITY else 0
    return replace(ANY_CONTRAST, polarity=sign)


class _Lattice:
    """The nodes of one level: one at the centre of each patch. Fields are in the fixed world."""

    def __init__(self, fixed: Frame, moving: Frame, pose: Affine, metric: Metric) -> None:
        self.fixed, self.moving, self.pose, self.metric = fixed, moving, pose, metric
        ndim = len(fixed.shape)
        side = max(NODE_SPACING, (fixed.values.size / MOST_NODES) ** (1 / ndim))
        self.sides = [
            ceil(side * min(fixed.spacing / size, 1) - 0.25) or 1 for size in fixed.spacings
        ]
        self.shape = tuple(-(-np.array(fixed.shape) // self.sides))
        self.nodes = fixed.to_world @ patch_centres(self.sides)
        self.distances = (fixed.spacings * self.sides / fixed.spacing).tolist()
        brightness = np.nan_to_num(binned(fixed.values, self.sides)).clip(0, 1)
        self.links = np.empty((ndim, *self.shape), np.float32)
        for axis, link in enumerate(self.links):
            contrast = np.abs(np.roll(brightness, -1, axis) - brightness)
            link[:] = np.exp(-EDGE_SENSITIVITY * contrast) / self.distances[axis] ** 2
            np.moveaxis(link, axis, 0)[-1] = 0

    def mapping(self, field: Float32Array) -> Deformation:
        turned = np.tensordot(self.pose.linear.astype(np.float32), field, 1)
        return Deformation(self.pose, turned, self.nodes)

    def improved(self, field: Float32Array, weights: Regularisation) -> Float32Array:
        """`field` after one step."""
        # In pixels of this level, so that one set of weights serves all levels.
        moves, links = field / np.float32(self.fixed.spacing), self.links.copy()
        for axis, distance in enumerate(self.distances):
            strain = np.linalg.norm(np.roll(moves, -1, 1 + axis) - moves, axis=0) / distance
            links[axis] /= np.sqrt(1 + (strain / SLIDING_STRAIN) ** 2)
        step = regularised_step(
            moves, *self._data_terms(field), links, weights.stretching, weights.bending
        )
        step /= np.maximum(np.linalg.norm(step, axis=0) / LONGEST_STEP, 1)
        return np.asarray(field + self.fixed.spacing * step, np.float32)

    def _data_terms(self, field: Float32Array) -> tuple[Float32Array, Float32Array]:
        fixed, moving = self.metric.view(self.fixed), self.metric.view(self.moving)
        to_moving = moving.to_index @ self.pose
        whole = np.multiply(self.shape, self.sides).tolist()
        offsets = np.empty((len(field), *fixed.shape), np.float32)
        for axis, part in enumerate(np.tensordot(to_moving.linear.astype(np.float32), field, 1)):
            offsets[axis] = resize(part, whole)[*map(slice, fixed.shape)]
        warped = warp(moving.values, to_moving @ fixed.to_world, fixed.shape, offsets=offsets)
        sums = patch_sums(fixed.values, warped, self.sides)
        window = [WINDOW_SIGMAS[len(field)]] * len(field)
        found = normal_equations(gaussian(sums.astype(np.float32), [*window, 0, 0]), self.metric)
        to_pixels = fixed.to_index.linear * fixed.spacing
        flat = found.hessian.reshape(len(found.hessian), -1)
        terms = to_pixels.T @ found.gradient.T, np.kron(to_pixels, to_pixels).T @ flat.T
        gradient, hessian = (np.ascontiguousarray(term / prod(self.sides), "f4") for term in terms)
        return gradient, hessian
