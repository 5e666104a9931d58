"""`metadata["fovea"]`: plain data that says how a layer was made."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

KEY = "fovea"
FORMAT_VERSION = 1

Step = dict[str, Any]


def new_step(
    operation: Callable[..., object], inputs: Sequence[str], settings: Mapping[str, object]
) -> Step:
    """One call of `operation` on the layers named `inputs`."""
    return {
        "operation": operation.__name__,
        "inputs": list(inputs),
        "settings": {name: _plain(value) for name, value in settings.items()},
        "version": version("napari-fovea"),
    }


def record(earlier: Sequence[Sequence[Step]], step: Step) -> dict[str, Any]:
    """The record of a layer that `step` made from inputs with these `earlier` steps."""
    steps: list[Step] = []
    for history in earlier:
        steps += [old for old in history if old not in steps]
    return {"format": FORMAT_VERSION, "steps": deepcopy([*steps, step])}


def record_of(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    found = metadata.get(KEY)
    return found if isinstance(found, Mapping) else {}


def steps_of(metadata: Mapping[str, Any]) -> list[Step]:
    return deepcopy(list(record_of(metadata).get("steps", [])))


def repeated_axes(metadata: Mapping[str, Any]) -> str:
    return str(record_of(metadata).get("repeated_axes", ""))


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value
