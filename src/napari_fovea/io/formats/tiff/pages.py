"""The pixels of a TIFF's series, a page at a time."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffFile, TiffPage, TiffPageSeries

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Window
from napari_fovea.io.guards import damaged, require_within_limits
from napari_fovea.io.lazy import LARGEST_WHOLE_PLANE, File, Plane, Raw, part_of, stack_planes


def pixels_of(path: Path, series: TiffPageSeries, key: tuple[int | slice, ...]) -> Any:
    """The part of `series` at `key`, which takes pages whole."""
    page = series.keyframe
    stored = (
        (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    )
    size = (page.imagelength, page.imagewidth)
    parts = dict(zip("YX", part_of(size, (1, 1) if page.is_final else stored), strict=True))
    part = [parts.get(axis, length) for axis, length in zip(page.axes, page.shape, strict=True)]
    require_within_limits(path, series.shape, part)
    numbers = np.arange(prod(series.shape) // page.size)
    if is_regular := series.shape[-page.ndim :] == page.shape:
        numbers = numbers.reshape(series.shape[: -page.ndim])[key[: -page.ndim]]
    planes = _planes(path, series, np.ravel(numbers).tolist())
    data = stack_planes(planes, numbers.shape, page.shape, page.dtype, part)
    return data[..., *key[-page.ndim :]] if is_regular else data.reshape(series.shape)[key]


def _planes(path: Path, series: TiffPageSeries, numbers: list[int]) -> list[Plane]:
    first, files = series.keyframe, {path: File.at(path)}
    count = prod(series.shape) // first.size
    if not series.is_multifile and (start := series.dataoffset) is not None:
        # One run of bytes. ImageJ gives such a stack over 4 GB no page but the first.
        file = File.at(Path(first.parent.filehandle.path))
        if start + count * first.nbytes > file.size:
            raise damaged(file.path)
        dtype = first.dtype.newbyteorder(first.parent.byteorder)
        return [Plane(file, Raw(start + at * first.nbytes, first.shape, dtype)) for at in numbers]
    if len(series) != count:
        raise damaged(path)
    planes = []
    for number in numbers:
        checkpoint()
        if (page := series[number]) is None:
            raise InputError(
                f"'{path.name}' lacks some of its planes: copy it again, with all its files."
            )
        holder = Path(page.parent.filehandle.path)
        file = files.get(holder) or files.setdefault(holder, File.at(holder))
        if not _is_within(page, file.size):
            raise damaged(holder)
        strips = (page.dataoffsets, page.databytecounts) if series.kind == "lsm" else None
        planes.append(Plane(file, _Page(page.offset, strips)))
    return planes


def _is_within(page: TiffPage, size: int) -> bool:
    pieces = prod(page.keyframe.chunked)
    ends = np.add(page.dataoffsets[:pieces], page.databytecounts[:pieces], dtype=np.int64)
    return len(ends) == pieces and int(ends.max()) <= size


@dataclass(frozen=True)
class _Page:
    """Decodes the page at a byte `offset`: finding it by number would walk all before it.

    An LSM's tags are faulty, so its pages are read as the first one, with their own `strips`.
    """

    offset: int
    strips: tuple[tuple[int, ...], tuple[int, ...]] | None

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        pixels: NDArray[Any]
        with TiffFile(path, is_lsm=False) as tiff:
            if self.strips:
                page = tiff.pages.first
                page.dataoffsets, page.databytecounts = self.strips
            else:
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
