"""What `estimate` halves read: fixed, bounded samples of an image of any size."""

from math import prod

import numpy as np

from napari_fovea.core.errors import NoDataError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.image import Image
from napari_fovea.core.image.pixels import UNSCALED, Scale, load, read

SAMPLE_PIXELS = 1 << 22
WINDOW_SIDE = 256


def spread(length: int, count: int) -> list[int]:
    """At most `count` indices, evenly spread over `range(length)`."""
    count = min(count, length)
    return [(2 * place + 1) * length // (2 * count) for place in range(count)]


def sample_windows(grid: Grid, pixels: int = SAMPLE_PIXELS) -> list[Index]:
    """Parts of planes, spread over the whole grid, that hold about `pixels` at most.

    A grid that small is covered entirely.
    """
    rows, columns = grid.sizes("YX")
    side = max(rows, columns) if rows * columns <= pixels // 4 else WINDOW_SIDE
    if prod(grid.sizes("TCZYX")) <= pixels:
        side = max(rows, columns)
    down, across = -(-rows // side), -(-columns // side)
    counts = (*grid.sizes("TCZ"), down, across)
    wanted = max(1, pixels // (min(side, rows) * min(side, columns)))
    # A seeded draw, since even steps can fall in line with the rows or the channels.
    chosen = np.random.default_rng(0).choice(prod(counts), min(wanted, prod(counts)), False)
    return [
        {
            "T": time,
            "C": channel,
            "Z": depth,
            "Y": slice(rows * row // down, rows * (row + 1) // down),
            "X": slice(columns * column // across, columns * (column + 1) // across),
        }
        for time, channel, depth, row, column in np.transpose(
            np.unravel_index(np.sort(chosen), counts)
        ).tolist()
    ]


def read_thumbnail(
    image: Image, side: int, channel: int = 0, scale: Scale = UNSCALED
) -> Float32Array:
    """The middle frame and slice as (1 or 3 samples, Y, X), with at most `side` pixels a side."""
    middle = {axis: image.grid.size(axis) // 2 for axis in "TZ"}
    every_nth = slice(None, None, -(-max(image.grid.sizes("YX")) // side))
    return read(image, {**middle, "C": channel, "Y": every_nth, "X": every_nth}, "YX", scale)


def value_range(image: Image) -> tuple[float, float]:
    """The lowest and highest finite values of a sample. Unsampled pixels may lie beyond them."""
    low, high = np.inf, -np.inf
    for window in sample_windows(image.grid):
        checkpoint()
        values = load(image, {**window, "S": slice(3)}, "YXS")
        if values.dtype.kind == "f":
            values = values[np.isfinite(values)]
        if values.size:
            low, high = min(low, float(values.min())), max(high, float(values.max()))
    if low > high:
        raise NoDataError(f"'{image.name}' holds only missing values (NaN): choose another image.")
    return low, high


def unit_scale(image: Image) -> Scale:
    """The scale that brings `image` to about 0 to 1."""
    return Scale.between(*value_range(image))
