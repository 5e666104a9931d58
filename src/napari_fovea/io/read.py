"""`read`: any path to an `Image`."""

import os
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.atomic import is_zarr
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.io import formats, slices
from napari_fovea.io.formats import PathLike
from napari_fovea.io.guards import decoding
from napari_fovea.io.series import SeveralSeriesError
from napari_fovea.io.slabs import slabs

LARGEST_LOADED = 1 << 26


def read(
    path: PathLike | Sequence[PathLike],
    *,
    axes: str | None = None,
    spacing: float | Sequence[float] | None = None,
    unit: str | None = None,
    series: int | None = None,
) -> Image:
    """Open TIFF, PNG, JPEG, PPM, DICOM, NIfTI or OME-Zarr, with its axes and pixel size.

    Parameters
    ----------
    path
        A file, a zarr folder, a folder of numbered slices or of DICOM files, or a list of slices.
    axes
        A letter an axis, from T, C, Z, Y, X and S, in place of what the file says.
    spacing
        The pixel size, in place of the file's: one for all of Z, Y and X, two for Y and X, or
        one for each.
    unit
        The unit of the pixel size, such as "um", in place of the file's.
    series
        Which image to open, counting from 1, where the path holds several.

    Returns
    -------
    Image
        Its `data` is a NumPy array up to 64 MiB, and above that a dask array that reads the file
        as it is used. `details.guessed_axes` holds the axes that the file did not name.
    """
    given = [path] if isinstance(path, str | os.PathLike) else path
    paths = [formats.absolute(each) for each in given]
    if not paths:
        raise InputError("The list of files is empty: give at least one.")
    named = paths[0] if len(paths) == 1 else paths[0].parent
    with decoding(named), stage(0, 0.3):
        image = _open(paths, series).changed(name=formats.split_name(named)[0])
    try:
        image = Calibration.parse(axes, spacing, unit).apply(image)
    except InputError as error:
        raise InputError(f"'{named.name}': {error}") from None
    with decoding(named), stage(0.3, 1):
        return _loaded_if_small(image)


def list_series(path: PathLike) -> list[str]:
    """A short name for each image in a file or folder."""
    try:
        _open([formats.absolute(path)], None)
    except SeveralSeriesError as error:
        return [f"series {number + 1}" for number in range(len(error.choices))]
    return [""]


def read_tiles(path: PathLike, *, series: int | None = None) -> list[Image]:
    """The tiles of a mosaic."""
    if series is not None:
        return [read(path, series=series)]
    return [read(path, series=number + 1) for number in range(len(list_series(path)))]


def _open(paths: list[Path], series: int | None) -> Image:
    """Reads headers alone: the image holds a dask array."""
    path, is_list = paths[0], len(paths) > 1
    if not is_list and (not path.is_dir() or is_zarr(path)):
        return formats.load(path, series)
    folder, files = (path.parent, paths) if is_list else (path, formats.files_in(path))
    if not files:
        raise InputError(f"'{folder.name}' holds no images: choose the folder that they are in.")
    if dicom := [file for file in files if formats.file_format(file) == "dicom"]:
        from napari_fovea.io.formats.dicom.reader import load_files  # Slow to import.

        return load_files(folder, dicom, series)
    return (
        slices.load_files(folder, files) if is_list else slices.load_folder(folder, files, series)
    )


def _loaded_if_small(image: Image) -> Image:
    """An image of one chunk is loaded too: each use of a part would decode all of it."""
    lazy: Any = image.data
    size = prod(image.shape) * image.dtype.itemsize
    if size > LARGEST_LOADED and lazy.npartitions > 1:
        return image
    pixels: NDArray[Any]
    try:
        require_memory(3 * size)
    except InputError as error:
        raise InputError(f"'{image.name}' must be loaded whole. {error}") from None
    if lazy.npartitions == 1:
        pixels = lazy.compute(scheduler="synchronous")
    else:
        pixels = np.empty(image.shape, image.dtype)
        for key, slab in slabs(image, image.dtype):
            pixels[key] = slab
    return image.changed(data=pixels, levels=image.levels, padding=image.padding)
