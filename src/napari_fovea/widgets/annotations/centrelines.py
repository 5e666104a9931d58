"""Measured vessels as layers: centrelines as Vectors, which draw far faster than Shapes."""

from dataclasses import dataclass
from math import ceil
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from napari.layers import Layer
from numpy.typing import NDArray

from napari_fovea.core.image.grid import Grid
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.measure_vessels import VesselMeasurements
from napari_fovea.widgets.controls.click_switch import Click
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import drawing_layer
from napari_fovea.widgets.layers.sources import Source, drawn_at

# In pixels. Pieces grow longer on a large image, so that napari draws no more than so many.
PIECE_LENGTH = 3
MOST_PIECES = 150_000
# In 3D they lie inside the mask, which would hide them.
ON_TOP = {"opacity": 1, "blending": "translucent_no_depth"}
COLORMAP = "viridis"
UNKNOWN, CHOSEN = (0.6, 0.6, 0.6, 1), (1, 0.1, 0.1, 1)
JUNCTION_COLOURS = {"branching": "white", "crossing": "magenta"}
FOVEAL_COLOUR = "#ffb000"
FRAME_COLUMNS = {"T": "frame", "C": "channel"}


@dataclass(frozen=True)
class Centrelines:
    """`pieces` are (piece, start and step, axis), and `owners` the table row of each.

    Rows that measure one mask over several frames share the pieces of their first: `drawn_as`.
    """

    pieces: Float64Array
    owners: NDArray[np.intp]
    drawn_as: NDArray[np.intp]

    @classmethod
    def of(cls, measured: VesselMeasurements, grid: Grid) -> "Centrelines":
        frames = _frames(measured.segments, grid)
        keys = np.column_stack([frames, measured.segments["segment"]])
        _, rows, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        points = sum(len(measured.centrelines[row]) for row in rows)
        spacing = max(PIECE_LENGTH, ceil(points / MOST_PIECES))
        pieces = []
        for row in rows:
            line = measured.centrelines[row]
            corners = _on_axes(np.vstack([line[:-1:spacing], line[-1]]), frames[row], grid)
            pieces.append(pieces_of(corners))
        owners = np.repeat(rows, [len(part) for part in pieces])
        return cls(np.concatenate(pieces), owners, rows[same])

    def colours(self, column: pd.Series, chosen: int | None = None) -> Float64Array:
        """Each piece's colour for its value in `column`, with the `chosen` row in red."""
        values, low, high = colour_scale(column)
        colours = matplotlib.colormaps[COLORMAP]((values - low) / (high - low or 1))
        colours[np.isnan(values)] = UNKNOWN
        if chosen is not None:
            colours[self.drawn_as[chosen]] = CHOSEN
        return np.asarray(colours[self.owners])

    def middle(self, row: int) -> Float64Array:
        """The pixel halfway along a row's segment."""
        starts = self.pieces[self.owners == self.drawn_as[row], 0]
        return np.asarray(starts[len(starts) // 2])

    def clicked(self, layer: Layer, click: Click, tolerance: float) -> Float64Array | None:
        """The pixel on a centreline in view that is nearest to a click, if it is near enough."""
        middles = self.pieces[:, 0] + self.pieces[:, 1] / 2
        first = len(click.position) - layer.ndim
        shown = [axis - first for axis in click.dims_displayed if axis >= first]
        away = (drawn_at(layer, middles) - np.array(click.position)[first:])[:, shown]
        if click.view_direction is not None:  # In 3D a click is a line of sight.
            sight = np.array(click.view_direction)[first:][shown]
            away -= np.outer(away @ sight, sight) / (sight @ sight)
        off_slice = np.delete(middles - layer.world_to_data(click.position), shown, axis=1)
        in_view = (np.abs(off_slice) < 1).all(axis=1)
        distances = np.where(in_view, np.linalg.norm(away, axis=1), np.inf)
        return middles[distances.argmin()] if distances.min() <= tolerance else None


def colour_scale(column: pd.Series) -> tuple[Float64Array, float, float]:
    """A number for each cell, text by its rank, and the range that the colours span."""
    is_number = pd.api.types.is_numeric_dtype(column)
    numbers = column if is_number else column.astype("category").cat.codes
    values = numbers.to_numpy(float, na_value=np.nan)
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, (2, 98) if is_number else (0, 100)) if known.size else (0, 0)
    return values, float(low), float(high)


def centreline_layer(
    lines: Centrelines, column: pd.Series, on: Source, record: dict[str, Any]
) -> NewLayer:
    look = {"edge_color": lines.colours(column), "edge_width": 2, "vector_style": "line"}
    name = f"{on.name} centrelines"
    return drawing_layer(
        "vectors", lines.pieces, on, name, {**record, "part": "centrelines"}, **ON_TOP, **look
    )


def junction_layer(measured: VesselMeasurements, on: Source, record: dict[str, Any]) -> NewLayer:
    frames = _frames(measured.junctions, on.grid)
    places = _on_axes(measured.junction_places, frames, on.grid)
    rows = np.sort(np.unique(places, axis=0, return_index=True)[1])
    table = measured.junctions.iloc[rows].reset_index(drop=True)
    colours = [JUNCTION_COLOURS[kind] for kind in table["kind"]] or "white"
    look = {"features": table, "face_color": colours, "border_color": "black", "size": 6}
    return drawing_layer(
        "points",
        places[rows],
        on,
        f"{on.name} junctions",
        {**record, "part": "junctions"},
        **ON_TOP,
        **look,
    )


def foveal_layer(measured: VesselMeasurements, on: Source, record: dict[str, Any]) -> NewLayer:
    """The outline of each frame's foveal avascular zone. At least one must have been found."""
    found = zip(measured.foveal_outlines, _frames(measured.summaries, on.grid), strict=True)
    outlines = [_on_axes(line, frame, on.grid) for line, frame in found if line is not None]
    pieces = np.concatenate([pieces_of(outline) for outline in outlines])
    look = {"edge_color": FOVEAL_COLOUR, "edge_width": 1.5, "vector_style": "line"}
    name, part = f"{on.name} foveal zone", {**record, "part": "foveal zone"}
    return drawing_layer("vectors", pieces, on, name, part, **ON_TOP, **look)


def pieces_of(corners: Float64Array) -> Float64Array:
    """A line as napari's vectors."""
    return np.stack([corners[:-1], np.diff(corners, axis=0)], axis=1)


def _frames(table: pd.DataFrame, grid: Grid) -> NDArray[np.intp]:
    """The mask's own (T, C) for each row."""
    indices = table.reindex(columns=list(FRAME_COLUMNS.values()), fill_value=0).to_numpy(int)
    return np.asarray(indices % grid.sizes("TC"))


def _on_axes(points: Float64Array, frames: NDArray[np.intp], grid: Grid) -> Float64Array:
    """Spatial `points` in their frames, with a column for each axis of `grid`."""
    columns = dict(zip("TC" + grid.space, [*frames.T, *points.T], strict=True))
    return np.column_stack(np.broadcast_arrays(*(columns.get(axis, 0) for axis in grid.axes)))
