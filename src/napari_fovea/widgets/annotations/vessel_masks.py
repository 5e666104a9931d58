"""Vessel masks as Labels layers."""

from typing import Any

from napari_fovea.core.image import Image
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import labels_layer
from napari_fovea.widgets.layers.sources import Source

# Clear against both an orange retina and grey fluorescence.
LOOK = {"colormap": {None: "magenta", 0: "transparent", 1: "#00e5ff"}, "opacity": 0.6}


def preview_layer(mask: Image, on: Source) -> NewLayer:
    return labels_layer(mask, on, f"{on.name} preview", {}, **LOOK)


def mask_layer(mask: Image, on: Source, record: dict[str, Any]) -> NewLayer:
    return labels_layer(mask, on, f"{on.name} vessels", record, **LOOK)
