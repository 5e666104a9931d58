"""Telling the user what a file leaves in doubt, where it can still be opened or written."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_heard: ContextVar[list[str] | None] = ContextVar("cautions", default=None)


class FileWarning(UserWarning):
    """Something about a file that bears on what can be measured in it."""


def caution(sentence: str) -> None:
    """Hand `sentence` to whoever collects cautions, or else warn."""
    if (heard := _heard.get()) is None:
        warnings.warn(sentence, FileWarning, stacklevel=2)
    elif sentence not in heard:
        heard.append(sentence)


@contextmanager
def collected_cautions() -> Iterator[list[str]]:
    """The cautions of the work inside, in place of warnings. Other threads keep their own."""
    heard: list[str] = []
    token = _heard.set(heard)
    try:
        yield heard
    finally:
        _heard.reset(token)
