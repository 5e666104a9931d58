"""The note that Fovea adds to its files, for what their standard fields cannot hold.

Other programs copy such a note while they crop or recalibrate, so it counts only while the
standard fields still say what they said when it was written.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.metadata import NO_METADATA
from napari_fovea.core.image.serialisation import facts_of, with_facts
from napari_fovea.core.image.units import symbol

KEY = "fovea"
# Version 2 has more keys, and leaves out those that are empty.
FORMAT_VERSION = 2


def note_on(image: Image, stored: Grid) -> dict[str, Any]:
    """The note for `image`, in a file whose standard fields read as the grid `stored`."""
    return {
        "format": FORMAT_VERSION,
        "stored": stored.as_plain(),
        "image": image.grid.as_plain(),
        **facts_of(image),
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
    # Another program may have renamed the channels.
    return with_facts(image, {**note, **_channel_names(found)})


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
