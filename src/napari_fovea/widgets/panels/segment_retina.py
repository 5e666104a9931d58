"""The Segment Retina widget."""

from dataclasses import replace
from functools import partial

import napari
from napari.layers import Layer
from qtpy.QtWidgets import QPushButton

from napari_fovea.vessels.retina.labels import NOTICE
from napari_fovea.vessels.retina.segment_retina import segment_retina
from napari_fovea.widgets.annotations.retina import retina_layers
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.pickers import LayerPicker
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.results import Outcome
from napari_fovea.widgets.layers.sources import Source

LEGEND = "Arteries are red, veins blue and crossings green."


class SegmentRetinaPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.photograph = LayerPicker("Photograph", "The fundus of one eye, in colour or grey.")
        super().__init__(napari_viewer, segment_retina, [self.photograph])
        self.measure_button = QPushButton("Measure and correct…")
        self.measure_button.setToolTip("Opens Measure Retina on these layers, and runs it.")
        self.measure_button.clicked.connect(self._measure)
        self.measure_button.hide()
        self.below.addWidget(self.measure_button)
        self.say(NOTICE)

    def prepare(self) -> Work:
        return partial(_segment, self.source(self.photograph))

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        self._mask, disc, _ = layers
        disc.contour = max(2, max(disc.data.shape) // 300)  # So that its vessels show.
        self.measure_button.setVisible(outcome.detail)

    def _measure(self) -> None:
        dock, panel = self.viewer.window.add_plugin_dock_widget(
            "napari-fovea", "Measure Retina", tabify=True
        )
        dock.show()
        dock.raise_()
        if self._mask in self.viewer.layers:
            panel.vessels.choose([self._mask])
            panel.run()


def _segment(source: Source) -> Outcome:
    found = segment_retina(source.image)
    layers = retina_layers(found, source, made_by(segment_retina, [source], {}))
    report, is_retina = found.report(), found.clarity is not None
    if is_retina:
        report = replace(report, summary=f"{LEGEND} {report.summary}")
    return Outcome(layers, report.message, report.is_doubtful, is_retina)
