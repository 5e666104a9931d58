"""PNG, JPEG and PPM. Their print resolution is no calibration, so they are in pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import netpbmfile
import numpy as np
from numpy.typing import NDArray

# Pillow's `open` has a size limit of its own, far below ours. These classes have none.
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.image import Image
from napari_fovea.io.guards import damaged, require_bytes, require_within_limits
from napari_fovea.io.lazy import File, Plane, Window, stack_planes
from napari_fovea.io.series import choose, size_text
from napari_fovea.io.slabs import in_storage_order

LONGEST_PNG_SIDE = 1_000_000  # libpng's own limit.


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    decode: Callable[[Path, Window], NDArray[Any]]


def load(path: Path, series: int | None) -> Image:
    choose(path, ["picture"], series)
    with path.open("rb") as file:
        first = file.read(1)
    header = {b"\x89": _png_header, b"\xff": _jpeg_header}.get(first, _ppm_header)(path)
    planes = [Plane(File.at(path), header.decode)]
    data = stack_planes(planes, (), header.shape, header.dtype)
    return Image(data, "YXS"[: len(header.shape)])


def save(image: Image, path: Path) -> None:
    """As PNG. A mask is stored as 0 and 255."""
    picture = in_storage_order(image, "TCZYXS")
    if picture.axes not in ("YX", "YXS") or max(picture.shape) > LONGEST_PNG_SIDE:
        raise InputError(
            f"'{path.name}' can hold one plane of up to {LONGEST_PNG_SIDE:,} pixels a side, not "
            f"{picture.axes} of {size_text(picture.shape)}: save it as .ome.tif."
        )
    if image.dtype.name not in ("bool", "uint8", "uint16"):
        raise InputError(
            f"'{path.name}' can hold uint8 or uint16, not {image.dtype.name}: "
            "save it as .ome.tif, or convert it first."
        )
    require_memory(3 * np.prod(picture.shape, dtype=float) * image.dtype.itemsize)
    pixels = np.ascontiguousarray(picture, image.dtype.name)
    path.write_bytes(
        imagecodecs.png_encode(pixels * np.uint8(255) if image.dtype == bool else pixels)
    )


def _png_header(path: Path) -> Header:
    with PngImageFile(path) as png:
        stored_as = str(png.tile[0].args)
        has_alpha = png.has_transparency_data
        # A key colour on a grey picture is ignored: it would make measurements colour.
        is_grey = png.mode not in ("P", "LA", "RGB", "RGBA")
        shape = (png.height, png.width, *(() if is_grey else (3 + has_alpha,)))
        require_within_limits(path, shape, shape)
        png.verify()
    dtype = np.dtype(np.uint16 if ";16" in stored_as else np.uint8)
    return Header(shape, dtype, _decode_png)


def _decode_png(path: Path, window: Window) -> NDArray[Any]:
    # Pillow narrows 16-bit colour to 8 bits.
    pixels: NDArray[Any] = imagecodecs.png_decode(path.read_bytes())
    if pixels.shape[2:] == (2,):
        pixels = pixels[..., 0 if len(window) == 2 else [0, 0, 0, 1]]
    return pixels[window]


def _jpeg_header(path: Path) -> Header:
    with JpegImageFile(path) as jpeg:
        shape = (jpeg.height, jpeg.width, *(() if jpeg.mode == "L" else (3,)))
    require_within_limits(path, shape, shape)
    # A block of 8 x 8 takes a bit at least. Decoders paint what is missing grey.
    require_bytes(path, shape[0] * shape[1] // 512)
    return Header(shape, np.dtype(np.uint8), _decode_jpeg)


def _decode_jpeg(path: Path, window: Window) -> NDArray[Any]:
    with JpegImageFile(path) as jpeg:
        return np.asarray(jpeg if jpeg.mode in ("L", "RGB") else jpeg.convert("RGB"))[window]


def _ppm_header(path: Path) -> Header:
    with netpbmfile.NetpbmFile(path) as ppm:
        if ppm.magicnumber not in ("P2", "P3", "P5", "P6"):
            raise damaged(path)
        shape = (ppm.height, ppm.width, *(() if ppm.depth == 1 else (3,)))
        require_within_limits(path, shape, shape)
        value_size = ppm.dtype.itemsize if ppm.magicnumber in ("P5", "P6") else 1
        require_bytes(path, ppm.dataoffset + ppm.height * ppm.width * ppm.depth * value_size)
        return Header(shape, ppm.dtype, _decode_ppm)


def _decode_ppm(path: Path, window: Window) -> NDArray[Any]:
    pixels: NDArray[Any] = netpbmfile.imread(path)
    return pixels[window]
