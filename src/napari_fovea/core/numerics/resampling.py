"""An image brought onto another grid, through world coordinates and an optional transform."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from math import ceil, floor, prod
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
from napari_fovea.core.image.pixels import (
    Scale,
    fill_missing,
    load_stored,
    padding_in,
    to_dtype,
    with_gaps,
)
from napari_fovea.core.numerics.filters import gaussian, gaussian_radius
from napari_fovea.core.numerics.interpolation import Interpolation, cubic_weights, warp_frames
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
    matrices, offsets = (
        lookup.matrices(frames) @ origin.matrix,
        lookup.offsets(frames, origin, shape),
    )
    blur = _antialiasing(matrices[0])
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
        stored = _in_line(stored, first_odd, lookup.line_offset, lookup.interpolation)
        if padded is not None:
            padded = _in_line(padded, first_odd, lookup.line_offset, "nearest")
    matrices[:, :-1, -1] -= [part.start for part in window.values()]
    is_copy = np.full(len(matrices), lookup.interpolation == "nearest")
    if offsets is None and not blur.any():
        is_copy |= _are_whole(matrices, shape)
    result: Any = None
    for copies in np.unique(is_copy):
        some = slice(None) if (is_copy == copies).all() else is_copy == copies
        place = matrices[some], shape, None if offsets is None else offsets[some]
        if copies:
            pixels, outside = _copied(stored[some], *place)
        else:
            known = stored if padded is None else with_gaps(stored, padded)
            pixels, outside = _interpolated(known[some], *place, blur, lookup.interpolation)
        if padded is not None:
            outside |= _copied(padded[some], *place)[0]
        pixels = to_dtype(pixels, lookup.fill.dtype)
        np.copyto(pixels, lookup.fill, where=outside)
        if isinstance(some, slice):
            return [pixels.swapaxes(0, 1)]
        result = np.empty((*stored.shape[:2], *shape), pixels.dtype) if result is None else result
        result[some] = pixels
    return [result.swapaxes(0, 1)]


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
    reached = _corners_under(matrices, shape)
    lows, highs = reached.min(axis=(0, 2)) - halo, reached.max(axis=(0, 2)) + halo
    if offsets is not None:
        others = (0, *range(2, offsets.ndim))
        lows, highs = lows + offsets.min(axis=others), highs + offsets.max(axis=others)
    return {
        axis: slice(max(int(low), 0), min(int(high) + 2, grid.size(axis)))
        for axis, low, high in zip(space, lows, highs, strict=True)
    }


def _corners_under(matrices: Float64Array, shape: Sequence[int]) -> Float64Array:
    """Where each matrix takes the corners of a block: (frames, axes, corners)."""
    return np.asarray(matrices[:, :-1, :-1] @ corners(shape).T + matrices[:, :-1, -1:])


def _antialiasing(to_source: Float64Array) -> Float64Array:
    """The blur, along each source axis, that sampling at these steps calls for."""
    steps = np.linalg.norm(to_source[:-1, :-1], axis=1)
    return np.where(steps > ALIASING_STEP, 0.5 * np.sqrt(np.abs(steps**2 - 1)), 0.0)


def _are_whole(matrices: Float64Array, shape: Sequence[int]) -> Mask:
    """Whether every pixel lands on a pixel centre."""
    errors = _corners_under(matrices - np.rint(matrices), shape)
    return np.asarray(np.abs(errors).max(axis=(1, 2)) < WHOLE_PIXEL_TOLERANCE)


def _in_line(
    stored: NDArray[Any], first_odd: int, offset: float, interpolation: Interpolation
) -> NDArray[Any]:
    """`stored` with every other row moved left by `offset`. The ends of those rows repeat."""
    rows, width = stored[..., first_odd::2, :], stored.shape[-1]
    whole = round(offset) if interpolation == "nearest" else floor(offset)
    taps = [
        rows[..., np.clip(np.arange(width) + whole + tap, 0, width - 1)] for tap in range(-1, 3)
    ]
    result, part = stored.copy(), offset - whole
    if interpolation == "nearest" or not part:
        result[..., first_odd::2, :] = taps[1]
        return result
    weights = (
        cubic_weights(np.float32(part)) if interpolation == "cubic" else (0, 1 - part, part, 0)
    )
    with np.errstate(invalid="ignore"):
        mixed = np.tensordot(np.array(weights, float), taps, 1)
    mixed = mixed.clip(np.min(taps, axis=0), np.max(taps, axis=0))
    # Missing data does not spread.
    mixed = np.where(np.isfinite(mixed), mixed, taps[1 + round(part)])
    result[..., first_odd::2, :] = to_dtype(mixed, stored.dtype)
    return result


def _copied(
    stored: NDArray[Any], matrices: Float64Array, shape: Sequence[int], offsets: Float32Array | None
) -> tuple[NDArray[Any], Mask]:
    """The nearest stored values, which never pass through float32, and where there are none."""
    if offsets is None and (matrices[:, :-1, :-1] == np.eye(len(shape))).all():
        return _shifted(stored, np.floor(matrices[:, :-1, -1] + 0.5).astype(int), shape)
    along, lift = np.indices(shape, sparse=True), (..., *(None,) * (len(shape) + 1))
    outside = np.zeros((len(stored), 1, *shape), bool)
    flat: Any = np.arange(prod(stored.shape[:2])).reshape(*stored.shape[:2], *(1,) * len(shape))
    for axis, length in enumerate(stored.shape[2:]):
        *steps, first = matrices[:, axis].T
        moves = (step[lift] * index for step, index in zip(steps, along, strict=True) if step.any())
        place = sum(moves, first[lift] + 0.5)
        nearest = np.floor(place if offsets is None else place + offsets[:, axis, None])
        outside |= (nearest < 0) | (nearest >= length)
        flat = flat * length + nearest.clip(0, length - 1).astype(np.intp)
    return stored.take(np.broadcast_to(flat, (*stored.shape[:2], *shape))), outside


def _shifted(
    stored: NDArray[Any], shifts: NDArray[np.int_], shape: Sequence[int]
) -> tuple[NDArray[Any], Mask]:
    pixels = np.zeros((*stored.shape[:2], *shape), stored.dtype)
    outside = np.ones((len(stored), 1, *shape), bool)
    starts = (-shifts).clip(0, shape)
    stops = np.maximum((stored.shape[2:] - shifts).clip(0, shape), starts)
    for frame, (start, stop, shift) in enumerate(zip(starts, stops, shifts, strict=True)):
        there: Any = (frame, ..., *map(slice, start, stop))
        pixels[there] = stored[frame][:, *map(slice, start + shift, stop + shift)]
        outside[there] = False
    return pixels, outside


def _interpolated(
    stored: NDArray[Any],
    matrices: Float64Array,
    shape: Sequence[int],
    offsets: Float32Array | None,
    blur: Float64Array,
    interpolation: Interpolation,
) -> tuple[NDArray[Any], Mask]:
    """The interpolated values, missing where the nearest pixel is, and where there are none."""
    finite, missing = stored, None
    if stored.dtype.kind == "f" and not (known := np.isfinite(stored)).all():
        finite, stored = stored[known], np.where(known, stored, np.nan)
        missing = ~known.all(axis=1, keepdims=True)
    # Wide dtypes would lose digits, or overflow, on their way to float32.
    is_wide = stored.dtype != np.float32 and stored.dtype.itemsize > 2 and finite.size
    scale = Scale.between(finite.min(), finite.max()) if is_wide else Scale()
    values = scale.normalise(stored) if is_wide else stored.astype(np.float32, copy=False)
    if missing is not None:
        values = np.stack([fill_missing(frame)[0] for frame in values])
    values = gaussian(values, [0, 0, *blur]) if blur.any() else values
    samples = [
        warp_frames(sample, matrices, shape, interpolation, offsets)
        for sample in values.swapaxes(0, 1)
    ]
    pixels = samples[0][:, None] if len(samples) == 1 else np.stack(samples, axis=1)
    outside = np.isnan(pixels[:, :1])
    if missing is not None:
        np.copyto(pixels, np.nan, where=_copied(missing, matrices, shape, offsets)[0])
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
