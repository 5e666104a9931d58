"""The panel that every widget is: layers, settings, Run, progress, Cancel and one message."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import napari
from napari.layers import Image, Labels, Layer
from qtpy.QtCore import QSize, Qt, QTimer
from qtpy.QtWidgets import (
    QApplication,
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from napari_fovea.core.errors import InputError
from napari_fovea.core.explanation import explain
from napari_fovea.widgets.early_look import EarlyLook
from napari_fovea.widgets.geometry import layer_matrix
from napari_fovea.widgets.geometry_table import GeometryTable
from napari_fovea.widgets.job import Job, Work
from napari_fovea.widgets.pickers import Picker
from napari_fovea.widgets.results import Outcome
from napari_fovea.widgets.settings import Settings, form_layout
from napari_fovea.widgets.sources import Source
from napari_fovea.widgets.view import TemporaryLayers, View, is_temporary
from napari_fovea.widgets.warm_up import WarmUp

POLL_MILLISECONDS = 40
DOCK_SIZE = 330, 600
# A bar beside the text, since no one text colour reads well in both of napari's themes.
TROUBLE_STYLE = "border-left: 3px solid #e8833a; padding-left: 6px; font-weight: bold;"
LAYER_EVENTS = "name", "data", "scale", "affine", "units", "axis_labels"


class Panel(QScrollArea):
    """A widget gives its `operation` and `pickers`, and writes `prepare`.

    `without` names parameters that the widget fills in itself. `inputs` is the form that holds the
    pickers, and `below` is the layout under the message, for tables and plots.
    """

    def __init__(
        self,
        viewer: napari.Viewer,
        operation: Callable[..., object],
        pickers: Sequence[Picker],
        without: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.viewer, self.pickers = viewer, pickers
        self.inputs, self.below = form_layout(), QVBoxLayout()
        self.geometry_table = GeometryTable()
        self.settings = Settings(operation, without)
        self.run_button, self.cancel_button = QPushButton("Run"), QPushButton("Cancel")
        self.progress, self.message = QProgressBar(), QLabel()
        self.warm_up = WarmUp(operation.__name__)
        self._job: Job | None = None
        self._temporary = TemporaryLayers(viewer)
        self._poll_timer = QTimer(self, interval=POLL_MILLISECONDS)
        self._lay_out()
        self._connect()
        self._offer_layers()
        self._start_with_selection()

    def prepare(self) -> Work:
        """Read the controls and layers, and return the work, which must touch neither."""
        raise NotImplementedError

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        """Called once the `layers` are added, for a widget that shows more than a message."""

    def show_progress(self) -> None:
        """Called many times a second during a run, and when it starts and ends."""

    def sources(self, picker: Picker) -> list[Source]:
        """The Image or Labels layers that `picker` has chosen: at least one."""
        if not picker.layers:
            raise InputError(f"No layer is chosen: pick one beside '{picker.label}'.")
        table = self.geometry_table
        return [Source.of(layer, table.correction(layer), picker.stack) for layer in picker.layers]

    def source(self, picker: Picker) -> Source:
        return self.sources(picker)[0]

    def state(self) -> list[object]:
        """Differs whenever Run would be given something else."""
        layers = [layer for picker in self.pickers for layer in picker.layers]
        looks = [
            (layer.colormap.name, list(layer.contrast_limits), layer.gamma)
            for layer in layers
            if isinstance(layer, Image)
        ]
        places = [layer_matrix(layer).tolist() for layer in layers]
        corrections = list(map(self.geometry_table.correction, layers))
        return [
            [id(layer.data) for layer in layers],
            looks,
            places,
            corrections,
            self.settings.state(),
        ]

    def say(self, text: str, trouble: bool = False) -> None:
        self.message.setText(text)
        self.message.setStyleSheet(TROUBLE_STYLE if trouble and text else "")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Show an error inside as a sentence in the panel."""
        try:
            yield
        except Exception as error:
            self.say(explain(error), trouble=True)

    @property
    def is_running(self) -> bool:
        return self._job is not None

    def run(self) -> None:
        self.say("")
        with self.explaining():
            self.start(self.prepare())

    def start(self, work: Work) -> None:
        """Do `work` in a worker, in place of any that is under way."""
        self._end_job()
        self.warm_up.stop()
        self._early = EarlyLook(View.of(self.viewer), self._first_source())
        self._job = Job(work, self._early.delivery())
        self._home = self.whereabouts()
        # Not a method of the panel: that may be gone by then, and the worker must still stop.
        self._stop_worker = lambda *_, job=self._job: job.cancel()
        self.destroyed.connect(self._stop_worker)
        QApplication.instance().aboutToQuit.connect(self._stop_worker)
        self._show_running(True)

    def cancel(self) -> None:
        self._end_job()
        self.say("Cancelled.")

    def sizeHint(self) -> QSize:  # noqa: N802
        return QSize(*DOCK_SIZE)

    def _first_source(self) -> Source | None:
        for picker in self.pickers:
            for layer in picker.layers:
                if isinstance(layer, Image):
                    return Source.of(layer, self.geometry_table.correction(layer), picker.stack)
        return None

    def _lay_out(self) -> None:
        for picker in self.pickers:
            assert isinstance(picker, QWidget)
            picker.setToolTip(picker.tooltip)
            self.inputs.addRow(picker.label, picker)
        self.message.setWordWrap(True)
        self.message.setTextFormat(Qt.TextFormat.PlainText)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.message.setMinimumWidth(1)
        buttons, content = QHBoxLayout(), QWidget()
        for widget in (self.run_button, self.progress, self.cancel_button):
            buttons.addWidget(widget)
        layout = QVBoxLayout(content)
        layout.addLayout(self.inputs)
        layout.addWidget(self.geometry_table)
        layout.addWidget(self.settings)
        layout.addLayout(buttons)
        layout.addWidget(self.warm_up)
        layout.addWidget(self.message)
        layout.addLayout(self.below)
        layout.addStretch()
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setMinimumWidth(DOCK_SIZE[0])
        self._show_running(False)

    def _connect(self) -> None:
        self.run_button.clicked.connect(self.run)
        self.cancel_button.clicked.connect(self.cancel)
        self._poll_timer.timeout.connect(self._poll)
        self.geometry_table.problem.connect(self._show_problem)
        for picker in self.pickers:
            picker.changed.connect(self._show_geometry)
        for event in ("inserted", "removed", "reordered"):
            getattr(self.viewer.layers.events, event).connect(self._offer_layers)

    def _offer_layers(self) -> None:
        for layer in self.viewer.layers:
            for event in LAYER_EVENTS:
                getattr(layer.events, event).connect(self._offer_layers)
        for picker in self.pickers:
            picker.offer([layer for layer in self.viewer.layers if not is_temporary(layer)])

    def _start_with_selection(self) -> None:
        layers = self.viewer.layers
        left = [layer for layer in layers if layer in layers.selection]
        for picker in self.pickers:
            left = picker.start_with(left)

    def _show_geometry(self) -> None:
        chosen = {layer: picker.stack for picker in self.pickers for layer in picker.layers}
        rows = [row for row in chosen.items() if isinstance(row[0], Image | Labels)]
        self.geometry_table.show_layers(rows)

    def _show_problem(self, text: str) -> None:
        self.say(text, trouble=True)

    def _show_running(self, running: bool) -> None:
        self.run_button.setVisible(not running)
        self.progress.setVisible(running)
        self.cancel_button.setVisible(running)
        self.progress.setValue(0)
        (self._poll_timer.start if running else self._poll_timer.stop)()
        self.show_progress()

    def whereabouts(self) -> tuple[bool, bool]:
        """Changes when the panel or its viewer is closed, but not when a tab hides it."""
        top: QWidget = self
        while top.parentWidget() is not None:
            top = top.parentWidget()
        return top is self, top.isVisible()

    def _poll(self) -> None:
        assert self._job is not None
        if self.whereabouts() != self._home:
            return self.cancel()
        self.progress.setValue(int(100 * self._job.monitor.done))
        self.show_progress()
        if early := self._early.take():
            self._temporary.show(early)
        result = self._job.take()
        if result is None:
            return None
        self._end_job()
        if isinstance(result, str):
            return self.say(result, trouble=True)
        with self.explaining():
            layers = [Layer.create(new.data, new.options, new.kind) for new in result.layers]
            for layer in layers:
                self.viewer.add_layer(layer)
            if layers:
                self.viewer.layers.selection.active = layers[0]
            self.say(result.message, result.doubtful)
            self.show_outcome(result, layers)
        return None

    def _end_job(self) -> None:
        if self._job is not None:
            self._job.cancel()
            self._job = None
            del self._early
            self._temporary.clear()
            self.destroyed.disconnect(self._stop_worker)
            QApplication.instance().aboutToQuit.disconnect(self._stop_worker)
            self._show_running(False)
