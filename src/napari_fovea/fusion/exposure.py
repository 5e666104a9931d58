"""Exposure fusion: one picture, with detail in shadows and highlights, from a bracket.

The frames are mixed band by band in a Laplacian pyramid (Mertens, Kautz and Van Reeth 2007). Each
band takes the structure of the frames with most contrast there, at the strength of the strongest
(Ma, Li, Yong, Wang, Meng and Zhang 2017). What is left takes the best exposed frames' brightness.
"""

from collections.abc import Sequence
from math import log2

import numpy as np

from napari_fovea.core.execution.driver import Tiling
from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.pixels import luma
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import wide_blur
from napari_fovea.fusion.focus.pyramid import add_doubled, halved

TILE_SIDE, MOST_LEVELS = 4096, 8
# The coarsest level has at least this many pixels along the frame's shorter side.
COARSEST_SIDE = 2
CONTRAST_SIGMA = 2.0
EXPOSURE_SIGMA = 0.25
# From this level on, contrast has no say: that of a whole window would draw a halo around it.
DETAIL_LEVELS = 4
TINY = np.float32(1e-6)


def levels_for(grid: Grid) -> int:
    return min(int(log2(min(grid.sizes("YX")) / COARSEST_SIDE)), MOST_LEVELS)


def tiling(grid: Grid, frames: int) -> Tiling:
    cell = 1 << levels_for(grid)
    return Tiling("YX", (TILE_SIDE,) * 2, (4 * cell,) * 2, cell, working_bytes=32 * frames + 60)


def fuse_exposures(frames: Sequence[Float32Array], levels: int) -> Float32Array:
    """The fusion of (samples, Y, X) frames from 0 to 1."""
    fused = _fused(list(frames), [], 0, levels)
    # Detail that would pass white is lowered with its surroundings, and not cut off.
    fused -= 2 * wide_blur(np.maximum(fused.max(axis=0) - 1, 0), 2.0**levels / 16)
    return fused.clip(0, 1, out=fused)


def _fused(
    frames: list[Float32Array], exposed: list[Float32Array], level: int, levels: int
) -> Float32Array:
    """This level of the pyramid and all coarser ones. The `frames` are used up."""
    if level == 2:  # Only coarse bands use these weights.
        exposed = _well_exposedness(frames)
    if level == levels:
        return _weighted(frames, exposed)
    coarser = parallel_map(_split, frames)
    band = _weighted(frames, _by_contrast(frames, exposed, level))
    below = _fused(coarser, [_reduced(weight) for weight in exposed], level + 1, levels)
    for plane, small in zip(band, below, strict=True):
        add_doubled(plane, small)
    return band


def _well_exposedness(frames: list[Float32Array]) -> list[Float32Array]:
    weights = [
        np.exp(-0.5 * ((luma(frame) - 0.5) / EXPOSURE_SIGMA) ** 2) + TINY for frame in frames
    ]
    return list(weights / np.sum(weights, axis=0))


def _reduced(plane: Float32Array) -> Float32Array:
    return halved(gaussian(plane, 0.9))


def _split(frame: Float32Array) -> Float32Array:
    """Leaves the finest band in `frame`, and returns the rest at half the size."""
    coarser = np.array([_reduced(plane) for plane in frame])
    for plane, small in zip(frame, coarser, strict=True):
        add_doubled(plane, small, -1)
    return coarser


def _by_contrast(
    bands: list[Float32Array], exposed: list[Float32Array], level: int
) -> list[Float32Array]:
    if level >= DETAIL_LEVELS:
        return exposed
    energies = parallel_map(lambda band: gaussian(luma(band) ** 2, CONTRAST_SIGMA) + TINY**2, bands)
    strongest = np.max(energies, axis=0)
    relative = [energy / strongest for energy in energies]
    total = sum(share * share for share in relative)
    return [share * np.sqrt(share) / total for share in relative]


def _weighted(frames: list[Float32Array], weights: list[Float32Array]) -> Float32Array:
    result = frames[0] * weights[0]
    for frame, weight in zip(frames[1:], weights[1:], strict=True):
        result += frame * weight
    return result
