"""How alike two sources look once their sharpness is set aside."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import itemgetter

import numpy as np

from napari_fovea.core.execution.parallel import kernel, streamed_map
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.grid import Grid, Index
from napari_fovea.core.image.pixels import Scale, fill_missing, luma
from napari_fovea.core.image.sampling import spread
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.fusion.focus.pyramid import halved
from napari_fovea.fusion.scales import shared_scale
from napari_fovea.fusion.sources import Sources
from napari_fovea.registration.linear.refinement import align_neighbours
from napari_fovea.registration.similarity.correlation import best_shift, ncc, shift_correlations
from napari_fovea.registration.similarity.frames import normalised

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
ROUNDING = 1e-6


@dataclass(frozen=True)
class Thumbnail:
    """A frame's brightness at one pixel in `step`. `to_pixels` leads to the frame's own pixels."""

    values: Float32Array
    to_pixels: Affine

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
            return cls(values, Affine.translation(starts))
        return cls(halved(values), Affine.of(2 * stride * np.eye(2), np.add(starts, stride / 2)))

    @cached_property
    def structure(self) -> Float32Array:
        """The scales that defocus and shading leave alone."""
        stretched = normalised(self.values)
        fine, coarse = (_blurred(stretched, sigma) for sigma in STRUCTURE_SIGMAS)
        return fine - coarse

    def moved(self, move: Affine, reach: float = 0.5) -> "Thumbnail":
        return Thumbnail(
            warp(self.values, move, self.values.shape, reach=reach), self.to_pixels @ move
        )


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
    needed = min(len(firsts), 2)
    agreeing = filter(None, streamed_map(lambda first: _agree(sources, first), firsts, needed))
    return len(list(islice(agreeing, needed))) == needed


def best_move(fixed: Thumbnail, moving: Thumbnail) -> tuple[Affine, float]:
    """From pixels of one thumbnail to those of the other, and how they correlate after it."""

    def tried(start: Affine | None) -> tuple[Affine, float]:
        move = align_neighbours(fixed.values, moving.values, start)
        return move, ncc(fixed.structure, moving.moved(move, np.inf).structure)

    found = [tried(None)]
    if found[0][1] < ALIKE:  # They may lie further apart than a local fit reaches.
        found.append(tried(_coarse_shift(fixed, moving)))
    return max(found, key=itemgetter(1))


def gain_from_moving(fixed: Thumbnail, moving: Thumbnail) -> float:
    """The share of their difference that a small shift, turn and magnification would explain.

    It is one linear fit, and far quicker than `best_move`, but holds only for alike thumbnails.
    """
    moments = _motion_moments(fixed.structure, moving.structure)
    # What is left of the one after a gain on the other, and then also after the four motions.
    before, after = (
        moments[-1, -1]
        - moments[-1, :count] @ np.linalg.lstsq(moments[:count, :count], moments[-1, :count])[0]
        for count in (1, 5)
    )
    return float(1 - after / before) if before > ROUNDING * moments[-1, -1] else 0.0


@kernel
def _motion_moments(fixed: Float32Array, moving: Float32Array) -> Float64Array:
    """The sums of products of `fixed`, what four motions would change, and `moving`."""
    rows, columns = fixed.shape
    terms, moments = np.empty((6, columns - 2), np.float32), np.zeros((6, 6))
    mean = fixed + moving
    for row in range(1, rows - 1):
        above, line, below = mean[row - 1, 1:], mean[row], mean[row + 1, 1:]
        own, other, y = fixed[row, 1:], moving[row, 1:], np.float32(row / rows - 0.5)
        for place in range(columns - 2):
            x = np.float32(place - columns // 2) / np.float32(rows)
            down, across = below[place] - above[place], line[place + 2] - line[place]
            known = not np.isnan(down + across + line[place + 1])
            values = (
                own[place],
                down,
                across,
                y * down + x * across,
                x * down - y * across,
                other[place],
            )
            for term in range(6):
                terms[term, place] = values[term] if known else np.float32(0)
        for first in range(6):
            for second in range(6):
                one, another, total = terms[first], terms[second], np.float32(0)
                for place in range(columns - 2):
                    total += one[place] * another[place]
                moments[first, second] += total
    return moments


def _blurred(thumbnail: Float32Array, sigma: float) -> Float32Array:
    (filled,), missing = fill_missing(thumbnail[None])
    return np.where(missing, thumbnail, gaussian(filled, sigma))


def _coarse_shift(fixed: Thumbnail, moving: Thumbnail) -> Affine:
    return Affine.translation(best_shift(shift_correlations(fixed.structure, moving.structure)))


def _agree(sources: Sources, first: int) -> bool:
    places, grid = (first, first + 1), sources.grid
    step = thumbnail_step(grid, THUMBNAIL_SIDE)
    scale = shared_scale([sources.images[place] for place in places])
    fixed, moving = (Thumbnail.of(sources, at, grid.size("T") // 2, scale, step) for at in places)
    black = -scale.low / scale.span
    if _look_alike(fixed, moving, black):
        return True
    move, _ = best_move(fixed, moving)
    return _look_alike(fixed, moving.moved(move), black)


def _look_alike(one: Thumbnail, other: Thumbnail, black: float) -> bool:
    """In the same units, and alike either in structure or, if blur has taken that, in value."""
    fixed, moving = one.values, other.values
    known = ~np.isnan(fixed + moving)
    if known.mean() < LEAST_OVERLAP:
        return False
    first, second = (_blurred(values, SHADING_SIGMA)[known] for values in (fixed, moving))
    contrast = max(fixed[known].std(), moving[known].std())
    difference = np.sqrt(np.mean((first - second) ** 2))
    return _in_same_units([first, second], contrast, black) and bool(
        difference == 0
        or (difference <= FLICKER * contrast and ncc(first / contrast, second / contrast) > ALIKE)
        or ncc(one.structure, other.structure) > ALIKE
    )


def _in_same_units(shadings: list[Float32Array], contrast: float, black: float) -> bool:
    """Defocus moves light about, but changes neither its mean nor, much, its broad contrast."""
    flatter, steeper = sorted(float(shading.std()) for shading in shadings)
    darker, brighter = sorted(float(shading.mean()) for shading in shadings)
    allowed = max(contrast, FLICKER * abs(brighter - black))
    return steeper <= LARGEST_GAIN * flatter and brighter - darker <= allowed
