"""The Preview switch: the part in view, computed from the plan that Run would follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.driver import Plan
from napari_fovea.core.execution.executors import executed_by
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import with_axes
from napari_fovea.widgets.base.job import Job, Work, polling_timer
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.base.view import WINDOW_SIDE, TemporaryLayers, Viewport
from napari_fovea.widgets.layers.new_layer import NewLayer
from napari_fovea.widgets.layers.results import Outcome
from napari_fovea.widgets.layers.sources import Source

TOOLTIP = (
    f"Shows the result for up to {WINDOW_SIDE} × {WINDOW_SIDE} pixels in the middle of the view, "
    "and follows the view and the settings."
)
# Else an additive channel's preview would be added to its own input.
COVERING = {"blending": "translucent_no_depth", "opacity": 1.0}
EDGE_ON = "The preview is one slice, now seen edge on: roll napari's axes (Ctrl+E) to face it."

Window = dict[str, slice]


@dataclass(frozen=True)
class Previewed:
    """`layer` draws a part of the main result. `on` is the source whose sliders it follows."""

    on: Source
    layer: Callable[[Image], NewLayer]
    message: str


# Calls an operation once, in a worker. The result has its estimates, but blank pixels.
DryRun = Callable[[], Previewed]
Planned = Sequence[tuple[Previewed, Plan[Any]]]


class Preview:
    """Adds the switch to `panel`. `dry_runs` reads the controls and layers, as `prepare` does."""

    def __init__(self, panel: Panel, dry_runs: Callable[[], Sequence[DryRun]]) -> None:
        self._panel, self._dry_runs = panel, dry_runs
        self._shown = TemporaryLayers(panel.viewer)
        self._timer = polling_timer(panel, self._poll)
        self._job: Job | None = None
        self._forget()
        self.switch = panel.settings.add_switch("Preview", TOOLTIP)
        self.switch.changed.connect(self._switched)
        panel.interrupted.connect(self._switch_off)

    def _switch_off(self) -> None:
        self.switch.value = False

    def _switched(self, is_on: bool) -> None:
        if is_on:
            self._timer.start()
        else:
            self._timer.stop()
            self._forget()
            self._shown.clear()
            if not self._panel.is_running:
                self._panel.say("")

    def _forget(self) -> None:
        self._request(None)
        self._inputs: object = None
        self._planned: Planned = ()
        self._windows: list[Window] = []

    def _request(self, work: Work | None) -> None:
        """Whatever is under way or waiting is stale by now."""
        if self._job:
            self._job.cancel()
        self._waiting = work
        if work:
            self._panel.say("Updating the preview…")

    def _poll(self) -> None:
        if self._panel.is_running:
            self._switch_off()
            return
        with self._panel.explaining():
            self._follow_inputs()
            self._collect()
            self._follow_view()
        # One at a time: a network cannot stop in mid-tile, so a pan would pile up workers.
        if self._waiting and (not self._job or self._job.is_over):
            self._job, self._waiting = Job(self._waiting), None

    def _follow_inputs(self) -> None:
        if (inputs := self._panel.state()) != self._inputs:
            self._forget()
            self._inputs = inputs
            try:
                self._request(partial(_plan, self._dry_runs()))
            except InputError:
                self._shown.clear()
                raise

    def _collect(self) -> None:
        result = self._job.take() if self._job else None
        if isinstance(result, str):
            self._shown.clear()
            self._panel.say(result, trouble=True)
        elif result and result.layers:
            self._shown.show(result.layers)
            self._panel.say(result.message)
        elif result:
            self._planned = result.detail

    def _follow_view(self) -> None:
        if not self._planned:
            return
        view = Viewport.of(self._panel.viewer)
        windows = [view.window(plan.grid, part.on, _plane(plan)) for part, plan in self._planned]
        first, its_plan = self._planned[0]
        if not view.faces(first.on, _plane(its_plan)):
            self._request(None)
            self._windows = []
            self._shown.clear()
            self._panel.say(EDGE_ON)
        elif windows != self._windows:
            self._windows = windows
            self._request(partial(_compute, self._planned, windows))


def _plane(plan: Plan[Any]) -> str:
    return plan.tiling.space[-2:]


def _plan(dry_runs: Sequence[DryRun]) -> Outcome:
    plans = []

    def blank(plan: Plan[Any]) -> list[Image]:
        plans.append(plan)
        return [
            Image.on(grid, np.broadcast_to(np.zeros((), output.dtype), grid.shape))
            for grid, output in zip(plan.output_grids, plan.outputs, strict=True)
        ]

    with executed_by(blank):
        parts = [dry_run() for dry_run in dry_runs]
    return Outcome(detail=list(zip(parts, plans, strict=True)))


def _compute(planned: Planned, windows: Sequence[Window]) -> Outcome:
    layers = []
    for (part, plan), window in zip(planned, windows, strict=True):
        space = plan.tiling.space
        position = {axis: window[axis].start for axis in plan.frame_axes}
        pixels = plan.compute(plan.block(position, [window[axis] for axis in space]))[0]
        grid = plan.output_grids[0].select(window)
        layers.append(part.layer(Image.on(grid, with_axes(pixels, "S" + space, grid.axes))))
    if layers[0].kind == "image":
        layers[0] = replace(layers[0], options=layers[0].options | COVERING)
    lines = ["The outlined part is a preview. Run computes the whole image."]
    return Outcome(layers, "\n".join(lines + [part.message for part, _ in planned]))
