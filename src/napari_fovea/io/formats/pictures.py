"""PNG, JPEG, PPM, BMP and GIF. Their print resolution is no calibration, so they are in pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import imagecodecs
import netpbmfile
import numpy as np
from numpy.typing import NDArray

# Pillow's `open` has a size limit of its own, far below ours. These classes have none.
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.ImageSequence import Iterator as Frames
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile, putchunk

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Window
from napari_fovea.io.guards import damaged, require_bytes, require_within_limits
from napari_fovea.io.headers import embedded_metadata
from napari_fovea.io.headers.exif import ORIENTATION_TAG, upright
from napari_fovea.io.headers.steps import AxisStep, measured_step, upright_grid
from napari_fovea.io.lazy import Decode, File, Plane, stack_planes
from napari_fovea.io.series import Series, size_text
from napari_fovea.io.slabs import in_storage_order

LONGEST_PNG_SIDE = 1_000_000  # libpng's own limit.
PNG_HEADER_BYTES = 33
NOTE_KEY = "Comment"


@dataclass(frozen=True)
class PictureHeader:
    """`aspect` is a pixel's height over its width, and `orientation` is EXIF's."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    decode: Decode
    aspect: float = 1.0
    orientation: object = None
    note: object = None


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    yield [Series(partial(_load, path))]


def _load(path: Path) -> Image:
    with path.open("rb") as file:
        first = file.read(1)
    if first in (b"B", b"G"):
        return _frames(path, BmpImageFile if first == b"B" else GifImageFile)
    header = {b"\x89": _png_header, b"\xff": _jpeg_header}.get(first, _ppm_header)(path)
    if header is None:
        return _frames(path, PngImageFile)
    planes = [Plane(File.at(path), header.decode)]
    data = stack_planes(planes, (), header.shape, header.dtype)
    grid = upright_grid(header.shape, "YXS"[: len(header.shape)], {"Y": AxisStep(header.aspect)})
    return embedded_metadata.restored(
        upright(Image.on(grid, data), header.orientation), header.note
    )


def _frames(path: Path, kind: type[ImageFile]) -> Image:
    """A picture or an animation, loaded: only its pixels tell whether a palette gives colour."""
    with kind(path) as picture:
        shape = (getattr(picture, "n_frames", 1), picture.height, picture.width, 3)
        require_within_limits(path, shape, shape)
        require_memory(3 * np.prod(shape, dtype=float))
        pixels, seconds = np.empty(shape, np.uint8), [0.0]
        is_grey, aspect = picture.mode not in ("RGB", "RGBA"), _aspect(picture)
        for plane, frame in zip(pixels, Frames(picture), strict=True):
            plane[:] = np.asarray(frame.convert("RGBA"))[..., :3]
            is_grey = is_grey and bool((plane == plane[..., :1]).all())
            seconds.append(seconds[-1] + frame.info.get("duration", 0) / 1000)
    steps = {"T": measured_step(path, "T", seconds[:-1], "s"), "Y": AxisStep(aspect)}
    data = pixels[..., :1].copy() if is_grey else pixels
    return in_storage_order(Image.on(upright_grid(data.shape, "TYXS", steps), data), "TYXS")


def _aspect(picture: ImageFile) -> float:
    densities = filter(None, map(picture.info.get, ("dpi", "aspect", "jfif_density")))
    across, down = next(densities, (1, 1))
    return round(float(across / down), 3) if across > 0 and down > 0 else 1.0


def require_storable(image: Image, path: Path) -> None:
    if prod(image.grid.sizes("TCZ")) > 1:
        raise InputError(f"'{path.name}' can hold one plane, not a stack: save it as .ome.tif.")
    if max(image.shape) > LONGEST_PNG_SIDE:
        raise InputError(
            f"'{path.name}' can hold one plane of up to {LONGEST_PNG_SIDE:,} pixels a side, not "
            f"{size_text(image.shape)}: save it as .ome.tif."
        )
    if image.dtype.name not in ("bool", "uint8", "uint16"):
        raise InputError(
            f"'{path.name}' can hold uint8 or uint16, not {image.dtype.name}: save it as .ome.tif, "
            "or convert it first. If a step made fractions of whole numbers, set its output type "
            "to 'input', which rounds."
        )


