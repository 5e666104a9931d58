"""`fovea run`, and the two ways in which any command delivers: to a folder, or to a file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from napari_fovea.batch.cases import Case, find_cases
from napari_fovea.batch.single import run_to_file
from napari_fovea.batch.state import Record
from napari_fovea.cli.console import FAILED, SUCCEEDED, explained, progress_bar, say
from napari_fovea.cli.options import NO_OPTIONS, WRITING, Options
from napari_fovea.cli.wildcards import expanded
from napari_fovea.recipe.files import load_recipe
from napari_fovea.recipe.model import Recipe

HOW_TO_NAME_AXES = "Name them with --axes."


def run(
    recipe: Path,
    inputs: list[Path],
    /,
    *,
    out: Annotated[Path, WRITING],
    options: Options = NO_OPTIONS,
) -> int:
    """Run a recipe on files, folders or a CSV file of cases.

    Parameters
    ----------
    recipe
        A TOML file of steps.
    inputs
        Images and folders of images. For a recipe with several inputs, a CSV file with a column
        for each and a row a case, or else the images of one case, in order.
    out
        The folder for the results, the tables and the page.
    """

    def work() -> int:
        loaded = options.applied_to(load_recipe(recipe))
        cases = find_cases(loaded, expanded(inputs), stacks=options.stacks)
        return to_folder(loaded, cases, out, options)

    return explained(work)


def to_folder(recipe: Recipe, cases: Sequence[Case], out: Path, options: Options) -> int:
    from napari_fovea.batch.running import run_batch  # One file needs none of its imports.

    def tell(record: Record) -> None:
        say(f"{record.status}: {record.name}", "red" if record.has_failed else "")

    with progress_bar():
        batch = run_batch(
            recipe,
            cases,
            out,
            file_format=options.format,
            overwrite=options.overwrite,
            scheduler=options.scheduler,
            on_case=tell,
        )
    if guesses := [guess for record in batch.records for guess in record.guesses]:
        others = f" So are those of {len(guesses) - 1:,} more." if guesses[1:] else ""
        say(f"{guesses[0]}{others} {HOW_TO_NAME_AXES}", "yellow")
    for note in batch.notes:
        say(note, "yellow")
    say(f"{batch.summary} See {batch.page}")
    for record in sorted(batch.records, key=lambda record: record.has_failed):
        if record.message:
            style = "red" if record.has_failed else "yellow"
            say(f"  {record.name} ({record.status}): {record.message}", style)
    return FAILED if batch.failures else SUCCEEDED


def to_file(recipe: Recipe, inputs: Mapping[str, Path], out: Path, options: Options) -> int:
    with progress_bar():
        result, written = run_to_file(
            recipe, inputs, out, overwrite=options.overwrite, scheduler=options.scheduler
        )
    for guess in result.guesses:
        say(f"{guess} {HOW_TO_NAME_AXES}", "yellow")
    for caution in result.cautions:
        say(caution, "yellow")
    for report in result.findings.values():
        for line in report.message.splitlines():
            say(line, "yellow" if line in report.warning else "")
    for path in written:
        say(f"Wrote {path}")
    return SUCCEEDED
