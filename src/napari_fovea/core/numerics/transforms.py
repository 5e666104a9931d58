"""Maps between coordinates in array order, (z,) y, x: linear ones, and deformations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage as ndi

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import conversion

Float64Array = NDArray[np.float64]

INVERSION_STEPS = 200
INVERSION_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Affine:
    """A homogeneous 3 x 3 or 4 x 4 matrix. `second @ first` does one after the other."""

    matrix: Float64Array

    @classmethod
    def of(cls, linear: ArrayLike, offset: ArrayLike = 0.0) -> Self:
        """The map from x to `linear @ x + offset`."""
        matrix = np.eye(len(np.asarray(linear)) + 1)
        matrix[:-1, :-1], matrix[:-1, -1] = linear, offset
        return cls(matrix)

    @classmethod
    def identity(cls, ndim: int) -> Self:
        return cls(np.eye(ndim + 1))

    @classmethod
    def translation(cls, shift: ArrayLike) -> Self:
        return cls.of(np.eye(np.size(shift)), shift)

    @classmethod
    def taking(cls, source: ArrayLike, target: ArrayLike, linear: ArrayLike) -> Self:
        """The map that applies `linear` about the point `source`, and moves that to `target`."""
        return cls.of(linear, np.asarray(target) - np.asarray(linear) @ np.asarray(source))

    @property
    def ndim(self) -> int:
        return len(self.matrix) - 1

    @property
    def linear(self) -> Float64Array:
        """The part that turns, scales and shears."""
        return self.matrix[:-1, :-1]

    @property
    def offset(self) -> Float64Array:
        return self.matrix[:-1, -1]

    @property
    def steps(self) -> Float64Array:
        """How far one step along each axis goes."""
        return np.asarray(np.linalg.norm(self.linear, axis=0))

    @property
    def scale(self) -> float:
        """The mean factor on lengths."""
        return float(abs(np.linalg.det(self.linear)) ** (1 / self.ndim))

    def map_points(self, points: ArrayLike) -> Float64Array:
        """Where (..., ndim) `points` go."""
        return np.asarray(points, np.float64) @ self.linear.T + self.offset

    def inverse(self) -> "Affine":
        linear = np.linalg.inv(self.linear)
        return Affine.of(linear, -linear @ self.offset)

    def __matmul__(self, first: "Affine") -> "Affine":
        return Affine(self.matrix @ first.matrix)


@dataclass(frozen=True, eq=False)
class Deformation:
    """The map from x to `affine(x) + field(x)`.

    `field` is (ndim, *shape), at nodes that `nodes` takes from indices to coordinates. It is
    interpolated linearly between them, and keeps its edge values beyond them.
    """

    affine: Affine
    field: Float32Array
    nodes: Affine

    @property
    def ndim(self) -> int:
        return self.affine.ndim

    @property
    def node_places(self) -> Float64Array:
        """The coordinates of the nodes, as (*shape, ndim)."""
        return self.nodes.map_points(np.moveaxis(np.indices(self.field.shape[1:]), 0, -1))

    def displacement(self, points: ArrayLike) -> Float64Array:
        """The field at (..., ndim) `points`."""
        indices = self.nodes.inverse().map_points(points)
        flat = indices.reshape(-1, self.ndim).T
        parts = [
            ndi.map_coordinates(part, flat, np.float64, order=1, mode="nearest")
            for part in self.field
        ]
        return np.stack(parts, axis=-1).reshape(indices.shape)

    def map_points(self, points: ArrayLike) -> Float64Array:
        """Where (..., ndim) `points` go."""
        return self.affine.map_points(points) + self.displacement(points)

    def inverse(self) -> "Deformation":
        """The way back, solved at nodes that cover where this one's nodes go."""
        reach = np.abs(self.field).max() * np.abs((self.affine @ self.nodes).inverse().linear).sum(
            1
        )
        margin = np.ceil(reach).astype(int)
        nodes = self.affine @ self.nodes @ Affine.translation(-margin)
        indices = np.moveaxis(np.indices(self.field.shape[1:] + 2 * margin), 0, -1)
        targets, back = nodes.map_points(indices), self.affine.inverse()
        field = self._sources(targets.reshape(-1, self.ndim)).reshape(targets.shape)
        field -= back.map_points(targets)
        return Deformation(back, np.ascontiguousarray(np.moveaxis(field, -1, 0), np.float32), nodes)

    def _sources(self, targets: Float64Array) -> Float64Array:
        back = self.affine.inverse()
        sources, unsettled = back.map_points(targets), np.arange(len(targets))
        for _ in range(INVERSION_STEPS):
            checkpoint()
            miss = (targets[unsettled] - self.map_points(sources[unsettled])) @ back.linear.T
            # Half steps also converge where the field more than doubles lengths.
            sources[unsettled] += miss / 2
            unsettled = unsettled[np.abs(miss).max(1) > INVERSION_TOLERANCE * self.nodes.scale]
            if not unsettled.size:
                break
        return sources


SpatialMap = Affine | Deformation


def between(after: Affine, mapping: SpatialMap, before: Affine) -> SpatialMap:
    """`before`, then `mapping`, then `after`."""
    if isinstance(mapping, Affine):
        return after @ mapping @ before
    field = np.tensordot(after.linear.astype(np.float32), mapping.field, 1)
    return Deformation(after @ mapping.affine @ before, field, before.inverse() @ mapping.nodes)


def affine_part(mapping: SpatialMap) -> Affine:
    return mapping if isinstance(mapping, Affine) else mapping.affine


def rotation(degrees: float) -> Float64Array:
    """The 2 x 2 matrix that turns anticlockwise on screen."""
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cosine, -sine], [sine, cosine]])


def corners(shape: Sequence[int]) -> Float64Array:
    """The indices of an array's corner pixels."""
    unit_box = np.indices([2] * len(shape)).reshape(len(shape), -1).T
    return np.asarray(unit_box * (np.array(shape) - 1.0))


def unit_change(grid: Grid, space: str, unit: str) -> Affine:
    """From `grid`'s own world coordinates along `space` to the same places in `unit`."""
    return Affine.of(np.diag([conversion(own, unit) for own in grid.reordered(space).units]))


def pixel_to_world(grid: Grid, space: str, unit: str) -> Affine:
    """From `grid`'s indices along `space` to world coordinates in `unit`."""
    frame = grid.reordered(space)
    return unit_change(frame, space, unit) @ Affine(frame.affine.copy())
