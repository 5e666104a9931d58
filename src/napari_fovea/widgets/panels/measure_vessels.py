"""The Measure Vessels widget."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import napari
import pandas as pd
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes
from qtpy.QtWidgets import QComboBox, QLabel, QWidget

from napari_fovea.core.image import Image
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.measure_vessels import VesselMeasurements, measure_vessels
from napari_fovea.widgets.annotations import centrelines, regions
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.forms import Form
from napari_fovea.widgets.controls.pickers import LayerPicker
from napari_fovea.widgets.controls.plot import Plot
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.layers.geometry import Guess
from napari_fovea.widgets.layers.results import Outcome, made_by
from napari_fovea.widgets.layers.sources import Source, as_keywords

FIRST_COLOURING = "diameter"
HISTOGRAM_BINS = 24
# How the unit of length enters each measure that has one.
UNITS = {
    **dict.fromkeys(("length", "diameter", "total_length", "mean_diameter"), "{unit}"),
    "area_used": "{unit}²",
    "volume_used": "{unit}³",
    "length_density": "{unit}/{unit}{power}",
}


class MaskPicker(LayerPicker):
    """Takes a selected Labels layer before the photograph that is selected with it."""

    def start_with(self, selected: list[Layer]) -> list[Layer]:
        return super().start_with(sorted(selected, key=lambda layer: not isinstance(layer, Labels)))


@dataclass(frozen=True)
class _Report:
    name: str
    measured: VesselMeasurements
    drawing: centrelines.Centrelines | None


class MeasureVesselsPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.vessels = MaskPicker("Mask", "Zero is background.", (Labels, ImageLayer))
        self.region = LayerPicker(
            "Region",
            "Measure only within these shapes or labels. Shapes hold for every slice and frame.",
            (Shapes, Labels),
            unset="Field of view",
        )
        self.intensity = LayerPicker(
            "Intensity", "Adds this layer's mean along each segment.", unset="None"
        )
        pickers = [self.vessels, self.region, self.intensity]
        super().__init__(napari_viewer, measure_vessels, pickers)
        self.summary = Table(self, "vessel summary.csv")
        self.segments = Table(self, "vessel segments.csv")
        self.histogram = Plot(napari_viewer)
        self.colour_by, self.colour_range, self._colouring = QComboBox(), QLabel(), QWidget()
        self.colour_by.setToolTip("The column that colours the centrelines.")
        form = Form(self._colouring)
        form.add("Colour by", self.colour_by)
        form.addRow(self.colour_range)
        self._colouring.hide()
        for widget in (self.summary, self._colouring, self.segments, self.histogram):
            self.below.addWidget(widget)
        self._lines: Layer | None = None
        self._chosen_row: int | None = None
        self.colour_by.activated.connect(self._recolour)
        self.segments.row_chosen.connect(self._show_segment)

    def prepare(self) -> Work:
        source = self.source(self.vessels)
        beside: dict[str, Source] = {}
        outlines = None
        if isinstance(self.region.layer, Shapes):
            outlines = regions.outlines(self.region.layer, source)
        elif self.region.layer is not None:
            beside["region"] = self.source(self.region)
        if self.intensity.layer is not None:
            # Beside a flat mask, a third axis can only be time.
            self.intensity.guess = Guess("Z" if source.grid.space == "ZYX" else "T")
            beside["intensity"] = self.source(self.intensity)
        mask = source.image
        return partial(_measure, source, mask, beside, outlines, self.settings.values())

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        self._report: _Report = outcome.detail
        self._lines, self._chosen_row = next(iter(layers), None), None
        measured = self._report.measured
        summaries, segments = map(self._with_units, (measured.summaries, measured.segments))
        if len(summaries) == 1:
            cells = summaries.astype(object).iloc[0].drop("flag")
            summaries = cells.rename_axis("measure").reset_index(name="value")
        self.summary.show_frame(self._named(measured.summaries), summaries)
        self.segments.show_frame(self._named(measured.segments), segments)
        for widget in (self._colouring, self.segments, self.histogram):
            widget.setVisible(bool(layers))
        if not layers:
            return
        self.colour_by.clear()
        self.colour_by.addItems(list(measured.segments.columns.drop("unit")))
        self.colour_by.setCurrentText(FIRST_COLOURING)
        self._show_colour_range()
        with self.histogram.redrawn() as axes:
            axes.hist(measured.segments["diameter"], HISTOGRAM_BINS)
            axes.set(xlabel=self._heading("diameter"), ylabel="segments")

    def _named(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(mask=self._report.name)[["mask", *table.columns]]

    def _with_units(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.drop(columns="unit").rename(columns=self._heading)

    def _heading(self, column: str) -> str:
        summaries = self._report.measured.summaries
        words = {"unit": summaries["unit"][0], "power": "²" if "area_used" in summaries else "³"}
        unit = f" ({UNITS[column].format(**words)})" if column in UNITS else ""
        return column.replace("_", " ") + unit

    def _colour_column(self) -> pd.Series:
        return self._report.measured.segments[self.colour_by.currentText()]

    def _show_colour_range(self) -> None:
        column = self._colour_column()
        _, low, high = centrelines.colour_scale(column)
        is_number = pd.api.types.is_numeric_dtype(column)
        ends = (f"{low:.3g}", f"{high:.3g}") if is_number else (column.min(), column.max())
        self.colour_range.setText("Purple is {}, and yellow {}.".format(*ends))

    def _recolour(self) -> None:
        self._show_colour_range()
        if self._lines in self.viewer.layers:
            assert self._lines is not None
            assert self._report.drawing is not None
            colours = self._report.drawing.colours(self._colour_column(), self._chosen_row)
            self._lines.edge_color = colours

    def _show_segment(self, row: int) -> None:
        """Draw the row's segment in red, and bring its frame, slice and middle into view."""
        if self._lines is None or self._lines not in self.viewer.layers:
            self.say("The centrelines' layer was removed: press Run to draw it again.")
            return
        assert self._report.drawing is not None
        self._chosen_row, dims = row, self.viewer.dims
        self._recolour()
        middle = self._lines.data_to_world(self._report.drawing.middle(row))
        dims.point = (*dims.point[: -len(middle)], *middle)
        self.viewer.scene.camera.center = tuple(dims.point[axis] for axis in dims.displayed)


def _measure(
    source: Source,
    mask: Image,
    beside: dict[str, Source],
    outlines: list[Float64Array] | None,
    settings: dict[str, Any],
) -> Outcome:
    recorded = settings | beside
    given = as_keywords(recorded)
    if outlines:
        given["region"], recorded["region"] = regions.filled(outlines, source), outlines
    measured = measure_vessels(mask, **given)
    record = made_by(measure_vessels, [source], recorded)
    layers, drawing = [], None
    if len(measured.segments):
        drawing = centrelines.Centrelines.of(measured, source.grid)
        column = measured.segments[FIRST_COLOURING]
        layers.append(centrelines.centreline_layer(drawing, column, source, record))
        layers.append(centrelines.junction_layer(measured, source, record))
    flags = [flag for flag in measured.summaries["flag"] if flag]
    message = measured.report().message
    # A float mask can mark its own field, with NaN.
    if not (mask.padding or source.record or "region" in given or mask.dtype.kind == "f"):
        message += "\nThis mask has no field of view, so densities are over the whole image."
    return Outcome(layers, message, bool(flags), _Report(source.name, measured, drawing))
