"""Following a movie once, and again without what stays in its pixels."""

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.sampling import spread
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.comparison.fitting import RigidFitter, RigidModel
from napari_fovea.registration.motion.instrument.artefacts import fitted_pattern
from napari_fovea.registration.motion.instrument.hidden_drift import find_hidden_drift, fixed_layer
from napari_fovea.registration.motion.refinement import refine
from napari_fovea.registration.motion.series import Level
from napari_fovea.registration.motion.survey import MovieSurvey, survey
from napari_fovea.registration.motion.tracking import Track, track

# A fixed layer is fitted to at most so many frames and pixels, and sought at this many a side.
LAYER_FRAMES, LAYER_PIXELS, LAYER_SIDE = 32, 1 << 24, 200
# In pixels of the movie: a path that spreads less than this in some direction shows no scale there.
LEAST_SPREAD = 0.05
# In pixels of the level: a path that spreads more splits the layers well, and needs no stretching.
SMALL_DRIFT = 2.0


def followed(seen: MovieSurvey, model: RigidModel) -> Track:
    level, fitter = seen.level, RigidFitter(seen.level, model)
    with stage(0, 0.5):
        found = track(lambda *ends: seen.levelled(range(*ends), level), seen.series.count, fitter)
    with stage(0.5, 1):
        refine(seen, found, model)
    return found


def without_fixed_layer(
    seen: MovieSurvey, found: Track, model: RigidModel
) -> tuple[MovieSurvey, Track, bool]:
    """Followed again, less what stays in the pixels, if that is the sensor's or has hidden a drift.

    The last value says that either of two layers could be the specimen.
    """
    series, located = seen.series, np.flatnonzero(found.poses.is_located)
    if len(located) < 2 or len(found.scenes) > 1:
        return seen, found, False
    finest = series.levels[0]
    level = next((at for at in series.levels if at.side <= LAYER_SIDE), series.levels[-1])
    frames = located[spread(len(located), min(LAYER_PIXELS // finest.pixels, LAYER_FRAMES))]
    poses = found.poses.matrices[frames]
    planes = _planes(series.read(frames.tolist(), level))
    hidden = find_hidden_drift(planes, _path(poses, level), level.factors[-1])
    if not (seen.hides_pattern or (hidden and hidden.is_specimen)):
        return seen, found, hidden is not None
    values, start = series.read(frames.tolist(), finest), np.zeros(finest.shape, np.float32)
    if hidden and hidden.is_specimen:
        _move(poses, hidden.correction, level)
        start += fixed_layer(_planes(values), _path(poses, finest))
    clean = survey(series, model, fitted_pattern(values, poses, finest, start), seen.caption)
    again = followed(clean, model)
    if again.poses.is_located.sum() < len(located):
        return seen, found, hidden is not None
    kept = again.poses.is_located[frames]
    _rescale(again.poses.matrices, frames[kept], poses[kept], level)
    # The pattern has taken up some of the first poses' error, which the second ones cannot show.
    np.maximum(again.poses.errors, np.median(found.poses.errors[located]), out=again.poses.errors)
    return clean, again, hidden is not None and not (hidden.is_specimen and seen.hides_pattern)


def _rescale(
    poses: Float64Array, frames: NDArray[np.intp], known: Float64Array, level: Level
) -> None:
    """Stretch the path of `poses` to fit that of these `frames`, whose poses are `known`.

    A small drift splits the layers imperfectly, and what is left over stretches or shrinks it.
    """
    path = _path(poses, level)
    path -= path[frames].mean(axis=0)
    own = path[frames]
    normal = own.T @ own + len(frames) * (LEAST_SPREAD / level.factors[-1]) ** 2 * np.eye(2)
    stretch = np.linalg.solve(normal, own.T @ (_path(known, level) - own))
    _move(poses, path @ stretch / (1 + (own.var(axis=0).sum() / SMALL_DRIFT**2) ** 2), level)


def _move(poses: Float64Array, pixels: Float64Array, level: Level) -> None:
    poses[:, :-1, -1] += pixels @ level.to_world.linear[:, -2:].T


def _planes(frames: Float32Array) -> Float32Array:
    """What is fixed to the pixels is the same in every plane of a volume."""
    if frames.ndim == 3:
        return frames
    counts = np.sum(frames == frames, axis=1, dtype=np.float32)
    return np.asarray(np.nansum(frames, axis=1) / np.where(counts, counts, np.float32(np.nan)))


def _path(poses: Float64Array, level: Level) -> Float64Array:
    """Where the centre of the field goes, in pixels down and across."""
    return np.asarray(poses @ np.append(level.centre, 1) @ level.to_index[:-1].T)[:, -2:]
