"""`*` and `?` in paths, which the shells of Windows leave to the program."""

import glob
from collections.abc import Iterable
from pathlib import Path

from napari_fovea.io.formats import absolute
from napari_fovea.io.slices import natural_order


def expanded(paths: Iterable[Path]) -> list[Path]:
    """Absolute paths. A pattern that fits nothing stays, so that it is reported as missing."""
    return [match for path in map(absolute, paths) for match in _matches(path) or [path]]


def _matches(path: Path) -> list[Path]:
    if path.exists():
        return []
    found = map(Path, glob.glob(str(path).replace("[", "[[]")))  # noqa: PTH207
    return sorted(found, key=natural_order)
