"""Images on one grid as the channels of one image."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import dask.array
import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.image import Image
from napari_fovea.core.image.metadata import Flags, Metadata, derived_flags
from napari_fovea.core.image.padding import Padding


def stack_channels(images: Sequence[Image]) -> Image:
    """One image, with a C axis if there are several. Loads no pixels."""
    first, *others = images
    if not others:
        return first
    for other in others:
        if (other.shape, other.axes) != (first.shape, first.axes):
            raise InputError(
                f"'{first.name}' and '{other.name}' differ in shape or axes, so they cannot be "
                "channels of one image: choose one of them."
            )
    if first.grid.size("C") > 1:
        raise InputError(f"'{first.name}' has channels of its own: choose it alone.")
    planes = [image.select({"C": 0}) for image in images]
    grid = planes[0].grid.reordered("C" + planes[0].axes)
    chunks = [1 if axis in "TZ" else -1 for axis in planes[0].axes]
    data = dask.array.stack([_lazy(plane, chunks) for plane in planes])
    details = _details([plane.details for plane in planes])
    return Image.on(grid, data, first.name).changed(details=details, padding=_padding(planes))


def _details(each: Sequence[Metadata]) -> Metadata:
    """What all channels share, with each one's name, colour and flags."""
    known: dict[str, Any] = {"flags": derived_flags(_by_channel, *(one.flags for one in each))}
    for name in {field.name for field in fields(Metadata)} - {"flags"}:
        values = [getattr(one, name) for one in each]
        if name.startswith("channel_"):
            known[name] = tuple(own[0] if own else "" for own in values) if any(values) else ()
        elif len(set(values)) == 1:
            known[name] = values[0]
    return Metadata(**known)


def _by_channel(*each: Flags) -> Flags:
    return {(at[0], place): why for place, flags in enumerate(each) for at, why in flags.items()}


def _padding(planes: Sequence[Image]) -> Padding | None:
    paddings = [plane.padding for plane in planes if plane.padding]
    if not paddings:
        return None
    first = paddings[0]
    if any(padding.fill != first.fill for padding in paddings):
        raise InputError("These images fill their borders with different values: move them alike.")
    if len(paddings) == len(planes) and all(
        np.array_equal(padding.faces, first.faces) and padding.covered is first.covered
        for padding in paddings
    ):
        return first
    outlines = [(plane.padding or Padding(0)).inside(plane.grid) for plane in planes]
    return Padding(first.fill, covered=dask.array.concatenate(outlines, axis=1))


def _lazy(image: Image, chunks: list[int]) -> Any:
    if isinstance(image.data, np.ndarray):
        # Through a wrapper, since dask copies a NumPy array that it is handed.
        return dask.array.from_array(_Uncopied(image.data), chunks, name=False)
    return image.data


class _Uncopied:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, key: Any) -> Any:
        return self._array[key]
