"""The Register widget."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import napari
import numpy as np
from napari.layers import Labels, Layer, Points
from qtpy.QtWidgets import QPushButton

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.overlays import Overlays
from napari_fovea.registration.register import LINEAR_CHOICES, register
from napari_fovea.registration.transform import Transform, apply_transform
from napari_fovea.widgets.annotations.transforms import SaveButtons, carrying, look_on_fixed
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.forms import Fold
from napari_fovea.widgets.controls.pickers import LayerPicker, LayersPicker, Picker
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import Outcome, drawing_layer, image_layer
from napari_fovea.widgets.layers.sources import Source, as_keywords, drawn_at

JACOBIAN_RANGE = (0.5, 1.5)


@dataclass(frozen=True)
class _Extras:
    overlay: bool
    checkerboard: bool
    field: bool
    jacobian: bool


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
        self.companions = LayersPicker(
            "Also move", "Other channels of the moving image. They are not compared."
        )
        aids: list[Picker] = [self.mask, self.fixed_points, self.moving_points, self.companions]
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
        self.add_jacobian = self.settings.add_switch(
            "Add the Jacobian",
            "How many times larger each place is in the moving image: green larger, pink smaller.",
        )
        self.settings["model"].changed.connect(self._show_field_switches)
        self._show_field_switches()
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
        switches = self.add_overlay, self.add_checkerboard, self.add_field, self.add_jacobian
        extras = _Extras(*(switch.value for switch in switches))
        companions = self.sources(self.companions) if self.companions.layers else []
        return partial(_register, fixed, moving, companions, settings, extras)

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        self.save_buttons.offer(outcome.detail)

    def _fold_away(self, aids: list[Picker]) -> None:
        self.aids = Fold("Mask, points and channels")
        for picker in aids:
            label = self.inputs.labelForField(picker)
            self.inputs.takeRow(picker)
            self.aids.form.addRow(label, picker)
        self.inputs.addRow(self.aids)
        self.aids.heading.setChecked(any(picker.layers for picker in aids))

    def _show_field_switches(self) -> None:
        for switch in (self.add_field, self.add_jacobian):
            self.settings.show_control(switch, self.settings["model"].value not in LINEAR_CHOICES)


def _in_world_of(source: Source, points: Points) -> Float64Array:
    world = source.viewer_to_world(drawn_at(points, points.data))
    axes, space = source.grid.axes[-world.shape[1] :], source.grid.space
    if not set(space) <= set(axes):
        raise InputError(f"'{points.name}' has fewer axes than '{source.name}': mark points on it.")
    return world[:, [axes.index(axis) for axis in space]]


def _register(
    fixed: Source,
    moving: Source,
    companions: list[Source],
    settings: dict[str, Any],
    extras: _Extras,
) -> Outcome:
    with stage(0, 0.9):
        result = register(fixed.image, moving.image, **as_keywords(settings))
    record, transform = made_by(register, [fixed, moving], settings), result.transform
    outcome = "registered" if result.reliable else "doubtful" if result.accepted else "NOT aligned"
    shares_pixels = result.image.data is moving.image.data

    def layer(image: Image, source: Source, step: dict[str, Any]) -> NewLayer:
        look = source.look if shares_pixels else look_on_fixed(source, transform)
        return image_layer(image, fixed, f"{source.name} {outcome}", step, **look)

    def follow(source: Source) -> NewLayer:
        how = {name: settings[name] for name in ("interpolation", "fill", "output_type")}
        step = made_by(
            apply_transform, [source], how | {"transform": replace(moving, record=record)}
        )
        if shares_pixels and (image := transform.place(source.image)):
            step["part"] = "placed"
        else:
            image = transform.apply(source.image, **how)
        return layer(image, source, step)

    with stage(0.9, 1):
        main = carrying(layer(result.image, moving, record), transform, fixed, moving)
        layers = [main, *staged_map(follow, companions)]
    if extras.overlay or extras.checkerboard:
        frame = settings["time"], settings["channel"]
        compared = Overlays(fixed.image, moving.image, transform, *frame)
        for part, draw, is_wanted in (
            ("overlay", compared.overlay, extras.overlay),
            ("checkerboard", compared.checkerboard, extras.checkerboard),
        ):
            if is_wanted:
                name, own = f"{moving.name} {part}", record | {"part": part}
                layers.append(image_layer(draw(), fixed, name, own, contrast_limits=(0, 255)))
    if extras.field and not transform.is_linear:
        layers.append(_arrows(transform, fixed, f"{moving.name} deformation", record))
    if extras.jacobian and not transform.is_linear:
        limits = np.multiply(JACOBIAN_RANGE, transform.scale ** len(transform.space)).tolist()
        name, own = f"{moving.name} Jacobian", record | {"part": "jacobian"}
        look = {"colormap": "PiYG", "contrast_limits": limits, "opacity": 0.6}
        layers.append(image_layer(transform.jacobian(), fixed, name, own, **look))
    lines = [result.report().message]
    if result.reliable and main.options["opacity"] != moving.look["opacity"]:
        lines.append(
            f"The result is see-through: hide '{moving.name}' to see it on the fixed image."
        )
    if not shares_pixels and not settings.get("resample", True):
        lines.append("The turn leaves the plane of the slices, so the image was resampled.")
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
