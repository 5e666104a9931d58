"""A mask as short text: the lengths of its runs in C order, starting with a run of False."""

import base64
import zlib
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import (
    LARGEST_LOADED_MASK,
    Array,
    Mask,
    Window,
    computed,
    mask_from,
)


def encode(mask: Array) -> str:
    changes, before, last = [np.zeros(1, np.int64)], 0, np.False_
    for stretch in _stretches(mask):
        changes.append(before + np.flatnonzero(np.diff(stretch, prepend=last)))
        before, last = before + len(stretch), stretch[-1]
    lengths = np.diff(np.concatenate(changes)).astype("<i8")
    return base64.b64encode(zlib.compress(lengths.tobytes())).decode()


def decode(text: str, shape: tuple[int, ...]) -> Array:
    """Raises `ValueError` for text that `encode` did not give for this `shape`."""
    try:
        stored = zlib.decompressobj().decompress(base64.b64decode(text), 8 * prod(shape))
    except zlib.error as error:
        raise ValueError(error) from None
    lengths = np.frombuffer(stored, "<i8")
    if (lengths < 0).any() or lengths.sum() > prod(shape):
        raise ValueError("The runs do not fit the mask.")
    return mask_from(partial(_part, lengths.cumsum(), shape), shape)


def _stretches(mask: Any) -> Iterator[Mask]:
    if mask.size <= LARGEST_LOADED_MASK:
        yield computed(mask).ravel()
    elif len(mask) == 1:
        yield from _stretches(mask[0])
    else:
        step = max(1, LARGEST_LOADED_MASK * len(mask) // mask.size)
        for start in range(0, len(mask), step):
            yield from _stretches(mask[start : start + step])


def _part(changes: NDArray[np.int64], shape: tuple[int, ...], window: Window) -> Mask:
    sides = [part.stop - part.start for part in window]
    start = int(np.ravel_multi_index([part.start for part in window], shape))
    stop = start + prod(sides)
    first, last = np.searchsorted(changes, (start, stop), "right")
    lengths = np.diff([start, *changes[first:last], stop])
    return np.repeat(np.arange(first, last + 1) % 2 == 1, lengths).reshape(sides)
