"""From a history to a recipe that people can read: short names, and no default settings."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from napari_fovea.core.errors import InputError
from napari_fovea.core.parameters import parameters
from napari_fovea.operations import OPERATIONS
from napari_fovea.recipe.history import History
from napari_fovea.recipe.model import FORMAT_VERSION, Recipe, Step, as_list, renamed
from napari_fovea.recipe.parsing import ONLY_INPUT, parse_recipe, unused_name

LONGEST_NAME = 30


def tidy_recipe(history: History, results: Sequence[str]) -> tuple[Recipe, list[str]]:
    """The recipe that gives `results`, and what it holds or lacks of this one image."""
    recipe = history.recipe_for(results)
    for step in recipe.steps:
        if step.operation not in OPERATIONS:
            raise InputError(f"Recipes have no step {step.operation}: select another layer.")
    slots = {
        name: slot
        for step in reversed(recipe.steps)
        for slot, given in step.inputs.items()
        for name in as_list(given)
    }
    wishes = {key: _word(history.names[key] or slots[key]) for key in recipe.inputs}
    wishes = wishes if len(wishes) > 1 else dict.fromkeys(wishes, ONLY_INPUT)
    wishes |= {step.result: _wish(step, history) for step in recipe.steps}
    names: dict[str, str] = {}
    # What is saved names a file, so it has the first choice.
    for key in sorted(wishes, key=lambda key: key not in recipe.save):
        names[key] = unused_name(wishes[key], names.values())
    document = {
        "format": FORMAT_VERSION,
        "inputs": {names[key]: dict(geometry) for key, geometry in recipe.inputs.items()},
        "steps": [_entry(step, names, step.result in recipe.passed_on) for step in recipe.steps],
        **({"save": renamed(list(recipe.save), names)} if recipe.save else {}),
    }
    notes = (note for key in wishes for note in history.notes.get(key, ()))
    return parse_recipe(document), list(dict.fromkeys(notes))


def _wish(step: Step, history: History) -> str:
    """A channel is called after its name, and joined channels after what made them."""
    if step.operation == "take_channel" and isinstance(name := step.settings["channel"], str):
        return _word(name) or step.entry.result
    if step.operation == "stack_channels" and (made := history.steps.get(step.uses[0])):
        return step.entry.result if made.operation == "take_channel" else made.entry.result
    return step.entry.result


def _entry(step: Step, names: Mapping[str, str], is_passed_on: bool) -> dict[str, Any]:
    defaults = {name: record.default for name, record in parameters(step.entry.function).items()}
    settings = defaults | dict(step.settings)
    if is_passed_on and "output_type" in defaults:
        defaults["output_type"] = "float32"  # What a recipe passes on, unless it says otherwise.
    return {
        "operation": step.operation,
        "result": names[step.result],
        **{parameter: renamed(given, names) for parameter, given in step.inputs.items()},
        **{
            name: settings[name]
            for name, default in defaults.items()
            if name not in (*step.entry.slots, *step.entry.switches)
            and not _is_default(settings[name], default)
        },
    }


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, list) and default is None:
        return all(item is None for item in value)
    return (tuple(value) if isinstance(value, list) else value) == default


def _word(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower())[:LONGEST_NAME].strip("_")
