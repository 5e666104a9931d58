"""A read-only table that saves as CSV."""

from pathlib import Path
from typing import Any

import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import QLabel, QPushButton, QTableView, QVBoxLayout, QWidget

from napari_fovea.core.tables import write_csv
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.dialogs import ask_where_to_save
from napari_fovea.widgets.controls.forms import ROW_HEIGHT, make_compact

MOST_ROWS_SHOWN = 8


class Table(QWidget):
    """Shown while the layers that it is about are there. `row_chosen` carries a row's position."""

    row_chosen = Signal(int)

    def __init__(self, panel: Panel, file_name: str) -> None:
        super().__init__()
        self._panel, self._file_name = panel, file_name
        self.frame = pd.DataFrame()
        self.view, self.save_button = _FittedView(), QPushButton("Save as CSV…")
        self.view.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.view.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.title = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText, minimumWidth=1)
        panel.outdated.connect(self.hide)
        self.save_button.clicked.connect(self._save)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.title)
        layout.addWidget(self.view)
        layout.addWidget(self.save_button)
        self.hide()

    def show_frame(
        self,
        frame: pd.DataFrame,
        shown: pd.DataFrame | None = None,
        tooltips: dict[str, str] | None = None,
    ) -> None:
        """`frame` is what saves, and shows unless `shown` is given.

        `tooltips` explain the headings and text cells that they name.
        """
        self.frame = frame
        what = Path(self._file_name).stem.replace("_", " ").capitalize()
        self.title.setText(" of ".join(filter(None, (what, self._panel.subject))))
        self._model = _FrameModel(frame if shown is None else shown, tooltips or {})
        self.view.setModel(self._model)
        self.view.selectionModel().currentRowChanged.connect(self._announce_row)
        self.view.fit()
        self.show()

    def _announce_row(self, current: QModelIndex) -> None:
        self.row_chosen.emit(current.row())

    def _save(self) -> None:
        with self._panel.explaining():
            if path := ask_where_to_save(self, "Save the table", self._file_name):
                write_csv(self.frame, path)


class _FittedView(QTableView):
    """Its columns share any spare width, and it is as high as its rows, up to a few."""

    def __init__(self) -> None:
        super().__init__()
        make_compact(self)
        self.horizontalHeader().setResizeContentsPrecision(50)

    def fit(self) -> None:
        self.resizeColumnsToContents()
        widths = [self.columnWidth(column) for column in range(self.model().columnCount())]
        spare = self.viewport().width() - sum(widths)
        for column, width in enumerate(widths):
            self.setColumnWidth(column, width + max(spare, 0) // len(widths))
        rows = 1 + min(self.model().rowCount(), MOST_ROWS_SHOWN)
        bar = self.horizontalScrollBar().sizeHint().height() if spare < 0 else 0
        self.setFixedHeight(rows * ROW_HEIGHT + 2 * self.frameWidth() + bar)

    def resizeEvent(self, event: Any) -> None:  # noqa: N802
        super().resizeEvent(event)
        if self.model() and event.size().width() != event.oldSize().width():
            self.fit()


class _FrameModel(QAbstractTableModel):
    """Formats only the cells in view, so that a long table opens at once."""

    def __init__(self, frame: pd.DataFrame, tooltips: dict[str, str]) -> None:
        super().__init__()
        self._frame, self._tooltips = frame, tooltips

    def rowCount(self, _parent: object = None) -> int:  # noqa: N802
        return len(self._frame)

    def columnCount(self, _parent: object = None) -> int:  # noqa: N802
        return len(self._frame.columns)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        return self._text(self._frame.iat[index.row(), index.column()], role)

    def headerData(self, section: int, orientation: Any, role: int) -> str | None:  # noqa: N802
        is_heading = orientation == Qt.Orientation.Horizontal
        return self._text(self._frame.columns[section], role) if is_heading else None

    def _text(self, cell: Any, role: int) -> str | None:
        if role == Qt.ItemDataRole.ToolTipRole:
            return self._tooltips.get(str(cell))
        if role != Qt.ItemDataRole.DisplayRole or pd.isna(cell) is True:
            return None
        if pd.api.types.is_float(cell):
            return f"{cell:.0f}" if 1000 <= abs(cell) < 1e9 else f"{cell:.4g}"
        return str(cell)
