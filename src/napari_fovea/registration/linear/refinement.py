"""From a pose that is nearly right to the best one: Gauss-Newton steps, coarse to fine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.linear.models import LinearModel, distance, generators, moved
from napari_fovea.registration.similarity.correlation import (
    SAME_CONTRAST,
    Metric,
    NormalEquations,
    patch_centres,
)
from napari_fovea.registration.similarity.frames import Frame, Pair, Pyramid, normalised

PATCH_SIDES = {2: 8, 3: 5}
FEWEST_PATCHES_ACROSS = 4
STEPS = 30
# In pixels of the level.
SETTLED, ROUGHLY_SETTLED, LONGEST_STEP = 0.004, 0.05, 1.5
LARGEST_GAIN = 4.0
DAMPING = 1e-4
WORSE = 1.5
COARSEST_SIDE = 48


@dataclass(frozen=True)
class Fit:
    """A pose, and what the patches made of it just before its last, small step."""

    pose: Affine
    equations: NormalEquations
    fitter: "Fitter"

    @cached_property
    def _normal(self) -> Float64Array:
        return self.fitter.normal_matrix(self.equations)

    @cached_property
    def uncertainty(self) -> float:
        """The standard error of where pixels go, in world units, from how patches disagree."""
        votes = np.einsum("pam,pa->pm", self.fitter.jacobian, self.equations.gradient)
        spread = np.linalg.solve(self._normal, votes.T)
        return float(np.sqrt(np.sum(self.fitter.metric * (spread @ spread.T))))

    def loosest_move(self, length: float) -> Affine:
        """The move of about `length` world units that the patches resist least."""
        to_amounts = np.linalg.inv(np.linalg.cholesky(self.fitter.metric)).T
        directions = np.linalg.eigh(to_amounts.T @ self._normal @ to_amounts).eigenvectors
        return self.fitter.move(length * to_amounts @ directions[:, 0])


class Fitter:
    """Fits one model on one level of the fixed image."""

    def __init__(self, fixed: Frame, model: LinearModel) -> None:
        self.fixed, self.model = fixed, model
        self.sides = patch_sides(fixed.shape)
        ndim = len(self.sides)
        counts = -(-np.array(fixed.shape) // self.sides)
        to_world = fixed.to_world @ patch_centres(self.sides)
        places = to_world.map_points(np.indices(counts).reshape(ndim, -1).T) - fixed.centre
        moves = generators(model, ndim)[:, :-1]
        in_pixels = (fixed.to_index.linear @ moves).transpose(2, 1, 0).reshape(ndim + 1, -1)
        # (patches, axes, moves): how many pixels each move shifts each patch.
        self.jacobian = (places @ in_pixels[:-1] + in_pixels[-1]).reshape(len(places), ndim, -1)
        # amounts @ metric @ amounts is the mean squared shift over the frame, in world units.
        moments = np.eye(ndim + 1)
        edges = fixed.to_world.linear * fixed.shape
        moments[:-1, :-1] = edges @ edges.T / 12
        self.metric = np.einsum("mai,ij,naj->mn", moves, moments, moves)

    def move(self, amounts: Float64Array) -> Affine:
        return moved(self.model, amounts, self.fixed.centre)

    def compare(self, moving: Frame, pose: Affine, measure: Metric) -> NormalEquations:
        warped = measure.view(moving).seen_from(self.fixed, pose)
        return measure.compare(measure.view(self.fixed).values, warped, self.sides)

    def normal_matrix(self, found: NormalEquations) -> Float64Array:
        """Damped a little, so that what the image does not determine stays as it is."""
        moves = len(self.metric)
        resisted = (found.hessian @ self.jacobian).reshape(-1, moves)
        normal = self.jacobian.reshape(-1, moves).T @ resisted
        damping = DAMPING * normal[-1, -1] / self.metric[-1, -1] + DAMPING / self.fixed.spacing**2
        return np.asarray(normal + damping * self.metric)

    def fit(
        self, moving: Frame, pose: Affine, measure: Metric, settled: float, steps: int = STEPS
    ) -> Fit:
        """Step from `pose` until a step is shorter than `settled` pixels."""
        gain, previous = 1.0, None
        for _ in range(steps):
            found = self.compare(moving, pose, measure)
            gradient = found.gradient.ravel() @ self.jacobian.reshape(-1, len(self.metric))
            step = np.linalg.solve(self.normal_matrix(found), gradient)
            if previous is not None:
                # Noise stiffens the patches and shortens the steps: the last two show by how much.
                left = (step @ self.metric @ previous) / (previous @ self.metric @ previous)
                gain = min(max(gain / max(1 - left, 1e-3), 0.5), LARGEST_GAIN)
            length = float(np.sqrt(step @ self.metric @ step)) / self.fixed.spacing
            if length * gain > LONGEST_STEP:
                gain = LONGEST_STEP / length
            pose, previous = pose @ self.move(-gain * step), step
            if length * gain < settled:
                break
        return Fit(pose, found, self)


def patch_sides(shape: tuple[int, ...]) -> list[int]:
    """Patches small enough for a turn to show between them, and large enough to correlate."""
    sides = [min(PATCH_SIDES[len(shape)], length // FEWEST_PATCHES_ACROSS) for length in shape]
    return [max(side, 4 if len(shape) - axis <= 2 else 2) for axis, side in enumerate(sides)]


def refine(pair: Pair, pose: Affine, model: LinearModel, measure: Metric, coarsest: float) -> Fit:
    """Fit on every level from the pixel size `coarsest` to the finest that both images have."""
    levels, fits = pair.levels_from(coarsest), list[Fit]()
    done, work = 0.0, sum(level.values.size for level in levels)
    for fixed in levels:
        moving = pair.moving.at(fixed.spacing * pose.scale)
        settled = SETTLED if fixed is levels[-1] else ROUGHLY_SETTLED
        with stage(done, done := done + fixed.values.size / work):
            fit = Fitter(fixed, model).fit(moving, pose, measure, settled)
        if fits and fit.uncertainty > WORSE * fits[-1].uncertainty:
            break  # One image is too blurred or too noisy to gain from finer pixels.
        fits.append(fit)
        pose = fit.pose
    return fits[-1]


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
    fit = refine(pair, start, "similarity", SAME_CONTRAST, pair.spacing_for(COARSEST_SIDE))
    before = fit.fitter.compare(pair.moving.levels[0], start, SAME_CONTRAST)
    is_clear = distance(fit.pose, start, pair.fixed.frame.corners) > 3 * fit.uncertainty
    return fit.pose if is_clear and fit.equations.score > before.score else start
