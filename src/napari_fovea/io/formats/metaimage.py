"""ITK's MetaImage: lines of `key = value`, then the pixels, in the same file or another."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Window
from napari_fovea.core.image.axes import COLOUR_SAMPLES
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import PIXEL
from napari_fovea.io.guards import damaged
from napari_fovea.io.headers.steps import AxisStep, placed_grid, upright_grid
from napari_fovea.io.lazy import File, Plane, Raw, raw_array, stack_planes
from napari_fovea.io.series import Series
from napari_fovea.io.slabs import in_storage_order

TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"long": "i4", "ulong": "u4", "long_long": "i8", "ulong_long": "u8"},
    **{"float": "f4", "double": "f8"},
}
MODALITIES = {f"met_mod_{code.lower()}": code for code in ("CT", "MR", "NM", "US")}
LONGEST_HEADER = 1 << 24


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    yield [Series(partial(_load, path))]


def data_files(path: Path) -> list[Path]:
    named = _header(path)[0]["elementdatafile"]
    return [] if named.upper() == "LOCAL" else [path.parent / named]


def _load(path: Path) -> Image:
    fields, start = _header(path)
    sizes = [int(size) for size in fields["dimsize"].split()]
    named = fields["elementdatafile"]
    if len(sizes) not in (2, 3, 4) or named.upper().startswith("LIST") or "%" in named:
        raise InputError(
            f"'{path.name}' is not an image of 2 to 4 axes in one file: export it as .mha."
        )
    kind = fields["elementtype"].lower().removeprefix("met_").removesuffix("_array")
    is_big_endian = _is_true(fields, "binarydatabyteordermsb", "elementbyteordermsb")
    dtype = np.dtype((">" if is_big_endian else "<") + TYPES[kind])
    count = int(fields.get("elementnumberofchannels", 1))
    shape = (*sizes[::-1], count)
    axes = "TZYX"[-len(sizes) :] + ("S" if count in COLOUR_SAMPLES and kind == "uchar" else "C")
    is_local = named.upper() == "LOCAL"
    holder = File.at(path if is_local else path.parent / named)
    skip = int(fields.get("headersize", 0))
    start = max(skip, start if is_local else 0)
    if _is_true(fields, "compresseddata"):
        data = stack_planes([Plane(holder, _Deflated(start, shape, dtype))], (), shape, dtype)
    else:
        start = max(0, holder.size - prod(shape) * dtype.itemsize) if skip < 0 else start
        data = raw_array(holder, start, shape, dtype, axes.index("Y"))
    modality = MODALITIES.get(fields.get("modality", "").lower(), "")
    return in_storage_order(Image.on(_grid(fields, shape, axes), data, "", modality), "TCZYXS")


def _header(path: Path) -> tuple[dict[str, str], int]:
    """Its fields, with their names in lower case, and where it ends."""
    fields = {}
    with path.open("rb") as file:
        while "elementdatafile" not in fields:
            if not (line := file.readline(LONGEST_HEADER)) or file.tell() > LONGEST_HEADER:
                raise damaged(path)
            key, _, value = line.decode(errors="surrogateescape").partition("=")
            fields[key.strip().lower()] = value.strip()
        return fields, file.tell()


def _is_true(fields: dict[str, str], *names: str) -> bool:
    return any(fields.get(name, "").lower() in ("true", "t", "1") for name in names)


def _grid(fields: dict[str, str], shape: tuple[int, ...], axes: str) -> Grid:
    def numbers(default: NDArray[np.float64], *names: str) -> NDArray[np.float64]:
        text = next(filter(None, map(fields.get, names)), "")
        return np.array(text.split(), np.float64).reshape(default.shape) if text else default

    count = len(shape) - 1
    sizes = numbers(np.ones(count), "elementspacing", "elementsize")
    origin = numbers(np.zeros(count), "offset", "position", "origin")
    directions = numbers(np.eye(count), "transformmatrix", "rotation", "orientation")
    # The format has no unit. ITK means millimetres, and writes 1 where it knows no size.
    unit = PIXEL if (sizes[:3] == 1).all() and not origin.any() else "mm"
    grid = upright_grid(shape, axes, {"T": AxisStep(sizes[-1])})
    return placed_grid(grid, (directions * sizes[:, None])[:3, :3], origin[:3], unit)


class _Deflated(Raw):
    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        size = prod(self.shape) * self.dtype.itemsize
        with path.open("rb") as file:
            file.seek(self.offset)
            # With either zlib's header or gzip's.
            content = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(file.read(), size + 1)
        return np.frombuffer(content, self.dtype).reshape(self.shape)[window]
