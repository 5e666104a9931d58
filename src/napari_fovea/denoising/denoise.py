"""`denoise`: measure each channel's noise once, then remove it tile by tile."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import deliver, require_room
from napari_fovea.core.execution.inference import Network
from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import OutputType, output_dtype
from napari_fovea.core.parameters import Display, operation
from napari_fovea.core.report import Report, channel_name
from napari_fovea.denoising import residual
from napari_fovea.denoising.channel import ChannelNoise, estimate_all
from napari_fovea.denoising.network import STRIDE, load_denoiser, predict
from napari_fovea.denoising.noise import NoiseModel

TILING = driver.Tiling("YX", side=(896, 896), halo=(96, 96), align=STRIDE, working_bytes=500)
# Below this share of the image's range, noise is rounding error. The network needs more than zero.
FAINTEST_NOISE = 1e-6


@dataclass(frozen=True)
class Denoised:
    """What `denoise` returns.

    `edges` is each pixel's chance of lying on an edge, `noise` has a model for each channel in
    the image's own units, and `device` is what ran the network.
    """

    image: Image
    edges: Image | None
    noise: tuple[NoiseModel, ...]
    device: str

    def report(self) -> Report:
        lines, figures = [str(model) for model in self.noise], dict[str, float | str]()
        for place, model in enumerate(self.noise):
            figures[f"noise_sigma_{place}" if lines[1:] else "noise_sigma"] = float(model.sigma)
            if lines[1:]:
                lines[place] = f"{channel_name(place, self.image.details.channel_names)}: {model}"
        return Report("\n".join(lines), figures=figures)


@operation
def denoise(
    image: ImageLike,
    sigma: Annotated[float | None, Interval(ge=0), Display(advanced=True, label="Noise σ")] = None,
    *,
    strength: Annotated[float, Interval(ge=0, le=3), Display(step=0.05, slider=True)] = 1.0,
    remove_hot_pixels: Annotated[bool, Display(advanced=True)] = False,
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
    strength
        Scales the noise that is removed. Less keeps more grain, and more smooths more.
    remove_hot_pixels
        Replace single pixels that stand far above all their neighbours. By default they are kept.
    model
        A network saved by Train Denoiser, in place of the one that comes with Fovea.
    output_type
        float32 keeps dim signal that rounding to the input's type would erase.
    edges
        Also return the network's map of edges.
    """
    source = as_image(image)
    network = load_denoiser(model)
    outputs = [
        driver.Output(output_dtype(output_type, source.dtype), source.grid.is_colour, source)
    ]
    if edges:
        outputs.append(driver.Output(np.dtype(np.float32), like=source, quantity="map"))
    require_room(source.grid, TILING, outputs, [source])
    with stage(0, 0.05):
        channels = estimate_all(source, sigma)
    work = _Work(source, network, strength, remove_hot_pixels, edges)
    with stage(0.05, 1):
        plan = driver.Plan(source.grid, channels, work.apply, TILING, outputs)
        clean, *maps = deliver(plan, [source])
    noise = tuple(channel.in_image_units() for channel in channels)
    return Denoised(clean, maps[0] if edges else None, noise, network.device)


def removed_by(result: Denoised, noisy: Image) -> Image:
    """`noisy` less its denoised self, as float32. It should hold nothing but noise."""

    def subtract(_: None, block: driver.Block) -> list[Float32Array]:
        return [block.read(noisy)[0] - block.read(result.image)[0]]

    outputs = [driver.Output(np.dtype(np.float32), noisy.grid.is_colour)]
    tiling = driver.Tiling("YX", TILING.side, (0, 0))
    return deliver(driver.Plan(noisy.grid, [None], subtract, tiling, outputs), [noisy])[0]


@dataclass(frozen=True)
class _Work:
    """The settings that every tile shares."""

    source: Image
    network: Network
    strength: float
    remove_hot_pixels: bool
    edges: bool

    def apply(self, channel: ChannelNoise, block: driver.Block) -> list[NDArray[Any]]:
        values, missing = block.read(self.source, channel.scale)
        planes = list(zip(channel.split(values), channel.planes, strict=True))
        found = staged_map(lambda plane: self._noise_and_edges(*plane, missing), planes)
        noises, edge_maps = zip(*found, strict=True)
        clean = channel.scale.restore(values - channel.join(np.array(noises)))
        return [clean, edge_maps[0]] if self.edges else [clean]

    def _noise_and_edges(
        self, plane: Float32Array, model: NoiseModel, missing: Mask
    ) -> tuple[Float32Array, Float32Array]:
        level = model.level(plane)
        # Hot pixels would blind the network to the contrast around them, so it never sees them.
        hot = residual.hot_pixels(plane, level)
        if hot.any():
            plane = plane - hot
            level = model.level(plane)
        level = np.maximum(self.strength * level, FAINTEST_NOISE)
        noise, edges = predict(self.network, plane, level, model.correlation)
        counted = ~(missing | residual.constant_regions(plane)) & (level > FAINTEST_NOISE)
        noise = residual.without_local_mean(noise, counted)
        return (noise + hot if self.remove_hot_pixels else noise), edges
