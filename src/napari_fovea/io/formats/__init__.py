"""Which format a path holds. Each format is the module of that name, with a `load`."""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType

from napari_fovea.core.atomic import is_zarr
from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image
from napari_fovea.io.guards import decoding

PathLike = str | os.PathLike[str]

# Longer suffixes come before their own endings.
SUFFIXES = {
    **dict.fromkeys((".ome.tiff", ".ome.tif", ".ome.btf", ".tiff", ".tif", ".btf"), "tiff"),
    **dict.fromkeys((".tf8", ".svs"), "tiff"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".ppm", ".pgm", ".pnm"), "pictures"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys((".nii.gz", ".nii"), "nifti"),
    **dict.fromkeys((".ome.zarr", ".zarr"), "ome_zarr"),
}
SIGNATURES = {
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "pictures": (b"\x89PNG", b"\xff\xd8\xff"),
}
DICOM_PREAMBLE = 128
DICOM_INDEX = "DICOMDIR"


def module_of(format_name: str) -> ModuleType:
    """Imported on use: no one waits for the libraries of the other formats."""
    return import_module(f"{__package__}.{format_name}")


def load(path: Path, series: int | None = None) -> Image:
    """The file or zarr folder at `path`, lazily."""
    with decoding(path):
        if not (name := "ome_zarr" if path.is_dir() else file_format(path)):
            raise InputError(
                f"'{path.name}' is not TIFF, PNG, JPEG, PPM, DICOM, NIfTI or OME-Zarr: "
                "export it as one of them."
            )
        image: Image = module_of(name + ".reader" * (name in ("tiff", "dicom", "ome_zarr"))).load(
            path, series
        )
    return image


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
        start = file.read(DICOM_PREAMBLE + 4)
    if start[DICOM_PREAMBLE:] == b"DICM":
        return "dicom"
    found = (name for name, signatures in SIGNATURES.items() if start.startswith(signatures))
    return next(found, SUFFIXES.get(split_name(path)[1]))


def files_in(folder: Path) -> list[Path]:
    """The image files of `folder`. Those of a DICOM disc lie in its subfolders."""
    entries = folder.rglob("*") if (folder / DICOM_INDEX).is_file() else folder.iterdir()
    return sorted(entry for entry in entries if entry.is_file() and can_read(entry))


def can_read(path: PathLike) -> bool:
    """Whether `path` is an image file, a zarr folder or a folder of image files.

    Hidden and stray files are not. A damaged image is: `read` then says what is wrong.
    """
    path = absolute(path)
    if path.name.startswith(".") or path.name.upper() == DICOM_INDEX:
        return False
    if path.is_dir():
        return is_zarr(path) or bool(files_in(path))
    if not path.is_file():
        return False
    return bool(split_name(path)[1]) or (os.access(path, os.R_OK) and file_format(path) == "dicom")
