"""`metadata["fovea"]`: plain data that says how a layer was made. `history` writes it."""

from collections.abc import Mapping
from typing import Any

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
