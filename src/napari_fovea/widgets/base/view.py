"""The part of a result that the user is looking at, and layers that show it for a while."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakSet

import napari
import numpy as np
from napari.layers import Layer

from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.units import conversion, symbol
from napari_fovea.widgets.base.software_rendering import spare_shader_programs
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.sources import Source

WINDOW_SIDE = 1024
# Windows move in steps, so that a nudge of the view starts no work.
WINDOW_STEP = 64
OUTLINE = {"visible": True, "points": False, "line_color": "#ffc400", "line_thickness": 2}
# The options that may differ from one showing of a layer to the next.
FOLLOWED = "scale", "translate", "rotate", "shear", "affine", "colormap", "contrast_limits", "gamma"

_temporary: WeakSet[Layer] = WeakSet()


@dataclass(frozen=True)
class Viewport:
    """The sliders and the middle of the canvas, as a point in the viewer's world.

    The `displayed` axes are counted back from the last.
    """

    point: tuple[float, ...]
    units: tuple[str, ...]
    displayed: tuple[int, ...]

    @classmethod
    def of(cls, viewer: napari.Viewer) -> "Viewport":
        point, displayed = np.array(viewer.dims.point), list(viewer.dims.displayed)
        point[displayed] = viewer.scene.camera.center[-len(displayed) :]
        units = tuple(map(symbol, viewer.layers.extent.units or ()))
        return cls(tuple(point.tolist()), units, tuple(axis - len(point) for axis in displayed))

    def faces(self, on: Source, plane: str = "YX") -> bool:
        """Whether the canvas shows this `plane` of `on`, and not a cut across it."""
        axes = on.grid.axes
        return {axes.index(axis) - len(axes) for axis in plane} <= set(self.displayed)

    def pixel(self, grid: Grid, on: Source) -> dict[str, int]:
        """The nearest index along each axis of `grid`, which shares the world of `on`."""
        axes = on.grid.axes
        drawn = np.array(self.point[-len(axes) :])
        if self.units:
            own = map(symbol, on.placement["units"])
            drawn *= list(map(conversion, self.units[-len(axes) :], own))
        indices = np.linalg.solve(grid.reordered(axes).affine, [*on.viewer_to_world(drawn), 1])
        found = dict(zip(axes, indices, strict=False))
        return {
            axis: int(np.clip(np.rint(found.get(axis, 0)), 0, grid.size(axis) - 1))
            for axis in "TCZYX"
        }

    def window(self, grid: Grid, on: Source, plane: str = "YX") -> dict[str, slice]:
        """The plane in view, and at most `WINDOW_SIDE` of it around the middle of the canvas."""
        window = {}
        for axis, middle in self.pixel(grid, on).items():
            side = min(WINDOW_SIDE if axis in plane else 1, grid.size(axis))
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
        self._forms: list[object] = []

    def show(self, wanted: Sequence[NewLayer]) -> None:
        """Show these in place of the last ones, and reuse the layers where they can be."""
        present = [layer for layer in self._layers if layer in self._viewer.layers]
        forms = list(map(_form, wanted))
        if present == self._layers and forms == self._forms:
            for layer, new in zip(present, wanted, strict=True):
                _update(layer, new)
            return
        selected = set(self._viewer.layers.selection) - set(present)
        for layer in present:
            self._viewer.layers.remove(layer)
        self._layers, self._forms = [new.create() for new in wanted], forms
        _temporary.update(self._layers)
        for layer in self._layers:
            layer.metadata = {}  # It is no result, and has no record.
            layer.bounding_box.update(OUTLINE)
            self._viewer.add_layer(layer)
        self._viewer.layers.selection = selected

    def clear(self) -> None:
        self.show([])


def is_temporary(layer: Layer) -> bool:
    return layer in _temporary


def _update(layer: Layer, new: NewLayer) -> None:
    layer.data = new.data
    for name in FOLLOWED:
        if name in new.options:
            setattr(layer, name, new.options[name])


def _form(new: NewLayer) -> object:
    """What a layer cannot change."""
    units = new.options["units"]
    return new.kind, new.options["name"], set(new.options), units, new.data.ndim, new.data.dtype
