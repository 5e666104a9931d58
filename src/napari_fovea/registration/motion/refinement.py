"""The second pass: each frame is fitted again, on finer levels, to the mean of those around it."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.comparison.fitting import (
    SETTLED,
    Poses,
    RigidFitter,
    RigidModel,
)
from napari_fovea.registration.motion.comparison.templates import RunningMean
from napari_fovea.registration.motion.series import Level
from napari_fovea.registration.motion.survey import MovieSurvey
from napari_fovea.registration.motion.tracking import Track, locate

BATCH_PIXELS, BATCH_FRAMES = 1 << 24, 64
# A batch ends where the specimen has moved by this share of the field.
FARTHEST = 0.25
# What the mean keeps of earlier batches, after one of full length.
MEMORY = 0.5
ROUNDS = 4
# In pixels of the movie: no finer level is read once the error is this small.
EXACT_ENOUGH = 0.02


def refine(survey: MovieSurvey, track: Track, model: RigidModel) -> None:
    """Improve the poses of `track`, and look once more for the frames that it lost."""
    series, poses = survey.series, track.poses
    levels = survey.levels[survey.levels.index(survey.level) :: -1]
    fitter_for = cache(partial(RigidFitter, model=model))
    exact_enough = EXACT_ENOUGH * levels[-1].spacing / levels[-1].factors[-1]
    guesses, means, is_chosen = filled_in(poses, survey.level.centre), {}, False
    for frames in batches(track, guesses, levels[-1]):
        if frames.start in track.scenes:
            means = {level: RunningMean(level) for level in levels}
        batch, middle = poses[frames.start : frames.stop], guesses[frames[len(frames) // 2]]
        if not batch.is_located.any():
            continue
        for place, level in enumerate(levels):
            is_looking = place == 0 and not batch.is_located.all()
            if is_chosen and place == 0 and len(levels) > 1 and not is_looking:
                continue
            fitter = fitter_for(level)
            with stage(frames.start / series.count, frames.start / series.count):
                detail = survey.levelled(frames, level)
                means[level].follow(middle)
                if is_looking:
                    _look_again(
                        detail, batch, guesses[frames.start : frames.stop], means[level], fitter
                    )
                is_better = _settle(detail, batch, means[level], fitter)
            if is_chosen:
                continue
            # The first batch tells which levels are worth reading.
            if place and not is_better:
                levels = levels[:place]
                break
            if np.median(batch.errors[batch.is_located]) < exact_enough:
                levels = levels[: place + 1]
                break
        is_chosen = True


def batches(track: Track, poses: Float64Array, level: Level) -> Iterator[range]:
    """Even stretches of frames that fit in memory, and show one scene and about one field."""
    longest = int(np.clip(BATCH_PIXELS // level.pixels, 2, BATCH_FRAMES))
    places = poses[:, :-1] @ np.append(level.centre, 1) @ level.to_index[:-1, :-1].T
    places = places[:, -2:] / level.shape[-2:]
    for start, end in pairwise([*track.scenes, len(poses)]):
        while start < end:
            size = -(-(end - start) // -(-(end - start) // longest))
            is_far = np.abs(places[start : start + size] - places[start]).max(axis=1) > FARTHEST
            stop = start + (int(is_far.argmax()) if is_far.any() else size)
            yield range(start, stop)
            start = stop


def _look_again(
    detail: Float32Array,
    batch: Poses,
    guesses: Float64Array,
    mean: RunningMean,
    fitter: RigidFitter,
) -> None:
    is_lost = ~batch.is_located
    templates = mean.others(mean.aligned(detail, guesses), ~is_lost)[is_lost]
    found = locate(detail[is_lost], templates, guesses[is_lost], mean.canvas, fitter)
    batch[np.flatnonzero(is_lost)[found.is_located]] = found[found.is_located]


def _settle(detail: Float32Array, batch: Poses, mean: RunningMean, fitter: RigidFitter) -> bool:
    """Fit the located frames to each other, and keep the poses if most are then more certain."""
    chosen = np.flatnonzero(batch.is_located)
    detail = detail if len(chosen) == len(detail) else detail[chosen]
    fitted, everyone = batch[chosen], np.ones(len(chosen), bool)
    # Frames step at once, so two alone would swap places.
    share = 1 - 1 / max(len(chosen) + mean.weight, 2)
    for _ in range(ROUNDS):
        aligned = mean.aligned(detail, fitted.matrices)
        others = mean.others(aligned, everyone)
        fitted, lengths = fitter.step(aligned, others, fitted.matrices, mean.canvas, share)
        if np.quantile(lengths, 0.9) < SETTLED:
            break
    is_better = fitted.errors < 1.5 * batch.errors[chosen]
    improves = bool(np.median(fitted.errors) < np.median(batch.errors[chosen]))
    batch[chosen[is_better]] = fitted[is_better]
    mean.add(aligned, everyone, MEMORY ** (len(chosen) / BATCH_FRAMES))
    return improves


def filled_in(poses: Poses, centre: Float64Array) -> Float64Array:
    """Every pose, with the missing ones on the straight path between their neighbours."""
    known, matrices = np.flatnonzero(poses.is_located), poses.matrices.copy()
    lost: NDArray[np.intp] = np.flatnonzero(~poses.is_located)
    if not (known.size and lost.size):
        return matrices
    parts = [np.interp(lost, known, part) for part in matrices[known].reshape(len(known), -1).T]
    blends = np.transpose(parts).reshape(-1, *matrices.shape[1:])
    left, _, right = np.linalg.svd(blends[:, :-1, :-1])
    blends[:, :-1, -1] += (blends[:, :-1, :-1] - left @ right) @ centre
    blends[:, :-1, :-1] = left @ right
    matrices[lost] = blends
    return matrices
