"""The pose of every frame of a movie, against means of the frames around it.

A mean has little noise and forgets slowly, so errors do not add up from frame to frame, and a
specimen may change or leave its first field of view.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from math import ceil

import numpy as np
from scipy.linalg import polar

from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.linear.models import LinearModel
from napari_fovea.registration.linear.refinement import refine
from napari_fovea.registration.similarity.correlation import (
    SAME_CONTRAST,
    best_shift,
    ncc,
    shift_correlations,
)
from napari_fovea.registration.similarity.frames import Frame, Pair, Pyramid

# What the running mean keeps of itself at each frame.
MEMORY = 0.9
SECOND_PASS_FRAMES = 40
SEARCHED_SIDES = {2: (32, 64, 128, 256), 3: (24, 48, 96)}
LEAST_PROMINENCE, CLEAR_NCC = 5.5, 0.7
FLAT_SURFACE = 1e-9
SMALLEST_WEIGHT = 0.05


@dataclass(frozen=True)
class Located:
    """A pose from the movie's still world to one frame, and how well the frame fits there."""

    pose: Affine
    score: float


class _Mean:
    """Frames averaged in the still world, on pixels that lie where a frame at `pose` looks."""

    def __init__(self, like: Frame, pose: Affine) -> None:
        self.like = like
        self.to_world = self._followed(pose)
        self.total, self.weight = np.zeros((2, *like.shape), np.float32)

    def add(self, frame: Frame, pose: Affine) -> None:
        values, known = self._share(frame, pose)
        self.total += values
        self.weight += known

    def fade_and_follow(self, pose: Affine) -> None:
        to_world = self._followed(pose)
        to_old = self.to_world.inverse() @ to_world
        self.total, self.weight = (
            MEMORY * np.nan_to_num(warp(part, to_old, part.shape, "nearest"))
            for part in (self.total, self.weight)
        )
        self.to_world = to_world

    def pyramid(self, without: tuple[Frame, Affine] | None = None) -> Pyramid:
        """The mean. A frame is left out of its own reference, or its noise holds it in place."""
        values, known = self._share(*without) if without else (np.float32(0), np.float32(0))
        weight = self.weight - known
        weight[weight < SMALLEST_WEIGHT] = np.nan
        return Pyramid(Frame((self.total - values) / weight, self.to_world))

    def _share(self, frame: Frame, pose: Affine) -> tuple[Float32Array, Mask]:
        values = warp(frame.values, frame.to_index @ pose @ self.to_world, self.like.shape)
        known = ~np.isnan(values)
        return np.where(known, values, np.float32(0)), known

    def _followed(self, pose: Affine) -> Affine:
        like = self.like
        shift = like.to_index.linear @ (pose.inverse().map_points(like.centre) - like.centre)
        return like.to_world @ Affine.translation(np.rint(shift))


def track(read: Callable[[int], Pyramid], count: int, model: LinearModel) -> list[Located | None]:
    """Each frame's pose, or None for one that shows nothing to go by."""
    with stage(0, 0.5):
        located = _first_pass(read, count, model)
    groups = np.array_split(np.arange(count), ceil(count / SECOND_PASS_FRAMES))
    guesses = filled_in(located, read(0).frame.centre)

    def second_pass(times: Sequence[int]) -> list[Located | None]:
        if sum(located[time] is not None for time in times) < 2:
            return [located[time] for time in times]
        mean = _Mean(read(times[0]).frame, guesses[times[len(times) // 2]])
        with stage(0, 0.2):
            good = [time for time in times if located[time]]
            staged_map(lambda time: mean.add(read(time).frame, guesses[time]), good)

        def locate(time: int) -> Located | None:
            frame, guess = read(time), guesses[time]
            others = mean.pyramid(without=(frame.frame, guess) if located[time] else None)
            return _searched(Pair(others, frame), guess, model) or located[time]

        with stage(0.2, 1):
            return staged_map(locate, times)

    with stage(0.5, 1):
        return list(chain(*staged_map(second_pass, [group.tolist() for group in groups])))


def _first_pass(
    read: Callable[[int], Pyramid], count: int, model: LinearModel
) -> list[Located | None]:
    located: list[Located | None] = [None] * count
    mean, anchor, is_confirmed = None, 0, False
    pose = Affine.identity(read(0).frame.values.ndim)
    for time in range(count):
        with stage(time / count, (time + 1) / count):
            frame = read(time)
            found = mean and _searched(Pair(mean.pyramid(), frame), pose, model)
            if mean and found:
                located[time], pose, is_confirmed = found, found.pose, True
                mean.fade_and_follow(pose)
                mean.add(frame.frame, pose)
            elif not is_confirmed and not frame.frame.is_blank:
                # Until two frames have matched, the earlier one may be the bad one.
                mean, anchor = _Mean(frame.frame, pose), time
                mean.add(frame.frame, pose)
    if is_confirmed:
        located[anchor] = Located(Affine.identity(pose.ndim), 1.0)
    return located


def _searched(pair: Pair, guess: Affine, model: LinearModel) -> Located | None:
    """Shift `guess` to the correlation's peak, on the level where that stands out most."""
    levels = {pair.fixed.at(pair.spacing_for(side)): None for side in SEARCHED_SIDES[pair.ndim]}
    peaks = [(*_peak(level, pair.moving.at(level.spacing), guess), level) for level in levels]
    prominence, pose, level = max(peaks, key=lambda peak: peak[0])
    if prominence < LEAST_PROMINENCE:
        return None
    fit = refine(pair, pose, model, SAME_CONTRAST, level.spacing)
    return Located(fit.pose, fit.equations.score)


def _peak(fixed: Frame, moving: Frame, guess: Affine) -> tuple[float, Affine]:
    """The height of the best shift of `guess`, in deviations of all shifts, and that pose."""
    own, seen = fixed.detail.values, moving.detail.seen_from(fixed, guess)
    surface = shift_correlations(own, seen)
    pose = guess @ Affine.translation(fixed.to_world.linear @ best_shift(surface))
    prominence = float(surface.max() / max(surface.std(), FLAT_SURFACE))
    # A pattern that repeats has no prominent peak, yet matches well at the nearest one.
    if ncc(own, moving.detail.seen_from(fixed, pose)) > CLEAR_NCC:
        prominence += LEAST_PROMINENCE
    return prominence, pose


def filled_in(located: Sequence[Located | None], centre: Float64Array) -> list[Affine]:
    """Every pose, with the missing ones on the straight path between their neighbours."""
    known = {time: one.pose for time, one in enumerate(located) if one}
    if not known:
        return [Affine.identity(len(centre))] * len(located)
    times, poses = list(known), list(known.values())

    def between(place: float) -> Affine:
        before, after, share = poses[int(place)], poses[ceil(place)], place % 1
        if before is after:
            return before
        blend = Affine((1 - share) * before.matrix + share * after.matrix)
        return Affine.taking(centre, blend.map_points(centre), polar(blend.linear)[0])

    return [between(place) for place in np.interp(range(len(located)), times, range(len(times)))]
