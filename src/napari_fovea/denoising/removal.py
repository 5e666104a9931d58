"""The apply half of denoising: one tile of one frame, with its neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Block
from napari_fovea.core.execution.inference import Network
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import fill_missing, read
from napari_fovea.denoising import residual
from napari_fovea.denoising.estimation.channel import ChannelNoise
from napari_fovea.denoising.neighbours import GroupMeans, Neighbourhoods, TileFrame, glow_of
from napari_fovea.denoising.network import predict
from napari_fovea.denoising.noise import NoiseModel

# Below this share of the image's range, noise is rounding error. The network needs more than zero.
FAINTEST_NOISE = 1e-6


@dataclass(frozen=True)
class Removal:
    """The settings that every tile shares. Without `neighbourhoods`, frames are denoised alone."""

    source: Image
    network: Network
    neighbourhoods: Neighbourhoods | None
    strength: float
    remove_hot_pixels: bool
    remove_floor: bool
    edges: bool
    # A user's own network may know noise, such as stripes, that a linear filter would bring back.
    is_shipped: bool

    def apply(self, channel: ChannelNoise, block: Block) -> list[NDArray[Any]]:
        frame, groups = self._read(channel, block)
        planes = channel.split(frame.cooled)
        means = channel.split(groups.means) if groups else planes

        def in_plane(place: int) -> tuple[Float32Array, Float32Array]:
            others = groups and GroupMeans(means[place], groups.counts)
            return self._noise_and_edges(
                planes[place], channel.planes[place], frame.missing, others, channel.doubt
            )

        noises, edge_maps = zip(*staged_map(in_plane, range(len(planes))), strict=True)
        values = frame.cooled if self.remove_hot_pixels else frame.values
        clean = channel.scale.restore(values - channel.join(np.array(noises)))
        clean[:, frame.missing] = edge_maps[0][frame.missing] = np.nan
        return [clean, edge_maps[0]] if self.edges else [clean]

    def _read(self, channel: ChannelNoise, block: Block) -> tuple[TileFrame, GroupMeans | None]:
        def frame(**at: int) -> TileFrame:
            index = block.index(self.source, block.window) | at
            values, missing = fill_missing(
                read(self.source, index, "".join(block.window), channel.scale)
            )
            hot, glows = [], []
            for plane, model in zip(channel.split(values), channel.planes, strict=True):
                level = model.level(plane)
                # Hot pixels would blind the network to the contrast around them.
                hot.append(residual.hot_pixels(plane, level))
                if self.neighbourhoods:
                    glows.append(glow_of(plane - hot[-1], level, model))
            cooled = values - channel.join(np.array(hot)) if any(map(np.any, hot)) else values
            return TileFrame(values, cooled, missing, np.array(glows))

        if not self.neighbourhoods:
            return frame(), None
        axis = self.neighbourhoods.axis
        tile = repr((block.position | {axis: 0}, block.window))
        return self.neighbourhoods.around(
            tile, block.position[axis], lambda at: frame(**{axis: at})
        )

    def _noise_and_edges(
        self,
        plane: Float32Array,
        model: NoiseModel,
        missing: Mask,
        groups: GroupMeans | None,
        doubt: float,
    ) -> tuple[Float32Array, Float32Array]:
        level = np.maximum(self.strength * model.level(plane), FAINTEST_NOISE)
        noise, edges = predict(self.network, plane, level, model.correlation, groups)
        counted = ~(missing | residual.constant_regions(plane)) & (level > FAINTEST_NOISE)
        if groups and groups.counts.any():
            others = np.einsum("g,g...->...", groups.counts / groups.counts.sum(), groups.means)
            variance = level**2 * np.float32(model.share_after_blur(residual.PATTERN_BLUR))
            noise = residual.without_pattern(noise * counted, plane, others, variance)
        elif doubt and self.is_shipped:
            noise = residual.without_invention(noise * counted, plane, level, model, doubt)
        noise = residual.without_local_mean(noise, counted)
        if self.remove_floor and model.rician_zero is not None:
            noise += min(self.strength, 1) * model.floor(plane - noise) * counted
        return noise, edges
