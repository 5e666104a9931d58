"""Steps that compute no pixels: what a widget does with its layers before and after a run."""

from pathlib import Path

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
def take_channel(image: Image, channel: int | str) -> Image:
    """One channel, by its name or counted from 0."""
    return image.select({"C": image.channel_index(channel)})


def read_transform(path: Path) -> Transform | Drift:
    """A transform that was saved to a file."""
    return load_transform(path)
