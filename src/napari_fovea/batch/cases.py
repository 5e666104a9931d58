"""The cases of a batch: a file for each of the recipe's inputs."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_fovea.batch.case_table import CASE_COLUMN, read_rows
from napari_fovea.batch.state import Ledger
from napari_fovea.core.atomic import is_zarr
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.io.formats import (
    DICOM_INDEX,
    PathLike,
    absolute,
    can_read,
    file_format,
    split_name,
)
from napari_fovea.io.slices import Name
from napari_fovea.recipe.model import Recipe


@dataclass(frozen=True)
class Case:
    """`name` starts the names of its results. A later run knows it again by its `identity`."""

    name: str
    inputs: Mapping[str, Path]
    identity: str

    @classmethod
    def of(cls, inputs: Mapping[str, Path], named_after: Path) -> "Case":
        return cls(split_name(named_after)[0], inputs, "\n".join(map(str, inputs.values())))


def find_cases(
    recipe: Recipe, inputs: PathLike | Sequence[PathLike], *, stacks: bool = False
) -> list[Case]:
    """The cases that some files, folders or one CSV file stand for.

    Parameters
    ----------
    recipe
        With one input, each image is a case. With several, a CSV file has a column for each and
        a row a case, or else `inputs` are the images of one case, in the recipe's order.
    inputs
        Folders are searched, with their subfolders.
    stacks
        A folder of pictures is one image, made of its numbered slices.
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths, names = [absolute(path) for path in given], list(recipe.inputs)
    if len(paths) == 1 and paths[0].suffix.lower() in (".csv", ".tsv", ".txt"):
        return _from_table(paths[0], names)
    if len(names) == 1:
        return cases_of(names[0], paths, stacks=stacks)
    if len(paths) != len(names):
        raise InputError(
            f"The recipe takes {', '.join(names)}: give {len(names)} images in that order, or a "
            "CSV file with those columns and a row a case."
        )
    return [Case.of(dict(zip(names, paths, strict=True)), paths[0])]


def cases_of(
    name: str, paths: Sequence[Path], common: Mapping[str, Path] = {}, *, stacks: bool = False
) -> list[Case]:
    """A case for each image under `paths`, as the input `name`, beside the `common` inputs."""
    found = dict.fromkeys(image for path in paths for image in _images(path, stacks))
    if not found:
        raise InputError("No images were found: give image files, or folders that hold some.")
    return _told_apart([Case.of({**common, name: image}, image) for image in found], name)


def _images(path: Path, stacks: bool, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """What is missing or locked is a case too, so that it is listed as failed."""
    checkpoint()
    is_open_folder = os.access(path, os.R_OK | os.X_OK) and path.is_dir()
    if not is_open_folder or is_zarr(path) or (path / DICOM_INDEX).is_file():
        yield path
    elif path.resolve() not in above:  # A link can lead back up.
        entries = _entries(path, skips_results=bool(above))
        files = [entry for entry in entries if entry.is_file()]
        # Slices that make one image of their folder. DICOM files always do.
        slices = {file for file in files if stacks or _is_dicom(file)}
        if len(slices) > 1:
            yield path
        for entry in entries:
            if len(slices) < 2 or entry not in slices:
                yield from _images(entry, stacks, above | {path.resolve()})


def _entries(folder: Path, skips_results: bool) -> list[Path]:
    entries = [
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith((".", "__MACOSX"))
        and (entry.is_dir() or can_read(entry))
        and not (skips_results and Ledger(folder).has_written(entry.name))
    ]
    return sorted(entries, key=lambda entry: (Name.of(entry).natural_order, entry.name))


def _is_dicom(file: Path) -> bool:
    return os.access(file, os.R_OK) and file_format(file) == "dicom"


def _from_table(path: Path, names: list[str]) -> list[Case]:
    rows = read_rows(path, names)
    varied = max(names, key=lambda name: len({row[name] for row in rows}))
    cases = []
    for row in rows:
        # Backslashes, from a table that was made on Windows.
        files = {name: Path(row[name].replace("\\", "/")).expanduser() for name in names}
        inputs = {name: absolute(path.parent / file) for name, file in files.items()}
        name = row.get(CASE_COLUMN) if CASE_COLUMN not in names else None
        cases.append(Case(name, inputs, name) if name else Case.of(inputs, inputs[varied]))
    for identity, count in Counter(case.identity for case in cases).items():
        if count > 1:
            name = next(case.name for case in cases if case.identity == identity)
            raise InputError(f"'{path.name}' lists '{name}' {count} times: give each row its own.")
    return _told_apart(cases, varied)


def _told_apart(cases: list[Case], varied: str) -> list[Case]:
    """Files of one name are told apart by their folders."""
    counts = Counter(case.name.casefold() for case in cases)
    return [
        Case(f"{case.inputs[varied].parent.name}_{case.name}", case.inputs, case.identity)
        if counts[case.name.casefold()] > 1 and case.name != case.identity
        else case
        for case in cases
    ]
