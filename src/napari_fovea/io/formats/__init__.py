"""Which format a path holds. Each format's reader has `opened(path)`, which gives its series."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from napari_fovea.core.atomic import is_zarr
from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.io.guards import decoding
from napari_fovea.io.series import Series, choose

PathLike = str | os.PathLike[str]

# Longer suffixes come before their own endings.
SUFFIXES = {
    **dict.fromkeys((".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf"), "tiff"),
    **dict.fromkeys((".tf8", ".svs", ".lsm"), "tiff"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".pnm", ".bmp", ".gif"), "pictures"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys((".nii.gz", ".nii"), "nifti"),
    **dict.fromkeys((".ome.zarr", ".zarr"), "ome_zarr"),
    **dict.fromkeys((".nrrd", ".nhdr"), "nrrd"),
    **dict.fromkeys((".mha", ".mhd"), "metaimage"),
    **dict.fromkeys((".mrc.gz", ".map.gz", ".mrc", ".mrcs", ".map", ".rec", ".st", ".ali"), "mrc"),
    ".czi": "czi",
    ".nd2": "nd2",
    ".lif": "lif",
}
SIGNATURES = {
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "pictures": (b"\x89PNG", b"\xff\xd8\xff", b"GIF8"),
    "czi": (b"ZISRAWFILE",),
    "nrrd": (b"NRRD0",),
}
FOLDERS = ("czi", "dicom", "lif", "ome_zarr", "tiff")
DICOM_PREAMBLE = 128
DICOM_MARK = b"DICM"
# Old files have no mark. They start with an early element of group 8, and its type or length.
UNMARKED_DICOM = re.compile(rb"\x08\0[\0-\x18]\0(UL|CS|UI|DA|TM|.\0\0\0)", re.DOTALL)
DICOM_INDEX = "DICOMDIR"
# A disc has folders for its images, their patient, study and series, and one or two to spare.
DEEPEST_SERIES = 6


def module_of(name: str) -> ModuleType:
    """Imported on use: no one waits for the libraries of the other formats."""
    return import_module(f"{__package__}.{name}")


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    """The series of the file or zarr folder at `path`. Load them before it closes."""
    with decoding(path):
        if not (name := "ome_zarr" if path.is_dir() else file_format(path)):
            raise InputError(
                f"'{path.name}' is not TIFF, CZI, ND2, LIF, DICOM, NIfTI, PNG or another format "
                "that Fovea reads: export it as OME-TIFF."
            )
        with module_of(f"{name}.reader" if name in FOLDERS else name).opened(path) as found:
            yield found


def load(path: Path) -> Image:
    """The one image at `path`."""
    with opened(path) as found:
        return found[choose(path, found, None)].load()


def absolute(path: PathLike) -> Path:
    """Links stay as they are: the file behind one may have neither its name nor its suffix."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def split_name(path: PathLike) -> tuple[str, str]:
    """The name without its image suffix, and that suffix in lower case: ("a", ".ome.tif")."""
    name = Path(path).name
    suffix = next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)], suffix


def file_format(path: Path) -> str | None:
    """By content where that tells, since DICOM files often lack a suffix and JPEGs wear others."""
    with path.open("rb") as file:
        start = file.read(DICOM_PREAMBLE + len(DICOM_MARK))
    if start[DICOM_PREAMBLE:] == DICOM_MARK:
        return "dicom"
    found = (name for name, signatures in SIGNATURES.items() if start.startswith(signatures))
    is_unmarked = not path.suffix[1:2].isalpha() and UNMARKED_DICOM.match(start)
    return next(found, "dicom" if is_unmarked else SUFFIXES.get(split_name(path)[1]))


def is_dicom(path: Path) -> bool:
    return file_format(path) == "dicom"


def files_in(folder: Path) -> list[Path]:
    """The image files that lie in `folder` itself."""
    return sorted(entry for entry in folder.iterdir() if entry.is_file() and can_read(entry))


def dicom_below(folder: Path, depth: int = DEEPEST_SERIES) -> Iterator[Path]:
    """The DICOM files in `folder` and its subfolders."""
    for entry in folder.iterdir():
        if entry.name.startswith(".") or not os.access(entry, os.R_OK):
            continue
        if entry.is_file() and can_read(entry) and is_dicom(entry):
            yield entry
        elif depth and entry.is_dir() and not is_zarr(entry):
            yield from dicom_below(entry, depth - 1)


def can_read(path: PathLike) -> bool:
    """Whether `path` is an image file, a zarr folder, a folder of image files or a DICOM study.

    Hidden and stray files are not. A damaged image is: `read` then says what is wrong.
    """
    path = absolute(path)
    if path.name.startswith(".") or path.name.upper() == DICOM_INDEX:
        return False
    if path.is_dir():
        return is_zarr(path) or bool(files_in(path)) or any(dicom_below(path))
    if not path.is_file():
        return False
    return bool(split_name(path)[1]) or (os.access(path, os.R_OK) and is_dicom(path))
