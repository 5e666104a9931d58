"""The cases of a batch: a file for each of the recipe's inputs."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_fovea.batch.case_table import CASE_COLUMN, read_rows
from napari_fovea.batch.folders import FolderSearch
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.io.companions import companions
from napari_fovea.io.formats import PathLike, absolute, split_name
from napari_fovea.io.read import list_series
from napari_fovea.io.tiles import LIST_SUFFIX
from napari_fovea.recipe.model import Recipe


@dataclass(frozen=True)
class Case:
    """`name` starts the names of its results. A later run knows it again by its `identity`.

    `series` picks one of the several images in the file of an input. `shown` has each input's path
    as the tables give it: without the folders above what the user named, which may be patients'.
    """

    name: str
    inputs: Mapping[str, Path]
    identity: str
    shown: Mapping[str, str] = field(default_factory=dict)
    series: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Mapping[str, Path], named_after: Path) -> "Case":
        return cls(
            split_name(_holder(named_after))[0], inputs, "\n".join(map(str, inputs.values()))
        )

    @property
    def watched(self) -> list[Path]:
        """The files and folders whose change makes its results stale."""
        holders = list(map(_holder, self.inputs.values()))
        others = (file for path in self.inputs.values() for file in companions(path))
        return holders + [file for file in others if set(holders).isdisjoint(file.parents)]

    def in_series_of(self, recipe: Recipe) -> "Case":
        """With any series that `recipe` picks, since another series of a file is another case."""
        chosen = {name: at["series"] for name, at in recipe.inputs.items() if "series" in at}
        identity = "\n".join(map(str, [self.identity, *chosen.values()]))
        return replace(self, identity=identity, series={**self.series, **chosen})

    def shown_path(self, name: str) -> str:
        return self.shown.get(name, self.inputs[name].name)


class Cases(list[Case]):
    """`left_out` says why each other file in the folders that were searched is no case."""

    def __init__(self, cases: Iterable[Case], left_out: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(cases)
        self.left_out = list(left_out)


def find_cases(
    recipe: Recipe, inputs: PathLike | Sequence[PathLike], *, stacks: bool = False
) -> Cases:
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

    Returns
    -------
    Cases
        A list of cases for `run_batch`. Each series of a file that holds several is one.
    """
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths, names = [absolute(path) for path in given], list(recipe.inputs)
    tables = (".csv", ".tsv") if recipe.tile_inputs else (".csv", ".tsv", LIST_SUFFIX)
    if len(paths) == 1 and paths[0].suffix.lower() in tables:
        return _from_table(paths[0], names)
    if len(names) == 1:
        return cases_of(recipe, names[0], paths, stacks=stacks)
    if len(paths) != len(names):
        raise InputError(
            f"The recipe takes {', '.join(names)}: give {len(names)} images in that order, or a "
            "CSV file with those columns and a row a case."
        )
    return Cases([Case.of(dict(zip(names, paths, strict=True)), paths[0])])


def cases_of(
    recipe: Recipe,
    name: str,
    paths: Sequence[Path],
    common: Mapping[str, Path] = {},
    *,
    stacks: bool = False,
) -> Cases:
    """A case for each image under `paths`, as the input `name`, beside the `common` inputs."""
    shown, left_out = dict[Path, str](), dict[Path, tuple[str, str]]()
    for path in paths:
        search = FolderSearch(stacks, name in recipe.tile_inputs)
        shown |= {image: _from(path.parent, image) for image in search.images(path)}
        left_out |= {at: (_from(path.parent, at), why) for at, why in search.left_out.items()}
    others = [left for file, left in left_out.items() if file not in shown]
    if not shown:
        found = f", only others such as '{others[0][0]}', {others[0][1]}" if others else ""
        raise InputError(f"No images were found{found}: give image files, or folders of them.")
    cases = [
        replace(Case.of({**common, name: image}, image), shown={name: text})
        for image, text in shown.items()
    ]
    cases = _told_apart(cases, name)
    if "series" not in recipe.inputs[name] and name not in recipe.tile_inputs:
        cases = [each for case in cases for each in _each_series(case, name)]
    return Cases(cases, others)


def _each_series(case: Case, name: str) -> list[Case]:
    checkpoint()
    try:
        titles = list_series(case.inputs[name])
    except InputError:  # The case will fail, and say why.
        titles = []
    if len(titles) < 2:
        return [case]
    return [
        replace(
            case, name=f"{case.name}_{title}", identity=f"{case.identity}\n{at}", series={name: at}
        )
        for at, title in enumerate(titles, 1)
    ]


def _holder(path: Path) -> Path:
    """A list of tiles stands for the folder that it is in."""
    return path.parent if path.suffix.lower() == LIST_SUFFIX else path


def _from(folder: Path, path: Path) -> str:
    return path.relative_to(folder).as_posix() if folder in path.parents else path.name


def _from_table(path: Path, names: list[str]) -> Cases:
    rows = read_rows(path, names)
    varied = max(names, key=lambda name: len({row[name] for row in rows}))
    cases, labels = [], []
    for row in rows:
        # Backslashes, from a table that was made on Windows.
        files = {name: Path(row[name].replace("\\", "/")).expanduser() for name in names}
        inputs = {name: absolute(path.parent / file) for name, file in files.items()}
        name = row.get(CASE_COLUMN) if CASE_COLUMN not in names else None
        case = Case.of(inputs, inputs[varied])
        shown = {key: _from(path.parent, file) for key, file in inputs.items()}
        # Two studies may each have a case 1, so its name alone is not its identity.
        case = replace(case, name=name, identity=f"{name}\n{case.identity}") if name else case
        cases.append(replace(case, shown=shown))
        labels.append(name or case.identity)
    for label, count in Counter(labels).items():
        if count > 1:
            name = cases[labels.index(label)].name
            raise InputError(f"'{path.name}' lists '{name}' {count} times: give each row its own.")
    return Cases(_told_apart(cases, varied))


def _told_apart(cases: list[Case], varied: str) -> list[Case]:
    """Files of one name are told apart by their folders, if those lie within what was named."""
    counts = Counter(case.name.casefold() for case in cases)
    return [
        replace(case, name=f"{folder}_{case.name}")
        if counts[case.name.casefold()] > 1
        and case.name == split_name(case.inputs[varied])[0]
        and (folder := Path(case.shown_path(varied)).parent.name)
        else case
        for case in cases
    ]
