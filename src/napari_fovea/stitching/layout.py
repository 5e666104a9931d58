"""Where the tiles are said to lie before any is matched, in pixels of the first tile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, get_args

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.numerics.transforms import Affine, Float64Array, pixel_to_world

Order = Literal["rows", "snake by rows", "columns", "snake by columns"]
Corner = Literal["top left", "top right", "bottom left", "bottom right"]

# Tiles share a pixel size if their far corners agree within this many pixels.
SAME_PIXELS = 0.5


@dataclass(frozen=True)
class Raster:
    """Tiles taken in rows and columns. `overlap` is in per cent of a tile."""

    rows: int | None = None
    columns: int | None = None
    overlap: float = 10.0
    order: Order = "rows"
    corner: Corner = "top left"

    def cells(self, count: int) -> Float64Array:
        """The row and column of each of `count` tiles. The last line may be short."""
        rows = self.rows or -(-count // (self.columns or count))
        columns = self.columns or -(-count // rows)
        by_rows = self.order.endswith("rows")
        length = columns if by_rows else rows
        if not rows * columns - length < count <= rows * columns:
            raise InputError(
                f"{count} tiles do not fill {rows} rows and {columns} columns: "
                "correct those numbers, or choose other tiles."
            )
        line, step = np.divmod(np.arange(count), length)
        if self.order.startswith("snake"):
            step = np.where(line % 2, length - 1 - step, step)
        row, column = (line, step) if by_rows else (step, line)
        row = rows - 1 - row if self.corner.startswith("bottom") else row
        column = columns - 1 - column if self.corner.endswith("right") else column
        return np.column_stack([row, column]).astype(np.float64)


@dataclass(frozen=True, eq=False)
class TileLayout:
    """Each tile's first pixel and shape, as (tiles, 2 or 3). `remark` says what was overruled."""

    origins: Float64Array
    shapes: Float64Array
    raster: Raster | None = None
    remark: str = ""

    @classmethod
    def in_raster(cls, shapes: Float64Array, raster: Raster) -> "TileLayout":
        origins = np.zeros_like(shapes)
        step = np.median(shapes[:, -2:], axis=0) * (1 - raster.overlap / 100)
        origins[:, -2:] = raster.cells(len(shapes)) * step
        return cls(origins, shapes, raster)

    def alternatives(self) -> Iterator["TileLayout"]:
        """The usual mistakes put right: another order, or a stage that runs against the camera."""
        if self.raster:
            for order, corner in product(get_args(Order), get_args(Corner)):
                raster = replace(self.raster, order=order, corner=corner)
                remark = f"The tiles fit in another order than given: {order}, from the {corner}."
                try:
                    yield replace(self.in_raster(self.shapes, raster), remark=remark)
                except InputError:  # The short line of one order does not fit the other.
                    continue
            return
        middle = self.origins[:, -2:].mean(0)
        for swap, down, across in product((1, -1), repeat=3):
            origins = self.origins.copy()
            origins[:, -2:] = (origins[:, -2:] - middle)[:, ::swap] * (down, across) + middle
            changes = {"X and Y swapped": swap, "Y reversed": down, "X reversed": across}
            words = " and ".join(word for word, sign in changes.items() if sign < 0)
            yield TileLayout(origins, self.shapes, remark=f"The stage positions fit with {words}.")


def to_world(tile: Image) -> Affine:
    return pixel_to_world(tile.grid, tile.grid.space, tile.grid.length_unit)


def given_layout(tiles: Sequence[Image], raster: Raster) -> TileLayout | None:
    """By the `raster` if it has rows or columns, else by the tiles' own places, if they differ."""
    first = tiles[0].grid
    shapes = np.array([tile.grid.sizes(first.space) for tile in tiles], np.float64)
    from_world = to_world(tiles[0]).inverse()
    poses = [from_world @ pixel_to_world(t.grid, first.space, first.length_unit) for t in tiles]
    origins = np.array([pose.offset for pose in poses])
    if not (raster.rows or raster.columns or np.abs(origins).max() >= 1):
        return None
    for tile, pose, shape in zip(tiles, poses, shapes, strict=True):
        if np.abs(pose.linear @ shape - shape).max() > SAME_PIXELS:
            raise InputError(
                f"'{tiles[0].name}' and '{tile.name}' differ in pixel size or angle: give them "
                "the same, or set `search` to have their size and angle found."
            )
    if raster.rows or raster.columns:
        return TileLayout.in_raster(shapes, raster)
    return TileLayout(origins, shapes)
