"""The mean of aligned frames, against which each frame is located."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.interpolation import warp_frames
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.motion.comparison.patches import add_frames, means_without
from napari_fovea.registration.motion.series import Level

LEAST_WEIGHT = 0.05
# How far past its outermost plane a volume is still compared.
REACH = 0.25


class RunningMean:
    """Frames averaged in the specimen's own world, on a `canvas` that follows the field of view.

    A pose is a homogeneous matrix from that world to a frame's.
    """

    def __init__(self, level: Level) -> None:
        self.level = self.canvas = level
        self._origin = np.zeros(level.ndim)
        self._sums = np.zeros((2, *level.shape), np.float32)

    @property
    def mean(self) -> Float32Array:
        """As a stack of one."""
        total, weight = self._sums
        return np.asarray(total / np.where(weight > LEAST_WEIGHT, weight, np.float32(np.nan)))[None]

    @property
    def weight(self) -> float:
        """How many frames it holds."""
        return float(self._sums[1].max())

    def follow(self, pose: Float64Array) -> None:
        """Move the canvas, by whole pixels, to where a frame at `pose` looks."""
        level = self.level
        way = Affine(pose).inverse().map_points(level.centre) - level.centre
        origin = np.rint(level.to_index[:-1, :-1] @ way)
        if (origin != self._origin).any():
            move = Affine.translation(origin - self._origin).matrix
            self._sums = np.nan_to_num(warp_frames(self._sums, move, level.shape), copy=False)
            self._origin, self.canvas = origin, level.shifted(origin)

    def aligned(
        self, frames: Float32Array, poses: Float64Array, offsets: Float32Array | None = None
    ) -> Float32Array:
        return on_canvas(frames, self.level, poses, self.canvas, offsets)

    def add(self, aligned: Float32Array, shares: NDArray[Any], kept: float = 1.0) -> None:
        """Add these `shares` of frames to the share `kept` of what it holds."""
        self._sums *= np.float32(kept)
        add_frames(self._sums[0], self._sums[1], aligned, shares)

    def others(self, aligned: Float32Array, is_in: Mask) -> Float32Array:
        """For each frame, the mean with the others that are in: its own noise would hold it."""
        total, weight = self._sums.copy()
        add_frames(total, weight, aligned, is_in)
        return means_without(total, weight, aligned, is_in, LEAST_WEIGHT)


def on_canvas(
    frames: Float32Array,
    level: Level,
    poses: Float64Array,
    canvas: Level,
    offsets: Float32Array | None = None,
) -> Float32Array:
    """`frames` of a `level` on the pixels of `canvas`, each moved first by `offsets` of those."""
    matrices = level.to_index @ poses @ canvas.to_world.matrix
    if offsets is not None:
        turns = matrices[..., :-1, :-1].astype(np.float32)
        offsets = (turns @ offsets.reshape(*offsets.shape[:2], -1)).reshape(offsets.shape)
    return warp_frames(frames, matrices, canvas.shape, offsets=offsets, reach=REACH)
