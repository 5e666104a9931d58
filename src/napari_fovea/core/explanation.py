"""Any error as one sentence for the user."""

import logging

from napari_fovea.core.errors import InputError

log = logging.getLogger(__name__)


def explain(error: Exception) -> str:
    """An error that no input should cause is also logged, with its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The memory ran out: crop the image, or take fewer frames at a time."
    if isinstance(error, OSError):
        return f"A file could not be read or written ({error}): check it, and try again."
    log.error("A run failed", exc_info=error)
    return f"Fovea failed ({type(error).__name__}: {error}): please report it, with the log."
