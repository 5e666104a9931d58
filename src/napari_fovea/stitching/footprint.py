"""Where a tile lies in the mosaic, and its pixels and blending weights in any box there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import fill_missing
from napari_fovea.core.numerics.interpolation import Interpolation, warp
from napari_fovea.core.numerics.transforms import Affine, Float64Array, corners
from napari_fovea.stitching.correlation import Integers

# A tile that lies within this of whole pixels is copied, so that its values stay its own.
WHOLE = 0.02
INTERPOLATION_REACH = 3

Window = dict[str, slice]


@dataclass(frozen=True, eq=False)
class Footprint:
    """`pose` takes the tile's pixels to the mosaic's. Boxes are (start, stop) in mosaic pixels.

    `field` is a small copy of the weights, for a picture that fills only part of its frame.
    """

    pose: Affine
    shape: tuple[int, ...]
    field: Float32Array | None = None

    @cached_property
    def is_shifted_only(self) -> bool:
        return np.array_equal(self.pose.linear, np.eye(len(self.shape)))

    @cached_property
    def box(self) -> Integers:
        if self.is_shifted_only:
            start = np.rint(self.pose.offset)
            return np.array([start, start + self.shape], np.int64)
        ends = self.pose.map_points(corners(self.shape))
        return np.array([np.ceil(ends.min(0) - 1e-6), np.floor(ends.max(0) + 1e-6) + 1], np.int64)

    def weights(self, box: Integers) -> Float32Array:
        """They fall to the tile's edge, so that an overlap fades from one tile to the next."""
        if self.is_shifted_only and self.field is None:
            spans = zip(*(box - self.box[0]), self.shape, strict=True)
            ramps = [_ramp(np.arange(start, stop), length) for start, stop, length in spans]
            return reduce(np.multiply.outer, ramps)
        field = self.field
        if field is None:
            nodes = [np.linspace(0, length, 65)[:-1] + length / 128 - 0.5 for length in self.shape]
            field = reduce(np.multiply.outer, map(_ramp, nodes, self.shape))
        zoom = np.divide(field.shape, self.shape)
        to_field = Affine.of(np.diag(zoom), (zoom - 1) / 2) @ self._to_tile(box)
        return np.nan_to_num(warp(field, to_field, (box[1] - box[0]).tolist()), copy=False)

    def pixels(
        self, read: Callable[[Window], Float32Array], box: Integers, interpolation: Interpolation
    ) -> Float32Array:
        """(samples, *box) values, NaN where the tile has none. `read` gives a window of it."""
        space, size = "ZYX"[-len(self.shape) :], (box[1] - box[0]).tolist()
        is_whole = np.abs(self.pose.offset - self.box[0]).max() <= WHOLE
        if self.is_shifted_only and (is_whole or interpolation == "nearest"):
            return read(dict(zip(space, map(slice, *(box - self.box[0]).tolist()), strict=True)))
        ends = self._to_tile(box).map_points(corners(size))
        start = (ends.min(0) - INTERPOLATION_REACH).clip(0, np.subtract(self.shape, 1)).astype(int)
        stop = (ends.max(0) + INTERPOLATION_REACH + 1).clip(1, self.shape).astype(int)
        window = dict(zip(space, map(slice, start.tolist(), stop.tolist()), strict=True))
        values, missing = fill_missing(read(window))
        to_window = Affine.translation(-start) @ self._to_tile(box)
        moved = np.array([warp(one, to_window, size, interpolation, reach=0.501) for one in values])
        if missing.any():
            moved[:, warp(missing.astype(np.float32), to_window, size, "nearest") > 0] = np.nan
        return moved

    def _to_tile(self, box: Integers) -> Affine:
        return self.pose.inverse() @ Affine.translation(box[0])


def shared_box(first: Integers, second: Integers) -> Integers | None:
    box = np.array([np.maximum(first[0], second[0]), np.minimum(first[1], second[1])])
    return box if (box[1] > box[0]).all() else None


def _ramp(places: Integers | Float64Array, length: int) -> Float32Array:
    return np.asarray(np.minimum(places + 0.5, length - 0.5 - places) / length, np.float32)
