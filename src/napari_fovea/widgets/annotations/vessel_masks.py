"""Vessel masks as Labels layers that keep their field of view and their flags."""

from typing import Any

from napari.layers import Layer

from napari_fovea.core.image import Image
from napari_fovea.io.slabs import arranged
from napari_fovea.vessels.segmentation.result import VesselMask
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import labels_layer
from napari_fovea.widgets.layers.sources import Source

FIELD_KEY, FLAGS_KEY = "field_of_view", "flags"
# Clear against both an orange retina and grey fluorescence.
LOOK = {"colormap": {None: "magenta", 0: "transparent", 1: "#00e5ff"}, "opacity": 0.6}


def preview_layer(mask: Image, on: Source) -> NewLayer:
    return labels_layer(mask, on, f"{on.name} preview", {}, **LOOK)


def mask_layer(mask: VesselMask, on: Source, record: dict[str, Any]) -> NewLayer:
    layer = labels_layer(mask, on, f"{on.name} vessels", record, **LOOK)
    layer.options["metadata"] |= {
        FIELD_KEY: arranged(mask.field_of_view, on.grid.axes).data,
        FLAGS_KEY: dict(mask.flags),
    }
    return layer


def mask_of(layer: Layer, source: Source) -> Image:
    """The layer's pixels as they are now, with what Segment Vessels attached, if it still fits."""
    field = layer.metadata.get(FIELD_KEY)
    if field is None or getattr(field, "shape", None) != source.image.shape:
        return source.image
    flags = layer.metadata.get(FLAGS_KEY, {})
    seen = Image.on(source.image.grid, field)
    return VesselMask(source.image, seen, lambda frame, *_: str(flags.get(frame, "")))
