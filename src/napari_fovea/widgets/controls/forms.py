"""The pieces that panels are laid out from."""

from pathlib import Path

from magicgui.widgets import FileEdit
from qtpy.QtWidgets import QFormLayout, QLineEdit, QPushButton, QTableView, QVBoxLayout, QWidget

ROW_HEIGHT = 22
# Flat, so that Run stands out as the panel's button.
FOLD_STYLE = "text-align: left; border: none; background: transparent; padding-left: 0;"


class Form(QFormLayout):
    def __init__(self, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setContentsMargins(0, 0, 0, 0)
        self.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)

    def add(self, label: str, control: QWidget) -> None:
        """A row whose label has the control's tooltip."""
        self.addRow(label, control)
        self.labelForField(control).setToolTip(control.toolTip())

    def show_row(self, control: QWidget, shown: bool) -> None:
        control.setVisible(shown)
        if label := self.labelForField(control):
            label.setVisible(shown)


class Fold(QWidget):
    """A `form` under a `heading` that opens and closes it."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self._title, self._folded = title, QWidget()
        self.form, self.heading = Form(self._folded), QPushButton(checkable=True)
        self.heading.setStyleSheet(FOLD_STYLE)
        self.heading.toggled.connect(self._show)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.heading)
        layout.addWidget(self._folded)
        self._show(False)

    def _show(self, is_open: bool) -> None:
        # The arrow is text, since an icon would keep one colour in both of napari's themes.
        self.heading.setText(f"{'▾' if is_open else '▸'} {self._title}")
        self._folded.setVisible(is_open)


def make_compact(table: QTableView) -> None:
    """Unnumbered rows of one line each."""
    table.setWordWrap(False)
    table.verticalHeader().hide()
    table.verticalHeader().setMinimumSectionSize(ROW_HEIGHT)
    table.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
    table.horizontalHeader().setFixedHeight(ROW_HEIGHT)


def file_box(suffix: str, placeholder: str, **common: str) -> FileEdit:
    box = FileEdit(mode="r", filter=f"*{suffix}", **common)
    box.choose_btn.text = "Browse"
    box.line_edit.native.setPlaceholderText(placeholder)
    return box


def typed_path(box: FileEdit | QLineEdit) -> Path | None:
    line = box if isinstance(box, QLineEdit) else box.line_edit.native
    typed = line.text().strip().strip('"')
    return Path(typed).expanduser() if typed else None
