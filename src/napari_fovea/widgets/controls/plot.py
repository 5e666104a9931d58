"""A small plot in napari's colours."""

from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import napari
from matplotlib.axes import Axes
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from napari.utils.theme import get_theme
from qtpy.QtCore import QSize

HEIGHT = 170


class Plot(FigureCanvasQTAgg):
    """Hidden until it is drawn on."""

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__(Figure(layout="constrained"))
        self._viewer = viewer
        self._ink = get_theme(viewer.theme).text.as_hex()
        viewer.events.theme.connect(self._follow_theme)
        self.setFixedHeight(HEIGHT)
        self.setMinimumWidth(1)
        self.hide()

    def sizeHint(self) -> QSize:  # noqa: N802
        return QSize(HEIGHT, HEIGHT)

    @contextmanager
    def redrawn(self) -> Iterator[Axes]:
        """Fresh axes to draw on."""
        style = {
            **dict.fromkeys(("text.color", "axes.labelcolor"), self._ink),
            **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
            "axes.facecolor": "none",
            "font.size": 8,
            "text.parse_math": False,  # Users' names stay text.
        }
        self.figure.clear()
        with matplotlib.rc_context(style):
            yield self.figure.add_subplot()
        self.show()
        self._follow_theme()

    def _follow_theme(self) -> None:
        theme = get_theme(self._viewer.theme)
        earlier, self._ink = self._ink, theme.text.as_hex()
        self.figure.set_facecolor(theme.background.as_hex())
        for axes in self.figure.axes:
            axes.tick_params(colors=self._ink)
            axes.spines[:].set_color(self._ink)
            for text in axes.findobj(Text):
                if text.get_color() == earlier:
                    text.set_color(self._ink)
        if self.figure.axes:
            self.draw_idle()
