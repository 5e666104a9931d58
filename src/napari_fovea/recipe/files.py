"""Recipes as TOML files."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from napari_fovea.core.atomic import written_whole
from napari_fovea.core.errors import InputError
from napari_fovea.io.formats import PathLike, absolute
from napari_fovea.recipe.model import FORMAT_VERSION, Recipe, Step, default_save
from napari_fovea.recipe.parsing import ONLY_INPUT, UNSET, parse_recipe
from napari_fovea.recipe.suggestions import located

MOST_BYTES = 10**7


def load_recipe(path: PathLike) -> Recipe:
    """Read and check a recipe. A fault raises `InputError`, with the nearest right name.

    Returns
    -------
    Recipe
        For `run_recipe`, `find_cases` and `run_batch`.
    """
    path = absolute(path)
    with located(f"'{path.name}'"):
        try:
            if path.stat().st_size > MOST_BYTES:
                raise InputError("It is too large to be a recipe: choose a .toml file.")
            document = tomllib.loads(path.read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f"It cannot be opened ({error.strerror}): check the path.") from None
        except UnicodeDecodeError:
            raise InputError("It is not UTF-8 text: save the recipe as UTF-8.") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(
                f"It is not valid TOML ({error}): put text in straight quotes, and write "
                "decimals with a point and paths with /."
            ) from None
        return parse_recipe(document, path.parent)


def save_recipe(recipe: Recipe, path: PathLike, *, overwrite: bool = False) -> Path:
    """Write `recipe`. A model in the same folder is named from there, so both can move."""
    path = absolute(path)
    with written_whole(path, overwrite=overwrite) as draft:
        draft.write_text(as_toml(recipe, path.parent), "utf-8")
    return path


def as_toml(recipe: Recipe, folder: Path | None = None, *, names_only: bool = False) -> str:
    """Paths start from `folder` where they can. With `names_only` they have no folders at all."""
    head: dict[str, Any] = {"format": FORMAT_VERSION}
    if list(recipe.save) != default_save(recipe.steps):
        head["save"] = list(recipe.save)
    if any(recipe.inputs.values()):
        head["inputs"] = recipe.inputs
    elif list(recipe.inputs) != [ONLY_INPUT]:
        head["inputs"] = list(recipe.inputs)
    # Each as a table of its own, since tomli_w would put short steps into one inline list.
    tables = (tomli_w.dumps({"steps": _entry(step, folder, names_only)}) for step in recipe.steps)
    steps = [table.replace("[steps]", "[[steps]]", 1) for table in tables]
    return "\n".join([tomli_w.dumps(head), *steps])


def _entry(step: Step, folder: Path | None, names_only: bool) -> dict[str, Any]:
    settings = {
        name: value.name if names_only and isinstance(value, Path) else _stored(value, folder)
        for name, value in step.settings.items()
    }
    return {"operation": step.operation, **step.inputs, **settings, "result": step.result}


def _stored(value: object, folder: Path | None) -> object:
    if isinstance(value, list | tuple):
        return [_stored(item, folder) for item in value]
    if isinstance(value, Path):
        is_near = folder and value.is_relative_to(folder)
        return (value.relative_to(folder) if folder and is_near else value).as_posix()
    return UNSET if value is None else value
