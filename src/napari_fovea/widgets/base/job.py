"""One run in a napari thread worker."""

from collections.abc import Callable
from threading import Lock

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, QTimer

from napari_fovea.core.errors import Cancelled
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import Executor, executed_by
from napari_fovea.core.execution.progress import Monitor, monitored
from napari_fovea.core.explanation import explain
from napari_fovea.widgets.layers.results import Outcome

Work = Callable[[], Outcome]

POLL_MILLISECONDS = 40


class Job:
    """Starts `work` at once. The panel polls it, so no signal can reach a panel that is gone."""

    def __init__(self, work: Work, executor: Executor = driver.run) -> None:
        self.monitor, self.is_over = Monitor(), False
        # napari keeps finished workers alive, so the worker must not keep the images.
        self._pending = [(work, executor)]
        self._finished: list[Outcome | str] = []
        self._handing_over = Lock()
        create_worker(self._execute).start()

    def take(self) -> Outcome | str | None:
        """The outcome, or the sentence that says why there is none. None while it runs."""
        return self._finished.pop() if self._finished else None

    def cancel(self) -> None:
        with self._handing_over:
            self.monitor.cancel.set()
            self._finished.clear()

    def _execute(self) -> None:
        result = self._attempt(*self._pending.pop())
        with self._handing_over:
            if not self.monitor.cancel.is_set():
                self._finished.append(result)
        self.is_over = True

    def _attempt(self, work: Work, executor: Executor) -> Outcome | str:
        try:
            with monitored(self.monitor), executed_by(executor):
                return work()
        except Cancelled:
            return "Cancelled."
        except Exception as error:
            return explain(error)


def polling_timer(owner: QObject, poll: Callable[[], None]) -> QTimer:
    """Once started, it calls `poll` for as long as `owner` lives."""
    timer = QTimer(owner, interval=POLL_MILLISECONDS)
    timer.timeout.connect(poll)
    return timer
