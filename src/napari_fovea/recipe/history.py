"""How a result was made: a recipe that grows a step at a time, and is stored with each layer."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any
from uuid import NAMESPACE_OID, uuid4, uuid5

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.operation import TRANSFORM
from napari_fovea.core.parameters import parameters
from napari_fovea.core.version import this_version
from napari_fovea.operations import OPERATIONS, PUBLIC
from napari_fovea.recipe.geometry import Geometry
from napari_fovea.recipe.model import Recipe, Step, as_list, owner_of

RECORD_VERSION = 2
SIZE = "pixel_size", "unit"

Record = Mapping[str, Any]
NOTHING: Geometry = MappingProxyType({})
References = Mapping[str, str | list[str]]


@dataclass
class History:
    """Inputs and steps under keys that no others have, so that histories can be joined.

    `names` are words for the inputs, never a layer's name, which may be a patient's. `channels`
    has all the channels of each image that was split. `notes` say, by the key of a step, what it
    used that belongs to one image alone.
    """

    inputs: dict[str, Geometry] = field(default_factory=dict)
    steps: dict[str, Step] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    channels: dict[str, list[int | str]] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)

    def recipe_for(self, results: Sequence[str]) -> Recipe:
        """The inputs and steps that `results` depend on. It saves those that can be saved."""
        needed = set(map(owner_of, results))
        for step in reversed(self.steps.values()):
            if step.result in needed:
                needed.update(map(owner_of, step.uses))
        steps = [step for key, step in self.steps.items() if key in needed]
        given = {name for step in steps if step.operation in OPERATIONS for name in step.gives}
        inputs = {key: geometry for key, geometry in self.inputs.items() if key in needed}
        return Recipe(inputs, steps, [name for name in results if name in given])

    def record(self, result: str) -> dict[str, Any]:
        """The plain data for the layer that shows `result`, whose step comes last."""
        known = {name: deepcopy(getattr(self, name)) for name in ("names", "channels", "notes")}
        recipe = asdict(self.recipe_for([result]))
        return {"format": RECORD_VERSION, "version": this_version(), **recipe, **known}

    def include(self, record: Record) -> Step | None:
        """Join the history in `record` to this one, and return its last step."""
        steps = [Step(**deepcopy(step)) for step in record.get("steps", ())]
        self.steps |= {step.result: step for step in steps}
        for name in ("inputs", "names", "channels", "notes"):
            getattr(self, name).update(deepcopy(record.get(name, {})))
        return steps[-1] if steps else None

    def shown_by(self, record: Record) -> str | None:
        """The reference to the layer that has this `record`, if a step gives its very pixels."""
        if not (step := self.include(record)):
            return None
        reference = step.result
        if step.operation in OPERATIONS:
            by_part = {part: name for name, part in step.gives.items()}
            if not by_part or record.get("part") not in (None, *by_part):
                return None
            reference = by_part.get(record.get("part", ""), reference)
        if "channel" in record:
            return self.channel_of(reference, record["channel"], record.get("of_channels", ()))
        return reference

    def transform_in(self, record: Record) -> str | None:
        """The reference to the transform that made the layer which has this `record`."""
        if not (step := self.include(record)):
            return None
        if step.operation in OPERATIONS and step.entry.transform:
            return f"{step.result}.{step.entry.transform}"
        return str(step.inputs.get(TRANSFORM, step.result))

    def add_input(self, name: str, geometry: Geometry = NOTHING, known_by: str = "") -> str:
        key = _key_of(known_by or name, dict(geometry))
        self.inputs[key], self.names[key] = dict(geometry), name
        return key

    def add_step(self, operation: str, inputs: References, settings: Record) -> str:
        """Returns the key of its result. Steps that only arrange the same images are one step."""
        plain = {name: _plain(value) for name, value in settings.items()}
        is_arranging = operation in OPERATIONS.keys() - PUBLIC
        key = _key_of(operation, inputs, plain) if is_arranging else uuid4().hex[:12]
        self.steps[key] = Step(operation, dict(inputs), plain, key)
        if operation in PUBLIC:
            for name, record in parameters(PUBLIC[operation].function).items():
                if record.kind == "data" and _holds_numbers(plain.get(name)):
                    self.note(key, f"{operation}'s {record.label.lower()}, saved as they stand")
        return key

    def add_call(
        self, operation: str, images: Sequence[str], named: References, settings: Record
    ) -> str:
        """A step from its required `images` in order. The last parameter takes all the rest."""
        slots = OPERATIONS[operation].slots if operation in OPERATIONS else {}
        required = [name for name, slot in slots.items() if slot.is_required and name not in named]
        required = [name for name in required if name not in settings]
        given = [*images, *map(self.add_input, required[len(images) :])]
        inputs: dict[str, str | list[str]] = dict(zip(required, given, strict=False))
        if required:
            rest = given[len(required) - 1 :]
            inputs[required[-1]] = rest if slots[required[-1]].takes_several else self.stacked(rest)
        inputs |= named
        if TRANSFORM in inputs:
            main = OPERATIONS[operation].main
            inputs[main] = self._in_world_of(inputs, main, bool(settings.get("inverse")))
        return self.add_step(operation, inputs, settings)

    def channel_of(self, image: str, channel: int | str, among: Sequence[int | str]) -> str:
        self.channels[image] = list(among)
        return self.add_step("take_channel", {"image": image}, {"channel": channel})

    def stacked(self, images: Sequence[str]) -> str:
        """The image that has these as its channels, which may be the one that they came from."""
        return self.whole_of(images) or self.add_step(
            "stack_channels", {"images": list(images)}, {}
        )

    def whole_of(self, images: Sequence[str]) -> str | None:
        """The one image that `images` are, or whose every channel they are, in order."""
        if len(images) == 1:
            return images[0]
        first = self.steps.get(images[0])
        whole = str(first.inputs["image"]) if first and first.operation == "take_channel" else ""
        among = self.channels.get(whole, [])
        parts = [self.channel_of(whole, channel, among) for channel in among]
        return whole if parts == list(images) else None

    def note(self, reference: str, text: str) -> None:
        notes = self.notes.setdefault(owner_of(reference), [])
        notes += [text] * (text not in notes)

    def _in_world_of(self, inputs: References, main: str, is_inverse: bool) -> str:
        """The viewer moves a layer as if it had the pixel size typed for its side of the pair."""
        image, found = str(inputs[main]), self.steps.get(owner_of(str(inputs[TRANSFORM])))
        if not (found and found.uses):
            return image
        typed = self._typed_size(found.uses[0] if is_inverse else found.inputs[found.entry.main])
        if not typed or typed == self._typed_size(image):
            return image
        return self.add_step("calibrate", {"image": image}, typed)

    def _typed_size(self, reference: str | list[str]) -> dict[str, Any]:
        """The pixel size and unit that were typed for an image, or for those it was made from."""
        key = owner_of(as_list(reference)[0])
        step = self.steps.get(key)
        typed = step.settings if step else self.inputs.get(key, {})
        earlier = self._typed_size(step.uses) if step and step.uses else {}
        return earlier | {name: typed[name] for name in SIZE if typed.get(name)}


def upgraded(record: Record) -> Record:
    """`record` in today's format."""
    if record.get("format", RECORD_VERSION) == RECORD_VERSION:
        return record
    if record["format"] != 1:
        raise InputError("A newer Fovea made this layer: update napari-fovea.")
    inputs, steps = record.get("inputs", {}), record.get("steps", [])
    return {
        **record,
        "format": RECORD_VERSION,
        "inputs": {
            key: {name: value for name, value in given.items() if name != "layer"}
            for key, given in inputs.items()
        },
        "names": dict.fromkeys(inputs, ""),
        "steps": [
            asdict(Step(step["operation"], step["takes"], step["settings"], step["result"]))
            for step in steps
        ],
        **({"version": steps[-1]["version"], "layers": steps[-1]["inputs"]} if steps else {}),
    }


def _key_of(*content: object) -> str:
    return uuid5(NAMESPACE_OID, json.dumps(content)).hex[:12]


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value.absolute()) if isinstance(value, Path) else value


def _holds_numbers(value: object) -> bool:
    items = value if isinstance(value, list) else ()
    return any(isinstance(item, int | float) or _holds_numbers(item) for item in items)
