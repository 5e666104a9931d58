"""NRRD, with its header attached or apart. Its free text can name patients, and is left."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Window
from napari_fovea.core.image.axes import COLOUR_SAMPLES, UNNAMED, guess_axes
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.units import PIXEL
from napari_fovea.io.headers.steps import AxisStep, placed_grid, upright_grid
from napari_fovea.io.lazy import File, Plane, raw_array, stack_planes
from napari_fovea.io.series import Series
from napari_fovea.io.slabs import in_storage_order

Fields = Mapping[str, Any]

# What turns each anatomical space into left, posterior, superior.
SIGNS = {
    **dict.fromkeys(("ras", "right-anterior-superior"), (-1, -1, 1)),
    **dict.fromkeys(("las", "left-anterior-superior"), (1, -1, 1)),
}
SPATIAL = ("domain", "space", "???", "none")


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    yield [Series(partial(_load, path))]


def data_files(path: Path) -> list[Path]:
    named = _data_file(nrrd.read_header(str(path)))
    return [path.parent / named] if named else []


def _data_file(header: Fields) -> str:
    return str(header.get("data file", header.get("datafile", "")))


def _load(path: Path) -> Image:
    with path.open("rb") as file:
        header = nrrd.read_header(file)
        start = file.tell()
    shape = tuple(map(int, header["sizes"][::-1]))
    if len(shape) < 2:
        raise InputError(f"'{path.name}' has fewer than two axes: choose an image.")
    axes, guessed = guess_axes(_letters(header)[::-1], shape, "T")
    dtype = nrrd.reader._determine_datatype(header)
    named = _data_file(header)
    holder = File.at(path.parent / named if named else path)
    skip = header.get("byte skip", header.get("byteskip", 0))
    if header["encoding"] == "raw" and not header.get("line skip", header.get("lineskip")):
        last = holder.size - prod(shape) * dtype.itemsize
        start = max(0, last) if skip < 0 else skip + (0 if named else start)
        data = raw_array(holder, start, shape, dtype, axes.index("Y"))
    else:
        data = stack_planes([Plane(File.at(path), _decode)], (), shape, dtype)
    # As 3D Slicer marks a segmentation.
    details = Metadata(is_labels="Segment0_ID" in header, guessed_axes=guessed)
    image = Image.on(_grid(header, shape, axes), data).changed(details=details)
    return in_storage_order(image, "TCZYXS")


def _decode(path: Path, window: Window) -> NDArray[Any]:
    return np.asarray(nrrd.read(str(path), index_order="C")[0][window])


def _directions(header: Fields) -> list[NDArray[np.float64] | None]:
    """For each axis, fastest first. None for one that does not run through space."""
    given = header.get("space directions", [None] * header["dimension"])
    return [None if each is None or np.isnan(each).any() else np.asarray(each) for each in given]


def _letters(header: Fields) -> str:
    """Fastest first."""
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * header["dimension"])]
    letters, space = "", iter("XYZT")
    for place, (kind, direction) in enumerate(zip(kinds, _directions(header), strict=True)):
        is_spatial = direction is not None if "space directions" in header else kind in SPATIAL
        if kind == "time":
            letters += "T"
        elif is_spatial:
            letters += next(space, UNNAMED)
        elif "color" in kind and header["sizes"][place] in COLOUR_SAMPLES:
            letters += "S"
        else:
            letters += UNNAMED if kind == "list" and place else "C"
    return letters


def _grid(header: Fields, shape: tuple[int, ...], axes: str) -> Grid:
    letters, count = axes[::-1], len(axes)
    sizes = dict(zip(letters, header.get("spacings", np.full(count, np.nan)), strict=True))
    # Most programs leave the unit out, and mean millimetres.
    usual = PIXEL if all(sizes[axis] == 1 for axis in "YX") else "mm"
    units = dict(zip(letters, header.get("units", [""] * count), strict=True))
    origins = np.nan_to_num(header.get("axis mins", np.zeros(count)))
    steps = {
        axis: AxisStep(sizes[axis], units[axis] or usual, origin)
        for axis, origin in zip(letters, origins, strict=True)
    }
    directions = dict(zip(letters, _directions(header), strict=True))
    space_units = [*header.get("space units", ()), "", "", "", ""]
    if (timing := directions.get("T")) is not None:
        steps["T"] = AxisStep(float(np.linalg.norm(timing)), space_units[3])
    grid = upright_grid(shape, axes, steps)
    vectors = np.array([each[:3] for axis in "XYZ" if (each := directions.get(axis)) is not None])
    if len(vectors) < 2:
        return grid
    space = header.get("space", "").lower().removesuffix("-time").removesuffix("t")
    signs = np.array(SIGNS.get(space, (1, 1, 1))[: vectors.shape[1]])
    origin = np.nan_to_num(header.get("space origin", np.zeros(3))[: len(signs)])
    is_unsized = not space and np.allclose(np.linalg.norm(vectors, axis=1), 1)
    unit = space_units[0] or (PIXEL if is_unsized else "mm")
    return placed_grid(grid, vectors * signs, origin * signs, unit)
