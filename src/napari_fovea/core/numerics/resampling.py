"""An image brought onto another grid, through world coordinates and an optional transform."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.driver import Block, Output, Plan, Tiling
from napari_fovea.core.execution.executors import deliver
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.pixels import (
    Scale,
    fill_missing,
    load_stored,
    padding_in,
    to_dtype,
    with_gaps,
)
from napari_fovea.core.numerics.filters import gaussian, gaussian_radius
from napari_fovea.core.numerics.interpolation import Interpolation, warp
from napari_fovea.core.numerics.transforms import (
    Affine,
    Deformation,
    Float64Array,
    SpatialMap,
    affine_part,
    corners,
    pixel_to_world,
)

TILE_SIDES = {"YX": 1024, "ZYX": 96}
CUBIC_REACH = 2
# Shrinking by less than this aliases too little to be worth a blur.
ALIASING_STEP = 1.5
WHOLE_PIXEL_TOLERANCE = 1e-4
# In pixels. Keeps rounding from leaving a filled pixel on the wrong side of a face.
FACE_MARGIN = 0.01


def resample(
    image: Image,
    grid: Grid,
    transform: SpatialMap | Sequence[SpatialMap] | None = None,
    *,
    interpolation: Interpolation = "cubic",
    fill: float = 0.0,
    dtype: DTypeLike | None = None,
) -> Image:
    """`image` on the spatial pixels of `grid`. It keeps its own time, channel and colour axes.

    `transform` takes a place in `grid` to the place in `image` that belongs there, both in
    `grid.length_unit`. Volumes go plane by plane unless it, or without it both grids, are 3D.
    What `image` does not cover, its padding included, becomes `fill`. Whole-pixel moves and
    "nearest" copy values exactly. A sequence of transforms has one for each time point.
    """
    plan = resampling_plan(image, grid, transform, interpolation, fill, dtype)
    (result,) = driver.run(plan)
    return image.changed(grid=result.grid, data=result.data)


def resampling_plan(
    image: Image,
    grid: Grid,
    transform: SpatialMap | Sequence[SpatialMap] | None,
    interpolation: Interpolation,
    fill: float,
    dtype: DTypeLike | None,
) -> Plan[Any]:
    """What `resample` runs, for an operation that delivers it as its result."""
    if transform is None:
        transform = Affine.identity(min(len(image.grid.space), len(grid.space)))
    transforms = transform if isinstance(transform, Sequence) else [transform]
    space = "ZYX"[-transforms[0].ndim :]
    target = _placed(image.grid, grid, space)
    stored = np.dtype(image.dtype if dtype is None else dtype).newbyteorder("=")
    unit = grid.length_unit
    to_world = pixel_to_world(grid, space, unit)
    to_source = pixel_to_world(image.grid, space, unit).inverse()
    if np.isnan(fill) and stored.kind != "f":
        raise InputError(f"{stored} cannot hold NaN: set the output type to float32.")
    blank = to_dtype(np.array([fill], np.float64), stored)
    lookups = [_Lookup(image, to_world, one, to_source, interpolation, blank) for one in transforms]
    sides = np.maximum(TILE_SIDES[space] / lookups[0].affine.steps.clip(1), 8)
    tiling = Tiling(space, tuple(sides.astype(int).tolist()), (0,) * len(space))
    output = _EverySample(
        stored,
        image.grid.is_colour,
        count=image.grid.size("S"),
        blank=blank[0],
        quantity="labels" if image.is_labels else "intensity",
    )
    # Zero is a mask's background too, so only an exact outline tells the two apart.
    is_exact = image.is_labels or (image.padding and image.padding.covered is not None)
    covered = partial(_covered, lookups) if is_exact else None
    return Plan(target, [lookups], _look_up, tiling, [output], covered)


def deliver_resampled(plan: Plan[list["_Lookup"]]) -> Image:
    """The result of a `resampling_plan`, with its source's metadata and what it leaves empty."""
    source = plan.estimates[0][0].image
    (result,) = deliver(plan, [source])
    is_marked = plan.covered or np.isnan(plan.outputs[0].fill)
    padding = result.padding if is_marked else _borders(plan)
    return source.changed(grid=result.grid, data=result.data, levels=result.levels, padding=padding)


