"""Noticing that a panel has been closed."""

from qtpy.QtCore import QEvent, QObject, Signal
from qtpy.QtWidgets import QWidget

ENDINGS = QEvent.Type.ParentChange, QEvent.Type.Hide, QEvent.Type.DeferredDelete


class Closing(QObject):
    """Emits `closed` when `panel` leaves its dock or its window closes, but not when it is hidden.

    Qt's own signals come too late: `destroyed` may run inside Python's garbage collector, and
    napari waits for all workers before others hear of `aboutToQuit`.
    """

    closed = Signal()

    def __init__(self, panel: QWidget) -> None:
        super().__init__(panel)
        panel.installEventFilter(self)

    def watch_window(self) -> None:
        top = self.parent()
        while top.parentWidget() is not None:
            top = top.parentWidget()
        top.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:  # noqa: N802
        kind = event.type()
        if kind == QEvent.Type.Show:
            self.watch_window()
        elif kind in ENDINGS and watched.parent() is None and not event.spontaneous():
            self.closed.emit()
        return False
