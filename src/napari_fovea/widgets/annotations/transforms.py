"""Transforms in the viewer: carried by the layers that they made, and saved from a panel."""

from dataclasses import replace
from typing import Any

import numpy as np
from qtpy.QtWidgets import QHBoxLayout, QPushButton, QWidget

from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import symbol
from napari_fovea.core.numerics.transforms import Affine, between, pixel_to_world
from napari_fovea.registration.files import save_transform
from napari_fovea.registration.transform import Drift, Transform
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.dialogs import ask_where_to_save
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.sources import Source

# Keys of a layer's metadata. The two differ where a pixel size was corrected in the panel.
FOUND, AS_DRAWN = "transform", "transform_as_drawn"
# A copy that can cover less of the fixed image than this is drawn with that opacity.
SMALL_SHARE, SEE_THROUGH = 0.75, 0.6


def carrying(layer: NewLayer, found: Transform | Drift, fixed: Source, moving: Source) -> NewLayer:
    """`layer` with the transform that was `found` between two sources in its metadata."""
    drawn: Any = (
        _drift_as_drawn(found, fixed, moving)
        if isinstance(found, Drift)
        else _as_drawn(found, fixed, moving)
    )
    metadata = layer.options["metadata"] | {FOUND: found, AS_DRAWN: drawn}
    return replace(layer, options=layer.options | {"metadata": metadata})


def look_on_fixed(source: Source, transform: Transform | Drift) -> dict[str, Any]:
    """The look of `source`, but see-through where the fill around it would hide the fixed image."""
    if isinstance(transform, Drift) or source.look["blending"] == "additive":
        return source.look
    space = transform.space
    fixed, moving = (
        np.prod(grid.sizes(space)) * pixel_to_world(grid, space, transform.unit).scale ** len(space)
        for grid in (transform.fixed, transform.moving)
    )
    is_small = moving < SMALL_SHARE * fixed * transform.scale ** len(space)
    return source.look | {"opacity": SEE_THROUGH} if is_small else source.look


def drawn_grid(source: Source) -> Grid:
    """The grid of `source` as the viewer has it, whatever pixel size the user typed."""
    units = tuple(map(symbol, source.placement["units"]))
    return replace(source.grid, affine=source.matrix, units=units)


def _drift_as_drawn(found: Drift, fixed: Source, moving: Source) -> Drift:
    first = _as_drawn(found[0], fixed, moving)
    before, after = _to_viewer(fixed, first.space).inverse(), _to_viewer(moving, first.space)
    frames = (replace(first, mapping=between(after, one.mapping, before)) for one in found)
    return replace(found, frames=tuple(frames))


def _to_viewer(source: Source, axes: str) -> Affine:
    drawn, taken = (grid.reordered(axes).affine for grid in (drawn_grid(source), source.grid))
    return Affine(drawn @ np.linalg.inv(taken))


def _as_drawn(found: Transform, fixed: Source, moving: Source) -> Transform:
    def in_viewer(grid: Grid, source: Source) -> Grid:
        units = drawn_grid(source).reordered(grid.axes).units
        return replace(grid, affine=_to_viewer(source, grid.axes).matrix @ grid.affine, units=units)

    before, after = _to_viewer(fixed, found.space).inverse(), _to_viewer(moving, found.space)
    mapping = between(after, found.mapping, before)
    own, other = in_viewer(found.fixed, fixed), in_viewer(found.moving, moving)
    return replace(found, mapping=mapping, fixed=own, moving=other)


class SaveButtons(QWidget):
    """Hidden until there is a transform to save."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel = panel
        self.save_button, self.export_button = (
            QPushButton("Save transform…"),
            QPushButton("Export for ITK…"),
        )
        self.save_button.setToolTip("A file that Apply Transform and recipes can load.")
        self.export_button.setToolTip("A .tfm file or a displacement field, for ITK.")
        self.save_button.clicked.connect(self._save)
        self.export_button.clicked.connect(self._export)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.save_button)
        layout.addWidget(self.export_button)
        self.offer(None)

    def offer(self, transform: Transform | Drift | None) -> None:
        self._transform = transform
        self.setVisible(transform is not None)
        self.export_button.setVisible(isinstance(transform, Transform))

    def _save(self) -> None:
        self._write("transform.json")

    def _export(self) -> None:
        is_linear = isinstance(self._transform, Transform) and self._transform.is_linear
        self._write("transform.tfm" if is_linear else "displacement.nii.gz")

    def _write(self, suggestion: str) -> None:
        assert self._transform is not None
        with self._panel.explaining():
            if path := ask_where_to_save(self, "Save the transform", suggestion):
                save_transform(self._transform, path, overwrite=True)  # The dialog has asked.
