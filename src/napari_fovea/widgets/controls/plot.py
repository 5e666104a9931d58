"""A small plot in napari's colours."""

from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import napari
from matplotlib.axes import Axes
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from napari.utils.theme import get_theme
from qtpy.QtCore import QSize

HEIGHT = 170


class Plot(FigureCanvasQTAgg):
    """Hidden until it is drawn on."""

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(Figure(layout="constrained"))
        self._viewer = viewer
        self.setFixedHeight(HEIGHT)
        self.setMinimumWidth(1)
        self.hide()

    def sizeHint(self) -> QSize:  # noqa: N802
        return QSize(HEIGHT, HEIGHT)

    @contextmanager
    def redrawn(self) -> Iterator[Axes]:
        """Fresh axes to draw on."""
        theme = get_theme(self._viewer.theme)
        ink, paper = theme.text.as_hex(), theme.background.as_hex()
        inked = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
        style = {
            **dict.fromkeys(inked, ink),
            **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
            "axes.facecolor": paper,
            "font.size": 8,
            "text.parse_math": False,  # Users' names stay text.
        }
        self.figure.clear()
        self.figure.set_facecolor(paper)
        with matplotlib.rc_context(style):
            yield self.figure.add_subplot()
        self.show()
        self.draw_idle()
