"""`metadata["fovea"]`: plain data that says how a layer was made. `history` writes it."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

KEY = "fovea"
FORMAT_VERSION = 1

Step = dict[str, Any]


def record_of(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    found = metadata.get(KEY)
    return found if isinstance(found, Mapping) else {}


def steps_of(metadata: Mapping[str, Any]) -> list[Step]:
    return deepcopy(list(record_of(metadata).get("steps", [])))


def repeated_axes(metadata: Mapping[str, Any]) -> str:
    return str(record_of(metadata).get("repeated_axes", ""))
