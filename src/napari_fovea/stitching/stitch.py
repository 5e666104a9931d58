"""`stitch`: overlapping tiles into one picture."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval

from napari_fovea.core.errors import InputError
from napari_fovea.core.examples import phantom
from napari_fovea.core.execution.driver import Output, Plan
from napari_fovea.core.execution.executors import deliver
from napari_fovea.core.execution.parallel import blas_threads
from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.arrays import with_axes
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import Flags, derived_flags
from napari_fovea.core.image.pixels import OutputType, output_dtype
from napari_fovea.core.numerics.interpolation import Interpolation
from napari_fovea.core.numerics.transforms import Affine
from napari_fovea.core.parameters import Channel, Display, operation
from napari_fovea.stitching.blending import TILINGS, Blender
from napari_fovea.stitching.flat_field import TileReader
from napari_fovea.stitching.footprint import Footprint
from napari_fovea.stitching.layout import Corner, Order, Raster, TileLayout, given_layout, to_world
from napari_fovea.stitching.overlaps import sample_overlaps
from napari_fovea.stitching.pairs import PairMatcher
from napari_fovea.stitching.placement import TilePlacement, place
from napari_fovea.stitching.result import Stitched
from napari_fovea.stitching.shading import Shading, fit_shading
from napari_fovea.stitching.tiles import MOST_TILES, as_tiles

Count = Annotated[int | None, Interval(ge=1, le=MOST_TILES), Display(unset="From the files")]

# A mosaic with this many times its tiles' pixels comes from positions in the wrong unit.
EMPTIEST = 1000


@operation
def stitch(
    tiles: ImageLike | Sequence[ImageLike],
    *,
    columns: Count = None,
    rows: Count = None,
    overlap: Annotated[float, Interval(ge=0, le=90), Display(label="Overlap (%)", step=1)] = 10.0,
    order: Order = "rows",
    corner: Annotated[Corner, Display(label="First tile")] = "top left",
    channel: Annotated[Channel, Display(unset="All")] = None,
    shading: Annotated[bool, Display(label="Remove shading")] = True,
    flat: ImageLike | None = None,
    dark: ImageLike | None = None,
    search: Annotated[bool, Display(advanced=True, label="Ignore the given places")] = False,
    along: Annotated[Literal["T", "Z", "C"] | None, Display(advanced=True)] = None,
    time: Annotated[int, Interval(ge=0), Display(advanced=True, label="Time point")] = 0,
    blend: Annotated[bool, Display(advanced=True, label="Blend the overlaps")] = True,
    interpolation: Annotated[Interpolation | None, Display(advanced=True)] = None,
    output_type: Annotated[OutputType, Display(advanced=True)] = "input",
) -> Stitched:
    """Join overlapping 2D or 3D tiles into one picture, with no seams or shading.

    Parameters
    ----------
    tiles
        Images whose affines hold their stage positions, images in the order in which they were
        taken, or one stack of them. A few with no known places are placed by searching.
    columns, rows
        The size of the grid of tiles. One is enough, and it overrules any stage positions.
    overlap
        Roughly how much of its width a tile of that grid shares with the next, in per cent.
    order
        How that grid was taken. A snake turns back at the end of each row or column.
    corner
        Where in that grid the first tile lies.
    channel
        The channel that is matched. By default all are. Every channel moves alike.
    shading
        Estimate uneven light and differences in brightness from the overlaps, and remove them.
        Off, pixels outside the overlaps keep their exact values.
    flat
        A picture of an evenly lit field, which is divided out in place of the estimate.
    dark
        A picture taken with no light. Its pattern is removed, and its mean level is kept.
    search
        Place up to 12 pictures by their content alone, at any angle and size.
    along
        The axis that counts the tiles, where they come as one stack with several axes.
    time
        The time point that is matched, counted from 0. Every time point moves alike.
    blend
        Fade from one tile to the next. Off, each pixel comes from one tile.
    interpolation
        How values between pixels are found. Auto is cubic, or nearest, which makes no new
        values, for labels and where shading is left in.
    output_type
        Round to the tiles' type, or keep fractions as float32.

    Returns
    -------
    Stitched
        The mosaic as `image`, with `positions`, `reliable`, `table` and `shading`.
    """
    images = as_tiles(tiles, along)
    first = images[0]
    if time >= first.grid.size("T"):
        raise InputError(f"'{first.name}' has no time point {time}: they are counted from 0.")
    matched = None if channel is None else first.channel_index(channel)
    frames = [
        None if frame is None else as_image(frame, name)
        for frame, name in ((flat, "flat frame"), (dark, "dark frame"))
    ]
    reader = TileReader(images, *frames)
    raster = Raster(rows, columns, overlap, order, corner)
    layout = None if search else given_layout(images, raster)
    with stage(0, 0.5):
        placement, footprints = _placed(images, layout, time, matched)
    footprints, to_first = _on_whole_pixels(footprints, placement)
    grid = _mosaic_grid(first, footprints, to_first)

    shading = shading and not first.is_labels
    with stage(0.5, 0.6):
        pairs = placement.pairs if shading else placement.pairs[:0]
        shadings = staged_map(
            lambda at: _shadings(reader, footprints, pairs, {"T": time, "C": at}),
            range(grid.size("C")),
        )
    is_smooth = shading or (layout is None and not first.is_labels)
    blender = Blender(
        reader,
        footprints,
        interpolation or ("cubic" if is_smooth else "nearest"),
        blend and not first.is_labels,
    )
    output = _output(images, grid, output_type)
    plan = Plan(grid, shadings, blender.apply, TILINGS[first.grid.space], [output], blender.covered)
    with stage(0.6, 1):
        (mosaic,) = deliver(plan, images)

    world = to_world(first)
    positions = np.array([world.map_points(pose.offset) for pose in placement.poses])
    return Stitched(
        mosaic,
        _shading_image(reader, shadings),
        positions,
        world.map_points(layout.origins) if layout else np.full_like(positions, np.nan),
        np.mean([shading.gains for own in shadings for shading in own], axis=0),
        tuple(image.name for image in images),
        "search" if layout is None else "grid" if layout.raster else "stage",
        placement,
        tuple(footprints),
    )


def example() -> dict[str, Any]:
    """Four tiles, which lie a pixel or two from their stage positions."""
    tiles = []
    for seed, (top, left) in enumerate([(0, 0), (1, 94), (97, 2), (95, 96)]):
        pixels = np.asarray(phantom(seed, 228))[top : top + 128, left : left + 128]
        stage_position = Affine.translation(96 * np.array(divmod(seed, 2)))
        tiles.append(Image(pixels, affine=stage_position.matrix))
    return {"tiles": tiles}


@blas_threads(1)  # Pairs are matched side by side, in products too small to share out.
def _placed(
    tiles: list[Image], layout: TileLayout | None, time: int, channel: int | None
) -> tuple[TilePlacement, list[Footprint]]:
    shapes = [tile.grid.sizes(tile.grid.space) for tile in tiles]
    if layout:
        extent = (layout.origins + layout.shapes).max(axis=0) - layout.origins.min(axis=0)
        if extent.prod() > EMPTIEST * layout.shapes.prod(axis=1).sum():
            raise InputError(
                "The tiles lie very far apart, as when positions and pixel size have different "
                "units: correct the pixel size, or give rows and columns."
            )
        placement = place(PairMatcher(tiles, time, channel), layout)
        return placement, list(map(Footprint, placement.poses, shapes))
    from napari_fovea.stitching import montage  # Registration is slow to import.

    placement = montage.place_by_search(tiles, time, channel)
    fields = [montage.field_weights(tile, time) for tile in tiles]
    return placement, list(map(Footprint, placement.poses, shapes, fields))


def _on_whole_pixels(
    footprints: list[Footprint], placement: TilePlacement
) -> tuple[list[Footprint], Affine]:
    """In the pixels of a mosaic that lines up with a matched tile, and the way back from there."""
    anchor = footprints[int(placement.is_matched.argmax())].pose.offset

    def moved(origin: Any) -> list[Footprint]:
        return [replace(one, pose=Affine.translation(-origin) @ one.pose) for one in footprints]

    origin = anchor + np.min([one.box[0] for one in moved(anchor)], axis=0)
    return moved(origin), Affine.translation(origin)


def _mosaic_grid(first: Image, footprints: list[Footprint], to_first: Affine) -> Grid:
    grid = first.grid.with_samples(1)
    lengths = np.max([footprint.box[1] for footprint in footprints], axis=0).tolist()
    sizes = dict(zip(grid.axes, grid.shape, strict=True)) | dict(
        zip(grid.space, lengths, strict=True)
    )
    shift = np.eye(len(grid.axes) + 1)
    shift[[*map(grid.axes.index, grid.space)], -1] = to_first.offset
    return Grid(tuple(sizes.values()), grid.axes, grid.affine @ shift, grid.units)


@blas_threads(1)
def _shadings(
    reader: TileReader, footprints: list[Footprint], pairs: Any, frame: dict[str, int]
) -> list[Shading]:
    """One for each colour sample. A lamp's flicker at one time point says nothing of the next."""
    is_one_camera = len({footprint.shape[-2:] for footprint in footprints}) == 1
    return [
        fit_shading(
            overlaps,
            len(footprints),
            with_field=is_one_camera and reader.flat is None,
            with_gains=reader.tiles[0].grid.size("T") == 1 and reader.flat is None,
        )
        for overlaps in sample_overlaps(reader, footprints, pairs, frame)
    ]


