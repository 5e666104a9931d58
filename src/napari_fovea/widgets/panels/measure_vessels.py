"""The Measure Vessels widget."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import napari
import pandas as pd
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Shapes
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QLabel, QPushButton, QWidget

from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.measure_vessels import (
    SETTINGS,
    VesselMeasurements,
    measure_vessels,
)
from napari_fovea.widgets.annotations import centrelines, regions
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.click_switch import Click, ClickSwitch
from napari_fovea.widgets.controls.forms import Form
from napari_fovea.widgets.controls.pickers import LayerPicker
from napari_fovea.widgets.controls.plot import Plot
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.results import Outcome
from napari_fovea.widgets.layers.sources import Source, as_keywords

FIRST_COLOURING = "diameter"
HISTOGRAM_BINS = 24
# How far from a centreline a click may be, in screen pixels.
CLICK_REACH = 15
WORDS = {"_": " ", "faz": "foveal zone", "length mm": "mm of vessel", "mm2": "mm²", "mm3": "mm³"}
# How the unit of length enters each measure that has one.
UNITS = {
    **dict.fromkeys(("length", "diameter", "total_length", "mean_diameter"), "{unit}"),
    **dict.fromkeys(("mean_tissue_distance", "max_tissue_distance", "faz_perimeter"), "{unit}"),
    **dict.fromkeys(("mean_avascular_area", "max_avascular_area", "faz_area"), "{unit}²"),
    **dict.fromkeys(("area_used", "surface_area"), "{unit}²"),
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
        self.deleting = ClickSwitch(
            napari_viewer,
            "A click deletes a segment",
            "Leaves it out of every measure. The mask stays as it is.",
            self.delete_at,
        )
        self.undo = QPushButton("Undo")
        self.undo.setToolTip("Puts back the segment that was deleted last.")
        self._editing = QWidget()
        row = QHBoxLayout(self._editing)
        row.setContentsMargins(0, 0, 0, 0)
        row.addWidget(self.deleting, 1)
        row.addWidget(self.undo)
        self._editing.hide()
        for widget in (self._editing, self.summary, self._colouring, self.segments, self.histogram):
            self.below.addWidget(widget)
        self._lines: Layer | None = None
        self._chosen_row: int | None = None
        self._drawn: list[Layer] = []
        self._deleted: dict[Layer | None, list[list[float]]] = {}
        self.undo.clicked.connect(self._undo)
        self._measured: Layer | None = None
        self.vessels.changed.connect(self._follow_mask)
        self._closing.closed.connect(self.deleting.switch_off)
        self.outdated.connect(self._hide_results)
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
            self.intensity.stack = "Z" if source.grid.space == "ZYX" else "T"
            beside["intensity"] = self.source(self.intensity)
        settings, self._measured = self.settings.values(), self.vessels.layer
        self._deleted = {key: at for key, at in self._deleted.items() if key in self.viewer.layers}
        if deleted := self._deleted.get(self.vessels.layer):
            settings["deleted"] = list(deleted)
        return partial(_measure, source, beside, outlines, settings)

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        self._report: _Report = outcome.detail
        self._lines, self._chosen_row = next(iter(layers), None), None
        self._drawn, measured = layers, self._report.measured
        has_deleted = bool(self._deleted.get(self.vessels.layer))
        self.undo.setEnabled(has_deleted)
        self._editing.setVisible(bool(layers) or has_deleted)
        # Without a pixel size there is nothing to give per millimetre.
        unknown = [name for name, cells in measured.summaries.items() if cells.isna().all()]
        hidden = [*SETTINGS, *(name for name in unknown if "_per_mm" in str(name))]
        shown = measured.summaries.drop(columns=hidden), measured.segments
        summaries, segments = map(self._with_units, shown)
        if len(summaries) == 1:
            cells = summaries.astype(object).iloc[0].drop("flag")
            summaries = cells.rename_axis("measure").reset_index(name="value")
        self.summary.show_frame(self._named(measured.summaries), summaries)
        settings = measured.summaries[SETTINGS].drop(columns="deleted_segments").iloc[0].to_dict()
        self.segments.show_frame(self._named(measured.segments.assign(**settings)), segments)
        for widget in (self._colouring, self.segments, self.histogram):
            widget.setVisible(self._report.drawing is not None)
        if self._report.drawing is None:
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
        for code, word in WORDS.items():
            column = column.replace(code, word)
        return column + unit

    def _follow_mask(self) -> None:
        """The centrelines on show are not those of another mask."""
        if self.vessels.layer is not self._measured:
            self.deleting.switch_off()
            self._editing.hide()

    def _hide_results(self) -> None:
        self.deleting.switch_off()
        for widget in (self._editing, self._colouring, self.histogram):
            widget.hide()

    def delete_at(self, click: Click) -> None:
        """Measure again without the segment under `click`, if there is one."""
        lines, drawing = self._lines, self._report.drawing
        if drawing and lines is not None and lines in self.viewer.layers:
            point = drawing.clicked(
                lines,
                click,
                CLICK_REACH / self.viewer.scene.camera.zoom
                + max(lines.scale[-2:]) * centrelines.PIECE_LENGTH,
            )
            if point is not None:
                self._deleted.setdefault(self.vessels.layer, []).append(point.tolist())
                self._measure_again()

    def _undo(self) -> None:
        if deleted := self._deleted.get(self.vessels.layer):
            deleted.pop()
            self._measure_again()

    def _measure_again(self) -> None:
        self.run()
        for layer in self._drawn:
            if layer in self.viewer.layers:
                self.viewer.layers.remove(layer)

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
    beside: dict[str, Source],
    outlines: list[Float64Array] | None,
    settings: dict[str, Any],
) -> Outcome:
    mask, recorded = source.image, settings | beside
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
    if any(outline is not None for outline in measured.foveal_outlines):
        layers.append(centrelines.foveal_layer(measured, source, record))
    report = measured.report()
    message = report.message
    # A float mask can mark its own field, with NaN.
    if not (mask.padding or source.record or "region" in given or mask.dtype.kind == "f"):
        message += "\nThis mask has no field of view, so densities are over the whole image."
    return Outcome(layers, message, report.is_doubtful, _Report(source.name, measured, drawing))
