"""The `fovea` command. Each subcommand is imported when it is called, so that help is quick."""

import gc
from pathlib import Path

from cyclopts import App, Parameter

from napari_fovea.core.version import this_version
from napari_fovea.operations import PUBLIC

GARBAGE_THRESHOLD = 200_000

app = App(
    name="fovea",
    help="Fuse, register, stitch, denoise and segment vessels, with no window.",
    help_format="plaintext",
    version=this_version,
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)

for place, (name, operation) in enumerate(PUBLIC.items()):
    target = f"{__name__}.operations:{name}"
    app.command(target, name=operation.command, help=operation.summary, sort_key=place)
app.command(
    f"{__name__}.run:run",
    name="run",
    help="Run a recipe on files, folders or a CSV file of cases.",
    sort_key=len(PUBLIC),
)


@app.command(sort_key=len(PUBLIC) + 1)
def demo(*, out: Path | None = None) -> int:
    """Show the samples with their results.

    Parameters
    ----------
    out
        Write the results and a before-and-after picture to this folder, and open no window.
    """
    from napari_fovea.cli.console import explained
    from napari_fovea.demo import demo

    return explained(lambda: demo(out))


def main() -> None:
    """The program. Looking for garbage among freshly imported modules would take a fifth of it."""
    gc.set_threshold(GARBAGE_THRESHOLD)
    try:
        app()
    finally:
        gc.freeze()
