"""`python -m napari_fovea.training NETWORK ...` trains one of the networks."""

import logging

from cyclopts import App, Parameter

from napari_fovea.core.errors import InputError
from napari_fovea.training import runs
from napari_fovea.training.retina.prepare import prepare_retinas

# The options stand by themselves: --seconds, and not --options.seconds.
Parameter(name="*")(runs.RunOptions)

app = App(name="python -m napari_fovea.training", help="Train Fovea's networks.")
app.command(runs.train_single_denoiser, name="single-denoiser")
app.command(runs.train_stack_denoiser, name="stack-denoiser")
app.command(runs.train_retina, name="retina")
app.command(runs.train_plane, name="plane")
app.command(runs.train_volume, name="volume")
app.command(prepare_retinas)

if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("napari_fovea").setLevel(logging.INFO)
    try:
        app()
    except InputError as error:
        raise SystemExit(str(error)) from None
