"""The Denoise widget."""

from functools import partial
from typing import Any

import napari

from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.report import Report
from napari_fovea.denoising.denoise import AXES, Denoised, Neighbours, denoise, removed_by
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.base.preview import DryRun, Preview, Previewed
from napari_fovea.widgets.controls.pickers import LayersPicker
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import Outcome, image_layer, report_lines, with_open_axes
from napari_fovea.widgets.layers.sources import Source

MOST_LINES_SHOWN = 8
EDGES_LOOK = {"contrast_limits": (0.5, 1), "colormap": "yellow", "blending": "additive"}


class DenoisePanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.images = LayersPicker("Layers", "Each is denoised under a noise model of its own.")
        super().__init__(napari_viewer, denoise, [self.images], without=["edges"])
        self.add_removed = self.settings.add_switch(
            "Add what was removed", "A layer of the input less the result. It should be all noise."
        )
        self.add_edges = self.settings.add_switch(
            "Add the edge map", "A layer of each pixel's chance of lying on an edge.", advanced=True
        )
        self.preview = Preview(self, self.dry_runs)
        self.settings["neighbours"].changed.connect(self._name_the_stack)

    def _name_the_stack(self, neighbours: Neighbours) -> None:
        """Whoever asks for neighbours in time takes an unnamed axis for time."""
        self.images.take_stacks_as(AXES.get(neighbours, "Z"))

    def dry_runs(self) -> list[DryRun]:
        settings = self.settings.values()
        return [partial(_dry_run, source, settings) for source in self.sources(self.images)]

    def prepare(self) -> Work:
        settings = self.settings.values() | {"edges": self.add_edges.value}
        return partial(_denoise, self.sources(self.images), settings, self.add_removed.value)


def _dry_run(source: Source, settings: dict[str, Any]) -> Previewed:
    lines = report_lines(source, denoise(source.image, **settings, edges=False).report())
    layer = partial(image_layer, on=source, name=f"{source.name} preview", record={}, **source.look)
    return Previewed(source, layer, "\n".join(lines))


def _denoise(sources: list[Source], settings: dict[str, Any], add_removed: bool) -> Outcome:
    results = staged_map(lambda source: denoise(source.image, **settings), sources)
    main, extras = [], []
    for source, result in zip(sources, results, strict=True):
        record = with_open_axes(made_by(denoise, [source], settings), source)
        name = f"{source.name} denoised"
        main.append(image_layer(result.image, source, name, record, **source.look))
        if add_removed:
            extras.append(_removed_layer(source, result, record | {"part": "removed"}))
        if result.edges:
            name, part = f"{source.name} edges", record | {"part": "edges"}
            extras.append(image_layer(result.edges, source, name, part, **EDGES_LOOK))
    reports = [result.report() for result in results]
    summary = [*_lines(sources, reports)[:MOST_LINES_SHOWN], f"Ran on the {results[0].device}."]
    return Outcome(main + extras, "\n".join(summary), any(each.is_doubtful for each in reports))


def _lines(sources: list[Source], reports: list[Report]) -> list[str]:
    """Doubtful layers come first, and what holds for every layer is said once, without a name."""
    common = set.intersection(*(set(report.message.splitlines()) for report in reports))
    pairs = sorted(zip(sources, reports, strict=True), key=lambda pair: not pair[1].is_doubtful)
    lines = (
        line if line in common else named
        for source, report in pairs
        for line, named in zip(
            report.message.splitlines(), report_lines(source, report), strict=True
        )
    )
    return list(dict.fromkeys(lines))


def _removed_layer(source: Source, result: Denoised, record: dict[str, Any]) -> NewLayer:
    removed = removed_by(result, source.image)
    reach = 3 * max(model.sigma for model in result.noise) or 1
    name = f"{source.name} removed"
    return image_layer(removed, source, name, record, contrast_limits=(-reach, reach))
