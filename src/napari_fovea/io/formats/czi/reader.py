"""A CZI's scenes as images, each laid together from its subblocks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import czifile
import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.io.cautions import caution
from napari_fovea.io.formats.czi.header import CziHeader
from napari_fovea.io.formats.czi.subblocks import Subblock, SubblockPlane
from napari_fovea.io.guards import require_bytes, require_within_limits
from napari_fovea.io.headers.steps import AxisStep, upright_grid
from napari_fovea.io.lazy import LARGEST_WHOLE_PLANE, File, loading_up_to
from napari_fovea.io.mosaic import Piece, pasted
from napari_fovea.io.series import Series, sizes_text
from napari_fovea.io.slabs import in_storage_order

# Each value of these dimensions is an image of its own.
SEPARATE = {
    "S": "scene",
    "B": "block",
    "V": "view",
    "I": "illumination",
    "R": "rotation",
    "H": "phase",
}


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    with czifile.CziFile(str(path)) as czi:
        require_bytes(path, max(czi.header.directory_position, czi.header.metadata_position) + 32)
        entries = czi.subblock_directory
        if czi.header.file_part or any(entry.file_part for entry in entries):
            raise InputError(f"'{path.name}' is one of several parts: save it in ZEN as one file.")
        blocks = list(map(Subblock.of, entries))
        stamps = (at.data() for at in czi.attachments() if at.attachment_entry.name == "TimeStamps")
        xml = ElementTree.fromstring(czi.metadata() or "<ImageDocument/>")
        header = CziHeader(path, xml, list(next(stamps, ())))
    if blocks:
        max(blocks, key=lambda block: block.position).pixel_bytes(path)
    groups = _grouped(blocks, _series_key)
    varied = [len({key[place] for key in groups}) > 1 for place in range(len(SEPARATE))]
    is_placed = any(block.start["Y"] or block.start["X"] for block in blocks)
    found = []
    for key, members in groups.items():
        words = [
            (name == "S" and header.scene_name(index)) or f"{word} {index + 1}"
            for (name, word), index, varies in zip(SEPARATE.items(), key, varied, strict=False)
            if varies
        ]
        found.append(_Scene(File.at(path), header, members, is_placed).series(" ".join(words)))
    yield found


def _series_key(block: Subblock) -> tuple[Any, ...]:
    """Channels in colour or in super-resolution cannot share an array with the others."""
    return (*(block.start.get(name, 0) for name in SEPARATE), block.samples, min(block.scale, 1))


def _grouped(
    blocks: Iterable[Subblock], key: Callable[[Subblock], Any]
) -> dict[Any, list[Subblock]]:
    groups = defaultdict(list)
    for block in blocks:
        groups[key(block)].append(block)
    return dict(sorted(groups.items()))


def _span(block: Subblock, axis: str) -> range:
    start = block.start.get(axis, 0)
    return range(start, start + block.size.get(axis, 1))


def _extent(blocks: list[Subblock], axis: str) -> range:
    spans = [_span(block, axis) for block in blocks]
    return range(min(span.start for span in spans), max(span.stop for span in spans))


@dataclass(frozen=True)
class _Scene:
    """`is_placed` says whether the subblocks' own coordinates are places on the stage."""

    file: File
    header: CziHeader
    blocks: list[Subblock]
    is_placed: bool

    def series(self, name: str) -> Series:
        finest, *coarser = _grouped(self.blocks, lambda block: block.scale).values()
        tiles = list(_grouped(finest, lambda block: block.start["M"]).values())
        sizes = {axis: len(_extent(finest, axis)) for axis in "TCZYX"}
        return Series(
            lambda: self._image(finest, coarser),
            sizes_text(sizes) + (f" in {len(tiles)} tiles" if tiles[1:] else ""),
            name,
            (lambda: [self._image(tile, []) for tile in tiles]) if tiles[1:] else None,
        )

    def _image(self, blocks: list[Subblock], coarser: list[list[Subblock]]) -> Image:
        extents = {axis: _extent(blocks, axis) for axis in "TZYX"}
        channels = sorted({index for block in blocks for index in _span(block, "C")})
        image = self._level(blocks, extents, channels)
        levels = []
        if prod(image.grid.sizes("YX")) > LARGEST_WHOLE_PLANE:
            with loading_up_to(0):
                levels = [self._level(level, extents, channels).data for level in coarser]
        stored = sum(
            prod(len(_span(each, axis)) for axis in "TCZ") for each in _one_a_place(blocks)
        )
        if missing := max(0, prod(image.grid.sizes("TCZ")) - stored):
            caution(f"'{self.file.path.name}' lacks {missing} of its planes: they hold no data.")
        details = self.header.channels(channels)
        if image.grid.is_colour:
            details = replace(details, channel_colours=())
        return in_storage_order(image.changed(details=details, levels=levels), "TCZYXS")

    def _level(
        self, blocks: list[Subblock], extents: dict[str, range], channels: list[int]
    ) -> Image:
        scale = blocks[0].scale
        boxes = [
            (
                round((block.start["Y"] - extents["Y"].start) / scale),
                round((block.start["X"] - extents["X"].start) / scale),
                block.stored["Y"],
                block.stored["X"],
            )
            for block in blocks
        ]
        if scale > 1:
            sides = [max(1, round(len(extents[axis]) / scale)) for axis in "YX"]
        else:
            sides = [max(box[axis] + box[axis + 2] for box in boxes) for axis in (0, 1)]
        shape = (len(extents["T"]), len(channels), len(extents["Z"]), *sides)
        require_within_limits(self.file.path, shape, boxes[0][2:])
        pieces = defaultdict(list)
        for block, box in sorted(
            zip(blocks, boxes, strict=True), key=lambda two: two[0].start["M"]
        ):
            spans = [_span(block, axis) for axis in "TCZ"]
            for place in product(*spans):
                index = {
                    axis: span.index(at) for axis, span, at in zip("TCZ", spans, place, strict=True)
                }
                pieces[place].append(Piece(box, SubblockPlane(block, index)))
        planes = [pieces[place] for place in product(extents["T"], channels, extents["Z"])]
        grid = self._grid(shape, extents, scale).with_samples(min(blocks[0].samples, 3))
        return pasted(self.file, planes, grid, np.result_type(*{block.dtype for block in blocks}))

    def _grid(self, shape: tuple[int, ...], extents: dict[str, range], scale: float) -> Grid:
        header = self.header
        steps = {"T": header.time_step(extents["T"]), "Z": header.depth_step(extents["Z"])}
        centre = {} if self.is_placed else header.scene_centre(self.blocks[0].start.get("S", 0))
        for axis in "YX":
            size, extent = header.pixel_size(axis), extents[axis]
            if not size:
                steps[axis] = AxisStep(origin=extent.start / scale)
            elif axis in centre:
                steps[axis] = AxisStep(size * scale, "µm", centre[axis] - size * len(extent) / 2)
            else:
                steps[axis] = AxisStep(size * scale, "µm", size * extent.start)
        return upright_grid(shape, "TCZYX", steps)


def _one_a_place(blocks: list[Subblock]) -> Iterable[Subblock]:
    return {tuple(block.start.get(axis, 0) for axis in "TCZ"): block for block in blocks}.values()
