"""The CSV file of cases, as people type it and as spreadsheets save it."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from napari_fovea.core.errors import InputError
from napari_fovea.recipe.suggestions import located, nearest_name

CASE_COLUMN = "case"
SEPARATORS = ",;\t|"

# A row's cells, with the number of its line.
Line = tuple[int, list[str]]


def read_rows(path: Path, names: Sequence[str]) -> list[dict[str, str]]:
    """Each row's cell for each of `names`, and for "case" if there is such a column."""
    with located(f"'{path.name}'"):
        try:
            text = path.read_text("utf-8-sig")
            readings = [_from_header(_lines(text, each), names) for each in SEPARATORS]
        except OSError as error:
            raise InputError(f"It cannot be opened ({error.strerror}): check the path.") from None
        except (UnicodeDecodeError, csv.Error):
            raise InputError("It is not UTF-8 text: save it as 'CSV UTF-8'.") from None
        lines = max(readings, key=lambda lines: _fit(lines[0], names) if lines else (-1, 0))
        if len(lines) < 2:
            raise InputError(f"It has no cases: give it the columns {', '.join(names)}, and rows.")
        header = [cell.casefold() for cell in lines[0][1]]
        columns = _columns(header, names)
        return [_row(line, columns, len(header), names) for line in lines[1:]]


def _lines(text: str, separator: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    # Windows' "Copy as path" brings quotes of its own.
    lines = [(reader.line_num, [cell.strip().strip('"') for cell in row]) for row in reader]
    return [line for line in lines if any(line[1])]


def _from_header(lines: list[Line], names: Sequence[str]) -> list[Line]:
    """Without any title above the row that fits `names` best."""
    return lines and lines[lines.index(max(lines, key=lambda line: _fit(line, names))) :]


def _fit(line: Line, names: Sequence[str]) -> tuple[int, int]:
    cells = {cell.casefold() for cell in line[1] if cell}
    return sum(name.casefold() in cells for name in names), len(cells)


def _columns(header: list[str], names: Sequence[str]) -> dict[str, int]:
    wanted = [*names, CASE_COLUMN] if CASE_COLUMN in header else names
    for name in wanted:
        if name.casefold() not in header:
            _refuse_missing(name, [cell for cell in header if cell not in wanted])
        if header.count(name.casefold()) > 1:
            raise InputError(f"Two columns are called '{name}': rename one.")
    return {name: header.index(name.casefold()) for name in wanted}


def _refuse_missing(name: str, others: list[str]) -> None:
    nearest = nearest_name(name, others)
    advice = f"is '{nearest}' meant to be it?" if nearest else "add one, headed so."
    raise InputError(f"No column is called '{name}', which the recipe takes: {advice}")


def _row(line: Line, columns: dict[str, int], width: int, names: Sequence[str]) -> dict[str, str]:
    number, cells = line
    if any(cells[width:]):
        raise InputError(f"Line {number} has more cells than the header: put its names in quotes.")
    row = {name: cells[place] if place < len(cells) else "" for name, place in columns.items()}
    for name in names:
        if not row[name]:
            raise InputError(f"Line {number} has no {name}: fill it in, or remove the line.")
    return row
