"""An image brought onto another grid, through world coordinates and an optional transform."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from math import ceil, prod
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
from napari_fovea.core.image.metadata import Quantity
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.pixels import load_stored, padding_in, to_dtype
from napari_fovea.core.numerics.filters import gaussian_radius
from napari_fovea.core.numerics.interpolation import Interpolation, warp_frames
from napari_fovea.core.numerics.moving import (
    antialiasing_sigmas,
    corrected_lines,
    mapped_corners,
    moved_frames,
)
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
# Frames of a series that are this small go several to a block, which is mostly overhead otherwise.
SMALL_FRAME, BATCH_PIXELS = 1 << 16, 1 << 18
CUBIC_REACH = 2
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
    *,
    along: str = "T",
    line_offset: float = 0.0,
) -> Plan[Any]:
    """What `resample` runs, for an operation that delivers it as its result.

    A sequence of transforms has one for each index of the axis `along`. The odd rows of `image`
    lie `line_offset` pixels to the right, and are put in line first.
    """
    if transform is None:
        transform = Affine.identity(min(len(image.grid.space), len(grid.space)))
    transforms = transform if isinstance(transform, Sequence) else [transform]
    space, unit = "ZYX"[-transforms[0].ndim :], grid.length_unit
    target = _placed(image.grid, grid, space)
    stored = np.dtype(image.dtype if dtype is None else dtype).newbyteorder("=")
    if np.isnan(fill) and stored.kind != "f":
        raise InputError(f"{stored} cannot hold NaN: set the output type to float32.")
    lookup = _Lookup(
        pixel_to_world(grid, space, unit),
        tuple(transforms),
        pixel_to_world(image.grid, space, unit).inverse(),
        along if len(transforms) > 1 else "",
        line_offset,
        interpolation,
        to_dtype(np.array([fill], np.float64), stored),
    )
    quantity: Quantity = "labels" if image.is_labels else "intensity"
    output = _Resampled(
        stored, image.grid.is_colour, quantity=quantity, source=image, blank=lookup.fill[0]
    )
    # Zero is a mask's background too, so only an exact outline tells the two apart.
    is_exact = image.is_labels or (image.padding and image.padding.covered is not None)
    covered = partial(_covered, image, lookup) if is_exact or lookup.along == "Z" else None
    tiling = _tiling(lookup, target)
    return Plan(target, [lookup], partial(_look_up, image), tiling, [output], covered)


def deliver_resampled(plan: Plan["_Lookup"]) -> Image:
    """The result of a `resampling_plan`, with its source's metadata and what it leaves empty."""
    (output,) = plan.outputs
    assert isinstance(output, _Resampled)
    source = output.source
    (result,) = deliver(plan, [source])
    is_marked = plan.covered or np.isnan(output.fill)
    padding = result.padding if is_marked else _borders(source, plan.estimates[0], plan.grid)
    return source.changed(grid=result.grid, data=result.data, levels=result.levels, padding=padding)


@dataclass(frozen=True, kw_only=True)
class _Resampled(Output):
    """An output whose alpha moves with its colours."""

    source: Image
    blank: float

    @property
    def fill(self) -> float:
        return float(self.blank)

    @property
    def samples(self) -> int:
        return self.source.grid.size("S")


@dataclass(frozen=True)
class _Lookup:
    """Where each result pixel comes from. With one transform for all frames, `along` is empty."""

    to_world: Affine
    transforms: tuple[SpatialMap, ...]
    to_source: Affine
    along: str
    line_offset: float
    interpolation: Interpolation
    fill: NDArray[Any]

    @property
    def space(self) -> str:
        return "ZYX"[-self.to_world.ndim :]

    def matrices(self, frames: slice) -> Float64Array:
        """From result indices to source indices, leaving any deformation out."""
        own = np.array([affine_part(one).matrix for one in self.transforms[frames]])
        return np.asarray(self.to_source.matrix @ own @ self.to_world.matrix)

    def offsets(self, frames: slice, origin: Affine, shape: Sequence[int]) -> Float32Array | None:
        """The deformation at each pixel of a block that starts at `origin`, in source pixels."""
        transforms = self.transforms[frames]
        if all(isinstance(one, Affine) for one in transforms):
            return None
        offsets = np.zeros((len(transforms), len(shape), *shape), np.float32)
        for own, one in zip(offsets, transforms, strict=True):
            if isinstance(one, Deformation):
                field = np.tensordot(self.to_source.linear.astype(np.float32), one.field, 1)
                own[:] = _at_pixels(field, one.nodes.inverse() @ self.to_world @ origin, shape)
        return offsets


