"""Arrays over files: loaded if small, and else dask arrays that reopen the file for each chunk."""

import gzip
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Array
from napari_fovea.core.image.arrays import Window
from napari_fovea.io.guards import changed, decoding, require_bytes, require_within_limits

# Gives a window of a plane of the file at a path. It must be picklable.
Decode = Callable[[Path, Window], NDArray[Any]]

# Larger planes are read in parts, where their format allows it.
LARGEST_WHOLE_PLANE = 4096 * 4096
PART_SIDE = 2048
# Bytes. Less than this is decoded before the pool's threads have started.
SMALLEST_SHARED = 1 << 22
BEST_GZIP_RATIO = 1032

_largest_loaded = ContextVar("largest_loaded", default=0)


@contextmanager
def loading_up_to(size: int) -> Iterator[None]:
    """Inside, an array of up to `size` bytes is loaded at once, and so needs no dask."""
    token = _largest_loaded.set(size)
    try:
        yield
    finally:
        _largest_loaded.reset(token)


@dataclass(frozen=True)
class File:
    """A file as it was when its header was read."""

    path: Path
    size: int
    modified: int

    @classmethod
    def at(cls, path: Path) -> "File":
        status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class Plane:
    """What is decoded in one go: most often a plane, but a whole file if that is one stream."""

    file: File
    decode: Decode

    def load(self, window: Window) -> NDArray[Any]:
        path = self.file.path
        with decoding(path):
            if File.at(path) != self.file:
                raise changed(path)
            return self.decode(path, window)


@dataclass(frozen=True)
class Raw:
    """Decodes uncompressed pixels that start at a byte `offset`."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        # The map is dropped at once: while it lives, what it touched counts as our memory.
        return np.array(np.memmap(path, self.dtype, "r", self.offset, self.shape)[window])


class Gzipped(Raw):
    """The `offset` counts in the decompressed stream."""

    def __call__(self, path: Path, window: Window) -> NDArray[Any]:
        pixels = np.empty(self.shape, self.dtype)
        content = pixels.reshape(-1).view(np.uint8)
        with gzip.open(path) as file:
            file.seek(self.offset)
            for start in range(0, len(content), SMALLEST_SHARED):
                checkpoint()
                part = content[start : start + SMALLEST_SHARED]
                part[:] = np.frombuffer(file.read(len(part)), np.uint8).reshape(part.shape)
            file.read(1)  # The checksum is tested at the end of the stream.
        return pixels[window]


def raw_planes(
    file: File, start: int, shape: tuple[int, ...], dtype: np.dtype[Any], rows: int
) -> tuple[list[Raw], tuple[int, ...]]:
    """The decoders of an array in C order from byte `start`, and the shape of a chunk.

    `rows` is the first axis of a plane.
    """
    end = start + prod(shape) * dtype.itemsize
    if file.path.name.lower().endswith(".gz"):
        # gzip cannot jump to a plane, so the whole file is one piece.
        require_within_limits(file.path, shape, shape)
        require_bytes(file.path, end // BEST_GZIP_RATIO)
        return [Gzipped(start, shape, dtype)], shape
    plane = shape[rows:]
    part = (*part_of((plane[0], plane[1]), (1, 1)), *plane[2:])
    require_within_limits(file.path, shape, part)
    require_bytes(file.path, end)
    offsets = range(start, end, prod(plane) * dtype.itemsize)
    return [Raw(offset, plane, dtype) for offset in offsets], part


def raw_array(
    file: File, start: int, shape: tuple[int, ...], dtype: np.dtype[Any], rows: int
) -> Any:
    """The array that `raw_planes` finds."""
    decoders, part = raw_planes(file, start, shape, dtype, rows)
    planes = [Plane(file, decoder) for decoder in decoders]
    return stack_planes(planes, shape[: -len(part)], shape[-len(part) :], dtype, part)


def stack_planes(
    planes: Sequence[Plane],
    leading: Sequence[int],
    plane_shape: Sequence[int],
    dtype: DTypeLike,
    part: Sequence[int] | None = None,
) -> Any:
    """`planes`, in C order, as an array of shape `(*leading, *plane_shape)`.

    A chunk is a plane, or a `part` of one.
    """
    shape, part = (*leading, *plane_shape), part or plane_shape
    require_within_limits(planes[0].file.path, shape, part)
    stack = _Stack(tuple(planes), shape, len(leading), np.dtype(dtype).newbyteorder("="))
    return chunked(planes[0].file.path, stack, (*(1 for _ in leading), *part))


def chunked(path: Path, array: Array, chunks: Sequence[int]) -> Any:
    """`array` loaded, or under dask, which neither hashes nor samples it.

    One chunk is loaded whatever its size: each use of a part would decode all of it.
    """
    limit, size = _largest_loaded.get(), prod(array.shape) * array.dtype.itemsize
    if size <= limit or (limit and all(np.greater_equal(chunks, array.shape))):
        try:
            require_memory(3 * size)
        except InputError as error:
            raise InputError(f"'{path.name}' must be loaded whole. {error}") from None
        return _loaded(array, chunks if size > SMALLEST_SHARED else array.shape)
    import dask.array  # Slow to import.

    meta = np.empty((0,) * len(array.shape), array.dtype)
    name = f"read-{uuid4().hex}"
    return dask.array.from_array(array, tuple(chunks), name=name, fancy=False, meta=meta)


def _loaded(array: Array, chunks: Sequence[int]) -> NDArray[Any]:
    spans = (
        [slice(start, start + side) for start in range(0, length, side)]
        for length, side in zip(array.shape, chunks, strict=True)
    )
    keys = list(product(*spans))
    if len(keys) == 1:
        return np.asarray(array[keys[0]])
    from napari_fovea.core.execution.parallel import parallel_map  # Imports numba.

    pixels = np.empty(array.shape, array.dtype)
    parallel_map(lambda key: np.copyto(pixels[key], array[key]), keys)
    return pixels


def part_of(size: tuple[int, int], stored: tuple[int, int]) -> tuple[int, int]:
    """The rows and columns of a chunk, for a plane of `size` that is kept in `stored` pieces."""
    if size[0] * size[1] <= LARGEST_WHOLE_PLANE:
        return size
    columns = min(size[1], stored[1] * max(1, PART_SIDE // stored[1]))
    return min(size[0], stored[0] * max(1, PART_SIDE**2 // columns // stored[0])), columns


@dataclass(frozen=True, eq=False, repr=False)
class _Stack:
    planes: tuple[Plane, ...]
    shape: tuple[int, ...]
    leading: int
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        key = (*key, *[slice(None)] * (self.ndim - len(key)))
        chosen = [range(length)[part] for length, part in zip(self.shape, key, strict=True)]
        spans = [each if isinstance(each, range) else range(each, each + 1) for each in chosen]
        window = tuple(
            part if isinstance(part, slice) else slice(span.start, span.stop)
            for part, span in zip(key[self.leading :], spans[self.leading :], strict=True)
        )
        pixels = np.empty([len(span) for span in spans], self.dtype)
        for place in np.ndindex(pixels.shape[: self.leading]):
            number = 0
            for length, span, index in zip(self.shape, spans, place, strict=False):
                number = number * length + span[index]
            pixels[place] = self.planes[number].load(window)
        return pixels.reshape([len(each) for each in chosen if isinstance(each, range)])
