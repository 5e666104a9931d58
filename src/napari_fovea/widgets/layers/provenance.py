"""`metadata["fovea"]`: the recipe that made a layer, and how the layer shows its result."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

import numpy as np
from napari.layers import Layer

from napari_fovea.core.image import Image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.recipe.history import upgraded

KEY = "fovea"
# Beside it, on each layer that is one channel of a file.
ORIGIN_KEY = "channel_of"
# In a record: whether the user has corrected the layer, and the layers whose place it takes.
EDITED, SUCCEEDS = "edited", "succeeds"


def record_of(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    found = metadata.get(KEY)
    return upgraded(found) if isinstance(found, Mapping) else {}


def last_step(record: Mapping[str, Any]) -> dict[str, Any]:
    """The step that made the layer, or nothing if Fovea did not."""
    step: dict[str, Any] = (record.get("steps") or [{}])[-1]
    return step


def mark_edited(layer: Layer) -> None:
    """Remember that no recipe gives this result's pixels any more."""
    if record := record_of(layer.metadata):
        layer.metadata[KEY] = {**record, EDITED: True}


def channel_keys(names: Sequence[str], count: int) -> list[int | str]:
    """How a recipe finds each channel again: by name if each has its own, or else by index."""
    is_named = all(names) and len({name.strip().casefold() for name in names}) == count
    return list(names if is_named else range(count))


def channel_notes(image: Image) -> list[dict[str, Any]]:
    keys = channel_keys(image.details.channel_names, image.grid.size("C"))
    return [{"channel": key, "of_channels": keys} for key in keys]


def channel_origins(image: Image) -> list[dict[str, Any]]:
    """Metadata for the layer of each channel of a file, which says that they belong together."""
    whole = {"key": uuid4().hex[:12]}
    return [{ORIGIN_KEY: whole | note} for note in channel_notes(image)]


def settled_axes(record: Mapping[str, Any]) -> str:
    """The layer's axis letters, unless the next widget may guess them afresh."""
    return "" if record.get("axes_guessed") else str(record.get("axes", ""))


def repeated_axes(metadata: Mapping[str, Any]) -> str:
    return str(record_of(metadata).get("repeated_axes", ""))


def inherited_calibration(layer: Layer) -> Calibration:
    """What the user typed for the layer that this one was made from, while it still applies."""
    record = record_of(layer.metadata)
    if len(record.get("axes", "")) != layer.ndim:
        return Calibration()
    earlier = record.get("correction")
    if earlier and np.allclose(earlier["for_scale"], layer.scale[-2:]):
        return Calibration.parse(settled_axes(record), earlier["pixel_size"], earlier["unit"])
    return Calibration(settled_axes(record))
