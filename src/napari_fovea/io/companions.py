"""The other files that a file draws its pixels from."""

from contextlib import suppress
from pathlib import Path

from napari_fovea.core.errors import InputError
from napari_fovea.io import formats
from napari_fovea.io.guards import decoding
from napari_fovea.io.tiles import listed_in

READERS = {"nrrd": "nrrd", "metaimage": "metaimage", "tiff": "tiff.reader"}


def companions(path: Path) -> list[Path]:
    """A header's data file, the rest of a TIFF set, or the tiles of a list, in a fixed order.

    A damaged file has none: `read` says what is wrong with it.
    """
    found = listed_in(path)
    with suppress(InputError), decoding(path):
        if path.is_file() and (reader := READERS.get(formats.file_format(path) or "")):
            found = formats.module_of(reader).data_files(path)
    others = {formats.absolute(file) for file in found}
    return sorted(file for file in others if file.resolve() != path.resolve())
