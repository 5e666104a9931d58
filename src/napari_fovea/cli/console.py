"""What commands print, and the status with which they end."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from rich.text import Text

from napari_fovea.core.execution.progress import Monitor, monitored
from napari_fovea.core.explanation import explain

SUCCEEDED, FAILED, INTERRUPTED = 0, 1, 130

console = Console(stderr=True)


def say(text: str, style: str = "") -> None:
    """Print `text` as it is: a file's name may look like markup, or hold control codes."""
    shown = "".join(letter if letter.isprintable() else "?" for letter in text)
    console.print(Text(shown, style), soft_wrap=True)


def explained(work: Callable[[], int | None]) -> int:
    """The exit status of `work`. An error becomes a sentence."""
    try:
        return work() or SUCCEEDED
    except KeyboardInterrupt:
        say("Stopped. The same command does what is left.", "yellow")
        return INTERRUPTED
    except Exception as error:
        say(explain(error), "red")
        return FAILED


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the progress of the work inside, if a terminal is there to see it."""
    monitor = Monitor()
    with _Bar(monitor), monitored(monitor):
        yield


class _Bar(Progress):
    """Reads the monitor whenever rich draws it."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        super().__init__(*columns, console=console, transient=True, disable=not console.is_terminal)
        self.add_task("", total=1)

    def get_renderables(self) -> Iterable[RenderableType]:
        for task in self.task_ids:
            self.update(task, completed=self._monitor.done)
        return super().get_renderables()
