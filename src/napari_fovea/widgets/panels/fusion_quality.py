"""The Fusion Quality widget."""

from functools import partial
from typing import Any

import napari
import pandas as pd
from napari.layers import Layer
from qtpy.QtWidgets import QLabel

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.fusion.quality.descriptions import SURVIVAL_LABEL, describe
from napari_fovea.fusion.quality.fusion_quality import FusionQuality, fusion_quality, lost_edges
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.pickers import LayersPicker
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import Outcome, image_layer
from napari_fovea.widgets.layers.sources import Source

ARROWS = {"higher": "↑", "lower": "↓", "neither": "·"}
LEGEND = "↑ higher is better, ↓ lower is better. Choose a row to read what it means."
VERDICTS = {"higher": "Higher is better.", "lower": "Lower is better.", "neither": ""}
# One scale for all maps, so that they compare.
MAP_LOOK = {"contrast_limits": (0, 0.25), "colormap": "red", "blending": "additive"}
# In letters. The fusions' headings share the room beside the measures.
LONGEST_NAME, HEADINGS_ROOM, SHORTEST_HEADING = 12, 24, 9


class FusionQualityPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.originals = LayersPicker("Sources", "The images, or the one stack, that were fused.")
        self.fusions = LayersPicker("Fusions", "One or more fusions of them, by any tool.")
        super().__init__(napari_viewer, fusion_quality, [self.originals, self.fusions])
        self.add_maps = self.settings.add_switch(
            "Add a map of lost edges", "For each fusion, the sources' edges that it lacks, in red."
        )
        self.add_maps.value = True
        self.table, self.meaning = Table(self, "fusion quality.csv"), QLabel(wordWrap=True)
        self.meaning.setTextFormat(self.message.textFormat())
        self.table.row_chosen.connect(self._explain)
        self.outdated.connect(self.meaning.clear)
        self.below.addWidget(self.meaning)
        self.below.addWidget(self.table)
        self._part_the_selection()

    def prepare(self) -> Work:
        originals, fusions = self.sources(self.originals), self.sources(self.fusions)
        if len(originals) == 1 and originals[0].name == fusions[0].name:
            raise InputError("The fusion is its own only source: tick the images it was made from.")
        return partial(_compare, fusions, originals, self.add_maps.value)

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        frame: pd.DataFrame = outcome.detail
        shown = frame.iloc[:, 1:-2].copy()
        length = max(HEADINGS_ROOM // len(shown.columns), SHORTEST_HEADING)
        shown.columns = shortened(list(shown.columns), length)
        tooltips = dict(zip(shown.columns, frame.columns[1:-2], strict=True))
        self._lines = [f"{row[0]}: {row[-1]} {VERDICTS[row[-2]]}" for row in frame.to_numpy()]
        labels = _row_labels(frame)
        shown.insert(0, "Measure", labels, allow_duplicates=True)
        self.table.show_frame(frame, shown, tooltips | dict(zip(labels, self._lines, strict=True)))
        sources = (name for name in self._inputs if name not in tooltips.values())
        self.table.title.setText(f"Fusions of {', '.join(sources)}")
        self._explain(0)

    def _explain(self, row: int) -> None:
        self.meaning.setText(self._lines[row])

    def _part_the_selection(self) -> None:
        """Fuse's results are the fusions, or else the top layer is. They know their sources."""
        selected = self.originals.layers
        fusions = [layer for layer in selected if _fused_from(layer)] or selected[1:][-1:]
        named = _fused_from(fusions[0]) if fusions else []
        others = [layer for layer in selected if layer not in fusions and not _is_map(layer)]
        self.originals.choose(others or [one for one in self.viewer.layers if one.name in named])
        self.fusions.choose(fusions)


def _is_map(layer: Layer) -> bool:
    """A depth map, say, which is neither a source nor a fusion."""
    return "part" in provenance.record_of(layer.metadata)


def _fused_from(layer: Layer) -> list[str]:
    record = provenance.record_of(layer.metadata)
    is_fusion = provenance.last_step(record).get("operation") == "fuse"
    return list(record["layers"]) if is_fusion and not _is_map(layer) else []


def _compare(fusions: list[Source], originals: list[Source], add_maps: bool) -> Outcome:
    images, maps = [source.image for source in originals], []

    def measure(fusion: Source) -> FusionQuality:
        settings = _as_fused(fusion, originals)
        with stage(0, 0.75):
            report = fusion_quality(fusion.image, images, **settings)
        if add_maps:
            with stage(0.75, 1):
                maps.append(_map_layer(fusion, originals, settings))
        return report

    reports = staged_map(measure, fusions)
    warning, table = reports[0].warning, _side_by_side(reports, fusions, originals)
    return Outcome(maps, warning or LEGEND, bool(warning), table)


def _as_fused(fusion: Source, originals: list[Source]) -> dict[str, Any]:
    """The limits and colormaps under which Fuse saw these sources, if it made this fusion."""
    step = provenance.last_step(fusion.record)
    if step.get("operation") != "fuse" or sorted(fusion.record["layers"]) != sorted(
        source.name for source in originals
    ):
        return {}
    order = [fusion.record["layers"].index(source.name) for source in originals]
    given = {name: step["settings"].get(name) for name in ("limits", "colormaps")}
    return {name: [values[place] for place in order] for name, values in given.items() if values}


def _map_layer(fusion: Source, originals: list[Source], settings: dict[str, Any]) -> NewLayer:
    lost = lost_edges(fusion.image, [source.image for source in originals], **settings)
    record = made_by(lost_edges, [fusion, *originals], settings)
    return image_layer(lost, fusion, f"{fusion.name}, lost edges", record, **MAP_LOOK)


def _side_by_side(
    reports: list[FusionQuality], fusions: list[Source], originals: list[Source]
) -> pd.DataFrame:
    """A row for each measure: its name, a column for each fusion, and what it means."""
    names = [source.name for source in originals]
    if len(names) == 1:
        names = [f"{names[0]}, {place}" for place in range(len(reports[0]))]
    measures = {key: describe(key, names) for key in reports[0]}
    rows = [
        [measure.label, *(report[key] for report in reports), measure.better, measure.meaning]
        for key, measure in measures.items()
    ]
    return pd.DataFrame(
        rows, columns=["measure", *(one.name for one in fusions), "better", "meaning"]
    )


def _row_labels(frame: pd.DataFrame) -> list[str]:
    """One source's survival stands under the row for all, and needs only the source's name."""
    measures = list(frame.iloc[:, 0])
    survivals = [measure for measure in measures if measure.startswith(SURVIVAL_LABEL)]
    names = shortened([measure.removeprefix(SURVIVAL_LABEL) for measure in survivals], LONGEST_NAME)
    labels = {measure: f"  of {name}" for measure, name in zip(survivals, names, strict=True)}
    rows = zip(measures, frame.iloc[:, -2], strict=True)
    return [f"{ARROWS[better]} {labels.get(measure, measure)}" for measure, better in rows]


def shortened(names: list[str], length: int) -> list[str]:
    """About `length` letters of each name, without the words that all share, and no two alike."""
    if max(map(len, names), default=0) <= length:
        return names
    words = [name.split() for name in names]
    shared = set(words[0]).intersection(*words) if len(names) > 1 else set()
    own = [" ".join(word for word in one if word not in shared) or one[-1] for one in words]
    # Related layers differ at the ends of their names.
    short = [name if len(name) <= length else f"…{_last_words(name, length - 1)}" for name in own]
    if len(set(short)) == len(short):
        return short
    return [f"{place}: {name}" for place, name in enumerate(short, 1)]


def _last_words(name: str, length: int) -> str:
    return name[-length - 1 :].partition(" ")[2] or name[-length:]
