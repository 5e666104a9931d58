"""Hundreds of candidate poses at once: a few Gauss-Newton steps, then the NCC of their detail.

The steps are inverse compositional (Baker and Matthews 2004), so one matrix serves every pose.
"""

import numpy as np

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import masked_gaussian
from napari_fovea.core.numerics.interpolation import warp_frames
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.linear.models import LinearModel, generators
from napari_fovea.registration.similarity.frames import SHADING_SIGMA, Frame

STEPS = 5
# In pixels of the template.
LONGEST_STEP = 1.0
LEAST_COVERED = 0.7
# Poor matches would take steps too short, and ones that do not match at all too long.
LEAST_GAIN = 0.3


class Rescorer:
    """For one level of a template. Poses are matrices from its world to the image's."""

    def __init__(self, template: Frame, model: LinearModel) -> None:
        detail = template.detail.values
        self.template, self._known = template, ~np.isnan(detail)
        self._own = _normalised(detail[self._known][None])[0]
        pixels = np.argwhere(self._known)
        places = np.column_stack([template.to_world.map_points(pixels), np.ones(len(pixels))])
        there, back = (Affine.translation(way * template.centre).matrix for way in (1, -1))
        self._generators = there @ generators(model, 2) @ back
        moves = template.to_index.linear @ self._generators[:, :-1] @ places.T
        gradient = np.nan_to_num(np.gradient(detail))[:, self._known]
        changes = (moves * gradient).sum(axis=1) / (np.linalg.norm(detail[self._known]) + 1e-12)
        changes -= changes.mean(axis=1, keepdims=True) + np.outer(changes @ self._own, self._own)
        sizes = np.sqrt((moves**2).sum(axis=1).mean(axis=1))
        self._generators /= sizes[:, None, None]
        self._solver = np.linalg.pinv(changes / sizes[:, None], 1e-3).astype(np.float32)

    def fitted(self, image: Frame, poses: Float64Array) -> Float64Array:
        for _ in range(STEPS):
            seen = self._seen(image, poses)
            steps = seen @ self._solver / np.maximum(seen @ self._own, LEAST_GAIN)[:, None]
            steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True) / LONGEST_STEP, 1)
            poses = poses @ (np.eye(3) - np.tensordot(steps, self._generators, 1))
        return poses

    def scores(self, image: Frame, poses: Float64Array) -> Float32Array:
        return np.asarray(self._seen(image, poses) @ self._own)

    def _seen(self, image: Frame, poses: Float64Array) -> Float32Array:
        """The detail under each pose, with unit norm: none, if too much falls outside `image`."""
        matrices = image.to_index.matrix @ poses @ self.template.to_world.matrix
        seen = warp_frames(image.values[None], matrices, self.template.shape)
        known = self._known & ~np.isnan(seen)
        seen -= masked_gaussian(seen, known, (0, SHADING_SIGMA, SHADING_SIGMA))
        known &= (known.sum(axis=(1, 2)) >= LEAST_COVERED * self._known.sum())[:, None, None]
        return _normalised(np.where(known, seen, np.float32(0))[:, self._known])


def _normalised(rows: Float32Array) -> Float32Array:
    rows = rows - rows.mean(axis=1, keepdims=True)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6))
