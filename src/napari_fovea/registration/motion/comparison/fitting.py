"""Newton steps to the shift and turn that lay each frame on its template, and their error."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.linear.models import generators
from napari_fovea.registration.motion.comparison.patches import patch_centres, patch_terms
from napari_fovea.registration.motion.comparison.templates import on_canvas
from napari_fovea.registration.motion.series import Level

RigidModel = Literal["translation", "rigid"]

# In pixels of the level.
LONGEST_STEP, SETTLED, LONE_ERROR = 1.0, 0.15, 0.2
MOST_STEPS = 8
# The share of the expected curvature that steps count on, where noise hides the measured one.
DAMPING = 0.1
# Keeps a direction in which a volume shows nothing, such as the depth of a thin one, as it is.
INERTIA = 0.01


@dataclass(frozen=True)
class Poses:
    """A matrix a frame, its standard error in world units, and the correlation there.

    The error is infinite for a frame that could not be located.
    """

    matrices: Float64Array
    errors: Float64Array
    scores: Float64Array

    @classmethod
    def unknown(cls, count: int, pose: Float64Array) -> "Poses":
        return cls(np.tile(pose, (count, 1, 1)), np.full(count, np.inf), np.full(count, np.nan))

    @property
    def is_located(self) -> Mask:
        return np.isfinite(self.errors)

    def __getitem__(self, frames: Any) -> "Poses":
        return Poses(self.matrices[frames], self.errors[frames], self.scores[frames])

    def __setitem__(self, frames: Any, other: "Poses") -> None:
        for name in ("matrices", "errors", "scores"):
            getattr(self, name)[frames] = getattr(other, name)


class RigidFitter:
    """Fits one model to frames of one level."""

    def __init__(self, level: Level, model: RigidModel) -> None:
        self.level, self.model, ndim = level, model, level.ndim
        self._generators = generators(model, ndim)
        centres = np.stack(np.meshgrid(*patch_centres(level), indexing="ij"), axis=-1)
        places = level.to_world.map_points(centres.reshape(-1, ndim)) - level.centre
        moves = self._generators[:, :-1] @ np.column_stack([places, np.ones(len(places))]).T
        # Moves are counted in pixels, as a root mean square over the patches.
        sizes = np.sqrt((moves**2).sum(axis=1).mean(axis=1)) / level.spacing
        sizes = np.maximum(sizes, 1e-9 * sizes.max())[:, None, None]
        self._generators = self._generators / sizes
        # (moves, axes, patches): how many pixels each move shifts each patch.
        self._jacobian = (level.to_index[:-1, :-1] @ (moves / sizes)).astype(np.float32)
        products = np.einsum("map,nbp->abpmn", self._jacobian, self._jacobian)
        self._products = products.reshape(ndim * ndim, len(places), -1)
        self._in_plane = (self._jacobian[:, -2:] ** 2).sum(axis=1).mean(axis=1).clip(max=1)

    def fit(
        self, frames: Float32Array, templates: Float32Array, start: Float64Array, canvas: Level
    ) -> Poses:
        """Step each frame from its `start` until it settles on its template, or on the only one."""
        poses, moving = Poses.unknown(len(frames), start[0]), np.arange(len(frames))
        poses.matrices[:] = start
        for _ in range(MOST_STEPS):
            some = slice(None) if len(moving) == len(frames) else moving
            matrices = poses.matrices[some]
            aligned = on_canvas(frames[some], self.level, matrices, canvas)
            own = templates if len(templates) == 1 else templates[some]
            poses[some], lengths = self.step(aligned, own, matrices, canvas)
            if not (moving := moving[lengths > SETTLED]).size:
                break
        poses.errors[moving] = np.inf
        return poses

    def step(
        self,
        aligned: Float32Array,
        templates: Float32Array,
        start: Float64Array,
        canvas: Level,
        share: float = 1.0,
    ) -> tuple[Poses, Float64Array]:
        """The poses after this `share` of one step, and the length of each step in pixels."""
        terms, count = patch_terms(aligned, templates, self.level), len(self._jacobian)
        hessian, expected = (
            (each.reshape(len(self._products), len(aligned), -1) @ self._products)
            .sum(axis=0, dtype=np.float64)
            .reshape(-1, count, count)
            for each in (terms.hessian, terms.expected)
        )
        votes = np.einsum("map,afp->fmp", self._jacobian, terms.gradient)
        usual = np.trace(expected, axis1=1, axis2=2)[:, None] / count + 1e-12
        hessian += np.eye(count) * (INERTIA * usual * (1.001 - self._in_plane))[:, None]
        curvatures, directions = np.linalg.eigh(hessian)
        least = DAMPING * ((expected @ directions) * directions).sum(axis=1) + 1e-6 * usual
        along = directions.swapaxes(1, 2) @ votes
        steps = directions @ (along.sum(axis=2) / np.maximum(curvatures, least))[..., None]
        lengths = np.linalg.norm(steps[..., 0], axis=1)
        amounts = -share * steps[..., 0] / np.maximum(lengths / LONGEST_STEP, 1)[:, None]
        # The sandwich estimate: how far the patches disagree, over the measured curvature.
        spreads = (directions / np.maximum(curvatures, 1e-6 * usual)[:, None]) @ along
        errors = np.sqrt((spreads**2).sum(axis=2) @ self._in_plane)
        # A patch alone has none to disagree with.
        sizes = np.trace(terms.expected).astype(float)
        errors += LONE_ERROR * (sizes**2).sum(axis=1) / (sizes.sum(axis=1) ** 2 + 1e-30)
        errors *= self.level.spacing
        errors[(curvatures[:, 0] <= 0) & (self.level.ndim == 2) | (terms.correlation <= 0)] = np.inf
        moved = start @ self._moves(amounts, canvas.centre)
        return Poses(moved, errors, terms.correlation.astype(float)), lengths

    def _moves(self, amounts: Float64Array, centre: Float64Array) -> Float64Array:
        """Cayley's transform keeps them exactly rigid."""
        half, unit = np.tensordot(amounts, self._generators, 1) / 2, np.eye(self.level.ndim + 1)
        if self.model == "translation":
            return np.asarray(unit + 2 * half)
        there, back = (Affine.translation(way).matrix for way in (centre, -centre))
        return np.asarray(there @ np.linalg.solve(unit - half, unit + half) @ back)
