"""Reading TIFF: its series, their pages and their pyramid."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from napari_fovea.core.image import Image
from napari_fovea.core.image.axes import COLOUR_SAMPLES, UNNAMED, guess_axes
from napari_fovea.io.formats.tiff import lsm, ome, tags
from napari_fovea.io.formats.tiff.pages import pixels_of
from napari_fovea.io.guards import damaged
from napari_fovea.io.headers import embedded_metadata
from napari_fovea.io.headers.channels import of_channels
from napari_fovea.io.headers.exif import upright
from napari_fovea.io.headers.steps import upright_grid
from napari_fovea.io.lazy import loading_up_to
from napari_fovea.io.series import Series, size_text

# The axes of Zeiss's and Micro-Manager's files along which each index is an image of its own.
SEPARATE = {"lsm": {"P": "position", "M": "tile"}, "mmstack": {"R": "position"}}
COMPANIONS = ("thumbnail", "label", "macro", "overview")


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    with TiffFile(path) as tiff:
        found: list[Series] = []
        all_series = _all_series(path, tiff)
        is_described = tiff.is_ome and all_series[0].kind in ("ome", "mmstack")
        xml = ElementTree.fromstring(tiff.ome_metadata if is_described else "<OME/>")
        elements = xml.findall("{*}Image")
        for series in all_series:
            words, sizes = (
                SEPARATE.get(series.kind, {}),
                dict(zip(series.axes, series.shape, strict=True)),
            )
            separate = [axis for axis in series.axes if axis in words]
            own = [at for at in zip(series.axes, series.shape, strict=True) if at[0] not in words]
            axes, shape = zip(*own, strict=True)
            for indices in product(*(range(sizes[axis]) for axis in separate)):
                place = dict(zip(separate, indices, strict=True))
                element = elements[len(found)] if len(found) < len(elements) else None
                name = " ".join(f"{words[axis]} {index + 1}" for axis, index in place.items())
                name = name or ("" if element is None else element.get("Name", ""))
                load = partial(_load, path, tiff, series, place, element)
                found.append(Series(load, f"{''.join(axes)} of {size_text(shape)}", name))
        yield found


def _load(
    path: Path,
    tiff: TiffFile,
    series: TiffPageSeries,
    place: dict[str, int],
    element: ElementTree.Element | None,
) -> Image:
    letters = _stated_axes(series)
    # Arrays saved from Python can have any number of nameless axes of length one.
    key = tuple(
        place.get(letter, 0 if length == 1 and letter not in "TCZYX" else slice(None))
        for letter, length in zip(letters, series.shape, strict=True)
    )
    data = pixels_of(path, series, key)
    with loading_up_to(0):
        levels = [pixels_of(path, level, key) for level in series.levels[1:]]
    kept = [letter for letter, part in zip(letters, key, strict=True) if isinstance(part, slice)]
    axes, guessed = guess_axes(kept, data.shape)
    if element is not None:
        stated = ome.stated(path, element)
    elif series.kind == "lsm":
        stated = lsm.stated(path, tiff.lsm_metadata, place)
    else:
        stated = tags.stated(tiff, series.keyframe)
    if "Z" in axes and stated.any_stack_is_depth:
        guessed += "Z"
    if (palette := _palette(tiff, series.keyframe)) is not None:
        data, *levels = (_coloured(level, palette) for level in (data, *levels))
        axes += "S"
    grid = upright_grid(data.shape, axes, stated.steps)
    colours = () if grid.is_colour else stated.channel_colours
    details = replace(
        of_channels(grid.size("C"), stated.channel_names, colours),
        window=() if grid.is_colour else stated.window,
        inverted=series.keyframe.photometric == PHOTOMETRIC.MINISWHITE,
        guessed_axes=guessed,
    )
    image = Image.on(grid, data).changed(details=details, levels=levels)
    return embedded_metadata.restored(upright(image, stated.orientation), stated.note)


def spans_files(path: Path) -> bool:
    """Whether `path` is one file of an OME-TIFF set, which each of its files opens whole."""
    with TiffFile(path) as tiff:
        return bool(tiff.is_ome and any(each.is_multifile for each in tiff.series))


def data_files(path: Path) -> list[Path]:
    """Those of an OME-TIFF or Micro-Manager set."""
    with TiffFile(path) as tiff:
        sets = tiff.series if tiff.is_ome or tiff.is_micromanager else []
        pages = (page for each in sets if each.is_multifile for page in each if page is not None)
        return [Path(file) for file in {page.parent.filehandle.path for page in pages}]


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


def _palette(tiff: TiffFile, page: TiffPage) -> NDArray[np.uint8] | None:
    """The colours of an indexed picture. A microscope's look-up table only tints measurements."""
    if page.photometric != PHOTOMETRIC.PALETTE or tiff.is_imagej or tiff.is_ome or tiff.is_lsm:
        return None
    table = page.colormap.T.astype(np.int64)
    changes = np.diff(table, axis=0)
    if (changes >= 0).all() or (changes <= 0).all():
        return None
    return np.asarray(table >> 8 if table.max() > 255 else table, np.uint8)


def _coloured(indices: Any, palette: NDArray[np.uint8]) -> Any:
    if isinstance(indices, np.ndarray):
        return palette[indices]
    return indices.map_blocks(
        palette.__getitem__,
        chunks=(*indices.chunks, (3,)),
        new_axis=indices.ndim,
        meta=np.empty((0,) * (indices.ndim + 1), np.uint8),
    )
