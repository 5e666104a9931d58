"""The Correct Drift widget."""

from functools import partial
from typing import Any

import napari
import pandas as pd
from napari.layers import Layer

from napari_fovea.registration.motion.stabilize import stabilize
from napari_fovea.widgets.annotations.transforms import SaveButtons, carrying
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.pickers import LayersPicker
from napari_fovea.widgets.controls.plot import Plot
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.layers.geometry import Guess
from napari_fovea.widgets.layers.results import Outcome, by_channel, image_layer, made_by
from napari_fovea.widgets.layers.sources import Source, as_channels


class CorrectDriftPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.movies = LayersPicker(
            "Movie",
            "One layer, or several that are its channels, the lowest being channel 0.",
            guess=Guess("T"),
        )
        super().__init__(napari_viewer, stabilize, [self.movies])
        self.plot, self.table = Plot(napari_viewer), Table(self, "drift.csv")
        self.save_buttons = SaveButtons(self)
        for widget in (self.save_buttons, self.plot, self.table):
            self.below.addWidget(widget)

    def prepare(self) -> Work:
        return partial(_stabilize, self.sources(self.movies), self.settings.values())

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        table, drift = outcome.detail
        needless = ["unit", "located"] + ["angle"] * (not table["angle"].any())
        self.table.show_frame(table, table.drop(columns=needless).round(2))
        self.save_buttons.offer(drift)
        self._draw(table)

    def _draw(self, table: pd.DataFrame) -> None:
        with self.plot.redrawn() as axes:
            for axis in table.columns.intersection(["z", "y", "x"]):
                axes.plot(table["frame"], table[axis], label=axis)
            for frame in table["frame"][~table["located"]]:
                axes.axvspan(frame - 0.5, frame + 0.5, color="grey", alpha=0.4, linewidth=0)
            axes.set(xlabel="Frame", ylabel=f"Drift ({table['unit'][0]})")
            axes.locator_params("x", integer=True)
            axes.legend(ncols=3)


def _stabilize(sources: list[Source], settings: dict[str, Any]) -> Outcome:
    result = stabilize(as_channels(sources), **settings)
    record, layers = made_by(stabilize, sources, settings), []
    for image, source, own in by_channel(result.image, sources, record):
        layer = image_layer(image, source, f"{source.name} stabilized", own, **source.look)
        layers.append(carrying(layer, result.transforms, source, source))
    table = result.table
    return Outcome(layers, result.report().message, not result.reliable, (table, result.transforms))
