"""The table that shows each input's axes and pixel size, and lets the user correct them."""

from collections.abc import Sequence
from contextlib import suppress
from html import escape
from typing import Any
from weakref import WeakKeyDictionary

from napari.layers import Layer
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.widgets.controls.forms import ROW_HEIGHT, make_compact
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.geometry import layer_grid

HEADINGS = "Layer", "Axes", "Pixel size", "Unit"
TOOLTIP = (
    "What Fovea takes each layer to be. Click a cell to correct it; the layer is not changed.<br>"
    "Axes: T time, C channel, Z depth, Y rows, X columns.<br>"
    "Pixel size: one number, or one for each of Z, Y and X. Empty a cell to undo."
)
MOST_ROWS_SHOWN = 3
LEAST_NAME_SHARE = 0.4


class GeometryTable(QTableWidget):
    """A row for each chosen layer. `problem` carries what is wrong with an edit, or ""."""

    problem = Signal(str)

    def __init__(self) -> None:
        super().__init__(0, len(HEADINGS))
        self._typed: WeakKeyDictionary[Layer, tuple[str, ...]] = WeakKeyDictionary()
        self._rows: list[tuple[Layer, str]] = []
        self.setHorizontalHeaderLabels(HEADINGS)
        self.setToolTip(TOOLTIP)
        make_compact(self)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.setEditTriggers(QTableWidget.EditTrigger.AllEditTriggers)
        header = self.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.cellChanged.connect(self._edited)

    def texts(self, layer: Layer) -> tuple[str, ...]:
        """What the user typed for `layer`, here or for the layer that it was made from."""
        return self._typed.get(layer) or provenance.inherited_calibration(layer).texts

    def correction(self, layer: Layer) -> Calibration:
        return Calibration.parse(*self.texts(layer))

    def show_layers(self, rows: Sequence[tuple[Layer, str]]) -> None:
        self._rows = list(rows)
        self.blockSignals(True)
        self.setRowCount(len(rows))
        for row, (layer, stack) in enumerate(rows):
            shown = self.texts(layer)
            with suppress(InputError):  # What cannot be read stays as typed, to be put right.
                shown = Calibration.of(layer_grid(layer, self.correction(layer), stack)).texts
            for column, text in enumerate((layer.name, *shown)):
                self.setItem(row, column, QTableWidgetItem(text))
                self.item(row, column).setToolTip(f"{escape(text)}<br><br>{TOOLTIP}")
            self.item(row, 0).setFlags(Qt.ItemFlag.ItemIsEnabled)
        self.blockSignals(False)
        self.setFixedHeight((1 + min(len(rows), MOST_ROWS_SHOWN)) * ROW_HEIGHT + 4)
        self.setVisible(bool(rows))
        self._share_width()

    def resizeEvent(self, event: Any) -> None:  # noqa: N802
        super().resizeEvent(event)
        self._share_width()

    def _share_width(self) -> None:
        """A long pixel size is cut short before the layer's name is."""
        for column in range(1, len(HEADINGS)):
            self.resizeColumnToContents(column)
        spare = (1 - LEAST_NAME_SHARE) * self.viewport().width()
        room = int(spare) - self.columnWidth(1) - self.columnWidth(3)
        least = self.horizontalHeader().sectionSizeHint(2)
        self.setColumnWidth(2, max(min(self.columnWidth(2), room), least))

    def _edited(self, row: int, column: int) -> None:
        layer, stack = self._rows[row]
        texts = list(self.texts(layer))
        texts[column - 1] = self.item(row, column).text()
        self._typed[layer] = tuple(texts)
        try:
            layer_grid(layer, self.correction(layer), stack)
        except InputError as error:
            self.problem.emit(str(error))
        else:
            self.problem.emit("")
            self.show_layers(self._rows)
