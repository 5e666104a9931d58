"""A check box that turns plain clicks on the canvas into an action."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import napari
import numpy as np
from qtpy.QtWidgets import QCheckBox

# In screen pixels. A press that moves further is a drag.
STEADY = 4


class Click(NamedTuple):
    """Where a mouse event lies in the world, under napari's names."""

    position: Sequence[float]
    view_direction: Sequence[float] | None
    dims_displayed: Sequence[int]


class ClickSwitch(QCheckBox):
    """While it is ticked, `act` gets each click that none of napari's tools takes."""

    def __init__(
        self, viewer: napari.Viewer, text: str, tooltip: str, act: Callable[[Click], None]
    ) -> None:
        super().__init__(text)
        self._viewer, self._act = viewer, act
        self.setToolTip(tooltip)
        self.toggled.connect(self._take_clicks)

    def switch_off(self) -> None:
        self.setChecked(False)

    def _take_clicks(self, is_on: bool) -> None:
        callbacks = self._viewer.mouse_drag_callbacks
        (callbacks.append if is_on else callbacks.remove)(self._on_press)

    def _on_press(self, viewer: napari.Viewer, event: Any) -> Iterator[None]:
        click = Click(event.position, event.view_direction, event.dims_displayed)
        start, active = np.array(event.pos), viewer.layers.selection.active
        is_plain = event.button == 1 and (active is None or active.mode == "pan_zoom")
        yield
        while event.type == "mouse_move":
            is_plain &= bool(np.abs(event.pos - start).max() <= STEADY)
            yield
        if is_plain:
            self._act(click)
