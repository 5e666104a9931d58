"""One case, from its files to drafts of its results. This runs here or on a cluster's worker."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from napari_fovea.batch.cases import Case
from napari_fovea.batch.recognition import content_of
from napari_fovea.batch.state import Record, Table
from napari_fovea.batch.thumbnails import thumbnail
from napari_fovea.core.atomic import draft_folder
from napari_fovea.core.errors import Cancelled
from napari_fovea.core.execution.executors import Executor, executed_by
from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.explanation import DISK_FULL, explain
from napari_fovea.core.image import Image
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.version import this_version
from napari_fovea.io.cautions import collected_cautions
from napari_fovea.io.scratch import DiskExecutor
from napari_fovea.io.write import require_storable, write
from napari_fovea.recipe.forecast import forecast
from napari_fovea.recipe.model import Recipe
from napari_fovea.recipe.running import RecipeResult, UnreliableError, run_recipe

if TYPE_CHECKING:
    import pandas as pd

FileFormat = Literal["ome.tif", "ome.zarr", "nii", "nii.gz", "png"]
# Hands an executor's blocks to other machines.
Spread = Callable[[Executor], Executor]

TRANSFORM_SUFFIX = ".json"
MOST_BYTES_IN_MEMORY = 1 << 26
MOST_PICTURES = 4


@dataclass(frozen=True)
class Task:
    """`files` names the file for each result that is saved. Drafts go under `scratch`."""

    recipe: Recipe
    case: Case
    files: Mapping[str, str]
    scratch: Path
    record: Record


@dataclass(frozen=True)
class StagedResults:
    """A case's record, the folder of its finished files, and its tables."""

    record: Record
    folder: Path | None = None
    tables: dict[str, Table] = field(default_factory=dict)


def file_endings(recipe: Recipe, suffix: str) -> dict[str, str]:
    """What follows a case's name in the name of each saved result, as in "_vessels.ome.tif"."""
    transforms = {
        name
        for step in recipe.steps
        for name, part in step.gives.items()
        if part == step.entry.transform
    }
    endings = {
        name: "_" + name.replace(".", "_") + (TRANSFORM_SUFFIX if name in transforms else suffix)
        for name in recipe.save
    }
    _require_storable(recipe, {name: ending[1:] for name, ending in endings.items()}, {})
    return endings


def compute_into(
    folder: Path,
    recipe: Recipe,
    inputs: Mapping[str, Path],
    files: Mapping[str, str],
    spread: Spread | None,
) -> RecipeResult:
    """Run `recipe`, and write its results to `folder`, where large ones wait meanwhile too."""
    on_disk = DiskExecutor(MOST_BYTES_IN_MEMORY, folder=folder)
    executor = spread(on_disk) if spread else on_disk
    with stage(0, 0.92), executed_by(executor):
        check = partial(_require_storable, recipe, files)
        result = run_recipe(recipe, inputs, between_steps=executor, on_opened=check)
    with stage(0.92, 1), collected_cautions() as cautions:
        staged_map(lambda name: _save(result.saved[name], folder / files[name]), recipe.save)
    result.cautions += cautions
    return result


def draft_case(task: Task, spread: Spread | None = None) -> StagedResults:
    """A fault of this one case goes into its record. A full disk is every case's, and is raised."""
    task = replace(task, record=replace(task.record, content=content_of(task.case)))
    try:
        return _draft(task, spread)
    except Cancelled:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL:
            raise
        return failed(task.record, error)


def failed(record: Record, error: Exception) -> StagedResults:
    return StagedResults(replace(record, status="failed", message=printable(explain(error))))


def printable(text: object) -> str:
    """A file's name may hold bytes that are no text."""
    return os.fsencode(str(text)).decode(errors="replace")


def _draft(task: Task, spread: Spread | None) -> StagedResults:
    folder = draft_folder(task.scratch)
    recipe, series = task.recipe, task.case.series
    chosen = {name: {**recipe.inputs[name], "series": at} for name, at in series.items()}
    recipe = replace(recipe, inputs={**recipe.inputs, **chosen})
    try:
        result = compute_into(folder, recipe, task.case.inputs, task.files, spread)
    except UnreliableError as error:
        record = _described(task.record, error.so_far)
        return StagedResults(replace(record, status="unreliable", message=str(error)))
    record, tables = _described(task.record, result), result.tables
    record.status, record.tables = "flagged" if result.warnings else "done", list(tables)
    record.message = " ".join(result.warnings)
    return StagedResults(record, folder, {kind: _plain(rows) for kind, rows in tables.items()})


def _require_storable(
    recipe: Recipe, files: Mapping[str, str], inputs: Mapping[str, Image]
) -> None:
    """Refuse now what a writer would refuse only after the work."""
    for name, image in forecast(recipe, inputs).items():
        if not files[name].endswith(TRANSFORM_SUFFIX):
            require_storable(image, Path(files[name]))


def _plain(rows: "pd.DataFrame") -> Table:
    cells = rows.astype(object).where(rows.notna(), None)
    return dict(cells.to_dict("split", index=False))


def _save(result: Any, path: Path) -> None:
    if isinstance(result, Image):
        write(result, path)
    else:
        from napari_fovea.registration.files import save_transform  # Slow to import.

        save_transform(result, path)


def _described(record: Record, result: RecipeResult) -> Record:
    inputs = list(result.inputs.items())
    images = [(name, each) for name, each in result.saved.items() if isinstance(each, Image)]
    drawn = [thumbnail(at.picture(), name) for name, at in result.findings.items() if at.picture]
    geometry = {
        f"{name}.{what}": text for name, image in inputs for what, text in _geometry(image).items()
    }
    return replace(
        record,
        method=result.method,
        summary=result.summary,
        version=this_version(),
        columns=geometry | result.figures,
        guesses=list(map(printable, result.guesses)),
        before=[thumbnail(image, name) for name, image in inputs[:MOST_PICTURES]],
        after=drawn
        or [thumbnail(image, name, inputs[0][1]) for name, image in images[:MOST_PICTURES]],
    )


def _geometry(image: Image) -> dict[str, str]:
    space = image.grid.reordered(image.grid.space)
    _, size, unit = replace(Calibration.of(space), pixel_size=space.spacing).texts
    return {"axes": image.axes, "pixel_size": size, "unit": unit}
