"""A retina's vessels, disc and fovea as Labels layers, and what was measured as Vectors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba
from napari.layers import Layer

from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.retina import labels
from napari_fovea.vessels.retina.measurement.drawing import RetinaDrawing
from napari_fovea.vessels.retina.segment_retina import RetinaSegmentation, segment_retina
from napari_fovea.widgets.annotations.centrelines import pieces_of
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import drawing_layer, labels_layer
from napari_fovea.widgets.layers.sources import Source

# By the part of the result: the end of its layer's name, its colours and its opacity.
LOOKS = {
    "mask": ("arteries and veins", labels.COLOURS, 0.75),
    "disc": ("disc", {1: labels.DISC_COLOUR}, 0.9),
    "fovea_mask": ("fovea", {1: labels.FOVEA_COLOUR}, 0.8),
}
# As a share of the picture's longer side.
LINE_WIDTH = 0.003
CHOSEN = "magenta"


def retina_layers(found: RetinaSegmentation, on: Source, record: dict[str, Any]) -> list[NewLayer]:
    """An absent disc or fovea gets an empty layer, in which it can be painted."""
    return [
        labels_layer(
            getattr(found, part),
            on,
            f"{on.name} {name}",
            {**record, "part": part},
            colormap={None: "magenta", 0: "transparent", **colours},
            opacity=opacity,
        )
        for part, (name, colours, opacity) in LOOKS.items()
    ]


def layers_made_with(layer: Layer, among: Iterable[Layer]) -> dict[str, Layer]:
    """By part, the layers of the run of Segment Retina that made `layer`, and its photograph."""
    own = provenance.record_of(layer.metadata)
    step = provenance.last_step(own)
    if step.get("operation") != segment_retina.__name__:
        return {}
    found = {}
    for other in among:
        record = provenance.record_of(other.metadata)
        if provenance.last_step(record).get("result") == step["result"]:
            found[record.get("part", "mask")] = other
        elif other.name in own.get("layers", ()):
            found["photograph"] = other
    return found


def zone_layer(drawing: RetinaDrawing, on: Source, record: dict[str, Any]) -> NewLayer:
    pieces, colours = zone_vectors(drawing)
    width = max(LINE_WIDTH * max(on.grid.sizes("YX")), 1)
    look = {"edge_color": colours, "edge_width": width, "vector_style": "line", "opacity": 1}
    name = f"{on.name.removesuffix(' ' + LOOKS['mask'][0])} zones"
    return drawing_layer("vectors", pieces, on, name, {**record, "part": "zones"}, ndim=2, **look)


def zone_vectors(
    drawing: RetinaDrawing, chosen: int | None = None
) -> tuple[Float64Array, Float64Array]:
    """(piece, start and step, axis) vectors and their colours, with trunk `chosen` marked."""
    strokes = [
        (line, CHOSEN if row == chosen else colour)
        for row, (line, colour) in enumerate(drawing.trunks)
    ]
    strokes = drawing.rings + strokes
    pieces = [pieces_of(line) for line, _ in strokes]
    colours = np.repeat([to_rgba(colour) for _, colour in strokes], list(map(len, pieces)), axis=0)
    return np.concatenate(pieces), colours
