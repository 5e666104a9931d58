"""What registration finds: a map from the fixed image's world to the moving image's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, overload

import numpy as np
from numpy.typing import ArrayLike

from napari_fovea.core.errors import InputError
from napari_fovea.core.examples import phantom
from napari_fovea.core.execution.executors import require_room
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.pixels import OutputType, output_dtype
from napari_fovea.core.numerics.interpolation import Interpolation
from napari_fovea.core.numerics.resampling import deliver_resampled, resampling_plan
from napari_fovea.core.numerics.transforms import (
    Affine,
    Deformation,
    Float64Array,
    SpatialMap,
    affine_part,
    between,
    corners,
    pixel_to_world,
    rotation,
    unit_change,
)
from napari_fovea.core.parameters import MAY_BE_NAN, Display, operation
from napari_fovea.registration.deformable.jacobian import jacobian_determinant

# A tilt that lifts no corner by more than this many slices is none.
FLAT = 0.1
ARROWS_ACROSS = 32

InterpolationSetting = Annotated[Interpolation, Display(advanced=True)]
FillSetting = Annotated[float, Display(advanced=True, step=1), MAY_BE_NAN]
OutputSetting = Annotated[OutputType, Display(advanced=True)]


@dataclass(frozen=True, eq=False)
class Transform:
    """Takes world coordinates of the fixed image to those of the moving one, each in its own units.

    `fixed` and `moving` are the spatial grids of the two images, and `frames_of_reference` name
    their two worlds where that is known.
    """

    PART_KIND = "transform"

    mapping: SpatialMap
    fixed: Grid
    moving: Grid
    frames_of_reference: tuple[str, str] = ("", "")

    @classmethod
    def from_common_unit(cls, mapping: SpatialMap, fixed: Grid, moving: Grid) -> "Transform":
        """From a `mapping` that has both worlds in the fixed image's unit of length."""
        space, unit = "ZYX"[-mapping.ndim :], fixed.length_unit
        to_own = unit_change(moving, space, unit).inverse()
        own, other = (one.reordered("ZYX" if "Z" in one.axes else space) for one in (fixed, moving))
        return cls(between(to_own, mapping, unit_change(fixed, space, unit)), own, other)

    @property
    def space(self) -> str:
        return "ZYX"[-self.mapping.ndim :]

    @property
    def unit(self) -> str:
        """The unit of `shift`."""
        return self.fixed.length_unit

    @property
    def in_common_unit(self) -> SpatialMap:
        """The mapping with both worlds in `unit`."""
        after, before = self.unit_changes
        return between(after, self.mapping, before)

    @property
    def unit_changes(self) -> tuple[Affine, Affine]:
        """From the moving image's own units to `unit`, and from `unit` to the fixed image's own."""
        moving, fixed = (
            unit_change(one, self.space, self.unit) for one in (self.moving, self.fixed)
        )
        return moving, fixed.inverse()

    @property
    def centre(self) -> Float64Array:
        """That of the fixed image, in `unit`."""
        return self._to_world.map_points((np.array(self.fixed.sizes(self.space)) - 1) / 2)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.mapping, Affine)

    @property
    def matrix(self) -> Float64Array:
        """The homogeneous matrix, in array order. A deformation comes on top of it."""
        return affine_part(self.mapping).matrix.copy()

    @property
    def shift(self) -> Float64Array:
        """How far the centre of the fixed image goes, in `unit`, or in pixels if unsized."""
        return affine_part(self.in_common_unit).map_points(self.centre) - self.centre

    @property
    def scale(self) -> float:
        """How many times larger things are in the moving image."""
        return affine_part(self.in_common_unit).scale

    @property
    def is_mirrored(self) -> bool:
        return bool(np.linalg.det(self.matrix) < 0)

    @property
    def angle(self) -> float:
        """Degrees: in 2D anticlockwise on screen, after any mirror in X; in 3D about its axis."""
        return float(_angles(affine_part(self.in_common_unit).linear[None])[0])

    def map_points(self, points: ArrayLike) -> Float64Array:
        """Where (..., 2 or 3) points of the fixed image lie in the moving one."""
        if np.shape(points)[-1:] != (self.mapping.ndim,):
            raise InputError(f"This transform takes points with {self.mapping.ndim} coordinates.")
        return self.mapping.map_points(points)

    def inverse(self) -> "Transform":
        """The transform with the fixed and the moving image swapped."""
        return Transform(
            self.mapping.inverse(), self.moving, self.fixed, self.frames_of_reference[::-1]
        )

    def apply(self, image: ImageLike, **settings: Any) -> Image:
        """`image`, from the moving image's world, on the fixed grid. See `apply_transform`."""
        return apply_transform(image, self, **settings)

    def place(self, image: Image) -> Image | None:
        """The very pixels of `image` under an affine that puts them in the fixed world.

        There is none for a deformation, or for a turn out of the plane of the slices.
        """
        mapping, grid = self.in_common_unit, image.grid
        if not isinstance(mapping, Affine) or not set(self.space) <= set(grid.axes):
            return None
        placed = mapping.inverse() @ pixel_to_world(grid, self.space, self.unit)
        if placed.ndim == 3:
            level, middle = placed.linear.copy(), (np.array(grid.sizes("ZYX")) - 1) / 2
            level[0, 1:] = level[1:, 0] = 0
            tilt = (corners(grid.sizes("ZYX")) - middle) @ (placed.linear - level).T
            if (np.abs(tilt) > FLAT * np.linalg.norm(level, axis=1)).any():
                return None
            placed = Affine.taking(middle, placed.map_points(middle), level)
        placed = unit_change(self.fixed, self.space, self.unit).inverse() @ placed
        places, affine = [*map(grid.axes.index, self.space), -1], grid.affine.copy()
        affine[np.ix_(places, places)] = placed.matrix
        units = dict(zip(grid.axes, grid.units, strict=True))
        units |= zip(self.space, self.fixed.reordered(self.space).units, strict=True)
        moved = Grid(grid.shape, grid.axes, affine, tuple(units.values()))
        return self.in_fixed_frame(image.changed(grid=moved))

    def in_fixed_frame(self, moved: Image) -> Image:
        """A `moved` image, marked as sharing the fixed image's world if either is named."""
        if not any(self.frames_of_reference):
            return moved
        details = replace(moved.details, frame_of_reference=self.frames_of_reference[0])
        return moved.changed(details=details)

    def jacobian(self) -> Image:
        """On the fixed pixels, how many times larger each area or volume is in the moving image."""
        mapping, ndim = self.in_common_unit, self.mapping.ndim
        volumes, nodes = np.full([1] * ndim, self.scale**ndim, np.float32), self._to_world
        if isinstance(mapping, Deformation):
            volumes, nodes = jacobian_determinant(mapping), mapping.nodes
        coarse = Image(volumes, self.space, affine=nodes.matrix, units=self.unit, name="Jacobian")
        plan = resampling_plan(coarse, self.fixed, None, "linear", self.scale**ndim, None)
        return self.in_fixed_frame(deliver_resampled(plan).changed(padding=None))

    def arrows(self) -> tuple[Float64Array, Float64Array]:
        """A lattice of fixed pixels, and by how many pixels the deformation moves each.

        A volume has arrows in every slice, so that they show wherever it is viewed.
        """
        shape, to_world = self.fixed.sizes(self.space), self._to_world
        step = max(max(shape[-2:]) // ARROWS_ACROSS, 1)
        along = [
            *map(range, shape[:-2]),
            *(range(step // 2, length, step) for length in shape[-2:]),
        ]
        pixels = np.stack(np.meshgrid(*along, indexing="ij"), axis=-1).reshape(-1, len(shape))
        mapping = self.in_common_unit
        reached = mapping.map_points(to_world.map_points(pixels))
        return pixels.astype(float), (affine_part(mapping) @ to_world).inverse().map_points(
            reached
        ) - pixels

    @property
    def _to_world(self) -> Affine:
        return pixel_to_world(self.fixed, self.space, self.unit)


@dataclass(frozen=True, eq=False)
class Drift(Sequence[Transform]):
    """A transform for each frame of a movie, from the steadied movie to that frame.

    Serial sections have theirs `along` Z. The raw movie's odd rows lie `line_offset` pixels to the
    right of its even ones. All frames share their two grids.
    """

    PART_KIND = "transform"

    frames: tuple[Transform, ...]
    along: str = "T"
    line_offset: float = 0.0

    @classmethod
    def from_common_unit(cls, mappings: Sequence[SpatialMap], fixed: Grid, moving: Grid) -> "Drift":
        """See `Transform.from_common_unit`."""
        first = Transform.from_common_unit(mappings[0], fixed, moving)
        to_moving, to_fixed = first.unit_changes
        own = _all_between(to_moving.inverse(), mappings, to_fixed.inverse())
        return cls(tuple(Transform(mapping, first.fixed, first.moving) for mapping in own))

    @property
    def in_common_unit(self) -> Sequence[SpatialMap]:
        after, before = self[0].unit_changes
        return _all_between(after, [frame.mapping for frame in self], before)

    @property
    def shifts(self) -> Float64Array:
        """Each frame's `Transform.shift`."""
        centre = self[0].centre
        return (
            np.array([affine_part(one).map_points(centre) for one in self.in_common_unit]) - centre
        )

    @property
    def angles(self) -> Float64Array:
        """Each frame's `Transform.angle`."""
        return _angles(np.array([affine_part(one).linear for one in self.in_common_unit]))

    @overload
    def __getitem__(self, time: int) -> Transform: ...
    @overload
    def __getitem__(self, time: slice) -> Sequence[Transform]: ...
    def __getitem__(self, time: int | slice) -> Transform | Sequence[Transform]:
        return self.frames[time]

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[Transform]:
        return iter(self.frames)

    def inverse(self) -> "Drift":
        """The way back, which leaves scan lines in line."""
        return Drift(tuple(frame.inverse() for frame in self), self.along)

    def apply(self, movie: ImageLike, **settings: Any) -> Image:
        """Another movie of as many frames, steadied alike. See `apply_transform`."""
        return apply_transform(movie, self, **settings)


def _all_between(
    after: Affine, mappings: Sequence[SpatialMap], before: Affine
) -> Sequence[SpatialMap]:
    if (np.array([after.matrix, before.matrix]) == np.eye(after.ndim + 1)).all():
        return mappings
    return [between(after, mapping, before) for mapping in mappings]


def _angles(linears: Float64Array) -> Float64Array:
    left, _, right = np.linalg.svd(linears)
    turns = left @ right
    turns[..., -1] *= np.sign(np.linalg.det(turns))[:, None]
    if turns.shape[1] == 2:
        return np.asarray(np.degrees(np.arctan2(turns[:, 1, 0], turns[:, 0, 0])))
    sines = np.linalg.norm(turns - turns.swapaxes(1, 2), axis=(1, 2)) / np.sqrt(2)
    return np.asarray(np.degrees(np.arctan2(sines, np.trace(turns, axis1=1, axis2=2) - 1)))


@operation
def apply_transform(
    image: ImageLike,
    transform: Transform | Drift,
    inverse: bool = False,
    interpolation: InterpolationSetting = "cubic",
    fill: FillSetting = 0.0,
    output_type: OutputSetting = "input",
) -> Image:
    """Resample an image that lies in the moving image's world onto the fixed image's grid.

    Parameters
    ----------
    image
        A plain array of the moving image's size is taken to lie on its pixels.
    transform
        From `register`, `stabilize` or `load_transform`.
    inverse
        Go the other way: from the fixed image to the moving one.
    interpolation
        How values between pixels are found. Nearest makes no new values, and labels always use it.
    fill
        The value of pixels that the image does not cover. With float32 it may be NaN.
    output_type
        Round to the input's type, or keep fractions as float32.

    Returns
    -------
    Image
        On the fixed image's grid, with what it does not cover marked as padding.
    """
    transform = transform.inverse() if inverse else transform
    drift = transform if isinstance(transform, Drift) else Drift((transform,), "Z")
    first, along = drift[0], drift.along
    source = as_image(image, stack=along, smallest=1)
    if not isinstance(image, Image):
        source = on_pixels_of(first.moving, source, first.space)
    if isinstance(transform, Drift) and source.grid.size(along) != len(drift):
        steps, whole = ("time points", "movie") if along == "T" else ("sections", "stack")
        raise InputError(
            f"The drift has {len(drift)} {steps} and '{source.name}' has "
            f"{source.grid.size(along)}: check its axes, or choose a {whole} of that length."
        )
    if first.space == "ZYX" and "Z" not in source.axes:
        raise InputError(f"The transform is 3D and '{source.name}' has no Z axis: check its axes.")
    mappings, dtype = drift.in_common_unit, output_dtype(output_type, source.dtype)
    if source.details.is_labels:
        interpolation, fill, dtype = "nearest", 0.0, output_dtype("input", source.dtype)
    plan = resampling_plan(
        source,
        first.fixed,
        mappings,
        interpolation,
        fill,
        dtype,
        along=along,
        line_offset=drift.line_offset,
    )
    moved = deliver_resampled(plan)
    return moved if isinstance(transform, Drift) else transform.in_fixed_frame(moved)


def require_room_to_apply(image: Image, grid: Grid, output_type: OutputType) -> None:
    """Refuse a resampled `image` on `grid` that would not fit, before a long estimate."""
    plan = resampling_plan(
        image, grid, None, "nearest", 0.0, output_dtype(output_type, image.dtype)
    )
    require_room(plan.grid, plan.tiling, plan.outputs, [image])


def on_pixels_of(grid: Grid, plain: Image, space: str) -> Image:
    """A `plain` array with the geometry of `grid`, if it has its size along `space`."""
    if plain.grid.sizes(space) != grid.sizes(space):
        return plain
    return plain.changed(
        grid=replace(grid.reordered(space).reordered(plain.axes), shape=plain.shape)
    )


def example() -> dict[str, Any]:
    image = phantom()
    turned = Affine.of(rotation(5), (8.5, -3.25))
    return {"image": image, "transform": Transform(turned, image.grid, image.grid)}
