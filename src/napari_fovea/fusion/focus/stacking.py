"""One sharp picture and a depth map from a focus stack, reading a few slices at a time.

A first pass finds how sharp each slice is, and a second mixes the slices by their shares. Every
pixel is a weighted mean of that pixel in the slices, with the same weights for red, green and blue.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Block, Tiling
from napari_fovea.core.execution.parallel import kernel, over_rows, streamed_map
from napari_fovea.core.execution.progress import stage, staged_map
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.pixels import Scale
from napari_fovea.core.numerics.interpolation import warp, warp_frames
from napari_fovea.core.numerics.transforms import Affine, Float64Array, corners
from napari_fovea.fusion.focus import transparency
from napari_fovea.fusion.focus.alignment import (
    SCREENING_SIDE,
    Align,
    SliceTransforms,
    slice_transforms,
)
from napari_fovea.fusion.focus.gains import coarse_light, slice_gains
from napari_fovea.fusion.focus.highlights import Highlights
from napari_fovea.fusion.focus.hot_pixels import hot_pixels, repaired
from napari_fovea.fusion.focus.pyramid import enlarged, halved
from napari_fovea.fusion.focus.sharpness import DepthWeights, FocusCurves, sharpness
from napari_fovea.fusion.focus.slices import SLICES_AT_ONCE, Slices, halvings_for
from napari_fovea.fusion.thumbnails import Thumbnail

# Large tiles, since each one reads every slice again.
TILE_SIDE = 2048
# In pixels of the maps.
WINDOW_REACH = 40
# Brightness from 0 to 1. JPEG leaves white a little under 1.
SATURATED = 0.99
# A bright field has at least this share of the brightest pixels' light in most places.
LIT = 0.25
# Keeps a pixel filled where the slices that won it have no data.
LEAST_WEIGHT = np.float32(1e-30)


def tiling(grid: Grid) -> Tiling:
    halo, align = WINDOW_REACH << halvings_for(grid), 4 << halvings_for(grid)
    return Tiling("YX", (TILE_SIDE, TILE_SIDE), (halo, halo), align, working_bytes=200)


@dataclass(frozen=True)
class Corrections:
    """How one time point's slices are moved, and their relative brightness. None is no change."""

    moves: SliceTransforms | None
    gains: Float64Array | None
    is_bright_field: bool

    @classmethod
    def estimate(cls, slices: Slices, time: int, align: Align) -> "Corrections":
        sources, black = slices.sources, -slices.scale.low / slices.scale.span
        cells: list[Float32Array] = []

        def thumbnails(side: int) -> Iterator[Thumbnail]:
            cells.clear()
            for thumbnail in slices.thumbnails(time, side):
                cells.append(coarse_light(thumbnail.values) - black)
                yield thumbnail

        moves = slice_transforms(thumbnails, sources.grid.sizes("YX"), sources.reference, align)
        if len(cells) < len(sources):
            for _ in thumbnails(SCREENING_SIDE):
                pass
        is_lit = np.mean(np.array(cells) > LIT * (1 - black)) > 0.5
        return cls(moves, slice_gains(cells), bool(is_lit))


@dataclass(frozen=True)
class FocusEstimate:
    """For one `channel`, which takes its depth from `guide` and its moves from `leader`."""

    channel: int
    guide: int
    own: Sequence[Corrections]
    of_guide: Sequence[Corrections]
    moves: Sequence[SliceTransforms | None]
    noise_ceiling: float


def estimate(stacks: Sequence[Slices], guide: int | None, align: Align) -> list[FocusEstimate]:
    """All channels move as the `guide`, or else the first, does."""
    leader, times = guide or 0, range(stacks[0].sources.grid.size("T"))

    def corrections(channel: int) -> list[Corrections]:
        own: Align = align if channel == leader else "never"
        return staged_map(lambda time: Corrections.estimate(stacks[channel], time, own), times)

    found = staged_map(corrections, range(len(stacks)))
    moves = [each.moves for each in found[leader]]
    guides = list(range(len(stacks))) if guide is None else [guide] * len(stacks)
    ceilings = {at: stacks[at].noise_ceiling() for at in set(guides)}
    return [
        FocusEstimate(channel, at, found[channel], found[at], moves, ceilings[at])
        for channel, at in enumerate(guides)
    ]


