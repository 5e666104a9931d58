"""From result layers to the recipe that made them."""

from collections.abc import Sequence

import napari
from napari.layers import Image, Layer
from napari.utils.notifications import show_error, show_info
from qtpy.QtWidgets import QApplication, QWidget

from napari_fovea.core.errors import InputError
from napari_fovea.core.explanation import explain
from napari_fovea.recipe.files import save_recipe
from napari_fovea.recipe.history import History
from napari_fovea.recipe.model import Recipe
from napari_fovea.recipe.tidying import tidy_recipe
from napari_fovea.widgets.controls.dialogs import ask_where_to_save
from napari_fovea.widgets.layers import provenance
from napari_fovea.widgets.layers.history import note_edits


def save_selected_recipe() -> None:
    """The menu command."""
    try:
        if message := ask_to_save_recipe(napari.current_viewer(), QApplication.activeWindow()):
            show_info(message)
    except Exception as error:
        show_error(explain(error))


def ask_to_save_recipe(viewer: napari.Viewer, parent: QWidget) -> str:
    """Sentences that say what was saved of the selected layers, or "" if the user cancels."""
    recipe, notes = recipe_of([each for each in viewer.layers if each in viewer.layers.selection])
    if not (path := ask_where_to_save(parent, "Save the recipe", "recipe.toml")):
        return ""
    save_recipe(recipe, path, overwrite=True)
    steps = dict.fromkeys(step.operation for step in recipe.steps if step.entry.command)
    own = f"\nCheck what belongs to this image alone: {'; '.join(notes)}." if notes else ""
    return f"Saved {', '.join(steps)} as '{path.name}'.{own}"


def recipe_of(layers: Sequence[Layer]) -> tuple[Recipe, list[str]]:
    """The recipe that gives all of `layers`, and notes on what belongs to their image alone."""
    if not layers:
        raise InputError("No layer is selected: select the results whose recipe you want.")
    history, results = History(), []
    for layer in layers:
        record = provenance.record_of(layer.metadata)
        if not record.get("steps"):
            raise InputError(f"Fovea did not make '{layer.name}': select only its results.")
        results.append(history.shown_by(record) or provenance.last_step(record)["result"])
        note_edits(history, results[-1], record, layer.name)
    results = list(dict.fromkeys(results))
    if whole := history.whole_of(results):
        results = [whole]
    elif _are_channels(layers) and len(history.recipe_for(results).inputs) == 1:
        results = [history.stacked(results)]
    return tidy_recipe(history, results)


def _are_channels(layers: Sequence[Layer]) -> bool:
    """Whether one widget made them alike, each from another layer, so they belong in one file."""
    records = [provenance.record_of(layer.metadata) for layer in layers]
    forms = {
        (provenance.last_step(record)["operation"], record.get("part"), layer.data.shape)
        for layer, record in zip(layers, records, strict=True)
        if isinstance(layer, Image) and "C" not in record.get("axes", "C")
    }
    sources = {(*record.get("layers", ()), record.get("channel")) for record in records}
    is_each = all(isinstance(layer, Image) for layer in layers) and len(sources) == len(layers)
    return is_each and len(forms) == 1