def save(image: Image, path: Path) -> None:
    """As PNG. A mask is stored as 0 and 255."""
    picture = in_storage_order(image, "TCZYXS")
    require_memory(3 * np.prod(picture.shape, dtype=float) * image.dtype.itemsize)
    pixels = np.ascontiguousarray(picture, image.dtype.name)
    png = imagecodecs.png_encode(pixels * np.uint8(255) if image.dtype == bool else pixels)
    with path.open("wb") as file:
        file.write(png[:PNG_HEADER_BYTES])
        if image.padding or image.flags:  # Without these, its measures would be wrong.
            note = embedded_metadata.note_on(picture, Image(pixels, picture.axes).grid)
            putchunk(file, b"tEXt", f"{NOTE_KEY}\0{embedded_metadata.as_text(note)}".encode())
        file.write(png[PNG_HEADER_BYTES:])


def _png_header(path: Path) -> PictureHeader | None:
    """None for an animation."""
    with PngImageFile(path) as png:
        if png.is_animated:
            return None
        # Asking for EXIF that is not in the header would decode the picture.
        orientation = png.getexif().get(ORIENTATION_TAG) if "exif" in png.info else None
        stored_as = str(png.tile[0].args)
        has_alpha = png.has_transparency_data
        # A key colour on a grey picture is ignored: it would make measurements colour.
        is_grey = png.mode not in ("P", "LA", "RGB", "RGBA")
        shape = (png.height, png.width, *(() if is_grey else (3 + has_alpha,)))
        require_within_limits(path, shape, shape)
        png.verify()
    dtype = np.dtype(np.uint16 if ";16" in stored_as else np.uint8)
    note = embedded_metadata.from_text(png.info.get(NOTE_KEY))
    return PictureHeader(shape, dtype, _decode_png, _aspect(png), orientation, note)


def _decode_png(path: Path, window: Window) -> NDArray[Any]:
    # Pillow narrows 16-bit colour to 8 bits.
    pixels: NDArray[Any] = imagecodecs.png_decode(path.read_bytes())
    if pixels.shape[2:] == (2,):
        pixels = pixels[..., 0 if len(window) == 2 else [0, 0, 0, 1]]
    return pixels[window]


def _jpeg_header(path: Path) -> PictureHeader:
    with JpegImageFile(path) as jpeg:
        shape = (jpeg.height, jpeg.width, *(() if jpeg.mode == "L" else (3,)))
        orientation = jpeg.getexif().get(ORIENTATION_TAG)
    require_within_limits(path, shape, shape)
    # A block of 8 x 8 takes a bit at least. Decoders paint what is missing grey.
    require_bytes(path, shape[0] * shape[1] // 512)
    return PictureHeader(shape, np.dtype(np.uint8), _decode_jpeg, _aspect(jpeg), orientation)


def _decode_jpeg(path: Path, window: Window) -> NDArray[Any]:
    with JpegImageFile(path) as jpeg:
        return np.asarray(jpeg if jpeg.mode in ("L", "RGB") else jpeg.convert("RGB"))[window]


def _ppm_header(path: Path) -> PictureHeader:
    with netpbmfile.NetpbmFile(path) as ppm:
        if ppm.magicnumber not in ("P2", "P3", "P5", "P6"):
            raise damaged(path)
        shape = (ppm.height, ppm.width, *(() if ppm.depth == 1 else (3,)))
        require_within_limits(path, shape, shape)
        value_size = ppm.dtype.itemsize if ppm.magicnumber in ("P5", "P6") else 1
        require_bytes(path, ppm.dataoffset + ppm.height * ppm.width * ppm.depth * value_size)
        return PictureHeader(shape, ppm.dtype, _decode_ppm)


def _decode_ppm(path: Path, window: Window) -> NDArray[Any]:
    pixels: NDArray[Any] = netpbmfile.imread(path)
    return pixels[window]
