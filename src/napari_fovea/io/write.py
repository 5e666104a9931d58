"""`write`: an `Image` to a file, whole or not at all."""

from pathlib import Path
from types import ModuleType

from napari_fovea.core.atomic import written_whole
from napari_fovea.core.errors import InputError
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.io import formats
from napari_fovea.io.formats import PathLike

WRITERS = {
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".tif", ".tiff"), "tiff.writer"),
    **dict.fromkeys((".ome.zarr", ".zarr"), "ome_zarr.writer"),
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
    ".png": "pictures",
}
ENDINGS = ".ome.tif, .ome.zarr, .nii, .nii.gz or .png"


def write(image: ImageLike, path: PathLike, *, overwrite: bool = False) -> Path:
    """Save an image, with its axes and pixel size.

    A dask image is computed and written piece by piece. The file appears only once it is whole.

    Parameters
    ----------
    image
        An `Image` or a plain array.
    path
        Its ending chooses the format: .ome.tif or .tif, .ome.zarr or .zarr, .nii, .nii.gz or .png.
    overwrite
        Replace a file or zarr folder of that name.

    Returns
    -------
    Path
        Where it was saved.
    """
    path = Path(path).expanduser()
    writer, checked = _writer(path), as_image(image, smallest=1)
    writer.require_storable(checked, path)
    with written_whole(path, overwrite=overwrite) as draft:
        writer.save(checked, draft)
    return path


def require_storable(image: Image, path: Path) -> None:
    """Refuse an image whose type or axes the format of `path` cannot hold."""
    _writer(path).require_storable(image, path)


def _writer(path: Path) -> ModuleType:
    if not (name := WRITERS.get(formats.split_name(path)[1])):
        raise InputError(f"'{path.name}' has no ending that can be written: use {ENDINGS}.")
    return formats.module_of(name)
