"""Compiling a widget's kernels while the user is still choosing settings."""

from collections.abc import Iterable
from functools import partial

from qtpy.QtWidgets import QLabel

from napari_fovea.core.examples import example_of
from napari_fovea.operations import PUBLIC
from napari_fovea.widgets.base.job import Job, polling_timer
from napari_fovea.widgets.layers.results import Outcome

_rehearsed: set[str] = set()


class WarmUp(QLabel):
    """Rehearses operations, each once a process, and shows while it does."""

    def __init__(self) -> None:
        super().__init__(wordWrap=True, visible=False)
        self.setStyleSheet("font-style: italic;")
        self._timer = polling_timer(self, self._poll)
        self._job: Job | None = None

    def rehearse(self, operations: Iterable[str]) -> None:
        if names := [name for name in operations if name in PUBLIC.keys() - _rehearsed]:
            self.give_way()
            self._job = Job(partial(_rehearse, names))
            self._timer.start()
            self.setText("Compiling in the background. You can press Run meanwhile.")
            self.show()

    def give_way(self) -> None:
        """A real run compiles what it needs, and wants the cores."""
        if self._job:
            self._job.cancel()
        self._timer.stop()
        self.setText("This first run also compiles, so it takes longer.")

    def _poll(self) -> None:
        if self._job and self._job.is_over:
            self._timer.stop()
            self.hide()


def _rehearse(names: list[str]) -> Outcome:
    for name in names:
        PUBLIC[name].function(**example_of(PUBLIC[name]))
        _rehearsed.add(name)
    return Outcome()
