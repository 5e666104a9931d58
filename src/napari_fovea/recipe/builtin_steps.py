"""Steps that compute no pixels: what a widget does with its layers before and after a run."""

from pathlib import Path
from typing import Annotated

from annotated_types import Interval

from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.image.calibration import Calibration, PixelSize
from napari_fovea.core.image.channels import stack_channels
from napari_fovea.core.parameters import operation
from napari_fovea.registration.files import load_transform
from napari_fovea.registration.transform import Drift, Transform

__all__ = ["calibrate", "read_transform", "stack_channels", "take_channel"]


def calibrate(
    image: Image,
    axes: str | None = None,
    pixel_size: PixelSize | None = None,
    unit: str | None = None,
) -> Image:
    """The same pixels under other axes, another pixel size or another unit."""
    return Calibration.parse(axes, pixel_size, unit).apply(image)


@operation
def take_channel(image: Image, channel: Annotated[int, Interval(ge=0)]) -> Image:
    """One index of C, counted from 0."""
    if channel >= (count := image.grid.size("C")):
        raise InputError(
            f"'{image.name}' has no channel {channel}: choose one from 0 to {count - 1}."
        )
    return image.select({"C": channel})


def read_transform(path: Path) -> Transform | Drift:
    """A transform that was saved to a file."""
    return load_transform(path)
