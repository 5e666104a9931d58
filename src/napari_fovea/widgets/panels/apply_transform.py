"""The Apply Transform widget."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image, Labels, Layer, Points, Shapes

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.grid import Grid
from napari_fovea.registration.files import load_transform
from napari_fovea.registration.transform import Drift, Transform, apply_transform
from napari_fovea.widgets.annotations.moved_drawings import Drawing
from napari_fovea.widgets.annotations.transforms import (
    AS_DRAWN,
    FOUND,
    SaveButtons,
    drawn_grid,
    look_on_fixed,
)
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.forms import file_box, typed_path
from napari_fovea.widgets.controls.pickers import LayerPicker, LayersPicker
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import Outcome, image_layer, labels_layer
from napari_fovea.widgets.layers.sources import Source


class _ResultPicker(LayerPicker):
    """Offers only the layers that carry a transform."""

    def offer(self, layers: Sequence[Layer]) -> None:
        super().offer([layer for layer in layers if AS_DRAWN in layer.metadata])


class ApplyTransformPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.result = _ResultPicker(
            "Transform of", "A layer that Register or Correct Drift made.", unset="A saved file"
        )
        self.targets = LayersPicker(
            "Apply to",
            "Layers that lie on the moving image, or for the inverse on the fixed one.",
            (Image, Labels, Points, Shapes),
        )
        super().__init__(napari_viewer, apply_transform, [self.result, self.targets])
        self.file = file_box(".json", "A .json file", tooltip="A transform that Fovea saved.")
        self.inputs.insertRow(1, "File", self.file.native)
        self.save_buttons = SaveButtons(self)
        self.below.addWidget(self.save_buttons)
        self.result.changed.connect(self._show_choice)
        self._show_choice()

    def prepare(self) -> Work:
        if not self.targets.layers:
            raise InputError("No layer is chosen: tick some beside 'Apply to'.")
        origin: Source | Path
        if self.result.layer is not None:
            origin, transform = self.source(self.result), self.result.layer.metadata[AS_DRAWN]
        elif path := typed_path(self.file):
            origin, transform = path, load_transform(path)
        else:
            raise InputError("No transform is chosen: run Register first, or choose a saved file.")
        self._take_stacks_as(transform)
        targets = [self._target(layer, origin) for layer in self.targets.layers]
        return partial(_apply, targets, transform, origin, self.settings.values())

    def _target(self, layer: Layer, origin: Source | Path) -> Source | Drawing:
        if isinstance(layer, Points | Shapes):
            return Drawing.of(layer)
        source = self.snapshot(layer, self.targets)
        if isinstance(origin, Path):
            return source
        # A layer's transform is between layers as the viewer draws them.
        image = source.image
        drawn = drawn_grid(source).with_samples(image.grid.size("S"))
        return replace(source, image=image.changed(grid=replace(drawn, shape=image.shape)))

    def _show_choice(self) -> None:
        found = None if self.result.layer is None else self.result.layer.metadata[FOUND]
        self.inputs.show_row(self.file.native, found is None)
        self.save_buttons.offer(found)
        self._take_stacks_as(found)

    def _take_stacks_as(self, transform: Transform | Drift | None) -> None:
        self.targets.take_stacks_as(transform.along if isinstance(transform, Drift) else "Z")


def _apply(
    targets: list[Source | Drawing],
    transform: Transform | Drift,
    origin: Source | Path,
    settings: dict[str, Any],
) -> Outcome:
    is_inverse, recorded = settings["inverse"], settings | {"transform": origin}

    def moved(target: Source | Drawing) -> NewLayer:
        name = f"{target.name} transformed" + " back" * is_inverse
        if isinstance(target, Drawing):
            # Pixels are fetched along the transform, so points travel against it.
            way = transform if is_inverse else transform.inverse()
            return target.moved(
                way, name, made_by(apply_transform, [], recorded) | {"part": "drawing"}
            )
        result = apply_transform(target.image, transform, **settings)
        record, on = made_by(apply_transform, [target], recorded), _in_units_of(result.grid, target)
        if result.details.is_labels:
            return labels_layer(result, on, name, record)
        look = look_on_fixed(target, transform.inverse() if is_inverse else transform)
        return image_layer(result, on, name, record, **look)

    layers = staged_map(moved, targets)
    return Outcome(layers, f"Moved {len(layers)} layer{'s' * (len(layers) > 1)}.")


def _in_units_of(grid: Grid, source: Source) -> Source:
    """`source` as a guide for drawing `grid` at its own world coordinates, in its own units."""
    units = grid.reordered(source.grid.axes).units
    placement = source.placement | {"units": units}
    return replace(source, grid=drawn_grid(source), correction=Calibration(), placement=placement)
