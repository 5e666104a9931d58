"""The images under a folder, and the files there that a batch leaves out."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from napari_fovea.batch.state import FILE_MANAGERS_OWN, BatchState
from napari_fovea.core.atomic import is_zarr
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.io.formats import DICOM_INDEX, can_read, file_format
from napari_fovea.io.slices import Name, natural_order
from napari_fovea.io.tiles import CONFIGURATION, open_tiles

NO_IMAGE = "not an image that Fovea opens"
EARLIER_RESULT = "a result of an earlier batch"


@dataclass
class FolderSearch:
    """With `stacks` or `tiles`, a folder's pictures are one input. `left_out` has reasons."""

    stacks: bool
    tiles: bool = False
    left_out: dict[Path, str] = field(default_factory=dict)

    def images(self, path: Path) -> list[Path]:
        """Results count as images only in a folder that was named, and holds no others."""
        found = list(self._images(path, frozenset()))
        if not found and path.is_dir():
            found = [at for at, why in self.left_out.items() if why == EARLIER_RESULT]
            found = [result for result in found if result.parent == path]
            self.left_out = {at: why for at, why in self.left_out.items() if at not in set(found)}
        return found

    def _images(self, path: Path, above: frozenset[Path]) -> Iterator[Path]:
        """What is missing or locked is a case too, so that it is listed as failed."""
        checkpoint()
        is_open_folder = os.access(path, os.R_OK | os.X_OK) and path.is_dir()
        if not is_open_folder or is_zarr(path) or (path / DICOM_INDEX).is_file():
            yield path
        elif path.resolve() not in above:  # A link can lead back up.
            entries = self._entries(path)
            files = [entry for entry in entries if entry.is_file()]
            # Slices that make one image of their folder. DICOM files always do.
            slices = {file for file in files if self.stacks or _is_dicom(file)}
            if self.tiles and (slices := _loose_tiles(files)):
                self.left_out.pop(path / CONFIGURATION, None)  # It is read with them.
            if len(slices) > 1:
                yield path
            for entry in entries:
                if len(slices) < 2 or entry not in slices:
                    yield from self._images(entry, above | {path.resolve()})

    def _entries(self, folder: Path) -> list[Path]:
        entries, state = [], BatchState(folder)
        for entry in sorted(folder.iterdir(), key=natural_order):
            if entry.name.startswith((".", "__MACOSX")) or entry.name in FILE_MANAGERS_OWN:
                continue
            is_image = entry.is_dir() or can_read(entry)
            if not state.has_written(entry.name):
                if is_image:
                    entries.append(entry)
                else:
                    self.left_out[entry] = NO_IMAGE
            elif is_image:
                self.left_out[entry] = EARLIER_RESULT
        return entries


def is_one_tile(path: Path) -> bool:
    """Whether `path` is a tile among others, and no whole mosaic."""
    try:
        return path.is_file() and len(open_tiles(path)) == 1
    except InputError:
        return False


def _loose_tiles(files: list[Path]) -> set[Path]:
    """All but whole mosaics. One file speaks for those that are numbered as it is."""
    patterns = {file: Name.of(file).pattern for file in files}
    examples = {pattern: file for file, pattern in patterns.items()}
    is_loose = {pattern: is_one_tile(file) for pattern, file in examples.items()}
    return {file for file in files if is_loose[patterns[file]]}


def _is_dicom(file: Path) -> bool:
    return os.access(file, os.R_OK) and file_format(file) == "dicom"
