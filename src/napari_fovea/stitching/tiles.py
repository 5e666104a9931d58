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
    first, wanted = tiles[0], _kind(tiles[0])
    for tile in tiles:
        for what, own in _kind(tile).items():
            if own != wanted[what]:
                raise InputError(
                    f"'{first.name}' and '{tile.name}' differ in their number of {what}: "
                    "leave out the image that is not a tile."
                )
    if groups := channel_groups(tiles):
        from napari_fovea.core.image.channels import stack_channels  # dask is slow to import.

        return [stack_channels([tiles[place] for place in group]) for group in groups]
    return tiles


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


def channel_groups(images: Sequence[Image]) -> list[list[int]]:
    """Which images make each tile, where viewers and folders hold a tile's channels apart.

    Those have the same place, or their channels have names. Otherwise there are no groups.
    """
    if images[0].grid.size("C") > 1:
        return []
    by_place = _grouped([one.grid.reordered(one.grid.space).affine.tobytes() for one in images])
    by_name = _grouped([one.details.channel_names for one in images])
    return by_place or [list(group) for group in zip(*by_name, strict=True)]


def _grouped(keys: Sequence[Hashable]) -> list[list[int]]:
    """The places of equal keys, if they form several groups of one size."""
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    groups = list(places.values())
    return groups if 1 < len(groups) < len(keys) and len(set(map(len, groups))) == 1 else []
