"""Between stored pixels and the float32 that kernels work in: scale, missing data, the cast."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_fovea.core.image.arrays import Float32Array, Mask, computed, with_axes
from napari_fovea.core.image.grid import Index
from napari_fovea.core.image.image import Image

OutputType = Literal["input", "float32"]

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Scale:
    """Maps `low` to 0 and `low + span` to 1, so that gain, offset and dtype stop mattering."""

    low: float = 0.0
    span: float = 1.0

    @classmethod
    def between(cls, low: float, high: float) -> "Scale":
        """From `low` to `high`, which a constant image makes equal."""
        return cls(float(low), float(high) - float(low) or abs(float(low)) or 1.0)

    def normalise(self, stored: NDArray[Any]) -> Float32Array:
        """A new C-ordered array. Wide dtypes lose their offset before they lose their digits."""
        exact = np.result_type(stored.dtype, np.float32)
        values: NDArray[np.floating] = np.subtract(stored, self.low, dtype=exact, order="C")
        values /= self.span
        return values.astype(np.float32, copy=False)

    def restore(self, values: Float32Array) -> NDArray[np.float64]:
        return np.multiply(values, self.span, dtype=np.float64) + self.low


UNSCALED = Scale()


def load_stored(image: Image, index: Index, axes: str) -> NDArray[Any]:
    """`load`, but with padding left as its fill value: only for copying pixels as they are."""
    key = image.grid.key(index)
    present = [axis for axis, part in zip(image.axes, key, strict=True) if isinstance(part, slice)]
    return with_axes(computed(image.data[key]), present, axes)


def load(image: Image, index: Index, axes: str) -> NDArray[Any]:
    """The pixels at `index`, with exactly these `axes`. Other axes must be down to one.

    They have their stored type, or are floats with NaN where this part has padding.
    """
    stored = load_stored(image, index, axes)
    padded = padding_in(image, index, stored, axes)
    return stored if padded is None else with_gaps(stored, padded)


def padding_in(image: Image, index: Index, stored: NDArray[Any], axes: str) -> Mask | None:
    """Where what `load_stored` gave for `index` is padding, if it is anywhere."""
    padding = image.padding and image.padding.select(image.grid, index)
    return padded if padding and (padded := padding.within(stored, axes)).any() else None


def with_gaps(stored: NDArray[Any], gaps: Mask) -> NDArray[Any]:
    return np.where(gaps, np.result_type(stored.dtype, np.float32).type(np.nan), stored)


def read(image: Image, index: Index, space: str = "YX", scale: Scale = UNSCALED) -> Float32Array:
    """One frame, or part of it, as (1 or 3 samples, *space), with NaN where data is missing.

    Alpha is left out. Infinity counts as missing.
    """
    values = scale.normalise(load(image, {**index, "S": slice(3)}, "S" + space))
    if image.dtype.kind == "f":
        values[np.isinf(values)] = np.nan
    return values


def fill_missing(values: Float32Array) -> tuple[Float32Array, Mask]:
    """(samples, *space) values with gaps filled from the nearest pixel, and those gaps."""
    missing = np.asarray(np.isnan(values).any(axis=0))
    if not missing.any():
        return values, missing
    if missing.all():
        return np.zeros_like(values), missing
    from scipy import ndimage as ndi  # Slow to import, and most images have no gaps.

    nearest = ndi.distance_transform_edt(missing, return_distances=False, return_indices=True)
    return np.ascontiguousarray(values[:, *nearest]), missing


def luma(values: Float32Array) -> Float32Array:
    """The brightness of (1 or 3 samples, *space) values."""
    brightness: Float32Array = (
        values[0] if len(values) == 1 else np.einsum("s,s...->...", LUMA_WEIGHTS, values)
    )
    return brightness


def output_dtype(choice: OutputType, stored: DTypeLike) -> np.dtype[Any]:
    """What an operation's `output_type` setting means for an input stored as `stored`."""
    return np.dtype(np.float32 if choice == "float32" else stored).newbyteorder("=")


def to_dtype(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`values` rounded and clipped to `dtype`, never wrapped. Whole numbers store NaN as 0."""
    if values.dtype == dtype or values.dtype.kind == "b":
        return values.astype(dtype, copy=False)
    if dtype.kind == "b":
        return values > 0.5
    if dtype.kind == "f":
        largest = min(np.finfo(dtype).max, np.finfo(np.result_type(values, np.float32)).max)
        return np.asarray(np.clip(values, -largest, largest), dtype)
    limits = np.iinfo(dtype)
    # The largest 64-bit integers round up, out of range, as floats.
    highest = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    whole = np.rint(values, dtype=np.result_type(values, dtype, np.float32))
    whole[np.isnan(whole)] = 0
    return np.asarray(np.clip(whole, limits.min, highest, out=whole), dtype)


def covered_in(image: Image, index: Index, space: str) -> Mask:
    """Where one frame, or part of it, holds data."""
    return np.asarray(np.isfinite(load(image, {**index, "S": slice(3)}, "S" + space)).all(axis=0))
