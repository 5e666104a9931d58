"""Bringing sources to one scale, on which 0 is black and 1 is white."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import Scale, read
from napari_fovea.core.image.sampling import sample_windows, spread, value_range

Limits = Sequence[tuple[float, float] | None]

EIGHT_BITS = Scale(0, 255)
# A CT marks what lies outside its circle with a value well below that of air, -1000 HU.
HIGHEST_PADDING = -1500
LOWEST_AIR = -1100
IMAGES_MEASURED = 8


def default_limits(image: Image) -> tuple[float, float]:
    """0 to 255 for uint8, and else the range of the values, a CT's padding left out."""
    if image.dtype == np.uint8:
        return 0, 255
    low, high = value_range(image)
    if low > HIGHEST_PADDING or high <= LOWEST_AIR:
        return low, high
    values = sampled_values(image)
    padding = np.count_nonzero(values == np.float32(low))
    # Resampling leaves a thin rim of values between padding and air.
    rim = np.count_nonzero(values < LOWEST_AIR) - padding
    if padding > rim and padding > values.size / 1000:
        low = float(values[values >= LOWEST_AIR].min())
    return low, high


def sampled_values(image: Image) -> Float32Array:
    return np.concatenate([read(image, window).ravel() for window in sample_windows(image.grid)])


def own_scales(images: Sequence[Image], limits: Limits | None = None) -> list[Scale]:
    """A scale for each image, from its `limits`, or else its file's window, if it has them."""
    return [
        Scale.between(*(pair or image.details.window or default_limits(image)))
        for image, pair in zip(images, limits or [None] * len(images), strict=True)
    ]


def shared_scale(images: Sequence[Image]) -> Scale:
    """One scale for images that are in the same units."""
    if are_eight_bit(images):
        return EIGHT_BITS
    measured = (images[at] for at in spread(len(images), IMAGES_MEASURED))
    ranges = np.array([value_range(image) for image in measured])
    return Scale.between(ranges.min(), ranges.max())


def are_eight_bit(images: Sequence[Image]) -> bool:
    return all(image.dtype == np.uint8 for image in images)


def checked_limits(limits: Limits | None, count: int) -> Limits | None:
    """`limits` for `count` sources, or None if they set nothing."""
    if limits is None:
        return None
    try:
        pairs = [None if pair is None else np.array(pair, float).reshape(2) for pair in limits]
    except (TypeError, ValueError):
        pairs = []
    given = [pair for pair in pairs if pair is not None]
    if len(pairs) != count or not all(-np.inf < low < high < np.inf for low, high in given):
        raise InputError(
            f"limits must hold a (low, high) pair, low first, or None for each of the {count} "
            f"sources, not {limits!r}."
        )
    return [None if pair is None else tuple(pair.tolist()) for pair in pairs] if given else None
