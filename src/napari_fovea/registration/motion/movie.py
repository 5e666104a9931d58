"""The steps that follow a specimen through a movie."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.numerics.transforms import Affine, Float64Array, SpatialMap
from napari_fovea.registration.motion.comparison.fitting import Poses, RigidModel
from napari_fovea.registration.motion.deformable.tissue import bend
from napari_fovea.registration.motion.passes import followed, without_fixed_layer
from napari_fovea.registration.motion.refinement import filled_in
from napari_fovea.registration.motion.series import FrameSeries, Level
from napari_fovea.registration.motion.survey import survey

# In standard errors: a smaller move explains a frame no better than leaving it.
SIGNIFICANT = 1.5
# In pixels: a move this close to whole pixels is made so, and then copies values exactly.
WHOLE_PIXEL = 0.03


def follow_movie(
    series: FrameSeries, model: RigidModel, bends: bool, patch_size: float | None
) -> tuple[Poses, Sequence[SpatialMap], bool]:
    """Each frame's rigid pose, and its whole map from the first frame, which `bends` if asked.

    The last value says that either of two layers, one fixed to the pixels, could be the specimen.
    """
    seen, share = survey(series, model), 0.2 if bends else 1
    first = share * (0.5 if seen.hides_pattern else 0.9)
    with stage(0, first):
        found = followed(seen, model)
    with stage(first, share):
        seen, found, is_ambiguous = without_fixed_layer(seen, found, model)
    poses, matrices = found.poses, filled_in(found.poses, seen.level.centre)
    maps: Sequence[SpatialMap]
    if bends and poses.is_located.any():
        with stage(share, 1):
            maps = bend(seen, found, matrices, patch_size)
    else:
        maps = list(map(Affine, _simplest(matrices, poses.errors, series.levels[0])))
    # Each scene stands still in itself, but nothing ties the shorter ones to the longest.
    scenes = np.searchsorted(found.scenes, np.arange(series.count), "right")
    poses.errors[scenes != np.bincount(scenes, poses.is_located).argmax()] = np.inf
    return poses, maps, is_ambiguous


def _simplest(matrices: Float64Array, errors: Float64Array, level: Level) -> Float64Array:
    """The poses from the first frame: none, or whole pixels, where the fit cannot tell."""
    matrices, unit = matrices @ np.linalg.inv(matrices[0]), np.eye(level.ndim + 1)
    points = np.column_stack([level.corners, np.ones(len(level.corners))]).T

    def distances(others: Float64Array) -> Float64Array:
        return np.asarray(np.linalg.norm((matrices - others) @ points, axis=1).mean(axis=1))

    errors = np.where(np.isfinite(errors), errors, 0)
    is_still = distances(unit) <= SIGNIFICANT * np.hypot(errors, errors[0])
    to_world = level.to_world.matrix @ np.diag([*1 / np.array(level.factors), 1])
    to_index = np.linalg.inv(to_world)
    whole = to_world @ np.rint(to_index @ matrices @ to_world) @ to_index
    is_whole = distances(whole) < WHOLE_PIXEL * level.spacing / level.factors[-1]
    matrices[is_whole] = whole[is_whole]
    matrices[is_still] = matrices[0] = unit
    return matrices
