"""Fovea's version, which tables and records name."""

from functools import cache
from importlib.metadata import version


@cache
def this_version() -> str:
    return version("napari-fovea")
