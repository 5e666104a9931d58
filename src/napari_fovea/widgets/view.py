"""The part of a result that the user is looking at, and layers that show it for a while."""

from collections.abc import Sequence
from dataclasses import dataclass

import napari
import numpy as np
from napari.layers import Image, Layer

from napari_fovea.core.grid import Grid
from napari_fovea.core.units import conversion
from napari_fovea.widgets.geometry import unit_name
from napari_fovea.widgets.results import NewLayer
from napari_fovea.widgets.software_rendering import spare_shader_programs
from napari_fovea.widgets.sources import Source

WINDOW_SIDE = 1024
# Windows move in steps, so that a nudge of the view starts no work.
WINDOW_STEP = 64
OUTLINE_COLOUR = 255, 196, 0, 255
TEMPORARY_KEY = "fovea_temporary"
PLACEMENT = "scale", "translate", "affine"


@dataclass(frozen=True)
class View:
    """The sliders and the middle of the canvas, as a point in the viewer's world."""

    point: tuple[float, ...]
    units: tuple[str, ...]

    @classmethod
    def of(cls, viewer: napari.Viewer) -> "View":
        point, displayed = np.array(viewer.dims.point), list(viewer.dims.displayed)
        point[displayed] = viewer.scene.camera.center[-len(displayed) :]
        return cls(tuple(point.tolist()), tuple(map(unit_name, viewer.layers.extent.units or ())))

    def pixel(self, grid: Grid, on: Source) -> dict[str, int]:
        """The nearest index along each axis of `grid`, which shares the world of `on`."""
        axes = on.grid.axes
        drawn = np.array(self.point[-len(axes) :])
        if self.units:
            own = map(unit_name, on.placement["units"])
            drawn *= list(map(conversion, self.units[-len(axes) :], own))
        indices = np.linalg.solve(grid.reordered(axes).affine, [*on.viewer_to_world(drawn), 1])
        found = dict(zip(axes, indices, strict=False))
        return {
            axis: int(np.clip(np.rint(found.get(axis, 0)), 0, grid.size(axis) - 1))
            for axis in "TCZYX"
        }

    def window(self, grid: Grid, on: Source) -> dict[str, slice]:
        """The plane in view, and at most `WINDOW_SIDE` of it around the middle of the canvas."""
        window = {}
        for axis, middle in self.pixel(grid, on).items():
            side = min(WINDOW_SIDE if axis in "YX" else 1, grid.size(axis))
            start = (middle - side // 2) // WINDOW_STEP * WINDOW_STEP if side > 1 else middle
            start = min(max(start, 0), grid.size(axis) - side)
            window[axis] = slice(start, start + side)
        return window


class TemporaryLayers:
    """Outlined layers that take no part in the selection and are never offered as inputs."""

    def __init__(self, viewer: napari.Viewer) -> None:
        spare_shader_programs()
        self._viewer = viewer
        self._layers: list[Layer] = []

    def show(self, wanted: Sequence[NewLayer]) -> None:
        """Show these in place of the last ones, and reuse the layers where they can be."""
        made = [Layer.create(new.data, new.options, new.kind) for new in wanted]
        made += map(_outline, made[:1])
        present = [layer for layer in self._layers if layer in self._viewer.layers]
        if list(map(_form, present)) == list(map(_form, made)):
            for old, new in zip(present, made, strict=True):
                for name in ("data", *PLACEMENT, "colormap", "contrast_limits", "gamma"):
                    if hasattr(new, name):
                        setattr(old, name, getattr(new, name))
            return
        selected = set(self._viewer.layers.selection) - set(present)
        for layer in present:
            self._viewer.layers.remove(layer)
        self._layers = made
        for layer in made:
            layer.metadata = {TEMPORARY_KEY: True}
            self._viewer.add_layer(layer)
        self._viewer.layers.selection = selected

    def clear(self) -> None:
        self.show([])
        self._layers = []


def is_temporary(layer: Layer) -> bool:
    return TEMPORARY_KEY in layer.metadata


def _outline(layer: Layer) -> Layer:
    """A frame around `layer`."""
    shape = layer.data.shape[: layer.ndim]
    width = max(1, max(shape) // 200)
    frame = np.full((*shape, 4), OUTLINE_COLOUR, np.uint8)
    frame[..., width:-width, width:-width, :] = 0
    return Image(
        frame,
        name="outline",
        rgb=True,
        units=layer.units,
        axis_labels=layer.axis_labels,
        **{name: getattr(layer, name) for name in (*PLACEMENT, "rotate", "shear")},
    )


def _form(layer: Layer) -> tuple[object, ...]:
    return type(layer), layer.name, layer.ndim, layer.data.ndim, layer.data.dtype
