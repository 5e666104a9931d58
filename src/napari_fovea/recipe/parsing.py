"""From plain data to a `Recipe`. Every fault is found here, before any work starts."""

import inspect
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from napari_fovea.core.errors import InputError
from napari_fovea.core.operation import TRANSFORM, Slot
from napari_fovea.core.parameters import Parameter, parameters
from napari_fovea.operations import OPERATIONS
from napari_fovea.recipe.geometry import CALIBRATION, Geometry, check_geometry
from napari_fovea.recipe.model import FORMAT_VERSION, Recipe, Step, as_list, default_save
from napari_fovea.recipe.suggestions import located, require_known

ONLY_INPUT = "image"
# TOML has no None.
UNSET = "auto"
# Names become parts of file names.
NAME = re.compile(r"\w[\w-]{0,39}")
MOST_STEPS = 1000


def parse_recipe(document: Mapping[str, Any], folder: Path = Path()) -> Recipe:
    """Check a recipe that is laid out as its TOML file. Its paths start from `folder`."""
    _check_format(document.get("format"))
    for key in document:
        require_known(key, ("format", "inputs", "steps", "save"), "key")
    inputs, entries = _inputs(document.get("inputs", [ONLY_INPUT])), document.get("steps")
    if not (entries and isinstance(entries, list) and all(isinstance(at, dict) for at in entries)):
        raise InputError("There are no steps: start each with a line [[steps]].")
    if len(entries) > MOST_STEPS:
        raise InputError(f"There are over {MOST_STEPS:,} steps: split the recipe.")
    known, steps = _Known.of(inputs), []
    for number, entry in enumerate(entries, 1):
        with located(f"Step {number}"):
            steps.append(_step(entry, known, folder))
        known.add(steps[-1])
    with located("save"):
        save = _names(document.get("save", default_save(steps)))
        for name in save:
            require_known(name, [each for step in steps for each in step.gives], "result")
    recipe = Recipe(inputs, steps, list(dict.fromkeys(save)))
    for name in inputs.keys() - recipe.passed_on:
        raise InputError(f"No step takes the input '{name}': name it in a step, or remove it.")
    return recipe


def unused_name(wish: str, taken: Collection[str]) -> str:
    """`wish`, or that with a number. Some file systems do not tell capitals apart."""
    folded = {name.casefold() for name in taken}
    names = (f"{wish}_{number}" if number > 1 else wish for number in count(1))
    return next(name for name in names if name.casefold() not in folded)


@dataclass
class _Known:
    """The references so far. `latest` is the image that a step takes unless it names one."""

    names: list[str]
    images: list[str]
    latest: str | None
    transforms: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, inputs: Collection[str]) -> "_Known":
        return cls(list(inputs), list(inputs), next(iter(inputs)) if len(inputs) == 1 else None)

    def add(self, step: Step) -> None:
        self.names.append(step.result)
        for name, part in step.gives.items():
            (self.transforms if part == step.entry.transform else self.images).append(name)
        if step.result in self.images:
            self.latest = step.result


def _check_format(version: object) -> None:
    version = int(version) if isinstance(version, str) and version.isdecimal() else version
    if type(version) is int and version > FORMAT_VERSION:
        raise InputError(f"Recipe format {version} is newer than this Fovea: update napari-fovea.")
    if version != FORMAT_VERSION or version is True:
        raise InputError(
            f"A recipe starts with its version: add the line format = {FORMAT_VERSION}."
        )


def _inputs(given: object) -> dict[str, Geometry]:
    inputs = given if isinstance(given, dict) else {name: {} for name in _names(given)}
    for name, geometry in inputs.items():
        _check_name(name, inputs.keys() - {name})
        with located(f"Input '{name}'"):
            if not isinstance(geometry, dict):
                raise InputError("Put its settings under a line such as [inputs.image].")
            check_geometry(geometry)
    return inputs


def _step(entry: Mapping[str, Any], known: _Known, folder: Path) -> Step:
    if "operation" not in entry:
        raise InputError('It names no operation: add a line such as operation = "denoise".')
    require_known(operation := entry["operation"], OPERATIONS, "operation")
    function = OPERATIONS[operation].function
    records, named = parameters(function), OPERATIONS[operation].slots
    if "save" in entry:
        raise InputError("save belongs to the whole recipe: move it up, under format.")
    for key in entry:
        require_known(key, ["operation", "result", *records], f"{operation} setting")
    result = entry.get("result", unused_name(OPERATIONS[operation].result, known.names))
    _check_name(result, known.names)
    given = dict(entry)
    unnamed = [name for name, slot in named.items() if slot.is_required and name not in given]
    if len(unnamed) == 1 and unnamed != [TRANSFORM] and known.latest:
        given[unnamed[0]] = known.latest
    for name, record in records.items():
        if record.default is inspect.Parameter.empty and name not in given:
            raise InputError(f'{operation} needs {name}: add a line {name} = "...".')
    inputs = {
        name: _references(name, given[name], slot, known)
        for name, slot in named.items()
        if name in given
    }
    settings = {
        name: _setting(record, given[name], folder)
        for name, record in records.items()
        if name in given and name not in named
    }
    return Step(operation, inputs, settings, result)


def _references(parameter: str, given: Any, slot: Slot, known: _Known) -> str | list[str]:
    with located(parameter):
        names = _names(given)
        if not names or (len(names) > 1 and not slot.takes_several):
            raise InputError(f"Give one name, not {len(names)}.")
        for name in names:
            if parameter == TRANSFORM:
                require_known(name, known.transforms, "earlier transform")
            else:
                require_known(name, known.images, "input or earlier image")
    return names if slot.takes_several else names[0]


def _setting(record: Parameter, value: Any, folder: Path) -> Any:
    if record.optional and (value is None or value == UNSET) and UNSET not in record.choices:
        return None
    match record.kind:
        case "choice":
            require_known(value, record.choices, record.name)
        case "path":
            path = (folder / Path(str(value)).expanduser()).absolute()
            if not path.is_file():
                raise InputError(f"{record.name} names '{path}', which is no file: correct it.")
            return path
        case "data" if record.name in CALIBRATION:
            check_geometry({record.name: value})
        case "data" if _holds_a_flag(value):
            raise InputError(f"{record.name} cannot hold true or false: correct {value!r}.")
        case "data" if isinstance(value, list):
            return [None if item == UNSET else item for item in value]
    record.check(value)
    return value


def _holds_a_flag(value: Any) -> bool:
    """Python would count one as 0 or 1."""
    return any(map(_holds_a_flag, value)) if isinstance(value, list) else isinstance(value, bool)


def _names(given: Any) -> list[str]:
    names = as_list(given)
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InputError(f'Give names in quotes, as in ["ct", "mri"], not {given!r}.')
    return names


def _check_name(name: object, taken: Collection[str]) -> None:
    if not (isinstance(name, str) and NAME.fullmatch(name)):
        raise InputError(f"{name!r} cannot be a name: use up to 40 letters, digits, _ and -.")
    if unused_name(name, taken) != name:
        raise InputError(f"The name '{name}' is used twice: choose another.")
