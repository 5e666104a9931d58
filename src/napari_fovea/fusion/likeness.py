"""How alike two sources look once their sharpness is set aside."""

from dataclasses import dataclass

import numpy as np

from napari_fovea.core.filters import gaussian
from napari_fovea.core.grid import Index
from napari_fovea.core.interpolation import warp
from napari_fovea.core.pixels import Floats, Scale, fill_missing, luma
from napari_fovea.core.progress import staged_map
from napari_fovea.core.sampling import spread
from napari_fovea.core.transforms import Linear
from napari_fovea.fusion.pyramid import halved
from napari_fovea.fusion.scales import shared_scale
from napari_fovea.fusion.sources import Sources
from napari_fovea.registration import align_neighbours

THUMBNAIL_SIDE = 200
PAIRS_COMPARED = 8
# In pixels of a thumbnail: defocus hides what is finer, and shading is coarser.
STRUCTURE_SIGMAS = (1.5, 5.0)
SHADING_SIGMA = 4.0
ALIKE = 0.82
LARGEST_GAIN = 2.0
FLICKER = 0.25


@dataclass(frozen=True)
class Thumbnail:
    """A frame's brightness at one pixel in `step`. `to_pixels` leads to the frame's own pixels."""

    values: Floats
    to_pixels: Linear

    @classmethod
    def of(cls, sources: Sources, source: int, time: int, scale: Scale, step: int) -> "Thumbnail":
        """Of a volume, the middle plane. Each pixel is the mean of four, against aliasing."""
        stride, middle = max(step // 2, 1), sources.grid.size("Z") // 2
        every = slice(None, None, stride)
        index: Index = {"T": time, "Z": slice(middle, middle + 1), "Y": every, "X": every}
        values = luma(sources.read(source, index, scale))
        values = values.reshape(values.shape[-2:])
        if step < 2:
            return cls(values, Linear.identity(2))
        return cls(halved(values), Linear.of(2 * stride * np.eye(2), stride / 2))


def is_focus_set(sources: Sources) -> bool:
    """Whether these are pictures of one scene from one camera, which differ mainly in focus.

    Neighbours are compared. Two pairs that agree are enough, since a stack may have empty slices.
    """
    if sources.stack:
        return True
    firsts = spread(len(sources) - 1, PAIRS_COMPARED)
    return sum(staged_map(lambda first: _agree(sources, first), firsts)) >= min(len(firsts), 2)


def structure_correlation(fixed: Floats, moving: Floats, move: Linear | None = None) -> float:
    """The correlation of two thumbnails at the scales that defocus and shading leave alone."""
    if move:
        moving = warp(moving, move, fixed.shape, reach=np.inf)
    filled = [fill_missing(values[None]) for values in (fixed, moving)]
    known = ~(filled[0][1] | filled[1][1])
    fine, coarse = STRUCTURE_SIGMAS
    bands = [gaussian(values[0], fine) - gaussian(values[0], coarse) for values, _ in filled]
    return _correlation(*(band[known] for band in bands))


def _agree(sources: Sources, first: int) -> bool:
    places, grid = (first, first + 1), sources.grid
    step = min(max(grid.sizes("YX")) // THUMBNAIL_SIDE, min(grid.sizes("YX")) // 16)
    scale = shared_scale([sources.images[place] for place in places])
    fixed, moving = (
        Thumbnail.of(sources, at, grid.size("T") // 2, scale, step).values for at in places
    )
    known = ~np.isnan(fixed + moving)
    if not known.any():
        return False
    shadings = [
        gaussian(fill_missing(values[None])[0][0], SHADING_SIGMA)[known]
        for values in (fixed, moving)
    ]
    contrast = max(fixed[known].std(), moving[known].std())
    if not _in_same_units(shadings, contrast, black=-scale.low / scale.span):
        return False
    difference = np.sqrt(np.mean((shadings[0] - shadings[1]) ** 2))
    return bool(
        (difference <= FLICKER * contrast and _correlation(*shadings) > ALIKE)
        or structure_correlation(fixed, moving) > ALIKE
        or structure_correlation(fixed, moving, align_neighbours(fixed, moving)) > ALIKE
    )


def _in_same_units(shadings: list[Floats], contrast: float, black: float) -> bool:
    """Defocus moves light about, but changes neither its mean nor, much, its broad contrast."""
    flatter, steeper = sorted(float(shading.std()) for shading in shadings)
    darker, brighter = sorted(float(shading.mean()) for shading in shadings)
    allowed = max(contrast, FLICKER * abs(brighter - black))
    return steeper <= LARGEST_GAIN * flatter and brighter - darker <= allowed


def _correlation(first: Floats, second: Floats) -> float:
    if not first.size:
        return 0.0
    first, second = first - first.mean(), second - second.mean()
    norm = np.sqrt(float(np.sum(first * first)) * float(np.sum(second * second)))
    return float(np.sum(first * second) / norm) if norm else 0.0
