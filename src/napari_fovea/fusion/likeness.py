"""How alike two sources look once their sharpness is set aside."""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np
from scipy import fft

from napari_fovea.core.filters import gaussian
from napari_fovea.core.grid import Grid, Index
from napari_fovea.core.interpolation import warp
from napari_fovea.core.pixels import Floats, Scale, fill_missing, luma
from napari_fovea.core.progress import staged_map
from napari_fovea.core.sampling import spread
from napari_fovea.core.transforms import Linear
from napari_fovea.fusion.pyramid import halved
from napari_fovea.fusion.scales import shared_scale
from napari_fovea.fusion.sources import Sources
from napari_fovea.registration import align_neighbours
from napari_fovea.registration.correlation import ncc
from napari_fovea.registration.frames import normalised

THUMBNAIL_SIDE, NARROWEST_THUMBNAIL = 200, 32
# Of a larger frame, only the middle is read.
LARGEST_VIEW = 8192
PAIRS_COMPARED = 8
# In pixels of a thumbnail: defocus hides what is finer, and shading is coarser.
STRUCTURE_SIGMAS = (1.5, 5.0)
SHADING_SIGMA = 4.0
ALIKE = 0.82
LARGEST_GAIN = 2.0
FLICKER = 0.25
LEAST_OVERLAP = 0.1


@dataclass(frozen=True)
class Thumbnail:
    """A frame's brightness at one pixel in `step`. `to_pixels` leads to the frame's own pixels."""

    values: Floats
    to_pixels: Linear

    @classmethod
    def of(cls, sources: Sources, source: int, time: int, scale: Scale, step: int) -> "Thumbnail":
        """Of a volume, the middle plane. Each pixel is the mean of four, against aliasing."""
        stride, middle = max(step // 2, 1), sources.grid.size("Z") // 2
        starts = [max(length - LARGEST_VIEW, 0) // 2 for length in sources.grid.sizes("YX")]
        rows, columns = (slice(start, start + LARGEST_VIEW, stride) for start in starts)
        index: Index = {"T": time, "Z": slice(middle, middle + 1), "Y": rows, "X": columns}
        values = luma(sources.read(source, index, scale))
        values = values.reshape(values.shape[-2:])
        if step < 2:
            return cls(values, Linear.translation(starts))
        return cls(halved(values), Linear.of(2 * stride * np.eye(2), np.add(starts, stride / 2)))


def thumbnail_step(grid: Grid, side: int) -> int:
    """The step at which a thumbnail is a little longer than `side`, and no sliver."""
    lengths = grid.sizes("YX")
    return min(min(max(lengths), LARGEST_VIEW) // side, min(lengths) // NARROWEST_THUMBNAIL)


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
    return ncc(_structure(fixed), _structure(moving))


def best_move(fixed: Floats, moving: Floats) -> tuple[Linear, float]:
    """From pixels of one thumbnail to those of the other, and how they correlate after it."""
    move = align_neighbours(fixed, moving)
    found = [(move, structure_correlation(fixed, moving, move))]
    if found[0][1] < ALIKE:  # They may lie further apart than a local fit reaches.
        move = align_neighbours(fixed, moving, _coarse_shift(fixed, moving))
        found.append((move, structure_correlation(fixed, moving, move)))
    return max(found, key=itemgetter(1))


def _structure(thumbnail: Floats) -> Floats:
    stretched = normalised(thumbnail)
    fine, coarse = (_blurred(stretched, sigma) for sigma in STRUCTURE_SIGMAS)
    return fine - coarse


def _blurred(thumbnail: Floats, sigma: float) -> Floats:
    (filled,), missing = fill_missing(thumbnail[None])
    return np.where(missing, thumbnail, gaussian(filled, sigma))


def _coarse_shift(fixed: Floats, moving: Floats) -> Linear:
    spectra = [fft.rfft2(np.nan_to_num(_structure(thumbnail))) for thumbnail in (fixed, moving)]
    overlaps = fft.fftshift(fft.irfft2(spectra[0].conj() * spectra[1], fixed.shape))
    peak = np.unravel_index(overlaps.argmax(), fixed.shape)
    return Linear.translation(np.subtract(peak, np.array(fixed.shape) // 2))


def _agree(sources: Sources, first: int) -> bool:
    places, grid = (first, first + 1), sources.grid
    step = thumbnail_step(grid, THUMBNAIL_SIDE)
    scale = shared_scale([sources.images[place] for place in places])
    fixed, moving = (
        Thumbnail.of(sources, at, grid.size("T") // 2, scale, step).values for at in places
    )
    black = -scale.low / scale.span
    if _look_alike(fixed, moving, black):
        return True
    move, _ = best_move(fixed, moving)
    return _look_alike(fixed, warp(moving, move, fixed.shape), black)


def _look_alike(fixed: Floats, moving: Floats, black: float) -> bool:
    """In the same units, and alike either in structure or, if blur has taken that, in value."""
    known = ~np.isnan(fixed + moving)
    if known.mean() < LEAST_OVERLAP:
        return False
    first, second = (_blurred(values, SHADING_SIGMA)[known] for values in (fixed, moving))
    contrast = max(fixed[known].std(), moving[known].std())
    difference = np.sqrt(np.mean((first - second) ** 2))
    return _in_same_units([first, second], contrast, black) and bool(
        difference == 0
        or (difference <= FLICKER * contrast and ncc(first / contrast, second / contrast) > ALIKE)
        or structure_correlation(fixed, moving) > ALIKE
    )


def _in_same_units(shadings: list[Floats], contrast: float, black: float) -> bool:
    """Defocus moves light about, but changes neither its mean nor, much, its broad contrast."""
    flatter, steeper = sorted(float(shading.std()) for shading in shadings)
    darker, brighter = sorted(float(shading.mean()) for shading in shadings)
    allowed = max(contrast, FLICKER * abs(brighter - black))
    return steeper <= LARGEST_GAIN * flatter and brighter - darker <= allowed
