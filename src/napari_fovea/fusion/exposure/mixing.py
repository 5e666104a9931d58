"""Exposure fusion: one picture, with detail in shadows and highlights, from a bracket.

The frames are mixed band by band in a Laplacian pyramid (Mertens, Kautz and Van Reeth 2007). Each
band takes the structure of the frames with most contrast there, at the strength of the strongest
(Ma, Li, Yong, Wang, Meng and Zhang 2017). What is left takes the best exposed frames' brightness.

The finest bands hold nearly all the pixels and reach only a short way, so they are mixed patch by
patch. No frame is ever in memory at its full size.
"""

from collections.abc import Sequence
from itertools import product
from math import log2
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Block, Tiling
from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.pixels import luma
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import wide_blur
from napari_fovea.fusion.blending import in_units, nearest_source
from napari_fovea.fusion.exposure.bracket import Bracket
from napari_fovea.fusion.focus.pyramid import add_doubled, enlarged, halved
from napari_fovea.fusion.gaps import without_gaps
from napari_fovea.fusion.sources import Sources

TILE_SIDE, MOST_LEVELS = 4096, 8
# The levels that are mixed in patches. A patch's side and halo are whole pixels of the next level.
FINE_LEVELS, PATCH_SIDE, PATCH_HALO = 2, 512, 32
# The coarsest level has at least this many pixels along the frame's shorter side.
COARSEST_SIDE = 2
CONTRAST_SIGMA = 2.0
EXPOSURE_SIGMA = 0.25
# From this level on, contrast has no say: that of a whole window would draw a halo around it.
DETAIL_LEVELS = 4
TINY = np.float32(1e-6)


def tiling(grid: Grid, frames: int) -> Tiling:
    cell = 1 << _levels(grid)
    return Tiling("YX", (TILE_SIDE,) * 2, (4 * cell,) * 2, cell, working_bytes=2 * frames + 32)


def apply(
    channels: Sequence[Sources], brackets: Sequence[Bracket], block: Block
) -> list[NDArray[Any]]:
    """The fused block, and the frame that is best exposed at each pixel."""
    sources, bracket = channels[block.position["C"]], brackets[block.position["T"]]
    samples, levels = 3 if sources.is_colour else 1, _levels(sources.grid)
    fused, best = np.empty((samples, *block.shape), np.float32), np.empty(block.shape, np.uint16)
    coarse = np.empty((len(sources), samples, *map(_coarse, block.shape)), np.float32)
    missing = np.zeros(block.shape, bool)

    def mix_fine_bands(patch: tuple[tuple[slice, slice, slice], ...]) -> None:
        (rows, columns), core, inner = zip(*patch, strict=True)
        frames, gaps = bracket.read(sources, {**block.position, "Y": rows, "X": columns})
        best[core] = nearest_source([np.abs(luma(frame) - 0.5)[inner] for frame in frames])
        bands = [_finest_band(frames) for _ in range(FINE_LEVELS)]
        fused[:, *core] = _collapsed(bands)[:, *inner]
        (down, across), (top, left) = _on_coarse(inner), _on_coarse(core)
        small = np.array(frames)[..., down, across]
        coarse[..., top, left] = np.nan if gaps is not None and gaps.all() else small
        if gaps is not None:
            missing[core] = gaps[inner]

    parallel_map(mix_fine_bands, product(*map(_patches, block.window.values())))
    rest = _coarse_bands(without_gaps(list(coarse))[0], levels)
    for plane, small in zip(fused, rest, strict=True):
        add_doubled(plane, enlarged(small, [(length + 1) // 2 for length in block.shape]))
    # Detail that would pass white is lowered with its surroundings, and not cut off.
    fused -= wide_blur(2 * np.maximum(fused.max(axis=0) - 1, 0), 2.0**levels / 16)
    return [in_units(fused.clip(0, 1, out=fused), bracket.scale, missing), best]


def _levels(grid: Grid) -> int:
    return min(int(log2(min(grid.sizes("YX")) / COARSEST_SIDE)), MOST_LEVELS)


def _patches(window: slice) -> list[tuple[slice, slice, slice]]:
    """Along one axis of a block: what each patch reads, and its core in the block and in that."""
    patches, length = [], window.stop - window.start
    for start in range(0, length, PATCH_SIDE):
        stop = min(start + PATCH_SIDE, length)
        first, last = max(start - PATCH_HALO, 0), min(stop + PATCH_HALO, length)
        read = slice(window.start + first, window.start + last)
        patches.append((read, slice(start, stop), slice(start - first, stop - first)))
    return patches


def _coarse(length: int) -> int:
    return -(-length >> FINE_LEVELS)


def _on_coarse(box: Sequence[slice]) -> list[slice]:
    return [slice(_coarse(part.start), _coarse(part.stop)) for part in box]


def _coarse_bands(frames: list[Float32Array], levels: int) -> Float32Array:
    """The fusion of the frames that the fine bands have left."""
    exposed, bands = _well_exposedness(frames), []
    for level in range(FINE_LEVELS, levels):
        bands.append(_finest_band(frames, exposed if level >= DETAIL_LEVELS else None))
        exposed = [_reduced(weight) for weight in exposed]
    return _collapsed([*bands, _weighted(frames, exposed)])


def _finest_band(
    frames: list[Float32Array], weights: list[Float32Array] | None = None
) -> Float32Array:
    """Mixed by contrast, or by `weights`. `frames` is left with the rest, at half the size."""
    bands = frames.copy()
    frames[:] = [np.array([_reduced(plane) for plane in frame]) for frame in frames]
    for band, coarser in zip(bands, frames, strict=True):
        for plane, small in zip(band, coarser, strict=True):
            add_doubled(plane, small, -1)
    return _weighted(bands, weights or _by_contrast(bands))


def _collapsed(bands: list[Float32Array]) -> Float32Array:
    """The sum of a pyramid's `bands`, in the first and finest of them."""
    if len(bands) > 1:
        for plane, small in zip(bands[0], _collapsed(bands[1:]), strict=True):
            add_doubled(plane, small)
    return bands[0]


def _reduced(plane: Float32Array) -> Float32Array:
    return halved(gaussian(plane, 0.9))


def _well_exposedness(frames: list[Float32Array]) -> list[Float32Array]:
    weights = [
        np.exp(-0.5 * ((luma(frame) - 0.5) / EXPOSURE_SIGMA) ** 2) + TINY for frame in frames
    ]
    return list(weights / np.sum(weights, axis=0))


def _by_contrast(bands: list[Float32Array]) -> list[Float32Array]:
    energies = [gaussian(luma(band) ** 2, CONTRAST_SIGMA) + TINY**2 for band in bands]
    strongest = np.max(energies, axis=0)
    relative = [energy / strongest for energy in energies]
    total = sum(share * share for share in relative)
    return [share * np.sqrt(share) / total for share in relative]


def _weighted(frames: list[Float32Array], weights: list[Float32Array]) -> Float32Array:
    result = frames[0] * weights[0]
    for frame, weight in zip(frames[1:], weights[1:], strict=True):
        result += frame * weight
    return result
