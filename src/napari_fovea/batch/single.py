"""One case to one named file, with no state and no report."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from napari_fovea.batch.cluster import connected
from napari_fovea.batch.protection import Protected
from napari_fovea.batch.state import digest
from napari_fovea.batch.worker import compute_into, file_endings
from napari_fovea.core.atomic import require_free, written_whole
from napari_fovea.core.errors import InputError
from napari_fovea.core.tables import write_csv
from napari_fovea.core.version import this_version
from napari_fovea.io.formats import split_name
from napari_fovea.io.write import ENDINGS, WRITERS
from napari_fovea.recipe.model import Recipe
from napari_fovea.recipe.running import RecipeResult


def run_to_file(
    recipe: Recipe,
    inputs: Mapping[str, Path],
    path: Path,
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> tuple[RecipeResult, list[Path]]:
    """The result of a one-step recipe, and the files written: `path`, and any others beside it."""
    files, tables = _file_names(recipe, path)
    targets = [path.with_name(name) for name in (*files.values(), *tables.values())]
    protected = Protected([*recipe.files, *inputs.values()])
    for target in targets:
        protected.check(target)
        require_free(target, overwrite)
    # Always the same name, so that the next run clears away what a killed one has left.
    folder = path.with_name(f".fovea-{digest(path.name)}.partial")
    shutil.rmtree(folder, ignore_errors=True)
    with connected(scheduler) as cluster:
        folder.mkdir(parents=True)
        try:
            result = compute_into(
                folder, recipe, inputs, files, cluster.spread if cluster else None
            )
            for kind, name in tables.items():
                rows = result.tables[kind].assign(method=result.method, version=this_version())
                write_csv(rows, folder / name)
            for target in targets:
                with written_whole(target, overwrite=overwrite) as draft:
                    (folder / target.name).rename(draft)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    return result, targets


def _file_names(recipe: Recipe, path: Path) -> tuple[dict[str, str], dict[str, str]]:
    """For each saved result, and for each table."""
    if not recipe.save:
        if path.suffix.lower() != ".csv":
            raise InputError(f"'{path.name}' cannot hold a table: name a .csv file, or a folder.")
        first, *rest = recipe.steps[-1].entry.tables
        return {}, {first: path.name} | {kind: f"{path.stem}_{kind}{path.suffix}" for kind in rest}
    stem, suffix = split_name(path)
    if suffix not in WRITERS:
        raise InputError(
            f"'{path.name}' has no ending that can be written: name a folder, or a file that ends "
            f"in {ENDINGS}."
        )
    main, *others = recipe.save
    endings = file_endings(recipe, suffix)
    beside = {name: stem + endings[name].removeprefix(f"_{main}") for name in others}
    return {main: path.name, **beside}, {}
