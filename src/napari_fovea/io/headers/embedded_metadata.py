"""The note that Fovea adds to its files, for what their standard fields cannot hold.

Other programs copy such a note while they crop or recalibrate, so it counts only while the
standard fields still say what they said when it was written.
"""

import json
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import computed
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import NO_METADATA
from napari_fovea.core.image.sampling import spread
from napari_fovea.core.image.serialisation import facts_of, with_facts
from napari_fovea.core.image.units import symbol

KEY = "fovea"
# Version 2 has more keys, and leaves out those that are empty.
FORMAT_VERSION = 2
SAMPLE_SIDE = 512
FEW_LABELS = 16
# In labels, at least this share of the neighbours that both lie in an object are equal.
LEAST_ALIKE = 0.6


def note_on(image: Image, stored: Grid) -> dict[str, Any]:
    """The note for `image`, in a file whose standard fields read as the grid `stored`."""
    is_checkable = image.is_labels and isinstance(image.data, np.ndarray)
    return {
        "format": FORMAT_VERSION,
        "stored": stored.as_plain(),
        "image": image.grid.as_plain(),
        **facts_of(image),
        **({"sample": _checksum(image)} if is_checkable else {}),
    }


def as_text(note: dict[str, Any]) -> str:
    return json.dumps({KEY: note})


def from_text(text: object) -> object:
    """The note in a free-text field, or None."""
    is_ours = isinstance(text, str) and text.startswith(f'{{"{KEY}": ')
    return json.loads(str(text))[KEY] if is_ours else None


def restored(found: Image, note: object) -> Image:
    """The image as it was written, if `note` still describes what was `found`."""
    if not isinstance(note, dict) or note.get("format") not in range(1, FORMAT_VERSION + 1):
        return found
    stored, grid = Grid.from_plain(note["stored"]), Grid.from_plain(note["image"])
    if not _agree(found.grid, stored):
        return found
    if grid.is_colour and not found.grid.is_colour:  # OME-Zarr keeps colour as channels.
        found = found.changed(grid=replace(found.grid, axes=found.axes.replace("C", "S")))
    image = found.arranged(grid.axes).changed(grid=grid, details=NO_METADATA)
    if note.get("is_labels") and not (
        looks_like_labels(image) or note.get("sample") == _checksum(image)
    ):
        return image  # Other pixels have been saved under the header of a mask.
    # Another program may have renamed the channels.
    return with_facts(image, {**note, **_channel_names(found)})


def looks_like_labels(image: Image) -> bool:
    """Whether a header's claim that the values number objects is borne out by a few planes."""
    values = _sample(image)
    if values.dtype.kind == "f" and (values[np.isfinite(values)] % 1).any():
        return False
    left, right = values[..., :-1], values[..., 1:]
    inside = (left != 0) & (right != 0)
    is_patchy = (left == right)[inside].sum() >= LEAST_ALIKE * inside.sum()
    return bool(is_patchy or len(np.unique(values)) <= FEW_LABELS)


def _sample(image: Image) -> NDArray[Any]:
    corners = {axis: max(0, (image.grid.size(axis) - SAMPLE_SIDE) // 2) for axis in "YX"}
    middle = {axis: slice(start, start + SAMPLE_SIDE) for axis, start in corners.items()}
    places = [{"T": 0, "C": 0, "S": 0, "Z": depth} for depth in spread(image.grid.size("Z"), 5)]
    return np.stack([computed(image.data[image.grid.key({**at, **middle})]) for at in places])


def _checksum(image: Image) -> int:
    return zlib.crc32(_sample(image).astype("<f8").tobytes())


def _channel_names(image: Image) -> dict[str, Any]:
    return {"channel_names": names} if (names := image.details.channel_names) else {}


def storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype`, widened if it is one that few programs read."""
    return np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))


def _agree(found: Grid, stored: Grid) -> bool:
    if found.sizes("TCZYXS") != stored.sizes("TCZYXS"):
        return False
    found = found.reordered(stored.axes)
    return list(map(symbol, found.units)) == list(map(symbol, stored.units)) and np.allclose(
        found.affine, stored.affine, 1e-6, 0
    )
