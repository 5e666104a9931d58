"""One case through a recipe."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.executors import Executor, executed_by
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image
from napari_fovea.core.parameters import parameters
from napari_fovea.core.report import Report, report_of
from napari_fovea.io.cautions import collected_cautions
from napari_fovea.io.scratch import DiskExecutor
from napari_fovea.recipe.geometry import Input, open_input
from napari_fovea.recipe.model import Recipe, Step
from napari_fovea.recipe.suggestions import require_known

if TYPE_CHECKING:
    import pandas as pd


IN_MEMORY_OR_ON_DISK = DiskExecutor(most_bytes=1 << 30)
OPENING_SHARE = 0.02


@dataclass
class RecipeResult:
    """What one case gave.

    `saved` has the images and transforms that the recipe saves, `findings` each step's figures
    and tables, and `settings` what it ran with, all by name. `guesses` say where an input did not
    name its axes, and `cautions` what else its file left in doubt.
    """

    inputs: dict[str, Image] = field(default_factory=dict)
    saved: dict[str, Any] = field(default_factory=dict)
    findings: dict[str, Report] = field(default_factory=dict)
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    guesses: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)

    @property
    def method(self) -> str:
        """The operations in order, each with the method that it chose."""
        return " > ".join(self.methods)

    @property
    def warnings(self) -> list[str]:
        warnings = (found.warning for found in self.findings.values())
        said = list(dict.fromkeys(filter(None, (*self.cautions, *warnings))))
        # A later step repeats its input's flags, and may add to them.
        return [one for one in said if not any(at.startswith(one[:-1] + ";") for at in said)]

    @property
    def summary(self) -> str:
        lines = (line for found in self.findings.values() for line in found.summary.splitlines())
        return " ".join(dict.fromkeys(lines))

    @property
    def figures(self) -> dict[str, float | str]:
        """Each step's figures, as in "aligned.score"."""
        return {
            f"{name}.{figure}": value
            for name, found in self.findings.items()
            for figure, value in found.figures.items()
        }

    @property
    def tables(self) -> "dict[str, pd.DataFrame]":
        """Such as "images" and "segments". Where several steps fill one, rows name their step."""
        parts: dict[str, dict[str, pd.DataFrame]] = {}
        for name, found in self.findings.items():
            for kind, table in found.tables.items():
                parts.setdefault(kind, {})[name] = table
        return {kind: _joined(tables) for kind, tables in parts.items()}


class UnreliableError(InputError):
    """A registration found no alignment. `so_far.saved` holds its best try, to be looked at."""

    def __init__(self, message: str, so_far: RecipeResult) -> None:
        super().__init__(message)
        self.so_far = so_far


def run_recipe(
    recipe: Recipe,
    inputs: Input | Mapping[str, Input],
    *,
    between_steps: Executor = IN_MEMORY_OR_ON_DISK,
    on_opened: Callable[[Mapping[str, Image]], None] = lambda inputs: None,
) -> RecipeResult:
    """Run every step of `recipe` once.

    Parameters
    ----------
    recipe
        From `load_recipe`.
    inputs
        An image or a path for each of the recipe's inputs, by name. A single one needs no name.
    between_steps
        Where a result waits for the steps that take it. By default that is memory up to 1 GiB,
        and beyond that a temporary folder.
    on_opened
        Called with the inputs by name, once they are open and before the first step.

    Returns
    -------
    RecipeResult
        With the `saved` images and transforms by name, and the `tables`, `figures` and `warnings`.
    """
    tile_inputs = recipe.tile_inputs
    done, values = RecipeResult(), dict[str, Any]()
    with stage(0, OPENING_SHARE), collected_cautions() as done.cautions:
        for name, given in _by_name(recipe, inputs).items():
            as_tiles = name in tile_inputs
            images, guess = open_input(given, name, recipe.inputs[name], recipe.stack, as_tiles)
            done.inputs[name], values[name] = images[0], images if as_tiles else images[0]
            done.guesses += [guess] if guess else []
    on_opened(done.inputs)
    share = (1 - OPENING_SHARE) / len(recipe.steps)
    for place, step in enumerate(recipe.steps):
        start = OPENING_SHARE + place * share
        is_needed = not recipe.passed_on.isdisjoint(step.gives)
        with (
            stage(start, start + share),
            executed_by(between_steps) if is_needed else nullcontext(),
        ):
            values |= _run_step(step, recipe, values, done)
        kept = {*recipe.save, *(name for later in recipe.steps[place + 1 :] for name in later.uses)}
        values = {name: value for name, value in values.items() if name in kept}
    done.saved = {name: values[name] for name in recipe.save}
    return done


def settings_in(recipe: Recipe, step: Step, is_labels: bool) -> dict[str, Any]:
    """The keywords that `step` runs with: its own, and those that its place in `recipe` implies."""
    records, implied = parameters(step.entry.function), dict[str, Any]()
    if "output_type" in records and step.result in recipe.passed_on and not is_labels:
        implied["output_type"] = "float32"
    wanted = {*recipe.passed_on, *recipe.save}
    flags = {part: at in wanted for at, part in step.gives.items() if part in step.entry.switches}
    return {**implied, **step.settings, **flags}


def _by_name(recipe: Recipe, inputs: Input | Mapping[str, Input]) -> dict[str, Input]:
    named = inputs if isinstance(inputs, Mapping) else {next(iter(recipe.inputs)): inputs}
    for name in named:
        require_known(name, recipe.inputs, "input")
    if missing := [name for name in recipe.inputs if name not in named]:
        raise InputError(f"The recipe also takes {', '.join(missing)}: give each input by name.")
    return {name: named[name] for name in recipe.inputs}


def _run_step(
    step: Step, recipe: Recipe, values: Mapping[str, Any], done: RecipeResult
) -> dict[str, Any]:
    """The parts of the step's result, by reference. Its findings go into `done`."""
    arguments: dict[str, Any] = {
        parameter: values[given] if isinstance(given, str) else _all_of(given, values)
        for parameter, given in step.inputs.items()
    }
    worked_on = arguments.get(step.entry.main)
    worked_on = worked_on[0] if isinstance(worked_on, list) else worked_on
    is_labels = worked_on is not None and worked_on.is_labels
    settings = done.settings[step.result] = settings_in(recipe, step, is_labels)
    result = step.entry.function(**arguments, **settings)
    found = done.findings[step.result] = _with_unit(report_of(result), worked_on)
    done.methods.append(f"{step.operation} ({found.choice})" if found.choice else step.operation)
    parts = dict(zip(step.gives, step.entry.parts_of(result).values(), strict=True))
    if found.refusal:
        done.saved = {step.result: parts[step.result]}
        raise UnreliableError(found.refusal, done)
    return parts


def _all_of(names: Sequence[str], values: Mapping[str, Any]) -> list[Any]:
    """An input that was opened as tiles gives all of them."""
    found = (values[name] for name in names)
    return [one for value in found for one in (value if isinstance(value, list) else [value])]


def _with_unit(found: Report, image: Image | None) -> Report:
    """Every measured row names its unit. Where the operation gives none, it is the image's."""
    unit = {"unit": image.grid.length_unit} if image else {}
    tables = found.tables.items()
    named = {kind: rows if "unit" in rows else rows.assign(**unit) for kind, rows in tables}
    return replace(found, tables=named)


def _joined(tables: "dict[str, pd.DataFrame]") -> "pd.DataFrame":
    import pandas as pd  # Slow to import.

    if len(tables) == 1:
        return next(iter(tables.values()))
    return pd.concat(tables, names=["step"]).reset_index("step").reset_index(drop=True)
