"""A sketch of where tiles are said to lie, numbered in their order."""

import numpy as np
from qtpy.QtCore import QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_fovea.stitching.layout import TileLayout

HEIGHT, MARGIN = 130, 3
TILE_COLOUR, FIRST_COLOUR = QColor(80, 150, 220, 70), QColor(240, 170, 60, 130)


class TileMap(QWidget):
    """Shows `tile_layout`, or else the `note` that says why there is none."""

    def __init__(self) -> None:
        super().__init__()
        self.tile_layout: TileLayout | None = None
        self.note = ""
        self.setToolTip("Where the tiles lie before they are matched. The first is orange.")

    def show_layout(self, layout: TileLayout | None, note: str = "") -> None:
        self.tile_layout, self.note = layout, note
        self.setFixedHeight(HEIGHT if layout else 4 * self.fontMetrics().height())
        self.setVisible(bool(layout or note))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:  # noqa: N802
        painter, centred = QPainter(self), Qt.AlignmentFlag.AlignCenter
        if self.tile_layout is None:
            painter.drawText(self.rect(), centred | Qt.TextFlag.TextWordWrap, self.note)
            return
        origins, shapes = self.tile_layout.origins[:, -2:], self.tile_layout.shapes[:, -2:]
        origins = origins - origins.min(axis=0)
        extent, room = (origins + shapes).max(axis=0), np.array([self.height(), self.width()])
        zoom = ((room - 2 * MARGIN) / extent).min()
        boxes = np.hstack([origins * zoom + (room - extent * zoom) / 2, shapes * zoom])
        has_room = boxes[0, 3] > self.fontMetrics().horizontalAdvance(f"{len(boxes)} ")
        for number, (top, left, height, width) in enumerate(boxes.tolist(), 1):
            box = QRectF(left, top, width, height)
            painter.fillRect(box, FIRST_COLOUR if number == 1 else TILE_COLOUR)
            if has_room:
                painter.drawText(box, centred, str(number))
