"""One run in a napari thread worker."""

from collections.abc import Callable

from napari.qt.threading import create_worker

from napari_fovea.core import driver
from napari_fovea.core.delivery import Delivery, delivered_by
from napari_fovea.core.errors import Cancelled
from napari_fovea.core.explanation import explain
from napari_fovea.core.progress import Monitor, monitored
from napari_fovea.widgets.results import Outcome

Work = Callable[[], Outcome]


class Job:
    """Starts `work` at once. The panel polls it, so no signal can reach a panel that is gone."""

    def __init__(self, work: Work, delivery: Delivery = driver.run) -> None:
        self.monitor = Monitor()
        # napari keeps finished workers alive, so the worker must not keep the images.
        self._pending = [(work, delivery)]
        self._finished: list[Outcome | str] = []
        create_worker(self._execute).start()

    def take(self) -> Outcome | str | None:
        """The outcome, or the sentence that says why there is none. None while it runs."""
        return self._finished.pop() if self._finished else None

    def cancel(self) -> None:
        self.monitor.cancel.set()
        self._finished.clear()

    def _execute(self) -> None:
        result: Outcome | str
        try:
            work, delivery = self._pending.pop()
            with monitored(self.monitor), delivered_by(delivery):
                result = work()
        except Cancelled:
            return
        except Exception as error:
            result = explain(error)
        if not self.monitor.cancel.is_set():
            self._finished.append(result)
