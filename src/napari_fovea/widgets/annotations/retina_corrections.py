"""Corrections by hand: a click that changes a segment's class, and noticing the brush."""

import zlib
from collections.abc import Sequence

import numpy as np
from napari.layers import Labels, Layer
from qtpy.QtCore import QObject, QTimer, Signal

from napari_fovea.core.errors import InputError
from napari_fovea.vessels.retina.correction import switched_segment

PAUSE_MS = 400
# napari announces an undo only as a redraw.
EDIT_EVENTS = "paint", "data", "set_data"


def switch_class(layer: Layer, position: Sequence[float]) -> None:
    """Give the segment at a world `position` the other class, as one step that Undo takes back."""
    if not (isinstance(layer, Labels) and isinstance(layer.data, np.ndarray) and layer.ndim == 2):
        raise InputError(f"'{layer.name}' cannot be painted: convert it to a plain Labels layer.")
    pixels, values = switched_segment(layer.data, tuple(layer.world_to_data(position)))
    with layer.block_history():
        for value in np.unique(values):
            layer.data_setitem(tuple(pixels[values == value].T), int(value))


class EditWatch(QObject):
    """Emits `edited` when the pixels of the watched Labels layers differ, after a short pause."""

    edited = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._layers: list[Labels] = []
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(PAUSE_MS)
        self._timer.timeout.connect(self._compare)

    def watch(self, layers: Sequence[Layer] = ()) -> None:
        """These in place of any others, as they are now."""
        self._timer.stop()
        for layer in self._layers:
            for event in EDIT_EVENTS:
                getattr(layer.events, event).disconnect(self._wait)
        self._layers = [layer for layer in layers if isinstance(layer, Labels)]
        for layer in self._layers:
            for event in EDIT_EVENTS:
                getattr(layer.events, event).connect(self._wait)
        self._seen = self._checksums()

    def _wait(self) -> None:
        self._timer.start()

    def _compare(self) -> None:
        if self._checksums() != self._seen:
            self.edited.emit()

    def _checksums(self) -> list[int]:
        arrays = [layer.data for layer in self._layers if isinstance(layer.data, np.ndarray)]
        return [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]
