"""What a batch ends with: its tables and its page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from napari_fovea.batch.cases import Case
from napari_fovea.batch.page import as_page
from napari_fovea.batch.state import Ledger, Record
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
    recipe: Recipe, cases: Sequence[Case], records: Sequence[Record], ledger: Ledger
) -> list[Path]:
    """The files of `file_names`, in the ledger's scratch folder."""
    paths = [{name: printable(path) for name, path in case.inputs.items()} for case in cases]
    for kind in _kinds(recipe):
        parts = [_rows(kind, *case, ledger) for case in zip(records, paths, strict=True)]
        table = pd.concat(parts, ignore_index=True).astype(object)
        table = table.where(table.notna(), pd.NA)  # Beside NaN, counts would turn into floats.
        last = ["results", "method", "version"] if kind == IMAGES else ["method", "version"]
        write_csv(table[[*table.columns.drop(last), *last]], ledger.scratch / f"{kind}.csv")
    (ledger.scratch / PAGE).write_text(as_page(records, paths, printable(as_toml(recipe))), "utf-8")
    return [ledger.scratch / name for name in file_names(recipe)]


def _kinds(recipe: Recipe) -> list[str]:
    return list(dict.fromkeys([IMAGES, *(at for step in recipe.steps for at in step.entry.tables)]))


def _rows(kind: str, record: Record, paths: dict[str, str], ledger: Ledger) -> pd.DataFrame:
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
    stored = ledger.table(record, kind) if kind in record.tables else None
    rows = pd.DataFrame(**stored or {"index": range(kind == IMAGES)}, dtype=object)
    sides = [pd.DataFrame(side, index=rows.index) for side in (before, after)]
    return pd.concat([sides[0], rows, sides[1]], axis="columns")
