"""The series in a folder, or in a list of files."""

import re
from functools import partial
from pathlib import Path

from napari_fovea.core.errors import InputError
from napari_fovea.io import formats, slices
from napari_fovea.io.guards import damaged
from napari_fovea.io.series import Series


def of_folder(folder: Path) -> list[Series]:
    files = formats.files_in(folder)
    is_disc = (folder / formats.DICOM_INDEX).is_file()
    dicom = list(filter(formats.is_dicom, files))
    # A lone picture above the series of a study is a logo or a screenshot.
    if is_disc or (not dicom and len(files) < 2):
        dicom = sorted(formats.dicom_below(folder))
    if dicom:
        return _dicom(folder, dicom + _damaged_slices(dicom))
    if not files:
        raise InputError(f"'{folder.name}' holds no images: choose the folder that they are in.")
    return slices.series_in(folder, files)


def of_files(folder: Path, files: list[Path]) -> list[Series]:
    """Slices stay in the order given, but for those of DICOM, which know their place."""
    if dicom := list(filter(formats.is_dicom, files)):
        return _dicom(folder, dicom + [at for at in _damaged_slices(dicom) if at in files])
    return [Series(partial(slices.stacked, folder, files))]


def _dicom(folder: Path, files: list[Path]) -> list[Series]:
    found: list[Series] = formats.module_of("dicom.reader").series_in(folder, files)
    return found


def _damaged_slices(dicom: list[Path]) -> list[Path]:
    """Files that have lost the mark of DICOM, but are named like the slices beside them."""

    def form(path: Path) -> tuple[Path, str]:
        return path.parent, re.sub(r"[0-9a-f]*\d[0-9a-f]*", "#", path.name.casefold())

    known, forms = set(dicom), set(map(form, dicom))
    lengths = {(path.parent, len(path.name)) for path in dicom if not path.suffix}
    found = []
    for folder in sorted({path.parent for path in dicom}):
        for path in sorted(set(folder.iterdir()) - known):
            is_numbered = not path.suffix and any(map(str.isdigit, path.name))
            is_alike = form(path) in forms or (is_numbered and (folder, len(path.name)) in lengths)
            if is_alike and path.is_file() and not formats.file_format(path):
                if path.stat().st_size < formats.DICOM_PREAMBLE + len(formats.DICOM_MARK):
                    raise damaged(path)
                found += [path] * (form(path) in forms)
    return found
