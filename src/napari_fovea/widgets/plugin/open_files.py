"""The File menu's "Open with Fovea"."""

from collections.abc import Sequence
from pathlib import Path

import napari
from napari.utils.history import get_open_history, update_open_history
from napari.utils.notifications import show_error, show_info, show_warning
from qtpy.QtWidgets import (
    QApplication,
    QCheckBox,
    QDialog,
    QFileDialog,
    QInputDialog,
    QProgressDialog,
    QWidget,
)

from napari_fovea.io.cautions import collected_cautions
from napari_fovea.io.formats import is_dicom
from napari_fovea.io.read import read
from napari_fovea.io.series import SeveralSeriesError
from napari_fovea.widgets.base.job import Job, polling_timer
from napari_fovea.widgets.layers.file_layers import layers_of
from napari_fovea.widgets.layers.results import Outcome
from napari_fovea.widgets.plugin.upright import keep_upright

TITLE = "Open with Fovea"
PROGRESS_STEPS = 100


def open_with_fovea() -> None:
    viewer, window = napari.current_viewer(), QApplication.activeWindow()
    dialog = FileOrFolderDialog(window)
    paths = [Path(name) for name in dialog.selectedFiles()] if dialog.exec() else []
    suv = dialog.suv.isChecked()
    dialog.deleteLater()
    if paths:
        update_open_history(str(paths[0]))
        open_paths(viewer, paths, window, suv=suv)


def open_paths(
    viewer: napari.Viewer,
    paths: Sequence[Path],
    window: QWidget | None = None,
    *,
    suv: bool = False,
) -> None:
    """Each path as an image of its own, but DICOM files together, as the slices that they are."""
    dicom = [path for path in paths if path.is_file() and is_dicom(path)]
    keep_upright(viewer)
    for group in filter(None, [dicom, *([path] for path in paths if path not in dicom)]):
        outcome = _read_with_progress(group, None, suv, window)
        if isinstance(outcome, Outcome) and isinstance(outcome.detail, SeveralSeriesError):
            series = ask_which_series(outcome.detail, window)
            outcome = _read_with_progress(group, series, suv, window) if series else None
        if outcome is None:
            return
        if isinstance(outcome, str):
            show_error(outcome)
            continue
        for layer in outcome.layers:
            viewer.add_layer(layer.create())
        for sentence in outcome.detail:
            show_warning(sentence)
        if outcome.message:
            show_info(outcome.message)


def ask_which_series(found: SeveralSeriesError, window: QWidget | None) -> int | None:
    choices = [f"{number}: {choice}" for number, choice in enumerate(found.choices, 1)]
    question = f"'{found.name}' holds {len(choices)} series. Open:"
    choice, is_chosen = QInputDialog.getItem(window, TITLE, question, choices, editable=False)
    return choices.index(choice) + 1 if is_chosen else None


class FileOrFolderDialog(QFileDialog):
    """Open takes the selected files or folders. No system's own dialog offers both."""

    def __init__(self, window: QWidget | None) -> None:
        super().__init__(window, f"{TITLE}: choose files or a folder", get_open_history()[0])
        self.setOption(QFileDialog.Option.DontUseNativeDialog)
        self.setFileMode(QFileDialog.FileMode.ExistingFiles)
        self.suv = QCheckBox("Show PET in SUV (by body weight)")
        self.layout().addWidget(self.suv, self.layout().rowCount(), 1)

    def accept(self) -> None:
        if any(Path(name).is_dir() for name in self.selectedFiles()):
            QDialog.accept(self)
        else:
            super().accept()


def _read_with_progress(
    paths: Sequence[Path], series: int | None, suv: bool, window: QWidget | None
) -> Outcome | str | None:
    """The outcome, the sentence that says why there is none, or None if the user cancels."""
    job, found = Job(lambda: _read(paths, series, suv)), []
    dialog = QProgressDialog(f"Opening {paths[0].name}", "Cancel", 0, PROGRESS_STEPS + 1, window)
    dialog.setWindowTitle(TITLE)

    def poll() -> None:
        if (outcome := job.take()) is None:
            dialog.setValue(int(job.monitor.done * PROGRESS_STEPS))
        else:
            found.append(outcome)
            dialog.accept()

    timer = polling_timer(dialog, poll)
    timer.start()
    dialog.exec()
    timer.stop()
    dialog.deleteLater()
    job.cancel()
    return found[0] if found else None


def _read(paths: Sequence[Path], series: int | None, suv: bool) -> Outcome:
    """Its `detail` holds the series to choose from, or else the cautions."""
    try:
        with collected_cautions() as cautions:
            image = read(paths, series=series, suv=suv)
    except SeveralSeriesError as error:
        return Outcome(detail=error)
    message = ""
    if image.details.guessed_axes:
        message = (
            f"'{image.name}' does not name its axes, so {image.axes} is a guess: "
            "each Fovea widget lets you correct it."
        )
    return Outcome(layers_of(image), message, detail=cautions)
