"""`train_denoiser`. This module loads without PyTorch, so that the widget can open and say so."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Interval

from napari_fovea.core.atomic import written_whole
from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import ImageLike, as_image
from napari_fovea.core.parameters import Display, operation
from napari_fovea.core.report import Report
from napari_fovea.denoising.slices import as_slices
from napari_fovea.training.tuning.pairs import TILE_SIDE, cut_pairs

# The best of many checks is this many decibels ahead by chance.
SMALLEST_GAIN = 0.05
STEPS_A_CHECK = 20
# A run ends when this many checks in a row have together added less than SMALLEST_GAIN.
PATIENCE = 10


@dataclass(frozen=True)
class TrainingCheck:
    """The mean training loss up to `step`, and the gain in dB on the patches held aside."""

    step: int
    loss: float
    gain: float


@dataclass(frozen=True)
class TrainedDenoiser:
    """The best network of a run. `gain` is in dB over the shipped one, on patches held aside."""

    content: bytes = field(repr=False)
    gain: float
    history: tuple[TrainingCheck, ...]
    device: str

    @property
    def is_better(self) -> bool:
        return self.gain >= SMALLEST_GAIN

    def save(self, path: Path | str, *, overwrite: bool = False) -> None:
        """Write the ONNX file that `denoise` takes as `model`."""
        with written_whole(Path(path), overwrite=overwrite) as draft:
            draft.write_bytes(self.content)

    def report(self) -> Report:
        ran = f"Ran {self.history[-1].step} steps on the {self.device}."
        if not self.is_better:
            warning = "No gain over the built-in model on patches held aside: keep using that one."
            return Report(ran, warning=warning)
        return Report(
            f"{self.gain:.2f} dB better than the built-in model on patches held aside. {ran}"
        )


def has_levelled_off(history: list[TrainingCheck]) -> bool:
    """Whether the last PATIENCE checks added nothing to the best gain before them."""
    gains = [0.0, *(check.gain for check in history)]
    return len(gains) > PATIENCE and max(gains) < max(gains[:-PATIENCE]) + SMALLEST_GAIN


def require_pytorch() -> None:
    if not all(map(find_spec, ("torch", "onnx"))):
        raise InputError('Training needs PyTorch: run pip install "napari-fovea[train]".')


@operation
def train_denoiser(
    image: ImageLike,
    target: ImageLike | None = None,
    *,
    target_is: Literal["noisy", "clean"] = "noisy",
    steps: Annotated[int, Interval(ge=10, le=100_000), Display(step=100)] = 1500,
    seed: Annotated[int, Interval(ge=0), Display(advanced=True)] = 0,
    keep_going: Callable[[TrainingCheck], bool] | None = None,
) -> TrainedDenoiser:
    """Fine-tune the shipped network on your own images.

    Parameters
    ----------
    image
        Noisy, and at least 128 x 128 pixels.
    target
        The same scene, pixel for pixel. Without one, `image` is a movie that barely moves, and
        each frame learns from the one beside it.
    target_is
        Whether the target is a second noisy take or a clean image, such as a long exposure.
    steps
        The most batches of eight patches. The run stops sooner when the gain does, and keeps the
        best network on the way.
    seed
        Of the order of the patches.
    keep_going
        Called at each check. False stops the run, which keeps the best network so far.

    Returns
    -------
    TrainedDenoiser
        The best network, and its gain on a quarter of the field that it did not learn from.
    """
    require_pytorch()
    noisy = as_image(as_slices(as_image(image, stack="T")), smallest=2 * TILE_SIDE)
    if target is None and target_is == "clean":
        raise InputError("Neighbouring frames are noisy: choose a clean target, or say noisy.")
    pairs = cut_pairs(
        noisy, None if target is None else as_slices(as_image(target, "target", stack="T"))
    )
    from napari_fovea.training.tuning.fine_tuning import FineTuning, leaving_a_core

    with leaving_a_core():
        tuning = FineTuning(pairs, target_is == "clean", seed)
        history = []
        for start in range(0, steps, STEPS_A_CHECK):
            stop = min(start + STEPS_A_CHECK, steps)
            with stage(start / steps, stop / steps):
                history.append(TrainingCheck(stop, *tuning.advance(stop - start, start / steps)))
            if (keep_going and not keep_going(history[-1])) or has_levelled_off(history):
                break
    return TrainedDenoiser(tuning.best_file, tuning.best_gain, tuple(history), tuning.device_name)
