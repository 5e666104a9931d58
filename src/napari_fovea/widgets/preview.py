"""The Preview switch: the part in view, computed from the plan that Run would follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from qtpy.QtCore import QTimer

from napari_fovea.core import driver
from napari_fovea.core.delivery import delivered_by
from napari_fovea.core.driver import Plan
from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.core.pixels import with_axes
from napari_fovea.widgets.job import Job
from napari_fovea.widgets.panel import Panel
from napari_fovea.widgets.results import NewLayer, Outcome
from napari_fovea.widgets.sources import Source
from napari_fovea.widgets.view import WINDOW_SIDE, TemporaryLayers, View

POLL_MILLISECONDS = 60
TOOLTIP = (
    f"Shows the result for up to {WINDOW_SIDE} × {WINDOW_SIDE} pixels in the middle of the view, "
    "and follows the view and the settings."
)


@dataclass(frozen=True)
class Previewed:
    """`call` runs the operation, and `layer` makes a layer of a part of its first output."""

    on: Source
    call: Callable[[], object]
    layer: Callable[[Image], NewLayer]


class Preview:
    """Adds the switch to `panel`. `previewed` reads the controls and layers, as `prepare` does."""

    def __init__(self, panel: Panel, previewed: Callable[[], Sequence[Previewed]]) -> None:
        self._panel, self._previewed = panel, previewed
        self._shown = TemporaryLayers(panel.viewer)
        self._timer = QTimer(panel, interval=POLL_MILLISECONDS)
        self._job: Job | None = None
        self._forget()
        self.switch = panel.settings.add_switch("Preview", TOOLTIP)
        self.switch.changed.connect(self._switched)
        self._timer.timeout.connect(self._poll)
        panel.destroyed.connect(lambda: self._stop())

    def _forget(self) -> None:
        self._inputs: object = None
        self._parts: Sequence[Previewed] = ()
        self._plans: list[Plan[Any]] = []
        self._windows: list[dict[str, slice]] = []

    def _switched(self, is_on: bool) -> None:
        if is_on:
            self._home = self._panel.whereabouts()
            self._timer.start()
        else:
            self._timer.stop()
            self._stop()
            if not self._panel.is_running:
                self._panel.say("")

    def _stop(self) -> None:
        self._start(None)
        self._forget()
        self._shown.clear()

    def _start(self, work: Callable[[], Outcome] | None) -> None:
        """Whatever is under way is stale by now."""
        if self._job:
            self._job.cancel()
        self._job = Job(work) if work else None
        if work:
            self._panel.say("Updating the preview…")

    def _poll(self) -> None:
        if self._panel.is_running or self._panel.whereabouts() != self._home:
            self.switch.value = False
            return
        with self._panel.explaining():
            self._follow_inputs()
            self._collect()
            self._follow_view()

    def _follow_inputs(self) -> None:
        if (inputs := self._panel.state()) != self._inputs:
            self._start(None)
            self._forget()
            self._inputs = inputs
            try:
                self._parts = self._previewed()
            except InputError:
                self._shown.clear()
                raise
            self._start(partial(_plan_all, self._parts))

    def _collect(self) -> None:
        result = self._job.take() if self._job else None
        if result is None:
            return
        self._job = None
        if isinstance(result, str):
            self._shown.clear()
            self._panel.say(result, trouble=True)
        elif result.layers:
            self._shown.show(result.layers)
            self._panel.say("The outlined part is a preview. Run computes the whole image.")
        else:
            self._plans = result.detail

    def _follow_view(self) -> None:
        if not self._plans:
            return
        view, pairs = View.of(self._panel.viewer), list(zip(self._parts, self._plans, strict=True))
        windows = [view.window(plan.grid, part.on) for part, plan in pairs]
        if windows != self._windows:
            self._windows = windows
            self._start(partial(_compute_all, pairs, windows))


class _Planned(Exception):  # noqa: N818
    """Carries the plan out of an operation, which stops there."""


def _hand_back(plan: Plan[Any]) -> NoReturn:
    raise _Planned(plan)


def _plan_all(parts: Sequence[Previewed]) -> Outcome:
    plans = []
    for part in parts:
        try:
            with delivered_by(_hand_back):
                part.call()
        except _Planned as planned:
            plans.append(planned.args[0])
    return Outcome(detail=plans)


def _compute_all(
    pairs: Sequence[tuple[Previewed, Plan[Any]]], windows: Sequence[dict[str, slice]]
) -> Outcome:
    layers = []
    for (part, plan), window in zip(pairs, windows, strict=True):
        space = plan.tiling.space
        position = {axis: window[axis].start for axis in plan.frame_axes}
        with delivered_by(driver.run):
            pixels = plan.compute(plan.block(position, [window[axis] for axis in space]))[0]
        grid = plan.output_grids[0].select(window)
        layers.append(part.layer(Image.on(grid, with_axes(pixels, "S" + space, grid.axes))))
    return Outcome(layers)
