"""`train_denoiser`. This module loads without PyTorch, so that the widget can open and say so."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Interval

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import ImageLike, as_image
from napari_fovea.core.parameters import Display, operation
from napari_fovea.denoising.network import SHIPPED_MODEL
from napari_fovea.training.denoiser.pairs import TILE_SIDE, cut_pairs, neighbouring_frames

# The best of many checks is this many decibels ahead by chance.
SMALLEST_GAIN = 0.05
STEPS_A_CHECK = 20


@dataclass(frozen=True)
class Check:
    """The mean training loss up to `step`, and the gain in dB on the patches held aside."""

    step: int
    loss: float
    gain: float


@dataclass(frozen=True)
class TrainedDenoiser:
    """The best network of a run. `gain` is in dB over the shipped one, on patches held aside."""

    content: bytes = field(repr=False)
    gain: float
    history: tuple[Check, ...]
    device: str

    @property
    def is_better(self) -> bool:
        return self.gain >= SMALLEST_GAIN

    def save(self, path: Path | str, *, overwrite: bool = False) -> None:
        """Write the ONNX file that `denoise` takes as `model`."""
        with Path(path).open("wb" if overwrite else "xb") as file:
            file.write(self.content)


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
    keep_going: Callable[[Check], bool] | None = None,
) -> TrainedDenoiser:
    """Fine-tune the shipped network on your own images.

    Parameters
    ----------
    image
        Noisy, and at least 128 x 128 pixels.
    target
        The same scene, pixel for pixel. By default each frame's target is the next frame.
    target_is
        Whether the target is a second noisy take or a clean image, such as a long exposure.
    steps
        Batches of eight patches. The best network on the way is kept.
    seed
        Of the order of the patches.
    keep_going
        Called at each check. False stops the run, which keeps the best network so far.
    """
    require_pytorch()
    noisy = as_image(image, stack="T", smallest=2 * TILE_SIDE)
    if target is None and target_is == "clean":
        raise InputError("Neighbouring frames are noisy: choose a clean target, or say noisy.")
    if target is None:
        pairs = cut_pairs(*neighbouring_frames(noisy))
    else:
        pairs = cut_pairs(noisy, as_image(target, "target", stack="T"))
    from napari_fovea.training.denoiser.fine_tuning import FineTuning, leaving_a_core

    with leaving_a_core():
        tuning = FineTuning(SHIPPED_MODEL, pairs, target_is == "clean", steps, seed)
        history = []
        for start in range(0, steps, STEPS_A_CHECK):
            stop = min(start + STEPS_A_CHECK, steps)
            with stage(start / steps, stop / steps):
                history.append(Check(stop, *tuning.advance(stop - start)))
            if keep_going and not keep_going(history[-1]):
                break
    return TrainedDenoiser(tuning.best_file(), tuning.best_gain, tuple(history), tuning.device_name)
