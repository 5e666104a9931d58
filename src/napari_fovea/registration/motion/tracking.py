"""The first pass: each frame is located against a running mean of the frames before it.

A mean has little noise and forgets slowly, so a specimen may change or leave its first field of
view. Frames go in batches, which grow while the mean keeps up with them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.comparison.features import zero_filled
from napari_fovea.registration.motion.comparison.fitting import Poses, RigidFitter
from napari_fovea.registration.motion.comparison.search import find_shifts
from napari_fovea.registration.motion.comparison.templates import RunningMean, on_canvas
from napari_fovea.registration.motion.series import Level

# What the running mean keeps of itself at each frame.
MEMORY = 0.9
BATCH_PIXELS, GROWTH = 1 << 19, 3
LONGEST_BATCH = 64
# So many frames go singly while no two have matched.
ONE_BY_ONE = 8
# In pixels of the level: a frame whose position is less certain than this is lost.
LARGEST_ERROR = 0.5
# A frame that fits this much worse than the first of its batch waits for a fresher mean.
STALE_SCORE = 0.8
# After this many lost frames in a row, the movie is taken to show another scene.
PATIENCE = 64


@dataclass(frozen=True)
class Track:
    """The frames' poses, and the frames at which another scene starts, the first included."""

    poses: Poses
    scenes: list[int]


def track(read: Callable[[int, int], Float32Array], count: int, fitter: RigidFitter) -> Track:
    """Locate `count` frames, whose detail `read` gives from one index up to another."""
    poses, scenes = Poses.unknown(count, np.eye(fitter.level.ndim + 1)), [0]
    while (stop := _track_scene(read, scenes[-1], poses, fitter)) < count:
        scenes.append(stop)
    return Track(poses, scenes)


def locate(
    frames: Float32Array,
    templates: Float32Array,
    start: Float64Array,
    canvas: Level,
    fitter: RigidFitter,
) -> Poses:
    """Search for successive `frames` around their `start`, and fit those that are found."""
    seen = zero_filled(on_canvas(frames, fitter.level, start, canvas))
    shifts, found = find_shifts(seen, zero_filled(templates))
    moves = np.tile(np.eye(canvas.ndim + 1), (len(frames), 1, 1))
    moves[:, :-1, -1] = shifts @ canvas.to_world.linear.T
    poses = Poses.unknown(len(frames), moves[0])
    if found.any():
        own = templates if len(templates) == 1 else templates[found]
        poses[found] = fitter.fit(frames[found], own, (start @ moves)[found], canvas)
    poses.errors[poses.errors > LARGEST_ERROR * canvas.spacing] = np.inf
    return poses


def _track_scene(
    read: Callable[[int, int], Float32Array], first: int, poses: Poses, fitter: RigidFitter
) -> int:
    """Fill in `poses` from the frame `first` on, and return where another scene starts."""
    count, mean = len(poses.errors), RunningMean(fitter.level)
    longest = int(np.clip(BATCH_PIXELS // fitter.level.pixels, 1, LONGEST_BATCH))
    pose = poses.matrices[first - 1].copy() if first else poses.matrices[0].copy()
    mean.follow(pose)
    # The frames that are read and not yet placed, and the last one that was located.
    waiting, time, size, last = read(first, min(first + longest, count)), first, 1, None
    while time < count:
        if len(waiting) < size and (end := time + len(waiting)) < count:
            waiting = np.concatenate([waiting, read(end, min(end + longest, count))])
        with stage(time / count, time / count):
            found = locate(waiting[:size], mean.mean, pose, mean.canvas, fitter)
        taken = _fresh(found)
        found, frames, waiting = found[:taken], waiting[:taken], waiting[taken:]
        good = np.flatnonzero(found.is_located)
        poses[time + good] = found[good]
        if good.size:
            if last is None and time == first + 1:
                poses[first] = Poses(pose, found.errors[0], found.scores[0])
            pose, last = found.matrices[good[-1]], time + good[-1]
            mean.follow(pose)
            shares = MEMORY ** np.arange(len(good))[::-1]
            mean.add(mean.aligned(frames[good], found.matrices[good]), shares, MEMORY ** len(good))
        elif last is None:
            # Until two frames have matched, any may be the bad one, or all may be too dim alone.
            mean.add(mean.aligned(frames, pose), np.ones(taken), MEMORY)
        time += taken
        if last is not None and time - last > (PATIENCE if time < count else last - first + 2):
            return int(last + 1)
        if last is not None or time > first + ONE_BY_ONE:
            size = min(GROWTH * size, longest) if taken == size else taken
    return count


def _fresh(found: Poses) -> int:
    """How many of a batch to keep: the others may have failed only because the mean lags."""
    if not (is_located := found.is_located).any():
        return len(is_located)
    first = int(is_located.argmax())
    is_stale = ~(is_located & (found.scores > STALE_SCORE * found.scores[first]))[first:]
    return first + int(is_stale.argmax()) if is_stale.any() else len(is_located)
