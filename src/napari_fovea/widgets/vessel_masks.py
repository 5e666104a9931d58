"""Vessel masks as Labels layers that keep their field of view and their flags."""

from typing import Any

import numpy as np
from napari.layers import Layer

from napari_fovea.core.image import Image
from napari_fovea.core.pixels import load
from napari_fovea.vessels import VesselMask
from napari_fovea.widgets.results import NewLayer, labels_layer
from napari_fovea.widgets.sources import Source

FIELD_KEY, FLAGS_KEY = "field_of_view", "flags"
# Clear against both an orange retina and grey fluorescence.
COLOURS = {None: "magenta", 0: "transparent", 1: "#00e5ff"}


def mask_layer(mask: VesselMask, on: Source, record: dict[str, Any]) -> NewLayer:
    layer = labels_layer(mask, on, f"{on.name} vessels", record, colormap=COLOURS, opacity=0.6)
    layer.options["metadata"] |= {
        FIELD_KEY: load(mask.field_of_view, {}, on.grid.axes),
        FLAGS_KEY: dict(mask.flags),
    }
    return layer


def mask_of(layer: Layer, source: Source) -> Image:
    """The layer's pixels as they are now, with what Segment Vessels attached, if it still fits."""
    field = layer.metadata.get(FIELD_KEY)
    if not isinstance(field, np.ndarray) or field.shape != source.image.shape:
        return source.image
    flags = layer.metadata.get(FLAGS_KEY, {})
    return VesselMask(source.image, Image.on(source.image.grid, field), flags)
