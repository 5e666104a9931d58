"""The Measure Retina widget."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import napari
import pandas as pd
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer

from napari_fovea.vessels.retina.labels import NOTICE
from napari_fovea.vessels.retina.measure_retina import RetinaMeasurements, measure_retina
from napari_fovea.vessels.retina.measurement.headings import heading_of
from napari_fovea.widgets.annotations import retina, retina_corrections
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.click_switch import Click, ClickSwitch
from napari_fovea.widgets.controls.pickers import LayerPicker
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import Outcome
from napari_fovea.widgets.layers.sources import Source, as_keywords

MASKS = Labels, ImageLayer
# The message has the flag, and the headings have the unit.
HIDDEN = "flag", "unit"
TITLES = "The eye (DD is disc diameters)", "The vessels in CRAE and CRVE", "All segments"


@dataclass(frozen=True)
class _MeasuredEye:
    name: str
    measured: RetinaMeasurements
    zones: NewLayer | None


class MeasureRetinaPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.vessels = LayerPicker("Vessels", "1 is artery, 2 vein and 3 a crossing.", MASKS)
        self.disc = LayerPicker("Disc", "The optic disc, filled or outlined.", MASKS)
        self.fovea = LayerPicker("Fovea", "A spot on the fovea.", MASKS, unset="None")
        self.photograph = LayerPicker(
            "Photograph", "Widths are measured on it, or else on the mask.", unset="None"
        )
        pickers = [self.vessels, self.disc, self.fovea, self.photograph]
        super().__init__(napari_viewer, measure_retina, pickers)
        self.switching = ClickSwitch(
            napari_viewer,
            "A click swaps artery and vein",
            "Changes the segment that you click. Undo takes it back.",
            self._switch_class,
        )
        self.summary = Table(self, "retina.csv")
        self.trunks = Table(self, "retina trunks.csv")
        self.segments = Table(self, "retina segments.csv")
        self._tables = self.summary, self.trunks, self.segments
        for widget in (self.switching, *self._tables):
            self.below.addWidget(widget)
        self._zones: dict[Layer | None, Layer] = {}
        self._mask: Layer | None = None
        self._edits = retina_corrections.EditWatch(self)
        self._edits.edited.connect(self.run)
        self._start_from_selection()
        self.vessels.changed.connect(self._follow_mask)
        self.trunks.row_chosen.connect(self._show_trunk)
        self._closing.closed.connect(self._let_go)
        self.say(NOTICE)

    def prepare(self) -> Work:
        mask, disc = self.source(self.vessels), self.source(self.disc)
        optional = {"fovea_mask": self.fovea, "photograph": self.photograph}
        beside = {name: self.source(picker) for name, picker in optional.items() if picker.layers}
        self._edits.watch([layer for picker in self.pickers for layer in picker.layers])
        return partial(_measure, mask, disc, self.settings.values() | beside)

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        self._eye: _MeasuredEye = outcome.detail
        measured, unit = self._eye.measured, self._eye.measured.summary["unit"]
        cells = {name: value for name, value in measured.summary.items() if name not in HIDDEN}
        shown = {"measure": [heading_of(name, unit) for name in cells], "value": cells.values()}
        self.summary.show_frame(self._named(pd.DataFrame([measured.summary])), pd.DataFrame(shown))
        for table, rows in ((self.trunks, measured.trunks), (self.segments, measured.segments)):
            headed = rows.drop(columns="unit").rename(columns=partial(heading_of, unit=unit))
            table.show_frame(self._named(rows), headed)
            table.setVisible(len(rows) > 0)
        for table, title in zip(self._tables, TITLES, strict=True):
            table.title.setText(title)
        self._show_zones(self._eye.zones)

    def _named(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(mask=self._eye.name)[["mask", *table.columns]]

    def _show_zones(self, new: NewLayer | None) -> None:
        """In place of this mask's earlier ones. The selection stays, and so does the brush."""
        layers, old = self.viewer.layers, self._zones.pop(self._mask, None)
        selected = set(layers.selection) - {old}
        if old in layers:
            layers.remove(old)
        if new:
            self._zones[self._mask] = self.viewer.add_layer(new.create())
        layers.selection = selected or {self._mask}

    def _show_trunk(self, row: int) -> None:
        if (layer := self._zones.get(self._mask)) in self.viewer.layers:
            assert layer is not None
            layer.edge_color = retina.zone_vectors(self._eye.measured.drawing, row)[1]

    def _start_from_selection(self) -> None:
        """The selected eye of Segment Retina, or else the latest. Other masks go by their order."""
        layers = self.viewer.layers
        eyes = [retina.layers_made_with(layer, layers) for layer in reversed(layers)]
        eyes = [eye for eye in eyes if "mask" in eye]
        chosen = [eye for eye in eyes if set(eye.values()) & set(layers.selection)]
        masks = [layer for layer in layers if layer in layers.selection and type(layer) is Labels]
        if chosen or (eyes and not masks):
            self.vessels.choose([(chosen or eyes)[0]["mask"]])
        elif masks:
            left = masks
            for picker in (self.vessels, self.disc, self.fovea):
                left = picker.start_with(left)
            self.photograph.start_with(list(layers.selection))
        self._follow_mask()

    def _follow_mask(self) -> None:
        """Another mask brings its own disc, fovea and photograph, and none of the last eye's."""
        if (mask := self.vessels.layer) is self._mask:
            return
        parts = retina.layers_made_with(mask, self.viewer.layers) if mask else {}
        others = {"disc": self.disc, "fovea_mask": self.fovea, "photograph": self.photograph}
        if parts or self._mask is not None:
            for part, picker in others.items():
                picker.choose([parts[part]] if part in parts else [])
        self._mask = mask
        self._zones = {
            key: zones for key, zones in self._zones.items() if key in self.viewer.layers
        }
        self._edits.watch()
        if self.is_running:
            self.cancel()
        for table in self._tables:
            table.hide()

    def _switch_class(self, click: Click) -> None:
        if self._mask is not None:
            with self.explaining():
                retina_corrections.switch_class(self._mask, click.position)

    def _let_go(self) -> None:
        self.switching.switch_off()
        self._edits.watch()


def _measure(mask: Source, disc: Source, settings: dict[str, Any]) -> Outcome:
    measured = measure_retina(mask.image, disc.image, **as_keywords(settings))
    record = made_by(measure_retina, [mask, disc], settings)
    zones = retina.zone_layer(measured.drawing, mask, record) if measured.drawing.rings else None
    report = measured.report()
    return Outcome((), report.message, report.is_doubtful, _MeasuredEye(mask.name, measured, zones))
