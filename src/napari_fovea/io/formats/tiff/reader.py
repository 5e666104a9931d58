"""Reading TIFF: its series, their pages and their pyramid."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.axes import COLOUR_SAMPLES, UNNAMED, guess_axes
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.io import embedded_metadata
from napari_fovea.io.formats.tiff import ome as ome_tiff
from napari_fovea.io.formats.tiff import tags as tiff_tags
from napari_fovea.io.guards import damaged, require_within_limits
from napari_fovea.io.lazy import (
    LARGEST_WHOLE_PLANE,
    File,
    Plane,
    Raw,
    Window,
    part_of,
    stack_planes,
)
from napari_fovea.io.series import choose, size_text
from napari_fovea.io.steps import upright_grid

COMPANIONS = ("thumbnail", "label", "macro", "overview")


def load(path: Path, series: int | None) -> Image:
    with TiffFile(path) as tiff:
        found = _all_series(path, tiff)
        choices = [f"{each.axes} of {size_text(each.shape)}" for each in found]
        chosen = found[choose(path, choices, series)]
        letters = _stated_axes(chosen)
        # Arrays saved from Python can have any number of nameless axes of length one.
        kept = tuple(
            0 if length == 1 and letter not in "TCZYX" else slice(None)
            for letter, length in zip(letters, chosen.shape, strict=True)
        )
        data, *levels = (_pixels(path, level)[kept] for level in chosen.levels)
        letters = "".join(letter for letter, part in zip(letters, kept, strict=True) if part != 0)
        axes, guessed = guess_axes(letters, data.shape)
        if chosen.kind == "ome":
            stated = ome_tiff.stated(tiff.ome_metadata, tiff.series.index(chosen))
        else:
            stated = tiff_tags.stated(tiff, chosen.keyframe)
        if "Z" in axes and stated.any_stack_is_depth:
            guessed += "Z"
        if (palette := _palette(tiff, chosen.keyframe)) is not None:
            data, *levels = (_coloured(level, palette) for level in (data, *levels))
            axes += "S"
        inverted = chosen.keyframe.photometric == PHOTOMETRIC.MINISWHITE
    grid = upright_grid(data.shape, axes, stated.steps)
    names = stated.channel_names if len(stated.channel_names) == grid.size("C") else ()
    details = Metadata(names, inverted=inverted, guessed_axes=guessed)
    image = Image.on(grid, data).changed(details=details, levels=levels)
    return embedded_metadata.restored(image, stated.note)


def spans_files(path: Path) -> bool:
    """Whether `path` is one file of an OME-TIFF set, which each of its files opens whole."""
    with TiffFile(path) as tiff:
        return bool(tiff.is_ome and any(each.is_multifile for each in tiff.series))


def _all_series(path: Path, tiff: TiffFile) -> list[TiffPageSeries]:
    found: list[TiffPageSeries] = tiff.series
    _require_unbroken(path, tiff)
    if tiff.is_ome and found[0].kind == "ome":
        return found
    found = [
        each
        for each in found
        if not each.keyframe.is_reduced and each.name.lower() not in COMPANIONS
    ] or found[:1]
    kinds = {(each.shape, each.dtype, len(each.pages), len(each.levels)) for each in found}
    first = found[0].keyframe
    if len(found) > 1 and kinds == {(first.shape, first.dtype, 1, 1)}:
        # Frames that were appended one by one.
        pages = [each.keyframe for each in found]
        return [TiffPageSeries(pages, (len(pages), *first.shape), first.dtype, "I" + first.axes)]
    return found


def _require_unbroken(path: Path, tiff: TiffFile) -> None:
    """tifffile gives the pages and tags before a break, and only logs the break."""
    if tiff.series[0].kind not in ("generic", "shaped", "uniform"):
        return

    def number_at(offset: int, size: int) -> int:
        tiff.filehandle.seek(offset)
        content = tiff.filehandle.read(size)
        if len(content) < size:
            raise damaged(path)
        return int.from_bytes(content, "little" if tiff.byteorder == "<" else "big")

    first = tiff.pages.first
    has_lost_pages = number_at(tiff.pages.next_page_offset, tiff.tiff.offsetsize) != 0
    has_lost_planes = (tiff.imagej_metadata or {}).get("images", 1) > len(tiff.pages)
    # OME-TIFF keeps its description, and with it the axes, at the very end.
    has_lost_tags = number_at(first.offset, tiff.tiff.tagnosize) > len(first.tags)
    if has_lost_pages or has_lost_planes or (has_lost_tags and not first.description):
        raise damaged(path)


def _stated_axes(series: TiffPageSeries) -> str:
    letters: str = series.axes
    if "S" not in letters:
        return letters
    is_colour = series.keyframe.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if is_colour and series.shape[letters.index("S")] in COLOUR_SAMPLES:
        return letters
    return letters.replace("S", UNNAMED if "C" in letters else "C")


def _pixels(path: Path, series: TiffPageSeries) -> Any:
    page = series.keyframe
    stored = (
        (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    )
    size = (page.imagelength, page.imagewidth)
    parts = dict(zip("YX", part_of(size, (1, 1) if page.is_final else stored), strict=True))
    part = [parts.get(axis, length) for axis, length in zip(page.axes, page.shape, strict=True)]
    require_within_limits(path, series.shape, part)
    leading = series.shape[: -page.ndim]
    if series.shape[-page.ndim :] != page.shape:
        leading = (prod(series.shape) // page.size,)
    planes = _planes(path, series, prod(leading))
    return stack_planes(planes, leading, page.shape, page.dtype, part).reshape(series.shape)


def _planes(path: Path, series: TiffPageSeries, count: int) -> list[Plane]:
    first, files = series.keyframe, {path: File.at(path)}
    dtype = first.dtype.newbyteorder(first.parent.byteorder)
    if not series.is_multifile and (start := series.dataoffset) is not None:
        # One run of bytes. ImageJ gives such a stack over 4 GB no page but the first.
        file = File.at(Path(first.parent.filehandle.path))
        starts = range(start, start + count * first.nbytes, first.nbytes)
        if starts.stop > file.size:
            raise damaged(file.path)
        return [Plane(file, Raw(offset, first.shape, dtype)) for offset in starts]
    planes = []
    for page in series.pages:
        checkpoint()
        if page is None:
            raise InputError(
                f"'{path.name}' lacks some of its planes: copy it again, with all its files."
            )
        holder = Path(page.parent.filehandle.path)
        file = files.get(holder) or files.setdefault(holder, File.at(holder))
        if not _is_within(page, file.size):
            raise damaged(holder)
        planes.append(Plane(file, _Page(page.offset)))
    if len(planes) != count:
        raise damaged(path)
    return planes


def _is_within(page: TiffPage, size: int) -> bool:
    pieces = prod(page.keyframe.chunked)
    ends = np.add(page.dataoffsets[:pieces], page.databytecounts[:pieces], dtype=np.int64)
    return len(ends) == pieces and int(ends.max()) <= size


@dataclass(frozen=True)
class _Page:
    """Decodes the page at a byte `offset`: finding it by number would walk all before it."""

    offset: int

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        pixels: NDArray[Any]
        with TiffFile(path) as tiff:
            tiff.filehandle.seek(self.offset)
            page = TiffPage(tiff, 0)
            if page.is_final:
                dtype = page.dtype.newbyteorder(tiff.byteorder)
                return Raw(page.dataoffsets[0], page.shape, dtype)(path, window)
            if page.imagelength * page.imagewidth <= LARGEST_WHOLE_PLANE:
                pixels = page.asarray(maxworkers=1)[window]
            else:
                import zarr  # Slow to import, and whole planes do not need it.

                pixels = zarr.open_array(page.aszarr(), mode="r")[window]
        return pixels


def _palette(tiff: TiffFile, page: TiffPage) -> NDArray[np.uint8] | None:
    """The colours of an indexed picture. A microscope's look-up table only tints measurements."""
    if page.photometric != PHOTOMETRIC.PALETTE or tiff.is_imagej or tiff.is_ome:
        return None
    table = page.colormap.T.astype(np.int64)
    changes = np.diff(table, axis=0)
    if (changes >= 0).all() or (changes <= 0).all():
        return None
    return np.asarray(table >> 8 if table.max() > 255 else table, np.uint8)


def _coloured(indices: Any, palette: NDArray[np.uint8]) -> Any:
    return indices.map_blocks(
        palette.__getitem__,
        chunks=(*indices.chunks, (3,)),
        new_axis=indices.ndim,
        meta=np.empty((0,) * (indices.ndim + 1), np.uint8),
    )
