"""Writing a file or folder whole or not at all, and never over another unasked."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint

ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")


@contextmanager
def written_whole(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """A place to write a file or folder, which becomes `path` if the block ends without error.

    It lies in a hidden folder `.fovea-*.partial` beside `path`, which only a killed process
    leaves behind.
    """
    require_free(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_folder(path.parent.absolute()) / path.name
    try:
        yield draft
        checkpoint()
        if draft.is_file():
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        require_free(path, overwrite)
        if path.exists() and (path.is_dir() or draft.is_dir()):
            _swap(draft, path)
        else:
            draft.replace(path)
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


def draft_folder(parent: Path) -> Path:
    """A new hidden folder for files that will be moved into place.

    Not by `tempfile`: on Windows its folders are private, and a file stays so when it is moved out.
    """
    folder = parent / f".fovea-{token_hex(4)}.partial"
    folder.mkdir()
    return folder


def require_free(path: Path, overwrite: bool) -> None:
    """Refuse a `path` that `written_whole` would refuse, before work that takes long."""
    if path.is_dir() and not is_zarr(path):
        raise InputError(f"'{path.name}' is a folder that is not an image: choose another name.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"'{path.name}' exists: choose another name, or ask to overwrite it.")


def _swap(draft: Path, path: Path) -> None:
    """No system renames onto a full folder, so the old one moves aside first."""
    old = path.rename(draft.parent / "replaced")
    try:
        draft.rename(path)
    except BaseException:
        old.rename(path)
        raise


def is_zarr(folder: Path) -> bool:
    """Whether `folder` is an image: the only kind of folder that may be replaced."""
    return any((folder / marker).is_file() for marker in ZARR_MARKERS)
