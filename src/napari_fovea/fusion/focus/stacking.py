"""One sharp picture and a depth map from a focus stack, reading a few slices at a time.

A first pass finds how sharp each slice is, and a second mixes the slices by their shares. Every
pixel is a weighted mean of that pixel in the slices, with the same weights for red, green and blue.
"""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Block, Tiling
from napari_fovea.core.execution.parallel import kernel, over_rows, parallel_map, streamed_map
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.pixels import LUMA_WEIGHTS, UNSCALED, Scale, load
from napari_fovea.core.image.sampling import sample_windows, spread, value_range
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine, corners
from napari_fovea.fusion.focus.alignment import Alignment, Lineup
from napari_fovea.fusion.focus.moving import moved
from napari_fovea.fusion.focus.pyramid import enlarged
from napari_fovea.fusion.focus.sharpness import Ballot, FocusCurves, sharpness
from napari_fovea.fusion.scales import shared_scale
from napari_fovea.fusion.sources import Sources

# Large tiles, since each one reads every slice again.
TILE_SIDE = 2048
SLICES_AT_ONCE = 4
# In pixels of the maps.
WINDOW_REACH = 40
# Larger frames show an object, and its blur, on more pixels. Their maps are coarser to match.
SIDES_FOR_A_HALVING = (0, 1200, 3600)
SAMPLED_SLICES, SAMPLED_PIXELS = 3, 1 << 18
RED, GREEN, BLUE = LUMA_WEIGHTS
# Keeps a pixel filled where the slices that won it have no data.
LEAST_WEIGHT = np.float32(1e-30)


def halvings_for(grid: Grid) -> int:
    """How many times a frame is halved to give the maps of sharpness and depth."""
    return bisect(SIDES_FOR_A_HALVING, sqrt(prod(grid.sizes("YX"))))


def tiling(grid: Grid) -> Tiling:
    halo, align = WINDOW_REACH << halvings_for(grid), 4 << halvings_for(grid)
    return Tiling("YX", (TILE_SIDE, TILE_SIDE), (halo, halo), align, working_bytes=200)


