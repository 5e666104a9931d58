"""The sources of one fusion, read on one grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.pixels import Scale, read
from napari_fovea.core.numerics.resampling import resample
from napari_fovea.core.numerics.transforms import Affine, corners, pixel_to_world

# Grids whose pixels lie closer together than this, in pixels, are one grid.
SAME_PLACE = 0.01


@dataclass(frozen=True)
class Sources:
    """`grid` has the reference's pixels, every frame and channel, and no colour.

    `on_grid` says which images need no resampling. `stack` is the image, if any, whose Z slices
    these are.
    """

    images: tuple[Image, ...]
    reference: int
    grid: Grid
    on_grid: tuple[bool, ...]
    stack: Image | None = None

    def __len__(self) -> int:
        return len(self.images)

    @property
    def is_colour(self) -> bool:
        return any(image.grid.is_colour for image in self.images)

    @property
    def as_given(self) -> Sequence[Image]:
        """The images with a stack left whole, in which one slice may be empty."""
        return [self.stack] if self.stack else self.images

    def part(self, source: int, index: Index, move: Affine | None = None) -> Image:
        """One frame of a source without its alpha, on the pixels of `grid` at `index`.

        In a volume, Z is a slice. What the source does not cover is NaN. `move` leads from a pixel
        of `grid` to the one whose value it takes.
        """
        image, space = self.images[source], self.grid.space
        frame = {axis: index.get(axis, 0) if image.grid.size(axis) > 1 else 0 for axis in "TC"}
        window = {axis: index.get(axis, slice(None)) for axis in space}
        if self.on_grid[source] and not (image.padding or move):
            return image.select({**frame, **window, "S": slice(3)})
        to_world = pixel_to_world(self.grid, space, self.grid.length_unit)
        return resample(
            image.select({**frame, "S": slice(3)}),
            self.grid.reordered(space).select(window),
            to_world @ move @ to_world.inverse() if move else Affine.identity(len(space)),
            fill=np.nan,
            dtype=np.result_type(image.dtype, np.float32),
        )

    def read(
        self, source: int, index: Index, scale: Scale, move: Affine | None = None
    ) -> Float32Array:
        """That part as (1 or 3 samples, *space) values."""
        return read(self.part(source, index, move), {}, self.grid.space, scale)

    def channels(self) -> list["Sources"]:
        """The sources of each channel. A source without channels is in them all."""
        return [
            replace(
                self,
                images=tuple(
                    image.select(channel) if image.grid.size("C") > 1 else image
                    for image in self.images
                ),
                grid=self.grid.select(channel),
                stack=self.stack and self.stack.select(channel),
            )
            for channel in self.grid.positions("C")
        ]


def gather(
    images: ImageLike | Sequence[ImageLike], reference: int | None = None, along: str = "ZC"
) -> Sources:
    """Several images, or the parts of one `along` the first axis it has. Loads no pixels."""
    given = list(images) if isinstance(images, Sequence) else [images]
    if not given:
        raise InputError("There is nothing to fuse: give two or more images, or one stack.")
    checked = [as_image(image, f"source {place}") for place, image in enumerate(given)]
    if len(checked) > 1:
        return on_one_grid(checked, reference)
    (stack,) = checked
    axis = next((axis for axis in along if stack.grid.size(axis) > 1), None)
    if axis is None:
        raise InputError(
            f"'{stack.name}' has no slices or channels to fuse: add a second image, "
            "or name its stack axis Z."
        )
    parts = tuple(stack.select(position) for position in stack.grid.positions(axis))
    reference = _checked_reference(reference, len(parts)) or 0
    grid, on_grid = parts[0].grid.with_samples(1), (True,) * len(parts)
    return Sources(parts, reference, grid, on_grid, stack if axis == "Z" else None)


def on_one_grid(images: Sequence[Image], reference: int | None = None) -> Sources:
    """`images` on the grid of the one at `reference`, by default the finest."""
    for image in images[1:]:
        if image.grid.space != images[0].grid.space:
            volume, plane = sorted((image, images[0]), key=lambda one: one.grid.space == "YX")
            raise InputError(
                f"'{volume.name}' is a volume and '{plane.name}' is a plane: "
                "use one slice of the volume, or two volumes."
            )
    reference = _checked_reference(reference, len(images))
    if reference is None:
        reference = _finest(images)
    on_grid = tuple(_lies_on(image, images[reference]) for image in images)
    return Sources(tuple(images), reference, _with_all_frames(images, reference), on_grid)


def _checked_reference(reference: int | None, count: int) -> int | None:
    if reference is not None and reference >= count:
        raise InputError(f"There is no source {reference}: choose one from 0 to {count - 1}.")
    return reference


def _finest(images: Sequence[Image]) -> int:
    """The image with the smallest pixels, and of several such the largest."""
    space, unit = images[0].grid.space, images[0].grid.length_unit
    sizes = np.array([pixel_to_world(image.grid, space, unit).scale for image in images])
    finest = np.flatnonzero(sizes <= sizes.min() * (1 + 1e-6)).tolist()
    return int(max(finest, key=lambda place: prod(images[place].grid.sizes(space))))


def _lies_on(image: Image, reference: Image) -> bool:
    """Whether the two share their pixels. Refuses an image that cannot be placed on the other."""
    space, unit = reference.grid.space, reference.grid.length_unit
    shape, wanted = image.grid.sizes(space), reference.grid.sizes(space)
    to_world, own_to_world = (pixel_to_world(one.grid, space, unit) for one in (reference, image))
    to_reference = to_world.inverse() @ own_to_world
    if np.abs(to_reference.map_points(corners(shape)) - corners(shape)).max() < SAME_PLACE:
        if shape != wanted and not (image.grid.is_calibrated or reference.grid.is_calibrated):
            raise InputError(
                f"'{image.name}' {shape} and '{reference.name}' {wanted} differ in size and "
                "have no pixel size: set their pixel sizes, or register one to the other first."
            )
        return shape == wanted
    if not (
        _reaches(to_reference, shape, wanted) and _reaches(to_reference.inverse(), wanted, shape)
    ):
        raise InputError(
            f"'{image.name}' and '{reference.name}' do not overlap: "
            "check their positions and units, or register one to the other first."
        )
    return False


def _reaches(to_target: Affine, shape: Sequence[int], target: Sequence[int]) -> bool:
    outline = to_target.map_points(corners(np.add(shape, 1).tolist()) - 0.5)
    return bool((outline.max(0) > 0).all() and (outline.min(0) < np.subtract(target, 1)).all())


def _with_all_frames(images: Sequence[Image], reference: int) -> Grid:
    """The reference's grid, with the time and channel axes that only other images have."""
    grid = images[reference].grid.with_samples(1)
    for axis, word in (("C", "channels"), ("T", "time points")):
        longest = max(images, key=lambda image: image.grid.size(axis))
        count = longest.grid.size(axis)
        for image in images:
            if image.grid.size(axis) not in (1, count):
                raise InputError(
                    f"'{longest.name}' has {count} {word} and '{image.name}' has "
                    f"{image.grid.size(axis)}: give them as many, or one of them just one."
                )
        if grid.size(axis) < count:
            grid = _with_axis(grid, longest.grid, axis)
    return grid


def _with_axis(grid: Grid, donor: Grid, axis: str) -> Grid:
    """`grid` with the `axis` of `donor` in front."""
    grid, borrowed = grid.reordered(axis + grid.axes.replace(axis, "")), donor.axes.index(axis)
    affine = grid.affine.copy()
    affine[0, [0, -1]] = donor.affine[borrowed, [borrowed, -1]]
    shape, units = (donor.size(axis), *grid.shape[1:]), (donor.units[borrowed], *grid.units[1:])
    return Grid(shape, grid.axes, affine, units)
