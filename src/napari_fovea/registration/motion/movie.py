"""The steps that follow a specimen through a movie."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.sampling import spread
from napari_fovea.core.numerics.transforms import Affine, Float64Array, SpatialMap
from napari_fovea.registration.motion.artefacts import fitted_pattern
from napari_fovea.registration.motion.fitting import Poses, RigidFitter, RigidModel
from napari_fovea.registration.motion.refinement import filled_in, refine
from napari_fovea.registration.motion.series import FrameSeries, Level
from napari_fovea.registration.motion.survey import MovieSurvey, survey
from napari_fovea.registration.motion.tissue import bend
from napari_fovea.registration.motion.tracking import Track, track

# In standard errors: a smaller move explains a frame no better than leaving it.
SIGNIFICANT = 1.5
# In pixels: a move this close to whole pixels is made so, and then copies values exactly.
WHOLE_PIXEL = 0.03
# A sensor's pattern is fitted to at most so many frames, and pixels.
PATTERN_FRAMES, PATTERN_PIXELS = 64, 1 << 24


def follow_movie(
    series: FrameSeries, model: RigidModel, bends: bool, patch_size: float | None
) -> tuple[Poses, Sequence[SpatialMap]]:
    """Each frame's rigid pose, and its whole map from the first frame, which `bends` if asked."""
    seen, share = survey(series, model), 0.2 if bends else 1
    with stage(0, share / 2 if seen.hides_pattern else share):
        found = _followed(seen, model)
    if seen.hides_pattern:
        with stage(share / 2, share):
            found = _without_pattern(seen, found, model)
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
    return poses, maps


def _followed(seen: MovieSurvey, model: RigidModel) -> Track:
    level, fitter = seen.level, RigidFitter(seen.level, model)
    with stage(0, 0.5):
        found = track(lambda *ends: seen.levelled(range(*ends), level), seen.series.count, fitter)
    with stage(0.5, 1):
        refine(seen, found, model)
    return found


def _without_pattern(seen: MovieSurvey, found: Track, model: RigidModel) -> Track:
    """Followed again, less the sensor's pattern that the moves reveal, unless that loses frames."""
    located, finest = np.flatnonzero(found.poses.is_located), seen.series.levels[0]
    if len(located) < 2 or len(found.scenes) > 1:
        return found
    most = min(max(PATTERN_PIXELS // finest.pixels, 2), PATTERN_FRAMES)
    frames = located[spread(len(located), most)]
    values = seen.series.read(frames.tolist(), finest)
    pattern = fitted_pattern(values, found.poses.matrices[frames], finest)
    again = _followed(survey(seen.series, model, pattern, seen.caption), model)
    if again.poses.is_located.sum() < len(located):
        return found
    # The pattern has taken up some of the first poses' error, which the second ones cannot show.
    np.maximum(again.poses.errors, np.median(found.poses.errors[located]), out=again.poses.errors)
    return again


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
