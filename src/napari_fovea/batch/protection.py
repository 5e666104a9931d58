"""No result may take the place of an input, whatever the user allows."""

from collections.abc import Iterable
from pathlib import Path

from napari_fovea.core.errors import InputError
from napari_fovea.io.companions import companions


class Protected:
    """Input files and folders, known by what they are on disk, through links and any spelling."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        paths = {file.resolve() for path in inputs for file in (path, *companions(path))}
        self._inputs = set(filter(None, map(_identity, paths)))
        folders = {folder for path in paths for folder in path.parents}
        self._holders = set(filter(None, map(_identity, folders)))

    def check(self, target: Path) -> None:
        """Refuse a `target` that is an input, holds one, or lies in a folder that is one."""
        above = map(_identity, target.parent.resolve().joinpath(target.name).parents)
        if self._inputs & {_identity(target), *above} or _identity(target) in self._holders:
            raise InputError(
                f"'{target.name}' would change an input: choose another place for the results."
            )


def _identity(path: Path) -> object:
    try:
        state = path.stat()
    except OSError:
        return None
    return (state.st_dev, state.st_ino) if state.st_ino else path  # Some drives number no files.
