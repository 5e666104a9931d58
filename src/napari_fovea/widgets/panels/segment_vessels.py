"""The Segment Vessels widget."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import napari
import numpy as np
from magicgui.widgets import FloatSlider
from napari.layers import Layer

from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.image.pixels import load_stored
from napari_fovea.core.parameters import parameters
from napari_fovea.io.scratch import LARGEST_PLAIN_SIDE
from napari_fovea.vessels.segmentation.result import VesselSegmentation
from napari_fovea.vessels.segmentation.segment_vessels import segment_vessels
from napari_fovea.widgets.annotations.vessel_masks import mask_layer, preview_layer
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.base.preview import DryRun, Preview, Previewed
from napari_fovea.widgets.controls.forms import Form
from napari_fovea.widgets.controls.pickers import LayersPicker
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.results import Outcome, image_layer, report_lines
from napari_fovea.widgets.layers.sources import Source

ON_DISK = "This mask is too large for the slider: try Advanced > Sensitivity with Preview."
PYRAMID = (
    f"{ON_DISK} It is a pyramid, on which napari cannot paint: to correct it by hand, segment a "
    f"crop of up to {LARGEST_PLAIN_SIDE:,} pixels a side."
)
MOST_LINES_SHOWN = 6
# Up to this many pixels, a new threshold is quicker than a worker's round trip.
INSTANT_PIXELS = 1 << 21


@dataclass
class _Kept:
    """One mask of the last run: as it was last `shown`, and where the brush has changed it."""

    result: VesselSegmentation
    axes: str
    shown: Mask
    edited: Mask

    def mask_at(self, sensitivity: float) -> Mask:
        return load_stored(self.result.mask_at(sensitivity), {}, self.axes)

    def redraw(self, layer: Layer, mask: Mask, sensitivity: float) -> None:
        """Show `mask` in `layer`, except where the user has painted or erased."""
        self.edited |= layer.data != self.shown
        np.copyto(layer.data, mask, where=~self.edited)
        self.shown = mask
        step = provenance.last_step(provenance.record_of(layer.metadata))
        step["settings"]["sensitivity"] = sensitivity
        layer.refresh()


class SegmentVesselsPanel(Panel):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        self.images = LayersPicker("Layers", "Each gets a mask of its own.")
        super().__init__(napari_viewer, segment_vessels, [self.images])
        self.add_vesselness = self.settings.add_switch(
            "Add the vesselness map", "A layer of how much each pixel looks like a vessel, 0 to 1."
        )
        self.preview = Preview(self, self.dry_runs)
        limits = parameters(segment_vessels)["sensitivity"]
        self.slider = FloatSlider(
            value=limits.default,
            min=limits.minimum,
            max=limits.maximum,
            step=0.01,
            tooltip="Redraws the last run's mask, and keeps what you have painted or erased.",
        )
        self.slider.changed.connect(self._rethreshold)
        self._slider_form = Form()
        self._slider_form.add("Sensitivity", self.slider.native)
        self.below.addLayout(self._slider_form)
        self._keep({})
        napari_viewer.layers.events.removed.connect(self._forget_removed)

    def dry_runs(self) -> list[DryRun]:
        settings = self.settings.values()
        return [partial(_dry_run, source, settings) for source in self.sources(self.images)]

    def prepare(self) -> Work:
        sources, settings = self.sources(self.images), self.settings.values()
        self._keep({})
        with self.slider.changed.blocked():
            self.slider.value = settings["sensitivity"]
        return partial(_segment, sources, settings, self.add_vesselness.value)

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        if layers:
            self._keep({layers[place]: kept for place, kept in outcome.detail.items()})
            self._verdict = Outcome(message=outcome.message, doubtful=outcome.doubtful)
            return
        sensitivity, masks = outcome.detail
        for layer, mask in masks.items():
            if (kept := self._kept.get(layer)) and layer.data.shape == mask.shape:
                kept.redraw(layer, mask, sensitivity)

    def _keep(self, kept: dict[Layer, _Kept]) -> None:
        self._kept = kept
        self._slider_form.show_row(self.slider.native, bool(kept))

    def _forget_removed(self) -> None:
        self._keep({key: kept for key, kept in self._kept.items() if key in self.viewer.layers})

    def _rethreshold(self, sensitivity: float) -> None:
        self.settings["sensitivity"].value = sensitivity  # For the preview, and the next run.
        work = partial(_masks_at, dict(self._kept), round(sensitivity, 2), self._verdict)
        if sum(kept.shown.size for kept in self._kept.values()) > INSTANT_PIXELS:
            self.start(work)
        else:
            with self.explaining():
                self.show_outcome(work(), [])


def _dry_run(source: Source, settings: dict[str, Any]) -> Previewed:
    lines = report_lines(source, segment_vessels(source.image, **settings).report())
    return Previewed(source, partial(preview_layer, on=source), lines[0])


def _segment(sources: list[Source], settings: dict[str, Any], add_vesselness: bool) -> Outcome:
    results = staged_map(lambda source: segment_vessels(source.image, **settings), sources)
    masks, maps, lines, limits, kept = [], [], [], [], {}
    for source, result in zip(sources, results, strict=True):
        record = made_by(segment_vessels, [source], settings)
        masks.append(mask_layer(result.mask, source, record))
        data = masks[-1].data
        if isinstance(data, np.ndarray):
            shown = data.astype(bool)
            kept[len(masks) - 1] = _Kept(result, source.grid.axes, shown, np.zeros_like(shown))
        else:
            limits.append(PYRAMID if isinstance(data, list) else ON_DISK)
        if add_vesselness:
            look = {"contrast_limits": (0, 1), "colormap": "magma"}
            name = f"{source.name} vesselness"
            part = {**record, "part": "vesselness"}
            maps.append(image_layer(result.vesselness, source, name, part, **look))
        lines += report_lines(source, result.report())
    is_doubtful = any(result.report().is_doubtful for result in results)
    message = "\n".join(lines[:MOST_LINES_SHOWN] + limits[:1])
    return Outcome(masks + maps, message, is_doubtful, kept)


def _masks_at(kept: dict[Layer, _Kept], sensitivity: float, verdict: Outcome) -> Outcome:
    masks = staged_map(lambda one: one.mask_at(sensitivity), list(kept.values()))
    return replace(verdict, detail=(sensitivity, dict(zip(kept, masks, strict=True))))
