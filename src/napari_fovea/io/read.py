"""`read`: any path to an `Image`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from napari_fovea.core.atomic import is_zarr
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.io import folders, formats
from napari_fovea.io.formats import PathLike
from napari_fovea.io.guards import decoding
from napari_fovea.io.lazy import loading_up_to
from napari_fovea.io.series import Series, choose, short_names

LARGEST_LOADED = 1 << 26


def read(
    path: PathLike | Sequence[PathLike],
    *,
    axes: str | None = None,
    spacing: float | Sequence[float] | None = None,
    unit: str | None = None,
    series: int | None = None,
    suv: bool = False,
) -> Image:
    """Open an image from a microscope, scanner or camera, with its axes and pixel size.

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
    suv
        Give a PET scan from DICOM in standardised uptake values, by body weight. Other images
        stay as they are.

    Returns
    -------
    Image
        Its `data` is a NumPy array up to 64 MiB, and above that a dask array that reads the file
        as it is used. `details.guessed_axes` holds the axes that the file did not name.
    """
    with _opened(path) as (source, found), loading_up_to(LARGEST_LOADED), stage(0.3, 1):
        place = choose(source, found, series)
        image = ((suv and found[place].in_suv) or found[place].load)()
    if suv and image.modality == "PT" and image.details.intensity_unit != "SUV":
        raise InputError(f"'{source.name}' lacks the dose and weight: SUV needs its DICOM files.")
    image = image.changed(name=_name(source, short_names(found)[place]))
    try:
        return Calibration.parse(axes, spacing, unit).apply(image)
    except InputError as error:
        raise InputError(f"'{source.name}': {error}") from None


def list_series(path: PathLike | Sequence[PathLike]) -> list[str]:
    """Name the images in a file or folder, such as its scenes or positions. Reads no pixels.

    Parameters
    ----------
    path
        As for `read`.

    Returns
    -------
    list of str
        A name for series 1, 2 and so on, which can be part of a file name. A lone image has "".
    """
    with _opened(path) as (source, found):
        choose(source, found, 1)
        return short_names(found)


def read_tiles(path: PathLike, *, series: int | None = None) -> list[Image]:
    """Open the tiles of a mosaic, or the positions of a file, one by one.

    Parameters
    ----------
    path
        As for `read`.
    series
        Which mosaic to open, counting from 1, where the file holds several.

    Returns
    -------
    list of Image
        Each has its stage position in its `affine`, where the file gives one.
    """
    with _opened(path) as (source, found), stage(0.3, 1):
        names = short_names(found)
        if series is None and not any(each.tiles for each in found):
            with loading_up_to(LARGEST_LOADED // max(1, len(found))):
                tiles = staged_map(lambda each: each.load(), found)
        else:
            place = choose(source, found, series)
            chosen, name = found[place], names[place]
            tiles = chosen.tiles() if chosen.tiles else [chosen.load()]
            names = [f"{name} tile {number + 1}".strip() for number in range(len(tiles))]
    return [tile.changed(name=_name(source, name)) for tile, name in zip(tiles, names, strict=True)]


@contextmanager
def _opened(path: PathLike | Sequence[PathLike]) -> Iterator[tuple[Path, list[Series]]]:
    """The file or folder that messages name, and its series."""
    given = [path] if isinstance(path, str | os.PathLike) else path
    paths = [formats.absolute(each) for each in given]
    if not paths:
        raise InputError("The list of files is empty: give at least one.")
    source = paths[0] if len(paths) == 1 else paths[0].parent
    with decoding(source):
        if len(paths) == 1 and (not source.is_dir() or is_zarr(source)):
            with formats.opened(source) as found:
                yield source, found
            return
        with stage(0, 0.3):
            found = folders.of_files(source, paths) if paths[1:] else folders.of_folder(source)
        yield source, found


def _name(source: Path, series: str) -> str:
    return " ".join(filter(None, (formats.split_name(source)[0], series)))
