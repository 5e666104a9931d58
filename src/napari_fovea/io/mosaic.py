"""Planes that are stored in pieces, such as the tiles of a mosaic, laid where they belong."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Mask, Window, mask_from
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.padding import Padding
from napari_fovea.io.lazy import Decode, File, Plane, part_of, stack_planes

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Piece:
    """`box` is its top row, left column, height and width in the plane."""

    box: Box
    decode: Decode


def pasted(
    file: File, planes: Sequence[Sequence[Piece]], grid: Grid, dtype: np.dtype[Any]
) -> Image:
    """The image on a `grid` over TCZYX(S). Later pieces lie on top, and gaps are padding.

    `planes` holds the pieces of each plane, in C order.
    """
    leading, shape = grid.shape[:3], grid.shape[3:]
    whole = [Plane(file, _Pasted(tuple(pieces), shape, dtype)) for pieces in planes]
    stored = max(piece.box[2:] for pieces in planes for piece in pieces)
    part = (*part_of((shape[0], shape[1]), stored), *shape[2:])
    image = Image.on(grid, stack_planes(whole, leading, shape, dtype, part))
    layouts = [frozenset(piece.box for piece in pieces) for pieces in planes]
    if all(_fills(boxes, shape[:2]) for boxes in set(layouts)):
        return image
    leading = leading if len(set(layouts)) > 1 else (1, 1, 1)
    covered = mask_from(partial(_covered, layouts, leading), (*leading, *shape[:2]))
    return image.changed(padding=Padding(0, covered=covered))


@dataclass(frozen=True)
class _Pasted:
    pieces: tuple[Piece, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        rows, columns = (range(self.shape[axis])[window[axis]] for axis in (0, 1))
        if not rows or not columns:
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)[window]
        spans = [slice(min(chosen), max(chosen) + 1) for chosen in (rows, columns)]
        sides = [span.stop - span.start for span in spans]
        pixels = np.zeros((*sides, *self.shape[2:]), self.dtype)
        for piece in self.pieces:
            if shared := _overlap(piece.box, spans):
                pixels[shared[0]] = piece.decode(path, shared[1])
        return pixels[:: rows.step, :: columns.step, *window[2:]]


def _overlap(box: Box, window: Sequence[slice]) -> tuple[Window, Window] | None:
    """What `box` and `window` share, as a part of the window and as a part of the box."""
    in_window, in_box = [], []
    for corner, length, span in zip(box[:2], box[2:], window, strict=True):
        start, stop = max(corner, span.start), min(corner + length, span.stop)
        if start >= stop:
            return None
        in_window.append(slice(start - span.start, stop - span.start))
        in_box.append(slice(start - corner, stop - corner))
    return tuple(in_window), tuple(in_box)


def _fills(boxes: frozenset[Box], shape: Sequence[int]) -> bool:
    """Tested on the cells between the boxes' edges, which are far fewer than the pixels."""
    corners = np.array([*boxes]).reshape(-1, 2, 2).cumsum(axis=1)
    edges = [np.unique([0, shape[axis], *corners[..., axis].ravel()]) for axis in (0, 1)]
    cells = np.zeros([len(each) - 1 for each in edges], bool)
    for box in corners:
        cells[*(slice(*np.searchsorted(edges[axis], box[:, axis])) for axis in (0, 1))] = True
    return bool(cells.all())


def _covered(layouts: Sequence[frozenset[Box]], leading: tuple[int, ...], window: Window) -> Mask:
    mask = np.zeros([span.stop - span.start for span in window], bool)
    for place in np.ndindex(mask.shape[:3]):
        at = tuple(span.start + index for span, index in zip(window, place, strict=False))
        for box in layouts[int(np.ravel_multi_index(at, leading))]:
            if shared := _overlap(box, window[3:]):
                mask[*place, *shared[0]] = True
    return mask
