"""Tables as CSV files in which text stays text."""

from pathlib import Path
from typing import TYPE_CHECKING

from napari_fovea.core.atomic import written_whole

if TYPE_CHECKING:
    import pandas as pd

# A spreadsheet runs a cell that starts with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write `table` without its index. Missing numbers become empty cells."""
    safe = table.map(_as_text).rename(columns=_as_text)
    # The byte-order mark makes Excel read µm and names in other scripts correctly.
    with written_whole(path, overwrite=True) as draft:
        safe.to_csv(draft, index=False, encoding="utf-8-sig")


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
