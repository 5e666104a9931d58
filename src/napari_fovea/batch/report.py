"""What a batch ends with: its tables and its page."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from napari_fovea.batch.cases import Case
from napari_fovea.batch.page import as_page
from napari_fovea.batch.state import BatchState, Record
from napari_fovea.batch.worker import printable
from napari_fovea.core.report import IMAGES
from napari_fovea.core.tables import write_csv
from napari_fovea.recipe.files import as_toml
from napari_fovea.recipe.model import Recipe

OWNER = ""
PAGE = "report.html"


def file_names(recipe: Recipe) -> list[str]:
    return [*(f"{kind}.csv" for kind in _kinds(recipe)), PAGE]


def write_drafts(
    recipe: Recipe,
    cases: Sequence[Case],
    records: Sequence[Record],
    left_out: Sequence[tuple[str, str]],
    state: BatchState,
) -> list[Path]:
    """The files of `file_names`, in the state's scratch folder."""
    paths = [{name: printable(case.shown_path(name)) for name in case.inputs} for case in cases]
    records = [
        replace(
            record, message=_without_folders(record.message, [*case.inputs.values(), state.out])
        )
        for case, record in zip(cases, records, strict=True)
    ]
    for kind in _kinds(recipe):
        parts = [_rows(kind, *case, state) for case in zip(records, paths, strict=True)]
        table = pd.concat(parts, ignore_index=True).astype(object)
        table = table.where(table.notna(), pd.NA)  # Beside NaN, counts would turn into floats.
        last = ["results", "method", "version"] if kind == IMAGES else ["method", "version"]
        write_csv(table[[*table.columns.drop(last), *last]], state.scratch / f"{kind}.csv")
    others = [printable(f"{name}: {why}") for name, why in left_out]
    page = as_page(records, paths, printable(as_toml(recipe, names_only=True)), others)
    (state.scratch / PAGE).write_text(page, "utf-8")
    return [state.scratch / name for name in file_names(recipe)]


def _without_folders(message: str, paths: Sequence[Path]) -> str:
    """An error may quote a whole path, and folders are often named after patients."""
    folders = {folder for path in paths for folder in path.parents if folder.name}
    for folder in sorted(map(printable, folders), key=len, reverse=True):
        message = message.replace(folder + os.sep, "")
    return message


def _kinds(recipe: Recipe) -> list[str]:
    return list(dict.fromkeys([IMAGES, *(at for step in recipe.steps for at in step.entry.tables)]))


def _rows(kind: str, record: Record, paths: dict[str, str], state: BatchState) -> pd.DataFrame:
    """A case's rows of one table. In that of images every case has one, whatever became of it."""
    before: dict[str, Any] = {"case": record.name}
    after = {"method": record.method, "version": record.version}
    if kind == IMAGES:
        before |= {
            "status": record.status,
            "message": " ".join([record.message, *record.guesses]).strip(),
        }
        after = {"results": "; ".join(record.files), **after}
    before |= {f"{name}.file": path for name, path in paths.items()}
    before |= record.columns if kind == IMAGES else {}
    stored = state.table(record, kind) if kind in record.tables else None
    rows = pd.DataFrame(**stored or {"index": range(kind == IMAGES)}, dtype=object)
    sides = [pd.DataFrame(side, index=rows.index) for side in (before, after)]
    return pd.concat([sides[0], rows, sides[1]], axis="columns")
