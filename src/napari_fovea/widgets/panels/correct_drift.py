"""The Correct Drift widget."""

from dataclasses import replace
from functools import partial
from typing import Any

import napari
import pandas as pd
from napari.layers import Layer

from napari_fovea.recipe.history import History
from napari_fovea.registration.motion.stabilize import stabilize
from napari_fovea.registration.motion.stacking import stack_sections
from napari_fovea.widgets.annotations.transforms import SaveButtons, carrying
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.pickers import LayersPicker
from napari_fovea.widgets.controls.plot import Plot
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.history import made_by, refer_to
from napari_fovea.widgets.layers.results import Outcome, by_channel, image_layer
from napari_fovea.widgets.layers.sources import Source, as_channels


class CorrectDriftPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.movies = LayersPicker(
            "Movie",
            "One layer, or several that are its channels. Along Z, a stack of sections, or a layer "
            "for each section, with the first lowest.",
            stack="T",
        )
        super().__init__(napari_viewer, stabilize, [self.movies])
        self.plot, self.table = Plot(napari_viewer), Table(self, "drift.csv")
        self.save_buttons = SaveButtons(self)
        for widget in (self.save_buttons, self.plot, self.table):
            self.below.addWidget(widget)
        self.outdated.connect(self.plot.hide)
        self.settings["along"].changed.connect(self.movies.take_stacks_as)

    def prepare(self) -> Work:
        return partial(_stabilize, self.sources(self.movies), self.settings.values())

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        table, drift = outcome.detail
        needless = ["unit", "located", "score"] + ["angle"] * (not table["angle"].any())
        self.table.show_frame(table, table.drop(columns=needless).round(2))
        self.save_buttons.offer(drift)
        self._draw(table, "Frame" if drift.along == "T" else "Section")

    def _draw(self, table: pd.DataFrame, step: str) -> None:
        with self.plot.redrawn() as axes:
            for axis in table.columns.intersection(["z", "y", "x", "bend"]):
                axes.plot(table["frame"], table[axis], label=axis)
            lost = [(frame - 0.5, 1) for frame in table["frame"][~table["located"]]]
            full_height = axes.get_xaxis_transform()
            axes.broken_barh(lost, (0, 1), color="grey", alpha=0.4, lw=0, transform=full_height)
            axes.set(xlabel=step, ylabel=f"Move ({table['unit'][0]})")
            axes.locator_params("x", integer=True)
            axes.legend(ncols=4, columnspacing=1, handlelength=1)


def _stabilize(sources: list[Source], settings: dict[str, Any]) -> Outcome:
    are_planes = len(sources) > 1 and all(source.grid.size("Z") == 1 for source in sources)
    if settings["along"] == "Z" and are_planes:
        record, sources = _made_from_sections(sources, settings), [_stacked(sources)]
    else:
        record = made_by(stabilize, sources, settings)
    result, layers = stabilize(as_channels(sources), **settings), []
    suffix = "stabilized" if settings["along"] == "T" else "aligned"
    for image, source, own in by_channel(result.image, sources, record):
        layer = image_layer(image, source, f"{source.name} {suffix}", own, **source.look)
        layers.append(carrying(layer, result.transforms, source, source))
    report = result.report()
    return Outcome(layers, report.message, report.is_doubtful, (result.table, result.transforms))


def _stacked(sections: list[Source]) -> Source:
    """The first section's source, with the pixels of all."""
    return replace(sections[0], image=stack_sections([section.image for section in sections]))


def _made_from_sections(sections: list[Source], settings: dict[str, Any]) -> dict[str, Any]:
    history, names = History(), [section.name for section in sections]
    images = [refer_to(history, section) for section in sections]
    stack = history.add_step("stack_sections", {"images": images}, {})
    result = history.add_step("stabilize", {"movie": stack}, settings)
    return history.record(result) | {"layers": names, provenance.SUCCEEDS: names}
