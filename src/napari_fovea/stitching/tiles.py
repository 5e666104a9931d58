"""The tiles that a stitch was given: one list of images that can share a mosaic."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image, ImageLike, as_image

MOST_TILES = 100_000


def as_tiles(given: ImageLike | Sequence[ImageLike], along: str | None = None) -> list[Image]:
    """A single image is a stack of tiles `along` one axis. Loads no pixels."""
    listed = list(given) if isinstance(given, Sequence) else [given]
    tiles = [as_image(one, f"tile {place + 1}") for place, one in enumerate(listed)]
    if len(tiles) == 1:
        tiles = _unstacked(tiles[0], along)
    if not 2 <= len(tiles) <= MOST_TILES:
        raise InputError(
            f"A mosaic takes 2 to {MOST_TILES:,} tiles, and there are {len(tiles):,}: choose "
            "several images, or a stack with a tile in each slice."
        )
    first = tiles[0]
    for tile in tiles:
        for what, own in _kind(tile).items():
            if own != _kind(first)[what]:
                raise InputError(
                    f"'{first.name}' and '{tile.name}' differ in their number of {what}: "
                    "leave out the image that is not a tile."
                )
    return _channels_joined(tiles)


def _kind(tile: Image) -> dict[str, int]:
    grid = tile.grid
    return {
        "dimensions": len(grid.space),
        "time points": grid.size("T"),
        "channels": grid.size("C"),
        "colours": grid.is_colour,
    }


def _unstacked(stack: Image, along: str | None) -> list[Image]:
    long = [axis for axis in stack.axes if axis in "TCZ" and stack.grid.size(axis) > 1]
    unnamed = [axis for axis in long if axis in stack.details.guessed_axes]
    choices = [along] if along else unnamed or [axis for axis in long if axis != "C"] or long
    if len(choices) > 1:
        raise InputError(
            f"The tiles of '{stack.name}' may lie along {' or '.join(choices)}: "
            "set `along` to the axis that counts them."
        )
    if not choices:
        return [stack]
    (axis,) = choices
    return [
        stack.select({axis: place}).changed(name=f"{stack.name} {place + 1}")
        for place in range(stack.grid.size(axis))
    ]


def _channels_joined(tiles: list[Image]) -> list[Image]:
    """Viewers and folders hold each channel of a tile apart: by name, or in the same place."""
    if tiles[0].grid.size("C") > 1:
        return tiles
    by_name = _grouped(tiles, [tile.details.channel_names for tile in tiles])
    by_place = _grouped(
        tiles, [tile.grid.reordered(tile.grid.space).affine.tobytes() for tile in tiles]
    )
    groups = by_place if _is_table(by_place) else []
    if not groups and _is_table(by_name):
        groups = [list(group) for group in zip(*by_name, strict=True)]
    if not groups:
        return tiles
    from napari_fovea.core.image.channels import stack_channels  # dask is slow to import.

    return [stack_channels(group) for group in groups]


def _grouped(tiles: list[Image], keys: Sequence[Hashable]) -> list[list[Image]]:
    groups = defaultdict(list)
    for key, tile in zip(keys, tiles, strict=True):
        groups[key].append(tile)
    return list(groups.values())


def _is_table(groups: list[list[Image]]) -> bool:
    return len(groups) > 1 and len(groups[0]) > 1 and len(set(map(len, groups))) == 1