@dataclass(frozen=True)
class Slices:
    """One channel's slices. With `keeps_units` they are mixed as they are stored."""

    sources: Sources
    scales: Sequence[Scale]
    keeps_units: bool

    @classmethod
    def estimate(cls, sources: Sources, keeps_units: bool) -> "Slices":
        if keeps_units:
            return cls(sources, [shared_scale(sources.as_given)] * len(sources), keeps_units)
        scales = [Scale.between(*value_range(image)) for image in sources.images]
        return cls(sources, scales, keeps_units)

    def load(self, place: int, index: Index) -> NDArray[Any]:
        """Part of a slice as contiguous (rows, columns, samples), with NaN where it has no data."""
        pixels = load(self.sources.part(place, index), {}, "YXS")
        if not self.keeps_units:
            pixels = self.scales[place].normalise(pixels)
        if self.sources.is_colour and pixels.shape[-1] == 1:
            pixels = pixels.repeat(3, axis=-1)
        if pixels.dtype in (np.uint8, np.uint16):  # These have no gaps, and kernels of their own.
            return np.ascontiguousarray(pixels)
        pixels = np.ascontiguousarray(pixels, np.result_type(pixels.dtype, np.float32))
        if not (known := np.isfinite(pixels)).all():
            pixels = np.where(known.all(axis=-1, keepdims=True), pixels, np.nan)
        return pixels

    def sharpness(self, place: int, index: Index) -> Float32Array:
        pixels = self.load(place, index)
        scale = self.scales[place] if self.keeps_units else UNSCALED
        brightness = np.empty(pixels.shape[:2], np.float32)
        exact = np.result_type(pixels.dtype, np.float32).type
        arguments = pixels, exact(scale.low), exact(1 / scale.span), brightness
        over_rows(_brightness_rows, len(pixels), pixels[0].size, *arguments)
        return sharpness(brightness, halvings_for(self.sources.grid))

    def noise_ceiling(self) -> float:
        """The most sharpness that may be noise: most places in a stack are out of focus."""
        windows = sample_windows(self.sources.grid, SAMPLED_PIXELS)
        places = spread(len(self.sources), SAMPLED_SLICES)
        found = np.concatenate(
            parallel_map(lambda at: self.sharpness(*at).ravel(), product(places, windows))
        )
        return 2 * float(np.median(found[found > 0])) if (found > 0).any() else 0.0

    def block(self, place: int, block: Block, move: Affine | None) -> NDArray[Any]:
        """A slice on the pixels of `block`, as `load` has it."""
        index, to_loaded = self._behind(block, move)
        pixels = self.load(place, index)
        return moved(pixels, to_loaded, block.shape) if move else pixels

    def block_sharpness(self, place: int, block: Block, move: Affine | None) -> Float32Array:
        """Measured before the move, since resampling blurs and would favour the unmoved slice."""
        index, to_loaded = self._behind(block, move)
        measured, step = self.sharpness(place, index), 1 << halvings_for(self.sources.grid)
        if not move:
            return measured
        from_map = Affine.of(step * np.eye(2), (step - 1) / 2)
        shape = [-(-length // step) for length in block.shape]
        return warp(measured, from_map.inverse() @ to_loaded @ from_map, shape)

    def _behind(self, block: Block, move: Affine | None) -> tuple[Index, Affine]:
        """The part of a slice that shows in `block`, and the map from the block's pixels to it."""
        if not move:
            return {**block.position, **block.window}, Affine.identity(2)
        grid = self.sources.grid
        align, last = tiling(grid).align, np.array(grid.sizes("YX")) - 1
        to_slice = move @ Affine.translation([part.start for part in block.window.values()])
        reached = to_slice.map_points(corners(block.shape))
        first = reached.min(axis=0).clip(0, last).astype(int) // align * align
        stops = reached.max(axis=0).clip(0, last).astype(int) + align
        window = dict(zip("YX", map(slice, first.tolist(), stops.tolist()), strict=True))
        return {**block.position, **window}, Affine.translation(-first) @ to_slice


@dataclass(frozen=True)
class FocusFusion:
    """The fusion of `slices` at the depth that `guide` shows, which may be the same channel."""

    slices: Slices
    guide: Slices
    alignment: Alignment
    noise_ceiling: float

    def apply(self, block: Block) -> list[NDArray[Any]]:
        """The sharp block, and its depth in slices."""
        with stage(0, 0.1):
            lineup = self.alignment.at(block.position["T"])
        with stage(0.1, 0.5):
            ballot = self._find_depth(block, lineup.moves)
        with stage(0.5, 1):
            fused = self._mix(block, lineup, ballot)
        depth = enlarged(ballot.agreed_depth(), block.shape)
        return [np.moveaxis(fused, -1, 0), depth.clip(0, len(lineup.moves) - 1, out=depth)]

    def _find_depth(self, block: Block, moves: Sequence[Affine | None]) -> Ballot:
        step = 1 << halvings_for(self.guide.sources.grid)
        curves = FocusCurves([-(-length // step) for length in block.shape])

        def measure(place: int) -> Float32Array:
            return self.guide.block_sharpness(place, block, moves[place])

        for measured in streamed_map(measure, range(len(moves)), SLICES_AT_ONCE):
            curves.add(measured)
        return curves.ballot(self.noise_ceiling)

    def _mix(self, block: Block, lineup: Lineup, ballot: Ballot) -> NDArray[Any]:
        sources, moves = self.slices.sources, lineup.moves
        # Blending slices that are out of line would show everything twice.
        share = ballot.decisive_share if lineup.is_off else ballot.share
        exact = np.result_type(np.float32, *{image.dtype for image in sources.images})
        fused = np.zeros((*block.shape, 3 if sources.is_colour else 1), exact)
        weights = np.zeros(block.shape, np.float32)

        def with_shares(place: int) -> tuple[NDArray[Any], Float32Array]:
            shares = enlarged(share(place), [(length + 1) // 2 for length in block.shape])
            return self.slices.block(place, block, moves[place]), shares

        for pixels, shares in streamed_map(with_shares, range(len(moves)), SLICES_AT_ONCE):
            over_rows(_mix_rows, *block.shape, pixels, shares, weights, fused)
        block.missing = weights == 0
        return fused


@kernel
def _brightness_rows(
    pixels: NDArray[Any], low: float, gain: float, brightness: Float32Array, start: int, stop: int
) -> None:
    for row in range(start, stop):
        line, out = pixels[row].ravel(), brightness[row]
        if pixels.shape[2] == 1:
            for place in range(len(out)):
                out[place] = gain * (line[place] - low)
        else:
            for place in range(len(out)):
                red, green, blue = line[3 * place], line[3 * place + 1], line[3 * place + 2]
                out[place] = gain * (
                    RED * (red - low) + GREEN * (green - low) + BLUE * (blue - low)
                )


@kernel
def _mix_rows(
    pixels: NDArray[Any],
    shares: Float32Array,
    weights: Float32Array,
    fused: NDArray[Any],
    start: int,
    stop: int,
) -> None:
    """A running weighted mean, which never leaves the range of the values in it."""
    _, columns, samples = pixels.shape
    wanted, pulls = np.empty(columns + 1, np.float32), np.empty(columns * samples, np.float32)
    for row in range(start, stop):
        share, total = shares[row // 2], weights[row]
        line, out = pixels[row].ravel(), fused[row].ravel()
        for place in range(len(share)):
            # Cubed, so that the winner of a vote takes nearly all.
            weight = share[place] * share[place] * share[place] + LEAST_WEIGHT
            wanted[2 * place] = wanted[2 * place + 1] = weight
        for place in range(columns):
            weight = np.float32(0) if np.isnan(line[samples * place]) else wanted[place]
            total[place] += weight
            wanted[place] = weight / max(total[place], LEAST_WEIGHT)
        if samples == 1:
            pulls = wanted
        else:
            for place in range(columns):
                pulls[3 * place] = pulls[3 * place + 1] = pulls[3 * place + 2] = wanted[place]
        for place in range(len(out)):
            way = line[place] - out[place]
            out[place] += pulls[place] * (np.float32(0) if np.isnan(way) else way)
