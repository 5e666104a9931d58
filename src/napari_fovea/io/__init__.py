"""Files to images and back, with their axes, pixel size and place in the world."""

from napari_fovea.io.formats import can_read, split_name
from napari_fovea.io.reading import read
from napari_fovea.io.series import SeveralSeriesError
from napari_fovea.io.writing import write, written_whole

__all__ = [
    "SeveralSeriesError",
    "can_read",
    "read",
    "split_name",
    "write",
    "written_whole",
]