def apply(stacks: Sequence[Slices], found: FocusEstimate, block: Block) -> list[NDArray[Any]]:
    """The sharp block, and its depth in slices."""
    time = block.position["T"]
    guide = _SlicesInBlock(stacks[found.guide], block, found.moves[time], found.of_guide[time])
    with stage(0, 0.45):
        weights = _find_depth(guide, found.noise_ceiling)
    own = guide
    if found.channel != found.guide:
        own = _SlicesInBlock(stacks[found.channel], block, found.moves[time], found.own[time])
    with stage(0.45, 1):
        fused, missing = _mix(own, weights)
    depth = enlarged(weights.agreed_depth(), block.shape)
    np.clip(depth, 0, own.count - 1, out=depth)
    if missing.any():
        fused[missing] = depth[missing] = np.nan
    return [np.moveaxis(fused, -1, 0), depth]


@dataclass(frozen=True)
class _Maps:
    """What the first pass keeps of one slice. `detail` is signed, and comes with its energy."""

    sharpness: Float32Array
    light: Float32Array
    saturated: Mask | None
    detail: tuple[Float32Array, Float32Array] | None


class _SlicesInBlock:
    """The slices on the pixels of one block: moved, evened out, and without hot pixels if moved."""

    def __init__(
        self, slices: Slices, block: Block, moves: SliceTransforms | None, own: Corrections
    ) -> None:
        self.slices, self.block, self.count = slices, block, len(slices.sources)
        self.moves = moves or [None] * self.count
        self.gains = np.ones(self.count) if own.gains is None else own.gains
        self.may_be_transparent = own.is_bright_field and self.count >= transparency.FEWEST_SLICES
        self.halvings = halvings_for(slices.sources.grid)
        self.map_shape = tuple(-(-length >> self.halvings) for length in block.shape)
        self._hot = np.empty((0, 2), np.intp)
        if moves:
            boxes = np.array([self._behind(move)[0] for move in moves])
            box = np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])
            planes = streamed_map(
                lambda place: slices.brightness(self._load(place, box)),
                sorted({0, self.count // 2, self.count - 1}),
                SLICES_AT_ONCE,
            )
            self._hot = hot_pixels(planes) + box[0]

    def pixels(self, place: int) -> NDArray[Any]:
        box, to_loaded = self._behind(self.moves[place])
        pixels = self._load(place, box)
        if not self.moves[place]:
            return pixels
        # Only a type that is wider than float32 can have an offset that would cost it digits.
        offset = self.slices.scale.low if pixels.dtype == np.float64 else 0.0
        planes = Scale(offset).normalise(np.moveaxis(pixels, -1, 0))
        moved = np.stack([*warp_frames(planes, to_loaded.matrix, self.block.shape, "cubic")], -1)
        return moved + np.float64(offset) if offset else moved

    def maps(self, place: int) -> _Maps:
        """Measured before the move, since resampling blurs and would favour the unmoved slice."""
        box, to_loaded = self._behind(self.moves[place])
        brightness = self.slices.brightness(self._load(place, box))
        planes = [*sharpness(brightness, self.halvings)]
        if self.moves[place]:
            step = 1 << self.halvings
            from_map = Affine.of(step * np.eye(2), (step - 1) / 2)
            move = from_map.inverse() @ to_loaded @ from_map
            planes = [warp(plane, move, self.map_shape) for plane in planes]
        measured, light, detail = planes
        saturated = light >= SATURATED
        cells = halved(halved(light))
        if (gain := np.float32(self.gains[place])) != 1:
            black = np.float32(-self.slices.scale.low / self.slices.scale.span)
            measured, detail, cells = measured / gain, detail / gain, (cells - black) / gain + black
        signed = None
        if self.may_be_transparent:
            detail[np.isnan(detail)] = 0
            signed = detail, transparency.local_energy(detail)
        return _Maps(measured, cells, saturated if saturated.any() else None, signed)

    def _load(self, place: int, box: NDArray[np.intp]) -> NDArray[Any]:
        window = dict(zip("YX", map(slice, *box.tolist()), strict=True))
        return repaired(self.slices.load(place, self.block.position | window), self._hot - box[0])

    def _behind(self, move: Affine | None) -> tuple[NDArray[np.intp], Affine]:
        """The (start, stop) of a slice that shows in the block, and the map to that part."""
        box = np.array([(part.start, part.stop) for part in self.block.window.values()]).T
        if not move:
            return box, Affine.identity(2)
        grid = self.slices.sources.grid
        align, last = tiling(grid).align, np.array(grid.sizes("YX")) - 1
        to_slice = move @ Affine.translation(box[0])
        reached = to_slice.map_points(corners(self.block.shape))
        first = reached.min(axis=0).clip(0, last).astype(int) // align * align
        stops = reached.max(axis=0).clip(0, last).astype(int) + align
        return np.array([first, stops]), Affine.translation(-first) @ to_slice


def _find_depth(slices: _SlicesInBlock, noise_ceiling: float) -> DepthWeights:
    curves, highlights = FocusCurves(slices.map_shape), Highlights(slices.map_shape)
    reversals = transparency.Reversals(slices.map_shape) if slices.may_be_transparent else None
    for maps in streamed_map(slices.maps, range(slices.count), SLICES_AT_ONCE):
        curves.add(maps.sharpness)
        highlights.add(maps.light, maps.saturated)
        if reversals and maps.detail:
            reversals.add(*maps.detail)
    weights = curves.weights(noise_ceiling)
    if reversals:
        where, depth = reversals.found()
        weights.overrule((), where, depth[where])
    for box, glow, place in highlights.found():
        weights.overrule(box, glow, place)
    return weights


def _mix(slices: _SlicesInBlock, weights: DepthWeights) -> tuple[NDArray[Any], Mask]:
    sources, shape = slices.slices.sources, slices.block.shape
    exact = np.result_type(np.float32, *{image.dtype for image in sources.images})
    fused = np.zeros((*shape, 3 if sources.is_colour else 1), exact)
    total = np.zeros(shape, np.float32)

    def with_shares(place: int) -> tuple[NDArray[Any], Any, Float32Array]:
        shares = enlarged(weights.share(place), [(length + 1) // 2 for length in shape])
        return slices.pixels(place), exact.type(1 / slices.gains[place]), shares

    for arguments in streamed_map(with_shares, range(slices.count), SLICES_AT_ONCE):
        over_rows(_mix_rows, *shape, *arguments, total, fused)
    return fused, total == 0


@kernel
def _mix_rows(
    pixels: NDArray[Any],
    gain: float,
    shares: Float32Array,
    weights: Float32Array,
    fused: NDArray[Any],
    start: int,
    stop: int,
) -> None:
    """A running weighted mean, which never leaves the range of the values in it."""
    _, columns, samples = pixels.shape
    wanted, steps = np.empty(columns + 1, np.float32), np.empty(columns * samples, np.float32)
    for row in range(start, stop):
        share, total = shares[row // 2], weights[row]
        line, out = pixels[row].ravel(), fused[row].ravel()
        for place in range(len(share)):
            # Cubed, so that the slice with most weight takes nearly all.
            weight = share[place] * share[place] * share[place] + LEAST_WEIGHT
            wanted[2 * place] = wanted[2 * place + 1] = weight
        for place in range(columns):
            weight = np.float32(0) if np.isnan(line[samples * place]) else wanted[place]
            total[place] += weight
            wanted[place] = weight / max(total[place], LEAST_WEIGHT)
        if samples == 1:
            steps = wanted
        else:
            for place in range(columns):
                steps[3 * place] = steps[3 * place + 1] = steps[3 * place + 2] = wanted[place]
        for place in range(len(out)):
            way = gain * line[place] - out[place]
            out[place] += steps[place] * (np.float32(0) if np.isnan(way) else way)
