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
from napari_fovea.denoising.channel import estimate_all
from napari_fovea.denoising.neighbours import Series
from napari_fovea.denoising.network import STRIDE, load_denoiser, takes_neighbours
from napari_fovea.denoising.noise import NoiseModel
from napari_fovea.denoising.removal import Removal
from napari_fovea.denoising.slices import as_slices, slice_axes

Neighbours = Literal["auto", "time", "depth", "none"]

TILING = driver.Tiling("YX", side=(896, 896), halo=(96, 96), align=STRIDE, working_bytes=500)
STACK_TILING = replace(TILING, working_bytes=1500)
AXES: dict[Neighbours, str] = {"time": "T", "depth": "Z"}
# Pure noise has a contrast of about 2.
WEAK_CONTRAST = 4.0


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
    source = as_image(image, stack=AXES.get(neighbours, "Z"), smallest=1)
    is_open = source.details.guessed_axes == "Z" and "T" not in source.axes
    if neighbours == "time" and is_open:
        source = Calibration(axes=source.axes.replace("Z", "T")).apply(source)
    slices, own = as_image(as_slices(source)), slice_axes(source.grid)
    used = _chosen(neighbours, slices)
    network = load_denoiser(model, stack=used != "none")
    notes = [f"Used each frame's neighbours in {used}."] if used != "none" else []
    if used != "none" and not takes_neighbours(network):
        if neighbours != "auto":
            raise InputError(
                "This model takes no neighbours: set neighbours to none, or train it again."
            )
        used, notes = "none", ["This model takes no neighbours: each frame was denoised alone."]
    along = {"time": "T", "depth": own[0]}.get(used, "")
    tiling = replace(
        STACK_TILING if takes_neighbours(network) else TILING, space=own[1:], along=along
    )
    outputs = [
        driver.Output(output_dtype(output_type, source.dtype), source.grid.is_colour, source)
    ]
    if edges:
        outputs.append(driver.Output(np.dtype(np.float32), like=source, quantity="map"))
    require_room(source.grid, tiling, outputs, [source])
    with stage(0, 0.05):
        channels = estimate_all(slices, sigma, AXES.get(used, ""))
    series = Series(along, source.grid.size(along)) if along else None
    removal = Removal(source, network, series, strength, remove_hot_pixels, remove_floor, edges)
    with stage(0.05, 1):
        plan = driver.Plan(source.grid, channels, removal.apply, tiling, outputs)
        clean, *maps = deliver(plan, [source])
    noise = tuple(channel.in_image_units() for channel in channels)
    if remove_floor and any(each.rician_zero is not None for each in noise):
        notes.append("Removed the floor that Rician noise adds to dark pixels.")
    too_weak = tuple(channel.contrast < WEAK_CONTRAST for channel in channels)
    return Denoised(
        clean, maps[0] if edges else None, noise, network.device, used, too_weak, " ".join(notes)
    )


def _chosen(asked: Neighbours, image: Image) -> Neighbours:
    """The neighbours that are used. A single image has none, whichever were asked for."""
    present = [name for name, axis in AXES.items() if image.grid.size(axis) > 1]
    if asked == "none" or not present:
        return "none"
    if asked != "auto" and asked not in present:
        raise InputError(
            f"'{image.name}' has axes {image.axes}, with no neighbours in {asked}: "
            f"correct its axes, or set neighbours to {present[0]} or none."
        )
    return present[0] if asked == "auto" else asked


def removed_by(result: Denoised, noisy: Image) -> Image:
    """`noisy` less its denoised self, as float32. It should hold nothing but noise."""

    def subtract(_: None, block: driver.Block) -> list[Float32Array]:
        return [block.read(noisy)[0] - block.read(result.image)[0]]

    outputs = [driver.Output(np.dtype(np.float32), noisy.grid.is_colour)]
    tiling = driver.Tiling(slice_axes(noisy.grid)[1:], TILING.side, (0, 0))
    return deliver(driver.Plan(noisy.grid, [None], subtract, tiling, outputs), [noisy])[0]
