"""The Register widget."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import napari
import numpy as np
from napari.layers import Labels, Layer, Points
from qtpy.QtWidgets import QPushButton, QWidget
from superqt import QCollapsible

from napari_fovea.core.errors import InputError
from napari_fovea.core.progress import stage
from napari_fovea.core.transforms import Doubles
from napari_fovea.registration import Comparison, Registered, Transform, register
from napari_fovea.widgets.job import Work
from napari_fovea.widgets.panel import Panel
from napari_fovea.widgets.pickers import LayerPicker
from napari_fovea.widgets.results import NewLayer, Outcome, drawing_layer, image_layer, made_by
from napari_fovea.widgets.settings import form_layout
from napari_fovea.widgets.sources import Source, drawn_at
from napari_fovea.widgets.transforms import SaveButtons, carrying

WAYS_OUT = "Check the pixel sizes, choose a freer model, or add a mask or paired points."


@dataclass(frozen=True)
class _Extras:
    overlay: bool
    checkerboard: bool
    field: bool


class RegisterPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.fixed = LayerPicker("Fixed", "The image that stays where it is.")
        self.moving = LayerPicker("Moving", "The image that is brought onto the fixed one.")
        self.mask = LayerPicker(
            "Mask", "Only the painted part of the fixed image is compared.", (Labels,), unset="None"
        )
        self.fixed_points = LayerPicker(
            "Fixed points", "Places marked on the fixed image.", (Points,), unset="None"
        )
        self.moving_points = LayerPicker(
            "Moving points",
            "The same places, in order, on the moving image.",
            (Points,),
            unset="None",
        )
        aids = [self.mask, self.fixed_points, self.moving_points]
        super().__init__(napari_viewer, register, [self.fixed, self.moving, *aids])
        self.swap_button = QPushButton("Swap fixed and moving")
        self.swap_button.clicked.connect(self.swap)
        self.inputs.addRow("", self.swap_button)
        self._fold_away(aids)
        self.add_overlay = self.settings.add_switch(
            "Add a two-colour overlay",
            "Fixed in magenta, moving in green: misfits show as fringes.",
        )
        self.add_checkerboard = self.settings.add_switch(
            "Add a checkerboard", "Squares of each image in turn: aligned edges run on across them."
        )
        self.add_field = self.settings.add_switch(
            "Add the deformation",
            "Arrows from each place to where the bending took its value from.",
        )
        self.settings["model"].changed.connect(self._show_field_switch)
        self._show_field_switch()
        self.save_buttons = SaveButtons(self)
        self.below.addWidget(self.save_buttons)

    def swap(self) -> None:
        for first, second in ((self.fixed, self.moving), (self.fixed_points, self.moving_points)):
            one, other = first.layers, second.layers
            first.choose(other)
            second.choose(one)

    def prepare(self) -> Work:
        fixed, moving = self.source(self.fixed), self.source(self.moving)
        if self.fixed.layer is self.moving.layer:
            raise InputError(f"'{fixed.name}' is both fixed and moving: choose two layers.")
        settings = self.settings.values()
        if self.mask.layers:
            settings["mask"] = self.source(self.mask)
        for name, picker, source in (
            ("fixed_points", self.fixed_points, fixed),
            ("moving_points", self.moving_points, moving),
        ):
            if picker.layers:
                settings[name] = _in_world_of(source, picker.layer)
        (layer,) = self.moving.layers
        if layer.multiscale:  # A result that shares the pixels shares their pyramid.
            moving = replace(moving, image=moving.image.changed(levels=list(layer.data)[1:]))
        extras = _Extras(self.add_overlay.value, self.add_checkerboard.value, self.add_field.value)
        return partial(_register, fixed, moving, settings, extras)

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        self.save_buttons.offer(outcome.detail)

    def _fold_away(self, aids: list[LayerPicker]) -> None:
        self.aids, folded = QCollapsible("Mask and paired points"), QWidget()
        form = form_layout(folded)
        for picker in aids:
            label = self.inputs.labelForField(picker)
            self.inputs.takeRow(picker)
            form.addRow(label, picker)
        self.aids.setDuration(0)
        self.aids.addWidget(folded)
        self.aids.layout().setContentsMargins(0, 0, 0, 0)
        self.inputs.addRow(self.aids)
        if any(picker.layers for picker in aids):
            self.aids.expand(animate=False)

    def _show_field_switch(self) -> None:
        self.settings.show_control(self.add_field, self.settings["model"].value == "deformable")


def _in_world_of(source: Source, points: Points) -> Doubles:
    world = source.viewer_to_world(drawn_at(points, points.data))
    axes, space = source.grid.axes[-world.shape[1] :], source.grid.space
    if not set(space) <= set(axes):
        raise InputError(f"'{points.name}' has fewer axes than '{source.name}': mark points on it.")
    return world[:, [axes.index(axis) for axis in space]]


def _register(fixed: Source, moving: Source, settings: dict[str, Any], extras: _Extras) -> Outcome:
    mask = {"mask": settings["mask"].image} if "mask" in settings else {}
    with stage(0, 0.95):
        result = register(fixed.image, moving.image, **(settings | mask))
    record, transform = made_by(register, [fixed, moving], settings), result.transform
    name = f"{moving.name} registered" if result.reliable else f"{moving.name} NOT aligned"
    main = image_layer(result.image, fixed, name, record, **moving.look)
    layers = [carrying(main, transform, fixed, moving)]
    if extras.overlay or extras.checkerboard:
        compared = Comparison(
            fixed.image, moving.image, transform, settings["time"], settings["channel"]
        )
        pictures = {"overlay": extras.overlay and compared.overlay()}
        pictures["checkerboard"] = extras.checkerboard and compared.checkerboard()
        layers += [
            image_layer(
                picture,
                fixed,
                f"{moving.name} {part}",
                record | {"part": part},
                contrast_limits=(0, 255),
            )
            for part, picture in pictures.items()
            if picture
        ]
    if extras.field and not transform.is_linear:
        layers.append(_arrows(transform, fixed, f"{moving.name} deformation", record))
    was_resampled = result.image.data is not moving.image.data and not settings.get(
        "resample", True
    )
    lines = [
        *_describe(result),
        *["The turn leaves the slices' plane, so it was resampled."] * was_resampled,
    ]
    return Outcome(layers, "\n".join(lines), not result.reliable, transform)


def _arrows(transform: Transform, fixed: Source, name: str, record: dict[str, Any]) -> NewLayer:
    """The deformation as a Vectors layer, in the fixed image's pixels."""
    space, axes = transform.space, fixed.grid.axes
    starts, moves = transform.arrows()
    shown = axes[min(map(axes.index, space)) :]
    vectors = np.zeros((len(starts), 2, len(shown)))
    vectors[..., [shown.index(axis) for axis in space]] = np.stack([starts, moves], axis=1)
    look = {
        "edge_color": "red",
        "edge_width": max(fixed.grid.sizes("YX")) / 400,
        "vector_style": "arrow",
    }
    return drawing_layer(
        "vectors", vectors, fixed, name, record | {"part": "field"}, ndim=len(shown), **look
    )


def _describe(result: Registered) -> list[str]:
    transform = result.transform
    shifts = ", ".join(
        f"{axis.lower()} {_rounded(length)}"
        for axis, length in zip(transform.space, transform.shift, strict=True)
    )
    found = f"Shift {shifts} {transform.unit}.\nAngle {transform.angle:z.2f}°, "
    found += f"scale {transform.scale:.3f}"
    found += ", mirrored." if transform.is_mirrored else "."
    if not result.reliable:
        return [result.message, WAYS_OUT, found]
    return [
        result.message,
        found,
        f"Score {result.score:.2f}: {result.model}, by {result.measure}.",
    ]


def _rounded(length: float) -> str:
    return f"{length:z.0f}" if abs(length) >= 1000 else f"{round(length, 9):z.3g}"
