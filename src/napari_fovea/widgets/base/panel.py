"""The panel that every widget is: layers, settings, Run, progress, Cancel and one message."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from weakref import WeakSet

import napari
from napari.layers import Image, Labels, Layer
from napari.utils.events import Event
from qtpy.QtCore import QSize, Qt, Signal
from qtpy.QtWidgets import (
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
from napari_fovea.widgets.base.closing import Closing
from napari_fovea.widgets.base.first_frame import FirstFrame
from napari_fovea.widgets.base.job import Job, Work, polling_timer
from napari_fovea.widgets.base.view import TemporaryLayers, Viewport, is_temporary
from napari_fovea.widgets.base.warm_up import WarmUp
from napari_fovea.widgets.controls.forms import Form
from napari_fovea.widgets.controls.geometry_table import GeometryTable
from napari_fovea.widgets.controls.pickers import Picker
from napari_fovea.widgets.controls.settings import Settings
from napari_fovea.widgets.layers.geometry import layer_matrix
from napari_fovea.widgets.layers.presenting import present
from napari_fovea.widgets.layers.results import Outcome
from napari_fovea.widgets.layers.sources import Source, channel_choices

DOCK_SIZE = 330, 600
# A bar beside the text, since no one text colour reads well in both of napari's themes.
TROUBLE_STYLE = "border-left: 3px solid #e8833a; padding-left: 6px; font-weight: bold;"
# A label breaks lines only between words, and would clip a long file name.
LONGEST_WORD = re.compile(r"\S{32}(?=\S)")
MOST_CHANNELS = 64
TEMPORARY = "This result is too large for memory, and lives only in a temporary folder: save it."
LAYER_EVENTS = "name", "data", "scale", "affine", "units", "axis_labels"


class Panel(QScrollArea):
    """A widget gives its `operation` and `pickers`, and writes `prepare`.

    `without` names parameters that the widget fills in itself. `inputs` is the form that holds the
    pickers, and `below` is the layout under the message, for tables and plots. `subject` names the
    layers that those are about.
    """

    # A run starts, or the panel closes: any other work of the panel is to stop.
    interrupted = Signal()
    # The layers of the last run have been removed, so its tables and plots are to go too.
    outdated = Signal()

    def __init__(
        self,
        viewer: napari.Viewer,
        operation: Callable[..., object],
        pickers: Sequence[Picker],
        without: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.viewer = viewer
        self.pickers: Sequence[Picker] = ()
        self.inputs, self.below = Form(), QVBoxLayout()
        self.geometry_table = GeometryTable()
        self.settings = Settings(operation, without)
        self.run_button, self.cancel_button = QPushButton("Run"), QPushButton("Cancel")
        self.progress, self.message = QProgressBar(), QLabel()
        self.warm_up = WarmUp()
        self.subject = ""
        self._shown: WeakSet[Layer] = WeakSet()
        self._job: Job | None = None
        self._taken: list[Source] | None = None
        self._inputs: list[str] = []
        self._temporary = TemporaryLayers(viewer)
        self._closing = Closing(self)
        self._poll_timer = polling_timer(self, self._poll)
        self._lay_out()
        self._connect()
        self.use_pickers(pickers)
        self.warm_up.rehearse([operation.__name__])

    def prepare(self) -> Work:
        """Read the controls and layers, and return the work, which must touch neither."""
        raise NotImplementedError

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        """Called once the `layers` are added, for a widget that shows more than a message."""

    def show_progress(self) -> None:
        """Called many times a second during a run, and when it starts and ends."""

    def use_pickers(self, pickers: Sequence[Picker]) -> None:
        """Show these in place of any others, filled in from the selection."""
        for picker in self.pickers:
            self.inputs.removeRow(picker)
        self.pickers = pickers
        self._offer_layers()
        left = [layer for layer in self.viewer.layers if layer in self.viewer.layers.selection]
        for picker in pickers:
            self.inputs.add(picker.label, picker)
            left = picker.start_with(left)
            picker.changed.connect(self._show_geometry)
        self._show_geometry()

    def snapshot(self, layer: Layer, picker: Picker) -> Source:
        source = Source.of(layer, self.geometry_table.correction(layer), picker.stack)
        if self._taken is not None:
            self._taken.append(source)
        return source

    def sources(self, picker: Picker) -> list[Source]:
        """The Image or Labels layers that `picker` has chosen: at least one."""
        if not picker.layers:
            raise InputError(f"No layer is chosen: pick one beside '{picker.label}'.")
        return [self.snapshot(layer, picker) for layer in picker.layers]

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
        corrections = list(map(self.geometry_table.texts, layers))
        return [
            [id(layer.data) for layer in layers],
            looks,
            places,
            corrections,
            self.settings.state(),
        ]

    def say(self, text: str, trouble: bool = False) -> None:
        self.message.setText(LONGEST_WORD.sub("\\g<0>\n", text))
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
        self._taken = []
        self._shown.clear()
        with self.explaining():
            self.start(self.prepare(), next(iter(self._taken), None))
            self._inputs = list(dict.fromkeys(source.name for source in self._taken))
        self._taken = None

    def start(self, work: Work, on: Source | None = None) -> None:
        """Do `work` in a worker, in place of any other. A large result shows early, `on` this."""
        self._end_job()
        self.interrupted.emit()
        self._closing.watch_window()  # It may never have been shown.
        self._early = FirstFrame(Viewport.of(self.viewer), on)
        self._job = Job(work, self._early.executor())
        self._show_running(True)

    def cancel(self) -> None:
        self._end_job()
        self.say("Cancelled.")

    def sizeHint(self) -> QSize:  # noqa: N802
        return QSize(*DOCK_SIZE)

    def _lay_out(self) -> None:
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
        layout.addStretch(1)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setMinimumWidth(DOCK_SIZE[0])
        self._show_running(False)

    def _connect(self) -> None:
        self.run_button.clicked.connect(self.run)
        self.cancel_button.clicked.connect(self.cancel)
        self._closing.closed.connect(self._end_job)
        self._closing.closed.connect(self.interrupted)
        self.interrupted.connect(self.warm_up.give_way)
        self.viewer.layers.events.removed.connect(self._note_removal)
        self.geometry_table.problem.connect(self._show_problem)
        for event in ("inserted", "removed", "reordered"):
            getattr(self.viewer.layers.events, event).connect(self._offer_layers)

    def _offer_layers(self) -> None:
        layers = [layer for layer in self.viewer.layers if not is_temporary(layer)]
        for layer in layers:
            for event in LAYER_EVENTS:
                getattr(layer.events, event).connect(self._note_edit)
        for picker in self.pickers:
            picker.offer(layers)

    def _note_edit(self, event: Event) -> None:
        self._offer_layers()
        for picker in self.pickers:
            if event.source in picker.layers:
                picker.changed.emit()

    def _show_geometry(self) -> None:
        chosen = {layer: picker.stack for picker in self.pickers for layer in picker.layers}
        rows = [row for row in chosen.items() if isinstance(row[0], Image | Labels)]
        self.geometry_table.show_layers(rows)
        self.settings.offer_channels(self._channels())

    def _channels(self) -> list[tuple[str, int | str]]:
        """Those of the first layer that has several, or else the first picker's layers."""
        with suppress(InputError):
            for picker in self.pickers:
                layers = [layer for layer in picker.layers if isinstance(layer, Image)]
                correction = self.geometry_table.correction
                sources = [
                    Source.of(at, correction(at), picker.stack) for at in layers[:MOST_CHANNELS]
                ]
                if choices := channel_choices(sources, as_layers=picker is self.pickers[0]):
                    return choices
        return []

    def _show_problem(self, text: str) -> None:
        self.say(text, trouble=True)

    def _show_running(self, running: bool) -> None:
        self.run_button.setVisible(not running)
        self.progress.setVisible(running)
        self.cancel_button.setVisible(running)
        self.progress.setValue(0)
        (self._poll_timer.start if running else self._poll_timer.stop)()
        self.show_progress()

    def _poll(self) -> None:
        assert self._job is not None
        self.progress.setValue(int(100 * self._job.monitor.done))
        self.show_progress()
        if early := self._early.take():
            self._temporary.show(early)
        if (result := self._job.take()) is not None:
            self._end_job()
            with self.explaining():
                self._show_result(result)

    def _show_result(self, result: Outcome | str) -> None:
        if isinstance(result, str):
            self.say(result, trouble=True)
            return
        layers = [new.create() for new in result.layers]
        for layer in layers:
            self.viewer.add_layer(layer)
        present(self.viewer, layers)
        if layers or not self._shown:
            self.subject = ", ".join(self._inputs)
            self._shown = WeakSet(
                layers or [at for at in self.viewer.layers if at.name in self._inputs]
            )
        on_disk = any(new.is_on_disk for new in result.layers)
        self.say(f"{result.message}\n{TEMPORARY * on_disk}".strip(), result.doubtful)
        self.show_outcome(result, layers)

    def _note_removal(self) -> None:
        if self._shown and not any(layer in self.viewer.layers for layer in self._shown):
            self._shown.clear()
            self.outdated.emit()

    def _end_job(self) -> None:
        if self._job is not None:
            self._job.cancel()
            self._job = None
            del self._early
            self._temporary.clear()
            self.warm_up.hide()
            self._show_running(False)
