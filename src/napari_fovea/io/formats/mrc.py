"""MRC and CCP4 maps, tomograms and stacks from electron microscopes."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np
from mrcfile.utils import data_dtype_from_header

from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.units import PIXEL, conversion
from napari_fovea.io.headers.steps import placed_grid, upright_grid
from napari_fovea.io.lazy import File, raw_array
from napari_fovea.io.series import Series
from napari_fovea.io.slabs import in_storage_order

# Space groups: 0 is a stack of pictures, and those above 400 are stacks of volumes.
PICTURES, LAST_OF_ONE_VOLUME = 0, 400
IMOD_STAMP, IMOD_STAMP_AT = 1146047817, 152


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    yield [Series(partial(_load, path))]


def _load(path: Path) -> Image:
    # Many microscopes leave out the marks that the standard asks for.
    with mrcfile.open(path, header_only=True, permissive=True) as mrc:
        header = mrc.header
    dtype = data_dtype_from_header(header)
    stamp, flags = struct.unpack_from("<ii", header.tobytes(), IMOD_STAMP_AT)
    if dtype == np.int8 and stamp == IMOD_STAMP and not flags & 1:
        dtype = np.dtype(np.uint8)
    depth = int(header.mz if header.ispg > LAST_OF_ONE_VOLUME else header.nz)
    shape = (int(header.nz) // depth, depth, int(header.ny), int(header.nx))
    order = [int(header[name]) for name in ("maps", "mapr", "mapc")]
    space = "".join("XYZ"[axis - 1] for axis in order) if sorted(order) == [1, 2, 3] else "ZYX"
    data = raw_array(File.at(path), header.nbytes + int(header.nsymbt), shape, dtype, 2)
    # A stack may be a movie or a tilt series.
    is_stack = header.ispg == PICTURES and depth > 1
    details = Metadata(guessed_axes="T" * (shape[0] > 1) + "Z" * bool(is_stack))
    image = Image.on(_grid(header, shape, "T" + space), data).changed(details=details)
    return in_storage_order(image, "TZYX")


def _grid(header: Any, shape: tuple[int, ...], axes: str) -> Grid:
    grid = upright_grid(shape, axes, {})
    cell = np.array(header.cella.item(), np.float64)
    samples = np.array([header.mx, header.my, header.mz], np.float64)
    sizes = np.divide(cell, samples, out=np.zeros(3), where=samples > 0)
    is_volume = header.ispg != PICTURES
    # Programs that know no size write 0, or one ångström a pixel.
    if not (sizes[:2] > 0).all() or (not is_volume and (sizes[:2] == 1).all()):
        return grid
    has_depth = sizes[2] > 0 and (is_volume or header.mz == header.nz)
    microns = conversion("Å", "µm")
    vectors = _cell_directions(header) * microns * sizes[:, None]
    starts = dict(zip(axes[:0:-1], (header.nxstart, header.nystart, header.nzstart), strict=True))
    origin = np.array(header.origin.item(), np.float64) * microns
    if not origin.any() or not np.isfinite(origin).all():
        origin = np.array([starts[axis] for axis in "XYZ"]) @ vectors
    if has_depth:
        return placed_grid(grid, vectors, origin, "µm")
    placed = placed_grid(grid, vectors[:2], origin[:2], "µm")
    return replace(placed, units=tuple("µm" if axis in "YX" else PIXEL for axis in axes))


def _cell_directions(header: Any) -> Any:
    """Unit vectors along the edges of a crystal's cell, which need not be square."""
    angles = np.array(header.cellb.item(), np.float64)
    if not ((angles > 0) & (angles < 180)).all():
        return np.eye(3)
    alpha, beta, gamma = np.cos(np.radians(angles)).round(12)
    return np.linalg.cholesky([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]])
