"""Runs of widgets as the steps of a recipe, for a layer's record."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from napari_fovea.core.image.units import conversion
from napari_fovea.core.operation import TRANSFORM
from napari_fovea.operations import OPERATIONS
from napari_fovea.recipe.model import as_list, owner_of
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.sources import Source

SIZE = "pixel_size", "unit"

References = Mapping[str, str | list[str]]


@dataclass
class History:
    """The inputs and steps behind a layer, each under a key that no other has."""

    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    steps: dict[str, provenance.Step] = field(default_factory=dict)

    def record(self, result: str) -> dict[str, Any]:
        """That of the layer which shows `result`: its step comes last."""
        steps = list(self.steps.values())[: list(self.steps).index(result) + 1]
        record = {"format": provenance.FORMAT_VERSION, "inputs": self.inputs, "steps": steps}
        return deepcopy(record)

    def add_call(
        self,
        operation: Callable[..., object],
        sources: Sequence[Source],
        settings: Mapping[str, object],
    ) -> str:
        """`sources` are the required images in order, and the last parameter takes all the rest."""
        named = OPERATIONS[operation.__name__].slots if operation.__name__ in OPERATIONS else {}
        required = [name for name in named if named[name].is_required and name not in settings]
        given = [self.refer_to(source) for source in sources]
        given += [self._add_input(name, {}) for name in required[len(given) :]]
        takes: dict[str, str | list[str]] = dict(zip(required, given, strict=False))
        if required and (rest := given[len(required) - 1 :]):
            if named[required[-1]].takes_several:
                takes[required[-1]] = rest
            elif len(rest) > 1:
                takes[required[-1]] = self.add_step("stack_channels", {"images": rest})
        for name in named:
            if settings.get(name) is not None:
                takes[name] = self._refer_to_setting(name, settings[name])
        if TRANSFORM in takes:
            takes["image"] = self._in_world_of(
                takes, "fixed" if settings.get("inverse") else "moving"
            )
        if "interpolation" in settings and sources and sources[-1].image.details.is_labels:
            settings = {**settings, "interpolation": "nearest"}  # A file may not say so.
        layers = [*sources, *(value for value in settings.values() if isinstance(value, Source))]
        plain = {name: value for name, value in settings.items() if not isinstance(value, Source)}
        return self.add_step(operation.__name__, takes, plain, [layer.name for layer in layers])

    def add_step(
        self,
        operation: str,
        takes: References,
        settings: Mapping[str, object] = {},
        layers: Sequence[str] = (),
    ) -> str:
        """Returns the key of the step's result."""
        result = uuid4().hex[:12]
        self.steps[result] = {
            "operation": operation,
            "inputs": list(layers),
            "takes": dict(takes),
            "settings": {name: _plain(value) for name, value in settings.items()},
            "result": result,
            "version": version("napari-fovea"),
        }
        return result

    def refer_to(self, source: Source) -> str:
        """The reference to `source` as the widget took it, after whatever steps made it."""
        made = self.refer_to_layer(source.record)
        if made is None:
            return self._add_input(source.name, _typed_geometry(source, {}))
        geometry = _typed_geometry(source, source.record)
        return self.add_step("calibrate", {"image": made}, geometry) if geometry else made

    def refer_to_layer(self, record: Mapping[str, Any]) -> str | None:
        """The reference to the layer that has this `record`, if a step gives its very pixels."""
        if not (step := self._take_over(record)):
            return None
        reference = str(step["result"])
        if step["operation"] in OPERATIONS:
            parts, part = list(OPERATIONS[step["operation"]].parts), record.get("part")
            if not parts or part not in (None, *parts):
                return None
            reference += f".{part}" if part in parts[1:] else ""
        if "channel" in record:
            channel = {"channel": record["channel"]}
            return self.add_step("take_channel", {"image": reference}, channel)
        return reference

    def _take_over(self, record: Mapping[str, Any]) -> provenance.Step:
        """Add the inputs and steps of `record`, and return its last step."""
        self.inputs |= record.get("inputs", {})
        self.steps |= {step["result"]: step for step in record.get("steps", [])}
        return provenance.last_step(record)

    def _refer_to_setting(self, name: str, value: object) -> str:
        if name == TRANSFORM and isinstance(value, Path):
            return self.add_step("read_transform", {}, {"path": value})
        if not isinstance(value, Source):  # Drawn by hand, and so another for each image.
            return self._add_input(name, {})
        if name == TRANSFORM and (step := self._take_over(value.record)):
            return _transform_of(step)
        return self.refer_to(value)

    def _in_world_of(self, takes: References, side: str) -> str:
        """The viewer moves a layer as if it had the pixel size typed for the pair's `side`."""
        image, found = str(takes["image"]), self.steps.get(owner_of(str(takes[TRANSFORM])))
        pair = found["takes"] if found else {}
        typed = self._typed_size(pair.get(side) or pair.get("movie"))
        if not typed or typed == self._typed_size(image):
            return image
        return self.add_step("calibrate", {"image": image}, typed)

    def _typed_size(self, reference: str | list[str] | None) -> dict[str, Any]:
        """The pixel size and unit that were typed for an image, or for those it was made from."""
        if not reference:
            return {}
        key = owner_of(as_list(reference)[0])
        step = self.steps.get(key, {"takes": {}, "settings": self.inputs.get(key, {})})
        own = {name: step["settings"][name] for name in SIZE if step["settings"].get(name)}
        return self._typed_size(next(iter(step["takes"].values()), None)) | own

    def _add_input(self, layer: str, geometry: dict[str, Any]) -> str:
        key = " ".join([layer, *map(str, geometry.values())]).replace(".", "_")
        self.inputs[key] = {"layer": layer, **geometry}
        return key


def _transform_of(step: provenance.Step) -> str:
    action = OPERATIONS.get(step["operation"])
    if action and action.transform:
        return f"{step['result']}.{action.transform}"
    return str(step["takes"].get(TRANSFORM, step["result"]))


def _typed_geometry(source: Source, record: Mapping[str, Any]) -> dict[str, Any]:
    """What the user corrected, beyond what the layer took over from its own input."""
    typed, inherited = source.correction, record.get("correction", {})
    repeated = record.get("repeated_axes", "")
    grid = source.grid.select(dict.fromkeys(repeated, 0))
    geometry: dict[str, Any] = {}
    if typed.axes and source.grid.axes != record.get("axes"):
        geometry["axes"] = grid.axes
    if typed.texts[1] not in ("", inherited.get("pixel_size")):
        sizes = [
            float(f"{size * conversion(unit, grid.length_unit):.12g}")
            for axis, size, unit in zip(grid.axes, grid.spacing, grid.units, strict=True)
            if axis in "ZYX"
        ]
        geometry["pixel_size"] = sizes if len(set(sizes)) > 1 else sizes[0]
    if typed.texts[2] not in ("", inherited.get("unit")):
        geometry["unit"] = grid.length_unit
    return geometry


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value.absolute()) if isinstance(value, Path) else value
