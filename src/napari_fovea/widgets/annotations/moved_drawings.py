"""Points and Shapes layers carried through a transform."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Points, Shapes

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.units import conversion, symbol
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.transform import Drift, Transform
from napari_fovea.widgets.annotations.regions import ellipse_in
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.geometry import layer_matrix
from napari_fovea.widgets.layers.new_layer import NewLayer

# A deformation bends each straight edge in this many pieces.
PIECES = 8


@dataclass(frozen=True)
class Drawing:
    """A Points or Shapes layer as it was when Run was pressed."""

    layer: NewLayer
    to_world: Affine
    units: tuple[str, ...]

    @classmethod
    def of(cls, layer: Points | Shapes) -> "Drawing":
        data, options, kind = layer.as_layer_data_tuple()
        shared = {"units": options.pop("units")}  # A copied unit belongs to no registry.
        copy = NewLayer(deepcopy(data), deepcopy(dict(options)) | shared, kind)
        return cls(copy, Affine(layer_matrix(layer)), tuple(map(symbol, layer.units)))

    @property
    def name(self) -> str:
        return str(self.layer.options["name"])

    def moved(self, way: Transform | Drift, name: str, record: dict[str, Any]) -> NewLayer:
        """The same layer, with its coordinates taken from the fixed world of `way` to the other."""
        first = way[0] if isinstance(way, Drift) else way
        needed = (way.along if isinstance(way, Drift) else "") + first.space
        if len(self.units) < len(needed):
            raise InputError(
                f"'{self.name}' has fewer axes than the transform, which needs {needed}."
            )
        options = self.layer.options | {"name": name, "metadata": {provenance.KEY: record}}
        if self.layer.kind == "points":
            return NewLayer(self._mapped(self.layer.data, way), options, "points")
        shapes = zip(self.layer.data, options["shape_type"], strict=True)
        outlines = [_able_to_follow(corners, kind, first) for corners, kind in shapes]
        options["shape_type"] = [kind for _, kind in outlines]
        return NewLayer([self._mapped(corners, way) for corners, _ in outlines], options, "shapes")

    def _mapped(self, data: Float64Array, way: Transform | Drift) -> Float64Array:
        frames = way if isinstance(way, Drift) else [way]
        column = -3 if isinstance(way, Drift) and way.along == "Z" else 0
        times = np.rint(data[:, column]).clip(0, len(frames) - 1).astype(int)
        space, world = frames[0].space, self.to_world.map_points(data)
        own = self.units[-len(space) :]
        to_fixed, to_moving = (
            np.array(list(map(conversion, own, grid.reordered(space).units)))
            for grid in (frames[0].fixed, frames[0].moving)
        )
        for time in np.unique(times):
            checkpoint()
            part = times == time, slice(-len(space), None)
            world[part] = frames[time].map_points(world[part] * to_fixed) / to_moving
        moved = self.to_world.inverse().map_points(world)
        moved[:, : -len(space)] = data[:, : -len(space)]
        return moved


def _able_to_follow(
    corners: Float64Array, kind: str, transform: Transform
) -> tuple[Float64Array, str]:
    """A shape that keeps its meaning when only its vertices are moved."""
    block = transform.matrix[:-1, :-1]
    squares = block.T @ block
    keeps_angles = np.allclose(squares / squares[0, 0], np.eye(len(block)))
    if transform.is_linear and keeps_angles:
        return corners, kind
    corners = ellipse_in(corners) if kind == "ellipse" else corners
    is_open = kind in ("line", "path")
    if not transform.is_linear:
        ends = corners if is_open else np.vstack([corners, corners[:1]])
        pieces = np.linspace(ends[:-1], ends[1:], PIECES, endpoint=False, axis=1)
        corners = np.vstack([*pieces, ends[-1:]])[: None if is_open else -1]
    return corners, "path" if is_open else "polygon"
