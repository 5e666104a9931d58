"""The `fovea` command. Each subcommand is imported when it is called, so that help is quick."""

from importlib.metadata import version
from pathlib import Path

from cyclopts import App, Parameter

COMMANDS = {
    "operations:fuse": "Make one picture from a focus stack, or from several modalities.",
    "operations:register": "Align images to a fixed one.",
    "operations:stabilize": "Correct the drift of movies.",
    "operations:denoise": "Remove noise.",
    "operations:vessels": "Segment blood vessels.",
    "operations:measure": "Measure the vessels in masks.",
    "run:run": "Run a recipe on files, folders or a CSV file of cases.",
}

app = App(
    name="fovea",
    help="Fuse, register, denoise and segment vessels, with no window.",
    help_format="plaintext",
    version=lambda: version("napari-fovea"),
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)

for place, (target, summary) in enumerate(COMMANDS.items()):
    name = target.partition(":")[2]
    app.command(f"{__name__}.{target}", name=name, help=summary, sort_key=place)


@app.command(sort_key=len(COMMANDS))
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
