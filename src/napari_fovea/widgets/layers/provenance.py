"""`metadata["fovea"]`: plain data that says how a layer was made. `history` writes it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from napari.layers import Layer

from napari_fovea.core.image.calibration import Calibration

KEY = "fovea"
FORMAT_VERSION = 1

Step = dict[str, Any]


def record_of(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    found = metadata.get(KEY)
    return found if isinstance(found, Mapping) else {}


def last_step(record: Mapping[str, Any]) -> Step:
    """The step that made the layer, or nothing if Fovea did not."""
    step: Step = (record.get("steps") or [{}])[-1]
    return step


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
