"""The Match Template widget."""

from functools import partial
from typing import Any

import napari
import numpy as np
from napari.layers import Image, Layer, Shapes

from napari_fovea.core.errors import InputError
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.template.match_template import Match, match_template
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.pickers import LayerPicker
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.results import Outcome, drawing_layer
from napari_fovea.widgets.layers.sources import Source, as_keywords, drawn_at

MOST_SCORES_SHOWN = 50


class MatchTemplatePanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.image = LayerPicker("Image", "Where to look. Every plane is searched.")
        self.template = LayerPicker(
            "Template",
            "What to look for: a small image, or a rectangle drawn on the image in a Shapes layer.",
            (Image, Shapes),
        )
        super().__init__(napari_viewer, match_template, [self.image, self.template])
        self.table = Table(self, "matches.csv")
        self.below.addWidget(self.table)

    def prepare(self) -> Work:
        image, settings = self.source(self.image), self.settings.values()
        if isinstance(self.template.layer, Shapes):
            settings |= _rectangle(self.template.layer, image, self.viewer.dims.point)
        else:
            settings["template"] = self.source(self.template)
        return partial(_match, image, settings)

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        shown = outcome.detail.drop(columns="unit").round(2)
        self.table.show_frame(
            outcome.detail, shown.rename(columns={"center_y": "y", "center_x": "x"})
        )


def _rectangle(shapes: Shapes, on: Source, viewed: tuple[float, ...]) -> dict[str, Any]:
    """The selected rectangle, or else the last one, in the plane where it was drawn."""
    drawn = [place for place, kind in enumerate(shapes.shape_type) if kind == "rectangle"]
    if not drawn:
        raise InputError(f"'{shapes.name}' holds no rectangle: draw one around what to look for.")
    chosen = [place for place in drawn if place in shapes.selected_data] or drawn
    corners = np.tile(viewed, (4, 1))
    corners[:, -shapes.ndim :] = drawn_at(shapes, shapes.data[chosen[-1]])
    world, grid = on.viewer_to_world(corners), on.grid
    pixel = dict(zip(grid.axes, np.rint(on.world_to_pixels(world[0])).astype(int), strict=True))
    return {
        "rectangle": world[:, [grid.axes.index(axis) for axis in "YX"]],
        "rectangle_at": {
            axis: int(np.clip(pixel[axis], 0, grid.size(axis) - 1))
            for axis in "TZ"
            if axis in pixel
        },
    }


def _match(image: Source, settings: dict[str, Any]) -> Outcome:
    result = match_template(image.image, **as_keywords(settings))
    table = result.table.assign(unit=image.grid.length_unit)
    if not result.matches:
        return Outcome([], result.report().message, True, table)
    # Channels are left out where they come first, so that the outlines show on each.
    axes = image.grid.axes.removeprefix("C")
    outlines = [_outline(match, image, axes) for match in result.matches]
    look = {
        "shape_type": "rectangle",
        "features": result.table,
        "edge_color": "yellow",
        "face_color": "#00000080",  # A shade, so that the score reads on pale tissue too.
        "edge_width": float(np.ptp(outlines[0], axis=0).max()) / 50,
        "opacity": 1.0,
        "text": {
            "string": "{score:.2f}",
            "color": "yellow",
            "visible": len(table) <= MOST_SCORES_SHOWN,
        },
    }
    record = made_by(match_template, [image], settings)
    layer = drawing_layer(
        "shapes", outlines, image, f"{image.name} matches", record, ndim=len(axes), **look
    )
    return Outcome([layer], result.report().message, not result.reliable, table)


def _outline(match: Match, on: Source, axes: str) -> Float64Array:
    """In pixel indices along `axes`."""
    plane = on.grid.select(match.position).reordered("YX")
    rows, columns = Affine(plane.affine).inverse().map_points(match.corners).T
    along = {"Y": rows, "X": columns}
    return np.column_stack(
        [along.get(axis, np.full(4, match.position.get(axis, 0))) for axis in axes]
    )
