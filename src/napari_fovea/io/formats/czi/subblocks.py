"""The subblocks that hold a CZI's pixels. czifile lists them, and differently in each release."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.arrays import Window
from napari_fovea.io.guards import damaged, require_bytes, require_within_limits
from napari_fovea.io.lazy import Raw

UNCOMPRESSED, JPEG, LZW, JPEG_XR, ZSTD, ZSTD_WITH_HEADER = 0, 1, 2, 4, 5, 6
# The segment's name, the sizes of the subblock's XML and pixels, and its number of dimensions.
HEADER = struct.Struct("<16s16xi4xq28xi")


@dataclass(frozen=True)
class Subblock:
    """`start`, `size` and `stored` are by dimension, slowest first. S is scene, and M is tile."""

    position: int
    compression: int
    dtype: np.dtype[Any]
    samples: int
    start: Mapping[str, int]
    size: Mapping[str, int]
    stored: Mapping[str, int]

    @classmethod
    def of(cls, entry: Any) -> "Subblock":
        if hasattr(entry, "dims"):  # From czifile's release of 2026 on.
            names, samples = entry.dims[:-1], entry.shape[-1]
            indices = {"S": entry.scene_index, "M": entry.mosaic_index}
        else:
            names, samples = entry.axes[:-1], entry.shape[-1]
            indices = {"M": entry.mosaic_index or 0}
        start, size, stored = (
            dict(zip(names, map(int, values), strict=False))
            for values in (entry.start, entry.shape, entry.stored_shape)
        )
        start |= {name: max(0, index) for name, index in indices.items()}
        stored |= {name: size[name] for name in names if name not in "YX"}
        dtype = np.dtype(entry.dtype).base
        return cls(entry.file_position, int(entry.compression), dtype, samples, start, size, stored)

    @property
    def scale(self) -> float:
        """The width of its pixels in the file's own: more in a pyramid, and less in PALM."""
        side = max("YX", key=self.stored.__getitem__)
        ratio = self.size[side] / self.stored[side]
        return round(ratio) if ratio > 1.5 else round(ratio, 2)

    def pixel_bytes(self, path: Path) -> tuple[int, int]:
        """Where they start, and how many they are."""
        with path.open("rb") as file:
            file.seek(self.position)
            name, xml, size, dimensions = HEADER.unpack(file.read(HEADER.size))
        if not name.startswith(b"ZISRAWSUBBLOCK"):
            raise damaged(path)
        start = self.position + 48 + max(240, 32 + 20 * dimensions) + xml
        require_bytes(path, start + size)
        return start, size


@dataclass(frozen=True)
class SubblockPlane:
    """Decodes a window of the plane at `index` within a subblock, most of which hold just one."""

    block: Subblock
    index: Mapping[str, int]

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        block, spans = self.block, dict(zip("YX", window, strict=False))
        shape = (*block.stored.values(), block.samples)
        key: Any = tuple(spans.get(name, self.index.get(name, 0)) for name in block.stored)
        start, size = block.pixel_bytes(path)
        expected = prod(shape) * block.dtype.itemsize
        # ZEN leaves a subblock as it is where compression gains nothing.
        is_raw = block.compression == UNCOMPRESSED or size == expected
        if is_raw:
            if size < expected:
                raise damaged(path)
            pixels = Raw(start, shape, block.dtype)(path, key)
        else:
            require_within_limits(path, shape, shape)
            content = np.fromfile(path, np.uint8, size, offset=start).tobytes()
            pixels = _decompressed(path, block, content, expected).reshape(shape)[key]
        if [name for name in block.stored if name in "YX"] == ["X", "Y"]:
            pixels = pixels.swapaxes(0, 1)
        if block.samples == 1:
            return pixels[..., 0]
        is_rgb = not is_raw and block.compression in (JPEG, JPEG_XR)
        return pixels[..., :3] if is_rgb else pixels[..., 2::-1]


def _decompressed(path: Path, block: Subblock, content: bytes, size: int) -> NDArray[Any]:
    if block.compression in (JPEG, JPEG_XR):
        decode = (
            imagecodecs.jpeg8_decode if block.compression == JPEG else imagecodecs.jpegxr_decode
        )
        return np.asarray(decode(content))
    if block.compression == LZW:
        return np.frombuffer(imagecodecs.lzw_decode(content, out=size), block.dtype)
    if block.compression not in (ZSTD, ZSTD_WITH_HEADER):
        raise InputError(
            f"'{path.name}' has a compression (number {block.compression}) that cannot be read: "
            "save it again in ZEN, uncompressed."
        )
    header = content[: content[0]] if block.compression == ZSTD_WITH_HEADER else b""
    values = np.frombuffer(imagecodecs.zstd_decode(content[len(header) :], out=size), np.uint8)
    if len(header) == 3 and header[2] & 1 and block.dtype.itemsize == 2:
        low, high = values.reshape(2, -1)
        return np.asarray(high.astype(np.uint16) << 8 | low)
    return values.view(block.dtype)