def _borders(plan: Plan[list["_Lookup"]]) -> Padding | None:
    """Where the result of a `resampling_plan` holds only the fill value, if anywhere."""
    (lookups,) = plan.estimates
    source = lookups[0].image
    inherited = (source.padding or Padding(0)).faces
    faces = np.array(
        [
            lookups[time % len(lookups)].faces(inherited[time % len(inherited)])
            for time in range(max(len(lookups), len(inherited)))
        ]
    )
    heights = faces[..., :3] @ corners(plan.grid.sizes("ZYX")).T + faces[..., 3:]
    cutting = (heights < 0).any(axis=(0, 2))
    return Padding(float(lookups[0].fill[0]), faces[:, cutting]) if cutting.any() else None


@dataclass(frozen=True)
class _EverySample(Output):
    """An output whose alpha moves with its colours."""

    count: int = 1
    blank: float = 0.0

    @property
    def fill(self) -> float:
        return float(self.blank)

    @property
    def samples(self) -> int:
        return self.count


@dataclass(frozen=True)
class _Lookup:
    """Where in `image` each result pixel comes from."""

    image: Image
    to_world: Affine
    transform: SpatialMap
    to_source: Affine
    interpolation: Interpolation
    fill: NDArray[Any]

    @property
    def affine(self) -> Affine:
        """From result indices to source indices, leaving any deformation out."""
        return self.to_source @ affine_part(self.transform) @ self.to_world

    def apply(self, block: Block) -> list[NDArray[Any]]:
        space = "".join(block.window)
        origin = Affine.translation([part.start for part in block.window.values()])
        linear, offsets = self.affine @ origin, self._offsets(origin, block.shape)
        blur = _antialiasing(linear)
        window = self._source_window(space, linear, offsets, block.shape, blur)
        if any(part.start >= part.stop for part in window.values()):
            return [np.broadcast_to(self.fill, (self.image.grid.size("S"), *block.shape))]
        index = block.index(self.image, window)
        stored = load_stored(self.image, index, "S" + space)
        padded = padding_in(self.image, index, stored, "S" + space)
        linear = Affine.translation([-part.start for part in window.values()]) @ linear
        whole = offsets is None and not blur.any() and _is_whole(linear, block.shape)
        if whole or self.interpolation == "nearest":
            pixels, outside = _copied(stored, linear, offsets, block.shape)
        else:
            known = stored if padded is None else with_gaps(stored, padded)
            pixels, outside = _interpolated(
                known, linear, offsets, block.shape, blur, self.interpolation
            )
        if padded is not None:
            outside |= (
                warp(padded[0].astype(np.float32), linear, block.shape, "nearest", offsets) > 0
            )
        return [np.where(outside, self.fill, to_dtype(pixels, self.fill.dtype))]

    def faces(self, inherited: Float64Array) -> Float64Array:
        """The source's outline and the `inherited` faces of its padding, in result indices."""
        flat, last = 3 - self.affine.ndim, np.subtract(self.image.grid.sizes("ZYX"), 1)
        ends = np.column_stack([np.eye(3), np.zeros(3)]), np.column_stack([-np.eye(3), last])
        outline = np.concatenate([end[flat:] for end in ends])
        faces = np.concatenate([outline, inherited])
        # The nearest source pixel decides, and that lies up to half a pixel away.
        faces[: len(outline), -1] += 0.5
        faces[len(outline) :, -1] -= 0.5 * np.abs(inherited[:, :3]).sum(axis=1)
        faces[:, -1] -= FACE_MARGIN
        if isinstance(self.transform, Deformation):
            field = self.transform.field.reshape(self.affine.ndim, -1)
            faces[:, -1] += (faces[:, flat:3] @ self.to_source.linear @ field).min(axis=1)
        to_source = np.eye(4)
        to_source[flat:, flat:] = self.affine.matrix
        return np.asarray(faces @ to_source)

    def _offsets(self, origin: Affine, shape: tuple[int, ...]) -> Float32Array | None:
        """The deformation at each pixel of a block, in source pixels."""
        if not isinstance(self.transform, Deformation):
            return None
        to_nodes = self.transform.nodes.inverse() @ self.to_world @ origin
        field = [warp(part, to_nodes, shape, reach=np.inf) for part in self.transform.field]
        return np.tensordot(self.to_source.linear.astype(np.float32), np.stack(field), 1)

    def _source_window(
        self,
        space: str,
        linear: Affine,
        offsets: Float32Array | None,
        shape: tuple[int, ...],
        blur: Float64Array,
    ) -> dict[str, slice]:
        reached, window = linear.map_points(corners(shape)), {}
        for place, axis in enumerate(space):
            halo = CUBIC_REACH + gaussian_radius(blur[place])
            low, high = reached[:, place].min() - halo, reached[:, place].max() + halo
            if offsets is not None:
                low, high = low + offsets[place].min(), high + offsets[place].max()
            window[axis] = slice(max(int(low), 0), min(int(high) + 2, self.image.grid.size(axis)))
        return window


