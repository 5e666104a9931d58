"""Progress and cancellation, which travel in a context and not in signatures."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event
from typing import TypeVar

from napari_fovea.core.errors import Cancelled

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass
class Monitor:
    """One run as its caller sees it: any thread may read `done` (0 to 1) and set `cancel`."""

    done: float = 0.0
    cancel: Event = field(default_factory=Event)


@dataclass(frozen=True)
class _Span:
    """The stretch of a run's progress that the running code stands for."""

    monitor: Monitor
    start: float
    width: float


_current: ContextVar[_Span | None] = ContextVar("progress", default=None)


@contextmanager
def _entered(span: _Span | None) -> Iterator[None]:
    token = _current.set(span)
    try:
        checkpoint()
        yield
    finally:
        _current.reset(token)
    if span and span.width:
        span.monitor.done = max(span.monitor.done, span.start + span.width)


@contextmanager
def monitored(monitor: Monitor) -> Iterator[None]:
    """Report the work inside to `monitor`, and let it cancel that work."""
    with _entered(_Span(monitor, 0.0, 1.0)):
        yield


@contextmanager
def stage(start: float, stop: float) -> Iterator[None]:
    """The work inside is this stretch, from 0 to 1, of the work around it."""
    outer = _current.get()
    inner = outer and _Span(
        outer.monitor, outer.start + start * outer.width, (stop - start) * outer.width
    )
    with _entered(inner):
        yield


def staged_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call `work` on the items in turn, as equal stages."""
    results = []
    for place, item in enumerate(items):
        with stage(place / len(items), (place + 1) / len(items)):
            results.append(work(item))
    return results


def checkpoint() -> None:
    """Raise `Cancelled` if the caller has asked. Long loops call this several times a second."""
    if (span := _current.get()) and span.monitor.cancel.is_set():
        raise Cancelled
