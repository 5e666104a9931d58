"""One sharp picture and a depth map from a focus stack, reading a slice at a time.

A first pass finds how sharp each slice is, and a second mixes the slices by their shares. Every
pixel is a weighted mean of that pixel in the slices, with the same weights for red, green and blue.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.driver import Block, Tiling
from napari_fovea.core.parallel import kernel, over_rows
from napari_fovea.core.pixels import LUMA_WEIGHTS, Floats, Scale, load
from napari_fovea.core.progress import stage, staged_map
from napari_fovea.core.transforms import Linear
from napari_fovea.fusion.pyramid import add_doubled
from napari_fovea.fusion.sharpness import Ballot, FocusCurves, sharpness
from napari_fovea.fusion.sources import Sources

# Large tiles, since each one reads every slice again.
TILING = Tiling("YX", side=(2048, 2048), halo=(96, 96), align=8, working_bytes=120)
RED, GREEN, BLUE = LUMA_WEIGHTS
# Keeps a pixel filled where the slices that won it have no data.
LEAST_WEIGHT = np.float32(1e-30)

# For each time point, where a place in the result lies in each slice. None is no move.
Moves = Sequence[Sequence[Linear | None]]


@dataclass(frozen=True)
class Slices:
    """One channel's slices. With `keeps_units` they are mixed as they are stored."""

    sources: Sources
    scales: Sequence[Scale]
    keeps_units: bool

    def load(self, place: int, block: Block, move: Linear | None) -> tuple[NDArray[Any], Scale]:
        """That slice as contiguous (rows, columns, samples), and the scale that it still needs."""
        part = self.sources.part(place, {**block.position, **block.window}, move)
        pixels, scale = load(part, {}, "YXS"), self.scales[place]
        if not self.keeps_units:
            pixels, scale = scale.normalise(pixels), Scale()
        if self.sources.is_colour and pixels.shape[-1] == 1:
            pixels = pixels.repeat(3, axis=-1)
        if pixels.dtype in (np.uint8, np.uint16):  # These have no gaps, and kernels of their own.
            return np.ascontiguousarray(pixels), scale
        pixels = np.ascontiguousarray(pixels, np.result_type(pixels.dtype, np.float32))
        if not (known := np.isfinite(pixels)).all():
            pixels = np.where(known.all(axis=-1, keepdims=True), pixels, np.nan)
        return pixels, scale


@dataclass(frozen=True)
class FocusFusion:
    """The fusion of `slices` at the depth that `guide` shows, which may be the same channel."""

    slices: Slices
    guide: Slices
    moves: Moves

    def apply(self, block: Block) -> list[NDArray[Any]]:
        """The sharp block, and its depth in slices."""
        moves = list(enumerate(self.moves[block.position["T"]]))
        with stage(0, 0.5):
            ballot = self._find_depth(block, moves)
        with stage(0.5, 1):
            fused = self._mix(block, moves, ballot)
        depth = add_doubled(np.zeros(block.shape, np.float32), ballot.agreed_depth())
        return [np.moveaxis(fused, -1, 0), depth.clip(0, len(moves) - 1, out=depth)]

    def _find_depth(self, block: Block, moves: list[tuple[int, Linear | None]]) -> Ballot:
        curves = FocusCurves(tuple((length + 1) // 2 for length in block.shape))
        brightness = np.empty(block.shape, np.float32)

        def measure(move: tuple[int, Linear | None]) -> None:
            pixels, scale = self.guide.load(move[0], block, move[1])
            exact = np.result_type(pixels.dtype, np.float32).type
            arguments = pixels, exact(scale.low), exact(1 / scale.span), brightness
            over_rows(_brightness_rows, *block.shape, *arguments)
            curves.add(sharpness(brightness))

        staged_map(measure, moves)
        return curves.ballot()

    def _mix(
        self, block: Block, moves: list[tuple[int, Linear | None]], ballot: Ballot
    ) -> NDArray[Any]:
        sources = self.slices.sources
        exact = np.result_type(np.float32, *{image.dtype for image in sources.images})
        fused = np.zeros((*block.shape, 3 if sources.is_colour else 1), exact)
        weights = np.zeros(block.shape, np.float32)

        def mix_in(move: tuple[int, Linear | None]) -> None:
            pixels, _ = self.slices.load(move[0], block, move[1])
            over_rows(_mix_rows, *block.shape, pixels, ballot.share(move[0]), weights, fused)

        staged_map(mix_in, moves)
        block.missing = weights == 0
        return fused


@kernel
def _brightness_rows(
    pixels: NDArray[Any], low: float, gain: float, brightness: Floats, start: int, stop: int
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
    shares: Floats,
    weights: Floats,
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
            moved = out[place] + pulls[place] * (line[place] - out[place])
            out[place] = moved if pulls[place] > 0 else out[place]
