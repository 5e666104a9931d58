"""From a result layer to the recipe that made it."""

import re
from collections.abc import Mapping
from typing import Any

import napari
from napari.layers import Layer
from napari.utils.notifications import show_error, show_info
from qtpy.QtWidgets import QApplication, QWidget

from napari_fovea.core.errors import InputError
from napari_fovea.core.explanation import explain
from napari_fovea.core.parameters import parameters
from napari_fovea.operations import OPERATIONS
from napari_fovea.recipe.files import save_recipe
from napari_fovea.recipe.model import FORMAT_VERSION, Recipe, as_list, owner_of, renamed
from napari_fovea.recipe.parsing import ONLY_INPUT, parse_recipe, unused_name
from napari_fovea.widgets.controls.dialogs import ask_where_to_save
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.history import History

LONGEST_NAME = 30


def save_selected_recipe() -> None:
    """The menu command."""
    selected = napari.current_viewer().layers.selection.active
    try:
        if message := ask_to_save_recipe(selected, QApplication.activeWindow()):
            show_info(message)
    except Exception as error:
        show_error(explain(error))


def ask_to_save_recipe(layer: Layer | None, parent: QWidget) -> str:
    """A sentence that says what was saved, or "" if the user cancels."""
    if layer is None:
        raise InputError("No one layer is selected: select the result whose recipe you want.")
    recipe = recipe_of(layer)
    if not (path := ask_where_to_save(parent, "Save the recipe", "recipe.toml")):
        return ""
    save_recipe(recipe, path, overwrite=True)
    return f"Saved {', '.join(step.operation for step in recipe.steps)} as '{path.name}'."


def recipe_of(layer: Layer) -> Recipe:
    """The steps that `layer` depends on, under short names, and without their default settings."""
    record, history = provenance.record_of(layer.metadata), History()
    shown = history.refer_to_layer(record)
    if not history.steps:
        raise InputError(f"Fovea did not make '{layer.name}': select one of its results.")
    steps = _needed_for(owner_of(shown or record["steps"][-1]["result"]), history.steps)
    for step in steps:
        if step["operation"] not in OPERATIONS:
            raise InputError(f"Recipes have no step {step['operation']}: select another layer.")
    passed_on = {name for step in steps for name in _uses(step)}
    inputs = {key: dict(given) for key, given in history.inputs.items() if key in passed_on}
    wishes = {key: _input_name(given.pop("layer"), len(inputs)) for key, given in inputs.items()}
    wishes |= {step["result"]: OPERATIONS[step["operation"]].result for step in steps}
    names: dict[str, str] = {}
    for key, wish in wishes.items():
        names[key] = unused_name(wish, names.values())
    document = {
        "format": FORMAT_VERSION,
        "inputs": {names[key]: geometry for key, geometry in inputs.items()},
        "steps": [_entry(step, names, step["result"] in passed_on) for step in steps],
    }
    return parse_recipe(document | ({"save": [renamed(shown, names)]} if shown else {}))


def _needed_for(result: str, steps: Mapping[str, provenance.Step]) -> list[provenance.Step]:
    keys = {result}
    for step in reversed(list(steps.values())):
        if step["result"] in keys:
            keys.update(map(owner_of, _uses(step)))
    return [step for key, step in steps.items() if key in keys]


def _entry(step: provenance.Step, names: Mapping[str, str], is_passed_on: bool) -> dict[str, Any]:
    function = OPERATIONS[step["operation"]].function
    defaults = {name: record.default for name, record in parameters(function).items()}
    settings = defaults | step["settings"]
    if is_passed_on and "output_type" in defaults:
        defaults["output_type"] = "float32"  # What a recipe passes on, unless it says otherwise.
    left_out = {*OPERATIONS[step["operation"]].slots, *OPERATIONS[step["operation"]].parts}
    return {
        "operation": step["operation"],
        "result": names[step["result"]],
        **{parameter: renamed(given, names) for parameter, given in step["takes"].items()},
        **{
            name: settings[name]
            for name, default in defaults.items()
            if name not in left_out and not _is_default(settings[name], default)
        },
    }


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, list) and default is None:
        return all(item is None for item in value)
    return (tuple(value) if isinstance(value, list) else value) == default


def _input_name(layer: str, count: int) -> str:
    name = re.sub(r"\W+", "_", layer.lower())[:LONGEST_NAME].strip("_")
    return name if name and count > 1 else ONLY_INPUT


def _uses(step: provenance.Step) -> list[str]:
    return [name for given in step["takes"].values() for name in as_list(given)]
