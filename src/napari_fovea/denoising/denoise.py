"""`denoise`: measure each channel's noise once, then remove it tile by tile."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import deliver, require_room
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.pixels import OutputType, output_dtype
from napari_fovea.core.parameters import Display, operation
from napari_fovea.core.report import Report, channel_name
from napari_fovea.denoising.estimation.channel import estimate_all
from napari_fovea.denoising.estimation.measurement import WEAK_CONTRAST
from napari_fovea.denoising.neighbours import Neighbourhoods
from napari_fovea.denoising.network import STRIDE, load_denoiser, takes_neighbours
from napari_fovea.denoising.noise import NoiseModel
from napari_fovea.denoising.removal import Removal
from napari_fovea.denoising.slices import as_slices, slice_axes

Neighbours = Literal["auto", "time", "depth", "none"]

TILING = driver.Tiling("YX", side=(896, 896), halo=(96, 96), align=STRIDE, working_bytes=500)
STACK_WORKING_BYTES = 1500
ALONE = "each frame was denoised alone."
AXES: dict[Neighbours, str] = {"time": "T", "depth": "Z"}


@dataclass(frozen=True)
class Denoised:
    """What `denoise` returns.

    Attributes
    ----------
    image
        The denoised image.
    edges
        Each pixel's chance of lying on an edge.
    noise
        A model for each channel, in the image's own units.
    device
        What ran the network.
    neighbours
        Which were used: "time", "depth" or "none".
    too_weak
        For each channel, whether even its strongest detail hardly stands out of the noise.
    note
        What else was done, in words.
    """

    image: Image
    edges: Image | None
    noise: tuple[NoiseModel, ...]
    device: str
    neighbours: Neighbours = "none"
    too_weak: tuple[bool, ...] = ()
    note: str = ""

    def report(self) -> Report:
        names = [
            channel_name(at, self.image.details.channel_names) for at in range(len(self.noise))
        ]
        lines, figures = [str(model) for model in self.noise], dict[str, float | str]()
        for place, model in enumerate(self.noise):
            figures[f"noise_sigma_{place}" if names[1:] else "noise_sigma"] = float(model.sigma)
            if names[1:]:
                lines[place] = f"{names[place]}: {model}"
        figures["neighbours"] = self.neighbours
        weak = [name for name, is_weak in zip(names, self.too_weak, strict=False) if is_weak]
        warning = (
            f"The signal{' in ' + ' and '.join(weak) if names[1:] else ''} is too weak for fine "
            "detail to be trusted: check small shapes against more exposures, or their mean."
        )
        summary = "\n".join(filter(None, [*lines, self.note]))
        return Report(summary, figures=figures, warning=warning if weak else "")


@operation
def denoise(
    image: ImageLike,
    sigma: Annotated[float | None, Interval(ge=0), Display(advanced=True, label="Noise σ")] = None,
    *,
    neighbours: Neighbours = "auto",
    strength: Annotated[float, Interval(ge=0, le=3), Display(step=0.05, slider=True)] = 1.0,
    remove_hot_pixels: Annotated[bool, Display(advanced=True)] = False,
    remove_floor: Annotated[bool, Display(advanced=True, label="Remove MRI floor")] = True,
    model: Annotated[Path | None, Display(advanced=True, unset="Built in", suffix=".onnx")] = None,
    output_type: Annotated[OutputType, Display(advanced=True)] = "float32",
    edges: bool = True,
) -> Denoised:
    """Remove noise, and keep brightness where it was.

    Parameters
    ----------
    image
        Grey or colour. All frames and slices of a channel share one noise model.
    sigma
        The noise's standard deviation in the image's own units, the same at any brightness.
        By default it is measured, with how it grows with brightness.
    neighbours
        The frames that help to denoise each frame, where they show the same scene. auto uses time
        if there is a time axis, and else depth. none keeps frames independent of each other.
    strength
        Scales the noise that is removed. Less keeps more grain, and more smooths more.
    remove_hot_pixels
        Replace single pixels that stand far above all their neighbours. By default they are kept.
    remove_floor
        Where noise is found to be Rician, as in magnitude MRI, take out the brightness it adds.
    model
        A network saved by Train Denoiser, in place of the one that comes with Fovea.
    output_type
        float32 keeps dim signal that rounding to the input's type would erase.
    edges
        Also return the network's map of edges.

    Returns
    -------
    Denoised
        The image, its edges, and the noise that was found.
    """
    source = _named(image, neighbours)
    slices, own = as_image(as_slices(source)), slice_axes(source.grid)
    used, note = _chosen(neighbours, slices, model)
    outputs = [
        driver.Output(output_dtype(output_type, source.dtype), source.grid.is_colour, source)
    ]
    if edges:
        outputs.append(driver.Output(np.dtype(np.float32), like=source, quantity="map"))
    require_room(source.grid, _tiling(used, own), outputs, [source])
    with stage(0, 0.05):
        channels = estimate_all(slices, sigma, AXES.get(used, ""))
    if neighbours == "auto" and all(channel.is_unrelated for channel in channels):
        used, note = "none", f"Neighbours in {used} show other things: {ALONE}"
    network, tiling = load_denoiser(model, stack=used != "none"), _tiling(used, own)
    neighbourhoods = (
        Neighbourhoods(tiling.along, source.grid.size(tiling.along)) if tiling.along else None
    )
    removal = Removal(
        source, network, neighbourhoods, strength, remove_hot_pixels, remove_floor, edges, not model
    )
    with stage(0.05, 1):
        plan = driver.Plan(source.grid, channels, removal.apply, tiling, outputs)
        clean, *maps = deliver(plan, [source])
    noise = tuple(channel.in_image_units() for channel in channels)
    if remove_floor and any(each.rician_zero is not None for each in noise):
        note = f"{note} Removed the floor that Rician noise adds to dark pixels.".strip()
    too_weak = tuple(channel.contrast < WEAK_CONTRAST for channel in channels)
    return Denoised(clean, maps[0] if edges else None, noise, network.device, used, too_weak, note)


def _named(image: ImageLike, asked: Neighbours) -> Image:
    """Whoever asks for neighbours in time takes an axis that nobody has named for time."""
    source = as_image(image, stack=AXES.get(asked, "Z"), smallest=1)
    if asked == "time" and "Z" in source.details.guessed_axes and "T" not in source.axes:
        return Calibration(axes=source.axes.replace("Z", "T")).apply(source)
    return source


def _chosen(asked: Neighbours, image: Image, model: Path | None) -> tuple[Neighbours, str]:
    """The neighbours to use, and that in words. A single image has none, whichever were asked."""
    is_able = not model or takes_neighbours(load_denoiser(model))
    present = [name for name, axis in AXES.items() if image.grid.size(axis) > 1]
    if asked == "none" or not present:
        return "none", ALONE.capitalize() if present else ""
    if asked == "auto" and not is_able:
        return "none", f"This model takes no neighbours: {ALONE}"
    if not is_able:
        raise InputError("This model takes no neighbours: set them to none, or train it again.")
    if asked != "auto" and asked not in present:
        raise InputError(
            f"'{image.name}' has axes {image.axes}, with no neighbours in {asked}: "
            f"correct its axes, or set neighbours to {present[0]} or none."
        )
    used = present[0] if asked == "auto" else asked
    return used, f"Used each frame's neighbours in {used}."


def _tiling(used: Neighbours, slices: str) -> driver.Tiling:
    """`slices` are the letters of the axis across the slices, and of their rows and columns."""
    if used == "none":
        return replace(TILING, space=slices[1:])
    along = "T" if used == "time" else slices[0]
    return replace(TILING, space=slices[1:], along=along, working_bytes=STACK_WORKING_BYTES)


def removed_by(result: Denoised, noisy: Image) -> Image:
    """`noisy` less its denoised self, as float32. It should hold nothing but noise."""

    def subtract(_: None, block: driver.Block) -> list[Float32Array]:
        return [block.read(noisy)[0] - block.read(result.image)[0]]

    outputs = [driver.Output(np.dtype(np.float32), noisy.grid.is_colour)]
    tiling = driver.Tiling(slice_axes(noisy.grid)[1:], TILING.side, (0, 0))
    return deliver(driver.Plan(noisy.grid, [None], subtract, tiling, outputs), [noisy])[0]
