"""Refusing a job that would not fit, before it allocates."""

import psutil

from napari_fovea.core.errors import InputError


def require_memory(size: float) -> None:
    """Raise `InputError` unless `size` more bytes fit in the memory that is free now."""
    free = psutil.virtual_memory().available
    if size > free:
        raise InputError(
            f"This needs about {size / 1e9:,.1f} GB of memory and {free / 1e9:,.1f} GB is free: "
            "crop the image, or take fewer frames at a time."
        )
