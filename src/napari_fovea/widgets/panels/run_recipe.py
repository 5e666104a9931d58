"""The Run Recipe widget."""

from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated, Literal

import napari
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer
from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QLabel, QPushButton

from napari_fovea.batch.cases import find_cases
from napari_fovea.batch.running import BatchResult, run_batch
from napari_fovea.batch.worker import FileFormat
from napari_fovea.core.errors import InputError
from napari_fovea.core.parameters import Display
from napari_fovea.recipe.files import load_recipe
from napari_fovea.recipe.model import Recipe
from napari_fovea.widgets.base.job import Work
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.pickers import LayerPicker, LayersPicker, Picker
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.layers.recipe_layers import run_on_layers
from napari_fovea.widgets.layers.results import Outcome
from napari_fovea.widgets.plugin.save_recipe import ask_to_save_recipe

MOST_FAILURES_SHOWN = 3
LAYERS, FOLDER, TABLE = "layers", "a folder", "a table of cases"
ON_FILES = ("apply_to", (FOLDER, TABLE))


def run_recipe(
    recipe: Annotated[Path | None, Display(unset="A .toml file", suffix=".toml")] = None,
    apply_to: Literal["layers", "a folder", "a table of cases"] = "layers",
    folder: Annotated[Path | None, Display(unset="", only_with=("apply_to", (FOLDER,)))] = None,
    cases: Annotated[
        Path | None, Display(unset="A .csv file", suffix=".csv", only_with=("apply_to", (TABLE,)))
    ] = None,
    out: Annotated[Path | None, Display(label="Results", unset="", only_with=ON_FILES)] = None,
    stacks: Annotated[
        bool,
        Display(advanced=True, label="Folders are stacks", only_with=("apply_to", (FOLDER,))),
    ] = False,
    file_format: Annotated[FileFormat, Display(advanced=True, only_with=ON_FILES)] = "ome.tif",
    overwrite: Annotated[bool, Display(advanced=True, only_with=ON_FILES)] = False,
) -> Outcome:
    """The widget's settings, and its work on files.

    Parameters
    ----------
    recipe
        Steps that were saved from a result layer, or written by hand.
    apply_to
        Layers give new layers. Files give files, tables and a page, and a run that was cut off
        goes on where it stopped.
    folder
        Each image in it, and in its subfolders, is a case.
    cases
        A column for each of the recipe's inputs, and a row of file names for each case.
    out
        The folder for the results, the tables and the page.
    stacks
        Take each folder of numbered pictures as one image.
    file_format
        That of the saved images.
    overwrite
        Also replace files that this batch did not write. Inputs are never replaced.
    """
    loaded, inputs = _loaded(recipe), folder if apply_to == FOLDER else cases
    if inputs is None or out is None:
        raise InputError(f"A path is missing: choose {apply_to}, and a folder for the results.")
    if apply_to == FOLDER and len(loaded.inputs) > 1:
        raise InputError(f"The recipe takes {', '.join(loaded.inputs)}: apply it to {TABLE}.")
    found = find_cases(loaded, inputs, stacks=stacks)
    batch = run_batch(loaded, found, out, file_format=file_format, overwrite=overwrite)
    failures = [f"{record.name}: {record.message}" for record in batch.failures]
    guesses = [guess for record in batch.records for guess in record.guesses]
    lines = [batch.summary, *failures[:MOST_FAILURES_SHOWN], *guesses[:1], *batch.notes]
    return Outcome(message="\n".join(lines), doubtful=bool(failures), detail=batch)


class RunRecipePanel(Panel):
    """Its pickers, one for each input, come and go with the recipe."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer, run_recipe, [])
        for name in ("folder", "out"):
            self.settings[name].mode = "d"
            self.settings[name].choose_btn.text = "Browse"
        self.steps = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.tables: dict[str, Table] = {}
        self.page_button = QPushButton("Open the report", visible=False)
        self.save_button = QPushButton("Save the selected layers' recipe…")
        self.save_button.setToolTip(
            "The steps and settings that made them, to run on other images."
        )
        self.below.addWidget(self.page_button)
        # The recipe comes first, since it decides which layers are asked for.
        layout = self.widget().layout()
        for place, widget in enumerate((self.save_button, self.settings, self.steps)):
            layout.insertWidget(place, widget)
        self.settings["recipe"].changed.connect(self._show_recipe)
        self.settings["apply_to"].changed.connect(self._show_recipe)
        self.page_button.clicked.connect(self._open_page)
        self.save_button.clicked.connect(self._save)
        self._show(None)

    def prepare(self) -> Work:
        settings = self.settings.values()
        recipe = _loaded(settings["recipe"])
        if settings["apply_to"] != LAYERS:
            return partial(run_recipe, **settings)
        self._show(recipe)  # The file may have been edited since it was chosen.
        sources = {picker.label: self.sources(picker) for picker in self.pickers}
        return partial(run_on_layers, recipe, sources)

    def show_outcome(self, outcome: Outcome, layers: list[Layer]) -> None:
        is_batch = isinstance(outcome.detail, BatchResult)
        self.page_button.setVisible(is_batch)
        for table in self.tables.values():
            table.hide()
        if is_batch:
            self._page = outcome.detail.page
            return
        for kind, rows in outcome.detail.items():
            if kind not in self.tables:
                self.tables[kind] = Table(self, f"{kind}.csv")
                self.below.addWidget(self.tables[kind])
            self.tables[kind].show_frame(rows)

    def _show_recipe(self) -> None:
        self.say("")
        recipe, path = None, self.settings.values()["recipe"]
        if path and path.is_file():
            with self.explaining():
                recipe = load_recipe(path)
                self.warm_up.rehearse(step.operation for step in recipe.steps)
        self._show(recipe)

    def _show(self, recipe: Recipe | None) -> None:
        self.steps.setText(_outline(recipe) if recipe else "")
        self.steps.setVisible(bool(recipe))
        on_layers = self.settings["apply_to"].value == LAYERS
        self.settings.advanced.setVisible(not on_layers)
        wanted = []
        if recipe and on_layers:
            wanted = [(name, recipe.stack) for name in recipe.inputs]
        if wanted != [(picker.label, picker.stack) for picker in self.pickers]:
            self.use_pickers([_picker(name, stack, len(wanted) == 1) for name, stack in wanted])

    def _open_page(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._page)))

    def _save(self) -> None:
        with self.explaining():
            self.say(ask_to_save_recipe(self.viewer, self))


def _picker(name: str, stack: str, is_alone: bool) -> Picker:
    if is_alone:
        tooltip = "One layer, or several as the channels or the tiles of one image."
        return LayersPicker(name, tooltip, (ImageLayer, Labels), stack=stack)
    tooltip = f"The layer for the recipe's input '{name}'."
    return LayerPicker(name, tooltip, (ImageLayer, Labels), stack=stack)


def _loaded(path: Path | None) -> Recipe:
    if path is None:
        raise InputError("No recipe is chosen: pick a .toml file beside 'Recipe'.")
    return load_recipe(path)


def _outline(recipe: Recipe) -> str:
    names = (step.operation for step in recipe.steps if step.entry.command)
    lines = [" → ".join(name for name, _ in groupby(names))]
    for name, geometry in recipe.inputs.items():
        if stated := ", ".join(f"{setting} {value}" for setting, value in geometry.items()):
            lines.append(f"The recipe gives {name} {stated}.")
    return "\n".join(lines).replace("_", " ")
