"""From a pose that is nearly right to the best one: Gauss-Newton steps, coarse to fine."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import hypot
from typing import Generic, TypeVar

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Affine, Deformation, Float64Array, affine_part
from napari_fovea.registration.linear.models import LinearModel, distance, generators, moved
from napari_fovea.registration.similarity.correlation import (
    SAME_CONTRAST,
    Comparer,
    Metric,
    NormalEquations,
    patch_centres,
)
from napari_fovea.registration.similarity.frames import Frame, Pair, Pyramid, normalised

Map = TypeVar("Map", Affine, Deformation)

PATCH_SIDES = {2: 8, 3: 5}
FEWEST_PATCHES_ACROSS = 4
REGIONS_ACROSS = {2: 4, 3: 3}
STEPS = 30
# In pixels of the level.
SETTLED, ROUGHLY_SETTLED, LONGEST_STEP = 0.004, 0.05, 1.5
LARGEST_GAIN = 4.0
DAMPING, REGION_DAMPING = 1e-4, 0.05
# A finer level is given up if it makes the standard error this many times larger.
WORSE = 1.5
# A level with more pixels than this is fitted only if the error left is under this share of its
# pixel size. Otherwise the model cannot use the detail.
COSTLY_PIXELS, WORTH_REFINING = 1 << 19, 0.5
COARSEST_SIDE = 48


@dataclass(frozen=True)
class Fit(Generic[Map]):
    """A pose, and what the patches made of it just before its last, small step."""

    pose: Map
    equations: NormalEquations
    fitter: "GaussNewton[Map]"

    @cached_property
    def normal_matrix(self) -> Float64Array:
        return self.fitter.normal_matrix(self.equations)

    @cached_property
    def uncertainty(self) -> float:
        """The standard error of where pixels go, in world units, from how patches disagree."""
        votes = np.einsum("pam,pa->pm", self.fitter.jacobian, self.equations.gradient)
        spread = np.linalg.solve(self.normal_matrix, votes.T)
        return float(np.sqrt(np.sum(self.fitter.gram * (spread @ spread.T))))

    @cached_property
    def jackknife(self) -> float:
        """The standard error again, from fits that each leave one region out.

        Unlike `uncertainty`, it is large where the whole pose hangs on one part of the image.
        """
        jacobian, found, regions = self.fitter.jacobian, self.equations, self.fitter.regions
        normals, gradients = [], []
        for region in np.flatnonzero(np.bincount(regions)):
            inside = np.flatnonzero(regions == region)
            own = jacobian.take(inside, 0)
            flat = own.reshape(-1, own.shape[-1])
            normals.append(flat.T @ (found.hessian.take(inside, 0) @ own).reshape(flat.shape))
            gradients.append(found.gradient.take(inside, 0).ravel() @ flat)
        rests = self.normal_matrix - np.array(normals)
        moves = np.linalg.solve(rests, np.array(gradients)[..., None])[..., 0]
        return float(np.sqrt(np.einsum("rm,mn,rn->", moves, self.fitter.gram, moves)))

    @cached_property
    def misfit(self) -> float:
        """How far regions of the image would still move on their own, in world units.

        Two interleaved halves of a region's patches each give a move, and noise cancels from the
        product of the two. Moves of over a pixel or two read too low.
        """
        fitter, found, regions = self.fitter, self.equations, self.fitter.regions
        ndim, count = len(fitter.sides), regions.max() + 1
        gradients = np.zeros((2, count, ndim))
        hessians = np.zeros((count, ndim, ndim))
        np.add.at(
            gradients, (np.indices(fitter.counts).sum(axis=0).ravel() % 2, regions), found.gradient
        )
        np.add.at(hessians, regions, found.hessian / 2)
        to_index = fitter.fixed.to_index.linear
        gradients, hessians = gradients @ to_index, to_index.T @ hessians @ to_index
        strength = np.einsum("raa->", hessians) + 1e-12
        damping = REGION_DAMPING * strength / count * np.eye(ndim)
        moves = np.linalg.solve(hessians + damping, gradients[1, ..., None])[..., 0]
        return float(np.sqrt(max(ndim * np.vdot(gradients[0], moves) / strength, 0)))

    @property
    def error(self) -> float:
        """The root mean square distance that is left between the images, in world units."""
        return hypot(self.misfit, self.jackknife)


class GaussNewton(ABC, Generic[Map]):
    """Fits a few parameters on one level of the fixed image.

    `jacobian` is (patches, axes, parameters): how many pixels each parameter shifts each patch.
    `amounts @ gram @ amounts` is the mean squared shift over the frame, in world units.
    """

    jacobian: Float64Array
    gram: Float64Array

    def __init__(self, fixed: Frame) -> None:
        self.fixed, self.sides = fixed, patch_sides(fixed.shape)
        self.counts = (-(-np.array(fixed.shape) // self.sides)).tolist()
        indices = np.indices(self.counts).reshape(len(self.sides), -1).T
        self.places = (fixed.to_world @ patch_centres(self.sides)).map_points(indices)
        across = REGIONS_ACROSS[len(self.sides)]
        self.regions = (indices * across // self.counts) @ across ** np.arange(len(self.sides))
        self._comparers: dict[Metric, Comparer] = {}

    @abstractmethod
    def advanced(self, pose: Map, amounts: Float64Array) -> Map:
        """`pose` after these `amounts` of each parameter."""

    def compare(self, moving: Frame, pose: Map, metric: Metric) -> NormalEquations:
        if metric not in self._comparers:
            self._comparers[metric] = metric.against(self.fixed, self.sides)
        return self._comparers[metric](metric.view(moving).seen_from(self.fixed, pose))

    def normal_matrix(self, found: NormalEquations) -> Float64Array:
        """Damped a little, so that what the image does not determine stays as it is."""
        count = len(self.gram)
        resisted = (found.hessian @ self.jacobian).reshape(-1, count)
        normal = self.jacobian.reshape(-1, count).T @ resisted
        damping = DAMPING * normal[-1, -1] / self.gram[-1, -1] + DAMPING / self.fixed.spacing**2
        return np.asarray(normal + damping * self.gram)

    def fit(
        self, moving: Frame, pose: Map, metric: Metric, settled: float, steps: int = STEPS
    ) -> Fit[Map]:
        """Step from `pose` until a step is shorter than `settled` pixels."""
        gain, previous = 1.0, None
        for _ in range(steps):
            found = self.compare(moving, pose, metric)
            gradient = found.gradient.ravel() @ self.jacobian.reshape(-1, len(self.gram))
            step = self._bounded_step(self.normal_matrix(found), gradient)
            if previous is not None:
                # Noise inflates the Hessian and shortens the steps: the last two show by how much.
                left = float((step @ self.gram @ previous) / (previous @ self.gram @ previous))
                gain = min(max(gain / max(1 - left, 1e-3), 0.5), LARGEST_GAIN)
            length = float(np.sqrt(step @ self.gram @ step)) / self.fixed.spacing
            if length * gain > LONGEST_STEP:
                gain = LONGEST_STEP / length
            pose, previous = self.advanced(pose, -gain * step), step
            if length * gain < settled:
                break
        return Fit(pose, found, self)

    def _bounded_step(self, normal: Float64Array, gradient: Float64Array) -> Float64Array:
        """A step that is too long gives up its least determined part first (Levenberg)."""
        longest, damping = (LONGEST_STEP * self.fixed.spacing) ** 2, 0.0
        for _ in range(STEPS):
            step = np.linalg.solve(normal + damping * self.gram, gradient)
            if (length := step @ self.gram @ step) <= longest:
                break
            damping = max(2 * damping, float(step @ gradient / length) / 2)
        return np.asarray(step)


class Fitter(GaussNewton[Affine]):
    """Fits one linear model."""

    def __init__(self, fixed: Frame, model: LinearModel) -> None:
        super().__init__(fixed)
        self.model, ndim = model, len(self.sides)
        moves, places = generators(model, ndim)[:, :-1], self.places - fixed.centre
        in_pixels = (fixed.to_index.linear @ moves).transpose(2, 1, 0).reshape(ndim + 1, -1)
        self.jacobian = (places @ in_pixels[:-1] + in_pixels[-1]).reshape(len(places), ndim, -1)
        moments, edges = np.eye(ndim + 1), fixed.to_world.linear * fixed.shape
        moments[:-1, :-1] = edges @ edges.T / 12
        self.gram = np.einsum("mai,ij,naj->mn", moves, moments, moves)

    def advanced(self, pose: Affine, amounts: Float64Array) -> Affine:
        return pose @ moved(self.model, amounts, self.fixed.centre)


def patch_sides(shape: tuple[int, ...]) -> list[int]:
    """Patches small enough for a turn to show between them, and large enough to correlate."""
    sides = [min(PATCH_SIDES[len(shape)], length // FEWEST_PATCHES_ACROSS) for length in shape]
    return [max(side, 4 if len(shape) - axis <= 2 else 2) for axis, side in enumerate(sides)]


def coarse_to_fine(
    pair: Pair,
    pose: Map,
    fitter_for: Callable[[Frame], GaussNewton[Map]],
    metric: Metric,
    coarsest: float,
) -> list[Fit[Map]]:
    """The fits on each level from the pixel size `coarsest` on, as far as finer pixels help."""
    levels, fits = pair.levels_from(coarsest), list[Fit[Map]]()
    done, work = 0.0, sum(level.values.size for level in levels)
    for fixed in levels:
        is_costly = fixed.values.size > COSTLY_PIXELS
        if fits and is_costly and fits[-1].error > WORTH_REFINING * fixed.spacing:
            break
        moving = pair.moving.at(fixed.spacing * affine_part(pose).scale)
        may_be_last = fixed is levels[-1] or fixed.values.size * 2**pair.ndim > COSTLY_PIXELS
        with stage(done, done := done + fixed.values.size / work):
            settled = SETTLED if may_be_last else ROUGHLY_SETTLED
            fit = fitter_for(fixed).fit(moving, pose, metric, settled)
        if fits and fit.uncertainty > WORSE * fits[-1].uncertainty:
            break  # One image is too blurred or too noisy to gain from finer pixels.
        fits.append(fit)
        pose = fit.pose
    return fits


def align_neighbours(
    fixed: Float32Array, moving: Float32Array, start: Affine | None = None
) -> Affine:
    """The small shift, turn and magnification from indices of `fixed` to those of `moving`.

    For 2D arrays of one scene that nearly line up, such as neighbours in a focus stack. NaN is
    missing. `start`, by default no move, comes back unless the arrays clearly call for another.
    """
    identity = Affine.identity(2)
    start = start or identity
    pair = Pair(*(Pyramid(Frame(normalised(values), identity)) for values in (fixed, moving)))
    fitter_for, coarsest = partial(Fitter, model="similarity"), pair.spacing_for(COARSEST_SIDE)
    fit = coarse_to_fine(pair, start, fitter_for, SAME_CONTRAST, coarsest)[-1]
    before = fit.fitter.compare(pair.moving.levels[0], start, SAME_CONTRAST)
    is_clear = distance(fit.pose, start, pair.fixed.frame.corners) > 3 * fit.uncertainty
    return fit.pose if is_clear and fit.equations.score > before.score else start
