"""A layer as plain data, which a worker can prepare and the main thread then makes."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from napari.layers import Layer
from numpy.typing import NDArray

from napari_fovea.core.image import Image
from napari_fovea.core.image.pixels import Scale
from napari_fovea.core.image.sampling import read_thumbnail
from napari_fovea.widgets.layers.provenance import mark_edited

Kind = Literal["image", "labels", "points", "shapes", "vectors"]

THUMBNAIL_SIDE = 32


@dataclass(frozen=True)
class NewLayer:
    """`options` are keywords of napari's layer class. A `thumbnail` overrules napari's own."""

    data: Any
    options: dict[str, Any]
    kind: Kind
    thumbnail: NDArray[np.uint8] | None = None

    @property
    def is_on_disk(self) -> bool:
        """Whether its pixels lie in a zarr array, as only a result too large for memory's do."""
        return hasattr(self.data[0] if self.options.get("multiscale") else self.data, "store")

    def create(self) -> Layer:
        layer = Layer.create(self.data, self.options, self.kind)
        if self.kind == "labels":
            layer.events.paint.connect(lambda event: mark_edited(event.source))
        if self.thumbnail is not None:
            _pin_thumbnail(layer, self.thumbnail)
        return layer


def plane_placement(layer: NewLayer) -> dict[str, Any]:
    """Keywords that lay a 2D layer on the pixels of every slice of `layer`."""
    own = layer.options
    placement = {key: own[key][-2:] for key in ("scale", "translate", "units") if key in own}
    return placement | ({"affine": own["affine"][-3:, -3:]} if "affine" in own else {})


def colour_thumbnail(image: Image, limits: tuple[float, float]) -> NDArray[np.uint8] | None:
    """One for colour beyond 0 to 1 that is not uint8, which napari's own shows as white."""
    if not image.grid.is_colour or image.dtype == np.uint8 or limits[1] <= 1:
        return None
    coarsest = Image([image.data, *image.levels][-1], image.axes)
    colours = read_thumbnail(coarsest, THUMBNAIL_SIDE, scale=Scale.between(*limits))
    shown = np.moveaxis(np.nan_to_num(colours).clip(0, 1), 0, -1)
    return np.asarray(255 * np.dstack([shown, np.ones(shown.shape[:2])]), np.uint8)


def contrast_limits(low: float, high: float) -> tuple[float, float]:
    """Limits that napari accepts, also for an image of one value."""
    return low, high if high > low else low + (abs(low) or 1)


def holds_labels(image: Image) -> bool:
    return image.dtype == bool or (image.details.is_labels and image.dtype.kind in "iu")


def _pin_thumbnail(layer: Layer, thumbnail: NDArray[np.uint8]) -> None:
    def restore(event: Any) -> None:
        with event.source.events.thumbnail.blocker():
            event.source.thumbnail = thumbnail

    layer.thumbnail = thumbnail
    layer.events.thumbnail.connect(restore, position="first")
