"""Dask arrays over files. A chunk reopens its file by path, so the arrays can be pickled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask.array
import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_fovea.core.image import Array
from napari_fovea.io.guards import changed, decoding, require_within_limits

Window = tuple[slice, ...]

# Larger planes are read in parts, where their format allows it.
LARGEST_WHOLE_PLANE = 4096 * 4096
PART_SIDE = 2048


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
    """`decode(path, window)` gives a window of this plane, and must be picklable."""

    file: File
    decode: Callable[[Path, Window], NDArray[Any]]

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
    return chunked(stack, (*(1 for _ in leading), *part))


def chunked(array: Array, chunks: Sequence[int]) -> Any:
    """`array` under dask, which neither hashes nor samples it."""
    meta = np.empty((0,) * len(array.shape), array.dtype)
    name = f"read-{uuid4().hex}"
    return dask.array.from_array(array, tuple(chunks), name=name, fancy=False, meta=meta)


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