def _output(tiles: list[Image], grid: Grid, output_type: OutputType) -> Output:
    """`like` stands for the tiles: it has what is known of them, on the mosaic's pixels."""
    dtype = output_dtype(output_type, np.result_type(*{tile.dtype for tile in tiles}))
    flags = derived_flags(_united, *(tile.flags for tile in tiles))
    blank = Image.on(grid, np.broadcast_to(np.uint8(0), grid.shape))
    like = blank.changed(details=replace(tiles[0].details, flags=flags, guessed_axes=""))
    return Output(dtype, tiles[0].grid.is_colour, like)


def _united(*flags: Flags) -> Flags:
    return {frame: reason for own in flags for frame, reason in own.items()}


def _shading_image(reader: TileReader, shadings: list[list[Shading]]) -> Image:
    """On the first tile's pixels."""
    first, whole = reader.tiles[0], slice(None)
    fields = reader.flat
    if fields is None:
        shape = first.grid.sizes("YX")
        fields = np.array([[one.field(shape, whole, whole) for one in own] for own in shadings])
    grid = first.grid.with_samples(reader.samples)
    grid = grid.reordered("".join(axis for axis in grid.axes if axis in "CYXS"))
    image = Image.on(grid, np.ascontiguousarray(with_axes(fields, "CSYX", grid.axes)), "shading")
    return image.changed(details=replace(first.details, flags={}).for_result("map"))
