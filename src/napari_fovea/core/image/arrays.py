"""NumPy, dask and zarr arrays, treated alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Float32Array = NDArray[np.float32]
Mask = NDArray[np.bool_]
Stored = TypeVar("Stored")
Window = tuple[slice, ...]

LARGEST_LOADED_MASK = 1 << 26
BAND_PIXELS = 1 << 22
# Set inside a dask or pool task, which could wait for ever if it handed work to a scheduler.
on_this_thread = ContextVar("on_this_thread", default=False)


class Array(Protocol):
    """A NumPy, dask or zarr array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, key: Any, /) -> Any: ...


def sliceable(data: Array) -> Any:
    """`data` as an array whose parts can be taken without loading them."""
    if isinstance(data, np.ndarray):
        return data
    import dask.array  # Slow to import, and NumPy arrays do not need it.

    return dask.array.asarray(data)


@contextmanager
def computing_here() -> Iterator[None]:
    """Lazy arrays that are `computed` inside use this thread, and no scheduler."""
    token = on_this_thread.set(True)
    try:
        yield
    finally:
        on_this_thread.reset(token)


def computed(data: Any) -> NDArray[Any]:
    if on_this_thread.get() and hasattr(data, "compute"):
        data = data.compute(scheduler="synchronous")
    return np.asarray(data)


def with_axes(pixels: Stored, present: Sequence[str], axes: Sequence[str]) -> Stored:
    """NumPy or dask `pixels` with exactly these `axes`. Those that go must have length one."""
    array: Any = pixels
    kept = [axis for axis in present if axis in axes]
    array = array.squeeze(tuple(place for place, axis in enumerate(present) if axis not in axes))
    array = array.transpose([kept.index(axis) for axis in axes if axis in kept])
    arranged: Stored = array[tuple(slice(None) if axis in kept else None for axis in axes)]
    return arranged


def mask_from(part_at: Callable[[Window], Mask], shape: tuple[int, ...]) -> Array:
    """The mask whose parts `part_at` gives: loaded if it is small, and else lazy.

    A part is the whole mask or a band of whole rows, so it is one stretch in C order.
    """
    if prod(shape) <= LARGEST_LOADED_MASK:
        return part_at(tuple(slice(0, length) for length in shape))
    import dask.array

    def band(block_info: Any) -> Mask:
        return part_at(tuple(slice(*ends) for ends in block_info[None]["array-location"]))

    sides = (*(1 for _ in shape[:-2]), max(1, BAND_PIXELS // shape[-1]), -1)
    chunks = dask.array.core.normalize_chunks(sides, shape)
    lazy: Array = dask.array.map_blocks(band, chunks=chunks, meta=np.empty((0,) * len(shape), bool))
    return lazy
