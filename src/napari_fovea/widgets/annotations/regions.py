"""A region that the user has drawn in a Shapes layer, as a mask."""

import numpy as np
from napari.layers import Shapes
from skimage.draw import polygon2mask

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.widgets.layers.sources import Source, drawn_at

ELLIPSE_CORNERS = 90


def outlines(layer: Shapes, on: Source) -> list[Float64Array]:
    """The rectangles, ellipses and polygons of `layer`, as (Y, X) pixel indices of `on`."""
    found = []
    for corners, kind in zip(layer.data, layer.shape_type, strict=True):
        if kind in ("rectangle", "ellipse", "polygon"):
            pixels = on.world_to_pixels(on.viewer_to_world(drawn_at(layer, corners)))
            axes = on.grid.axes[-pixels.shape[1] :]
            if {"Y", "X"} <= set(axes):
                flat = pixels[:, [axes.index("Y"), axes.index("X")]]
                found.append(ellipse_in(flat) if kind == "ellipse" else flat)
    if not found:
        raise InputError(f"'{layer.name}' holds no area: draw a rectangle, ellipse or polygon.")
    return found


def filled(polygons: list[Float64Array], on: Source) -> Image:
    """One plane of `on`, marked within any of the `polygons`."""
    inside = np.zeros(on.grid.sizes("YX"), bool)
    for polygon in polygons:
        checkpoint()
        inside |= polygon2mask(inside.shape, polygon)
    return Image(inside, "YX")


def ellipse_in(box: Float64Array) -> Float64Array:
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_CORNERS, endpoint=False)[:, None]
    first, second = (box[1] - box[0]) / 2, (box[3] - box[0]) / 2
    return np.asarray(box.mean(axis=0) + np.cos(angles) * first + np.sin(angles) * second)
