"""One photograph, or one plane of labels, as the retina's operations take it."""

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import load, read
from napari_fovea.vessels.retina.labels import ARTERY, CROSSING, VEIN, RetinaLabels

WORKING_BYTES = 48
# A colour with less than this share of the strongest one's range holds no picture.
EMPTY_COLOUR = 0.02


def one_eye(value: ImageLike, role: str) -> Image:
    """`value` as a single plane, whose colours may be three channels."""
    image = as_image(value, role)
    if "S" not in image.axes and image.shape[0] == 3 and image.axes == "ZYX":
        image = Image(image.data, "CYX", name=image.name) if not isinstance(value, Image) else image
    frames, channels = image.grid.size("T") * image.grid.size("Z"), image.grid.size("C")
    if frames > 1 or channels not in ((1,) if image.grid.is_colour else (1, 3)):
        raise InputError(
            f"'{image.name}' ({image.axes} {image.shape}) holds several pictures: give one eye "
            "at a time, or run `fovea retina` on a folder of photographs."
        )
    require_memory(WORKING_BYTES * np.prod(image.grid.sizes("YX"), dtype=float))
    return image


def samples_of(photograph: Image) -> Float32Array:
    """(1 or 3, Y, X) values, NaN where missing. A picture stored in one colour counts as grey."""
    if photograph.grid.size("C") == 3:
        samples = np.concatenate([read(photograph, {"C": channel}) for channel in range(3)])
    else:
        samples = read(photograph, {})
    some = np.nan_to_num(samples[:, ::4, ::4])
    spans = np.ptp(some, axis=(1, 2))
    if np.count_nonzero(spans > EMPTY_COLOUR * spans.max()) == 1 or (some == some[0]).all():
        return np.asarray(samples[spans.argmax()][None])
    return samples


def green_of(samples: Float32Array) -> Float32Array:
    """The colour in which blood is darkest."""
    green: Float32Array = samples[len(samples) // 2]
    return green


def plane_of(labels: Image) -> Float32Array:
    """The (Y, X) values of a mask, NaN where it has no data."""
    return np.asarray(load(labels, {"S": slice(3)}, "SYX").max(axis=0), np.float32)


def classes_of(mask: Image) -> tuple[RetinaLabels, Mask]:
    """The labels in `mask`, and where it has data. Tracings are red, blue and green or magenta."""
    values = (
        samples_of(mask) if mask.grid.size("C") * mask.grid.size("S") > 1 else plane_of(mask)[None]
    )
    field = np.asarray(np.isfinite(values).all(axis=0))
    values = np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    if len(values) == 3:
        is_lit = values > values.max() / 2
        is_mask = np.mean(np.abs(values / values.max() - is_lit) > 0.1) < 0.1
        red, green, blue = is_lit
        # White marks a vessel that its tracer could not class.
        labels = (ARTERY * (red | green) + VEIN * (blue | green)) * ~(red & green & blue)
    else:
        labels = values[0].clip(0, CROSSING).astype(np.uint8)
        is_mask = mask.dtype != bool and np.array_equal(labels, values[0])
    if not is_mask:
        raise InputError(
            f"'{mask.name}' is no mask of arteries (1), veins (2) and crossings (3): run Segment "
            "Retina first, and paint with those labels only."
        )
    return np.asarray(labels, np.uint8), field