def _tiling(lookup: _Lookup, target: Grid) -> Tiling:
    space, steps = lookup.space, Affine(lookup.matrices(slice(1))[0]).steps
    sides = np.maximum(TILE_SIDES[space] / steps.clip(1), 8).astype(int).tolist()
    pixels = ceil(prod(target.sizes(space + "S")) * steps.clip(1).prod())
    if lookup.along and pixels <= SMALL_FRAME:
        space, sides = lookup.along + space, [BATCH_PIXELS // pixels, *target.sizes(space)]
    return Tiling(space, tuple(sides), (0,) * len(space), side_by_side=bool(lookup.along))


def _look_up(image: Image, lookup: _Lookup, block: Block) -> list[NDArray[Any]]:
    """Arrays are (frames, samples, *space) in here."""
    space, along = lookup.space, lookup.along
    at = block.position.get(along, 0)
    frames, shape = block.window.get(along, slice(at, at + 1)), block.shape[-len(space) :]
    origin = Affine.translation([block.window[axis].start for axis in space])
    matrices = lookup.matrices(frames) @ origin.matrix
    offsets = lookup.offsets(frames, origin, shape)
    blur = antialiasing_sigmas(matrices[0])
    halo = CUBIC_REACH + np.array(list(map(gaussian_radius, blur)))
    halo[-1] += ceil(abs(lookup.line_offset))
    window = _source_window(image.grid, space, matrices, offsets, shape, halo)
    if any(part.start >= part.stop for part in window.values()):
        return [np.broadcast_to(lookup.fill, (image.grid.size("S"), *block.shape))]
    index, axes = block.index(image, window), (along or "T") + "S" + space
    index |= {along: frames} if along else {}
    stored = load_stored(image, index, axes)
    padded = padding_in(image, index, stored, axes)
    if lookup.line_offset:
        first_odd = 1 - window["Y"].start % 2
        stored = corrected_lines(stored, first_odd, lookup.line_offset, lookup.interpolation)
        if padded is not None:
            padded = corrected_lines(padded, first_odd, lookup.line_offset, "nearest")
    matrices[:, :-1, -1] -= [part.start for part in window.values()]
    moved = moved_frames(
        stored, padded, matrices, shape, offsets, blur, lookup.interpolation, lookup.fill
    )
    return [moved.swapaxes(0, 1)]


def _covered(image: Image, lookup: _Lookup, block: Block) -> Mask:
    probe = replace(lookup, interpolation="nearest", fill=np.array([np.nan], np.float32))
    return np.asarray(np.isfinite(_look_up(image, probe, block)[0]).all(axis=0))


def _borders(source: Image, lookup: _Lookup, grid: Grid) -> Padding | None:
    """Where a result on `grid` holds only the fill value, if anywhere."""
    ndim, inherited = len(lookup.space), (source.padding or Padding(0)).faces.copy()
    flat, last = 3 - ndim, np.subtract(source.grid.sizes("ZYX"), 1)
    ends = np.column_stack([np.eye(3), np.zeros(3)]), np.column_stack([-np.eye(3), last])
    outline = np.concatenate([end[flat:] for end in ends])
    # The nearest source pixel decides, and that lies up to half a pixel away.
    outline[:, -1] += 0.5
    inherited[..., -1] -= 0.5 * np.abs(inherited[..., :3]).sum(axis=-1)
    count = max(len(lookup.transforms), len(inherited))
    parts = [np.broadcast_to(part, (count, *part.shape[-2:])) for part in (outline, inherited)]
    faces = np.concatenate(parts, axis=1)
    faces[..., -1] -= FACE_MARGIN
    for own, one in zip(faces, cycle(lookup.transforms)):
        if isinstance(one, Deformation):
            field = lookup.to_source.linear @ one.field.reshape(ndim, -1)
            own[:, -1] += (own[:, flat:3] @ field).min(axis=1)
    to_source = np.tile(np.eye(4), (len(lookup.transforms), 1, 1))
    to_source[:, flat:, flat:] = lookup.matrices(slice(None))
    faces = faces @ to_source
    heights = faces[..., :3] @ corners(grid.sizes("ZYX")).T + faces[..., 3:]
    cutting = (heights < 0).any(axis=(0, 2))
    return Padding(float(lookup.fill[0]), faces[:, cutting]) if cutting.any() else None


def _at_pixels(field: Float32Array, to_nodes: Affine, shape: Sequence[int]) -> Float32Array:
    """A (parts, *nodes) field at each pixel, linear between its nodes and constant beyond them."""
    steps = np.diag(to_nodes.linear)
    if np.abs(to_nodes.linear - np.diag(steps)).max() > 1e-9:
        return warp_frames(field, to_nodes.matrix, shape, reach=np.inf)
    for step, first, length in zip(steps, to_nodes.offset, shape, strict=True):
        places = np.clip(first + step * np.arange(length), 0, field.shape[1] - 1)
        nodes = np.arange(int(places.min()), ceil(places.max()) + 1)
        shares = np.maximum(1 - np.abs(places - nodes[:, None]), 0).astype(np.float32)
        field = np.tensordot(field[:, nodes], shares, (1, 0))
    return field


def _source_window(
    grid: Grid,
    space: str,
    matrices: Float64Array,
    offsets: Float32Array | None,
    shape: Sequence[int],
    halo: NDArray[np.int_],
) -> dict[str, slice]:
    reached = mapped_corners(matrices, shape)
    lows, highs = reached.min(axis=(0, 2)) - halo, reached.max(axis=(0, 2)) + halo
    if offsets is not None:
        others = (0, *range(2, offsets.ndim))
        lows, highs = lows + offsets.min(axis=others), highs + offsets.max(axis=others)
    return {
        axis: slice(max(int(low), 0), min(int(high) + 2, grid.size(axis)))
        for axis, low, high in zip(space, lows, highs, strict=True)
    }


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
