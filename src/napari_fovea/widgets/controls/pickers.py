"""Choosing layers. A picker starts from the selection, and then keeps the user's choice."""

from collections.abc import Sequence
from typing import Any

from napari.layers import Image, Layer
from qtpy.QtCore import QSize, Qt, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QListWidget,
    QListWidgetItem,
    QSizePolicy,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
)

MOST_ROWS_SHOWN = 5
ROW_HEIGHT = 20
# napari's dark theme draws an empty box in the colour of the list.
BOX_STYLE = "QListWidget::indicator:unchecked { border: 1px solid gray; margin: 1px; }"


class Picker:
    """What both kinds of picker share. `stack` is the letter that an unlabelled axis gets."""

    changed: Any
    blockSignals: Any  # noqa: N815
    setToolTip: Any  # noqa: N815

    def set_up(self, label: str, tooltip: str, kinds: tuple[type, ...], stack: str) -> None:
        self.label, self.kinds, self.stack = label, kinds, stack
        self.setToolTip(tooltip)
        self._offered: list[Layer] = []

    @property
    def layers(self) -> list[Layer]:
        """The chosen layers, lowest first."""
        raise NotImplementedError

    def choose(self, layers: Sequence[Layer]) -> None:
        raise NotImplementedError

    def start_with(self, selected: list[Layer]) -> list[Layer]:
        """Take what fits from `selected`, and return the rest for the next picker."""
        raise NotImplementedError

    def take_stacks_as(self, axis: str) -> None:
        self.stack = axis
        self.changed.emit()

    def offer(self, layers: Sequence[Layer]) -> None:
        """List those of `layers` that fit, and keep what is chosen. Signals only a new choice."""
        chosen = self.layers
        self._offered = [layer for layer in layers if isinstance(layer, self.kinds)]
        was_blocked = self.blockSignals(True)
        self.choose([layer for layer in chosen if layer in self._offered])
        self.blockSignals(was_blocked)
        if self.layers != chosen:
            self.changed.emit()


class LayerPicker(QComboBox, Picker):
    """One layer. With `unset`, the word for none, it is optional and starts on that word."""

    changed = Signal()

    def __init__(
        self,
        label: str,
        tooltip: str,
        kinds: tuple[type, ...] = (Image,),
        *,
        stack: str = "Z",
        unset: str = "",
    ) -> None:
        super().__init__()
        self.set_up(label, tooltip, kinds, stack)
        self.unset = unset
        self.setPlaceholderText("Choose a layer")
        # Long layer names would otherwise widen the dock.
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.activated.connect(self.changed)

    def paintEvent(self, event: Any) -> None:  # noqa: N802
        """Qt would cut off the end of a long name, which is what tells a result from its input."""
        painter, option = QStylePainter(self), QStyleOptionComboBox()
        self.initStyleOption(option)
        box = QStyle.ComplexControl.CC_ComboBox
        field = self.style().subControlRect(
            box, option, QStyle.SubControl.SC_ComboBoxEditField, self
        )
        option.currentText = self.fontMetrics().elidedText(
            self.currentText() or self.placeholderText(),
            Qt.TextElideMode.ElideMiddle,
            field.width(),
        )
        painter.drawComplexControl(box, option)
        painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)

    @property
    def layer(self) -> Layer | None:
        place = self.currentIndex() - bool(self.unset)
        return self._offered[place] if place >= 0 else None

    @property
    def layers(self) -> list[Layer]:
        return [] if self.layer is None else [self.layer]

    def choose(self, layers: Sequence[Layer]) -> None:
        self.clear()
        self.addItems([self.unset] * bool(self.unset) + [layer.name for layer in self._offered])
        place = self._offered.index(layers[0]) if layers else -1
        self.setCurrentIndex(place + bool(self.unset))
        self.changed.emit()

    def start_with(self, selected: list[Layer]) -> list[Layer]:
        taken = [layer for layer in selected if layer in self._offered][:1]
        self.choose(taken)
        return [layer for layer in selected if layer not in taken]


class LayersPicker(QListWidget, Picker):
    """Any number of layers, ticked in a list that is ordered as napari's is."""

    changed = Signal()

    def __init__(
        self,
        label: str,
        tooltip: str,
        kinds: tuple[type, ...] = (Image,),
        *,
        stack: str = "Z",
    ) -> None:
        super().__init__()
        self.set_up(label, tooltip, kinds, stack)
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.setStyleSheet(BOX_STYLE)
        self.itemChanged.connect(self.changed)

    @property
    def layers(self) -> list[Layer]:
        states = [self.item(row).checkState() for row in reversed(range(self.count()))]
        pairs = zip(self._offered, states, strict=True)
        return [layer for layer, state in pairs if state == Qt.CheckState.Checked]

    def choose(self, layers: Sequence[Layer]) -> None:
        self.clear()
        for layer in reversed(self._offered):
            item = QListWidgetItem(layer.name)
            item.setSizeHint(QSize(0, ROW_HEIGHT))
            item.setCheckState(
                Qt.CheckState.Checked if layer in layers else Qt.CheckState.Unchecked
            )
            self.addItem(item)
        rows = min(max(self.count(), 1), MOST_ROWS_SHOWN)
        self.setFixedHeight(rows * ROW_HEIGHT + 4)
        if ticked := self.layers:  # New layers would push them out of sight.
            top = self.item(self.count() - 1 - self._offered.index(ticked[-1]))
            self.scrollToItem(top, QListWidget.ScrollHint.PositionAtTop)
        self.changed.emit()

    def start_with(self, selected: list[Layer]) -> list[Layer]:
        self.choose(selected)
        return [layer for layer in selected if layer not in self._offered]