def _look_up(lookups: list[_Lookup], block: Block) -> list[NDArray[Any]]:
    return lookups[block.position["T"] if len(lookups) > 1 else 0].apply(block)


def _covered(lookups: list[_Lookup], block: Block) -> Mask:
    lookup = lookups[block.position["T"] if len(lookups) > 1 else 0]
    probe = replace(lookup, interpolation="nearest", fill=np.array([np.nan], np.float32))
    return np.asarray(np.isfinite(probe.apply(block)[0]).all(axis=0))


def _antialiasing(to_source: Affine) -> Float64Array:
    """The blur, along each source axis, that sampling at these steps calls for."""
    steps = np.linalg.norm(to_source.linear, axis=1)
    return np.where(steps > ALIASING_STEP, 0.5 * np.sqrt(np.abs(steps**2 - 1)), 0.0)


def _is_whole(linear: Affine, shape: tuple[int, ...]) -> bool:
    """Whether every pixel lands on a pixel centre."""
    error = Affine(linear.matrix - np.rint(linear.matrix)).map_points(corners(shape))
    return bool(np.abs(error).max() < WHOLE_PIXEL_TOLERANCE)


def _copied(
    stored: NDArray[Any], linear: Affine, offsets: Float32Array | None, shape: tuple[int, ...]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The nearest stored values, which never pass through float32, and where there are none."""
    along = np.indices(shape, sparse=True)
    outside, indices = np.zeros(shape, bool), []
    for axis, length in enumerate(stored.shape[1:]):
        steps = zip(linear.linear[axis], along, strict=True)
        place = sum((step * index for step, index in steps if step), linear.offset[axis] + 0.5)
        nearest = np.floor(place if offsets is None else place + offsets[axis]).astype(np.intp)
        outside |= (nearest < 0) | (nearest >= length)
        indices.append(nearest.clip(0, length - 1))
    return stored[:, *indices], outside


def _interpolated(
    stored: NDArray[Any],
    linear: Affine,
    offsets: Float32Array | None,
    shape: tuple[int, ...],
    blur: Float64Array,
    interpolation: Interpolation,
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The interpolated values, missing where the nearest pixel is, and where there are none."""
    finite = stored
    if stored.dtype.kind == "f" and not (known := np.isfinite(stored)).all():
        finite, stored = stored[known], np.where(known, stored, np.nan)
    # Wide dtypes would lose digits, or overflow, on their way to float32.
    is_wide = stored.dtype != np.float32 and stored.dtype.itemsize > 2 and finite.size
    scale = Scale.between(finite.min(), finite.max()) if is_wide else Scale()
    values, missing = fill_missing(scale.normalise(stored))
    pixels = np.stack(
        [
            warp(gaussian(plane, blur.tolist()), linear, shape, interpolation, offsets)
            for plane in values
        ]
    )
    outside = np.isnan(pixels[0])
    if missing.any():
        pixels[:, warp(missing.astype(np.float32), linear, shape, "nearest", offsets) > 0] = np.nan
    return scale.restore(pixels) if is_wide else pixels, outside


def _placed(source: Grid, target: Grid, space: str) -> Grid:
    """`source` with the geometry of `target` along `space`."""
    if "Z" in source.axes and "Z" in target.axes and source.size("Z") == target.size("Z") == 1:
        space = "ZYX"
    axes = source.axes
    if "Z" in space and "Z" not in axes:
        axes = axes.replace("Y", "ZY")
    if "".join(axis for axis in axes if axis in space) != space:
        ordered = iter(space)
        axes = "".join(next(ordered) if axis in space else axis for axis in axes)
    own, frame = source.reordered(axes), target.reordered(space)
    places = [axes.index(axis) for axis in space]
    affine, shape, units = own.affine.copy(), list(own.shape), list(own.units)
    affine[places], affine[:, places] = 0, 0
    affine[np.ix_([*places, -1], [*places, -1])] = frame.affine
    for place, length, unit in zip(places, frame.shape, frame.units, strict=True):
        shape[place], units[place] = length, unit
    return Grid(tuple(shape), axes, affine, tuple(units))
