"""Any error as one sentence for the user."""

import errno
import logging
import os
from pathlib import Path

from napari_fovea.core.errors import InputError

DISK_FULL = errno.ENOSPC, errno.EDQUOT

log = logging.getLogger(__name__)


def explain(error: Exception) -> str:
    """An error that no input should cause is also logged, with its traceback."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The memory ran out: crop the image, or take fewer frames at a time."
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        return "The disk is full: make room, and run this again. What was finished is kept."
    if isinstance(error, PermissionError) and error.filename:
        return (
            f"'{Path(os.fsdecode(error.filename)).name}' is locked: close it in any other program, "
            "such as Excel, or check that you may change it. Then run this again."
        )
    if isinstance(error, OSError):
        return f"A file could not be read or written ({error}): check it, and try again."
    log.error("A run failed", exc_info=error)
    return f"Fovea failed ({type(error).__name__}: {error}): please report it, with the log."
