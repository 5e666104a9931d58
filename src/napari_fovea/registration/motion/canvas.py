"""The pixels of the result: the first frame's, over a field that may be cropped or grown."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.numerics.transforms import (
    Affine,
    Deformation,
    SpatialMap,
    affine_part,
    corners,
    pixel_to_world,
)

Canvas = Literal["keep", "crop", "grow"]


def canvas_grid(grid: Grid, maps: Sequence[SpatialMap], canvas: Canvas) -> Grid:
    """The grid that `canvas` asks for. `maps` take the first frame's world to each frame's."""
    if canvas == "keep":
        return grid
    space = "ZYX"[-maps[0].ndim :]
    to_world, own = pixel_to_world(grid, space, grid.length_unit), corners(grid.sizes(space))
    to_index = to_world.inverse()
    to_frames = to_index.matrix @ [affine_part(one).matrix for one in maps] @ to_world.matrix
    bent = np.zeros((len(maps), len(space)))
    for reach, one in zip(bent, maps, strict=True):
        if isinstance(one, Deformation):
            reach[:] = np.abs(to_index.linear @ one.field.reshape(len(space), -1)).max(axis=1)
    back = np.linalg.inv(to_frames)
    seen = back[:, :-1, :-1] @ own.T + back[:, :-1, -1:]
    lows, highs = seen.min(axis=2), seen.max(axis=2)
    if canvas == "grow":
        first, last = np.rint([(lows - bent).min(axis=0), (highs + bent).max(axis=0)])
    else:
        first, last = (lows + bent).max(axis=0), (highs - bent).min(axis=0)
        # A turned frame does not fill its bounding box, so that shrinks about its middle.
        middle, half = (first + last) / 2, (last - first) / 2
        centres = to_frames[:, :-1, :-1] @ middle + to_frames[:, :-1, -1]
        room = np.minimum(centres, own.max(axis=0) - centres) - bent + 1e-6
        half *= min(1, (room / (np.abs(to_frames[:, :-1, :-1]) @ np.abs(half) + 1e-9)).min())
        half += 0.5 / np.abs(to_frames[:, :-1, :-1]).sum(axis=2).max()  # Edge pixels reach so far.
        first, last = np.ceil(middle - half), np.floor(middle + half)
        if (lows.max(axis=0) > highs.min(axis=0) + 0.5).any() or (last < first).any():
            raise InputError("No part of the scene stays in every frame: keep or grow the canvas.")
    frame = grid.reordered("ZYX" if "Z" in grid.axes else space)
    start, shape = np.zeros(len(frame.axes)), list(frame.shape)
    start[-len(space) :], shape[-len(space) :] = first, (last - first + 1).astype(int).tolist()
    return replace(
        frame, shape=tuple(shape), affine=frame.affine @ Affine.translation(start).matrix
    )
