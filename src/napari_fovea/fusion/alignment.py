"""Lining up a focus stack whose slices shift or change magnification, neighbour by neighbour."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from napari_fovea.core.pixels import Scale
from napari_fovea.core.progress import stage
from napari_fovea.core.transforms import Linear, corners, pixel_to_world
from napari_fovea.core.units import length_unit
from napari_fovea.fusion.likeness import Thumbnail, structure_correlation
from napari_fovea.fusion.sources import Sources
from napari_fovea.registration import align_neighbours

Align = Literal["auto", "always", "never"]

SCREENING_SIDE, FITTING_SIDE = 240, 1024
LONGEST_SCREENING_STEP = 8
# Distances are in pixels, as the root mean square over the frame.
# Defocus alone makes edges seem to move by less than this from slice to slice.
SMALLEST_STEP = 0.3
# A real move explains this much of the difference between neighbours.
SMALLEST_GAIN = 0.2
TOLERATED_IN_A_STACK = 1.0
# A pair has few seams to show an offset, and aligning it resamples half the picture.
TOLERATED_IN_A_PAIR = 5.0
NOT_WORTH_RESAMPLING = 0.1
# Slices that correlate less than this, such as empty ones, say nothing about a move.
LEAST_CORRELATION = 0.5


def find_moves(
    sources: Sources, scales: Sequence[Scale], time: int, align: Align
) -> list[Linear | None]:
    """For each slice, the map from a place in the reference to that place in it, if it moves."""
    shape = sources.grid.sizes("YX")
    fitting_step = -(-max(shape) // FITTING_SIDE)
    with stage(0, 0.3):
        if align == "never" or (align == "auto" and not _is_misaligned(sources, scales, time)):
            return [None] * len(sources)
    with stage(0.3, 1):
        steps = [_fitted(*pair)[0] for pair in _neighbours(sources, scales, time, fitting_step)]
    from_first = _chained(steps)
    to_first = from_first[sources.reference].inverse()
    to_world = pixel_to_world(sources.grid, "YX", length_unit(sources.grid))
    return [
        to_world @ move @ to_world.inverse()
        if _length(move, shape) > NOT_WORTH_RESAMPLING
        else None
        for move in (onward @ to_first for onward in from_first)
    ]


def _is_misaligned(sources: Sources, scales: Sequence[Scale], time: int) -> bool:
    shape, steps = sources.grid.sizes("YX"), []
    step = max(
        min(max(shape) // SCREENING_SIDE, LONGEST_SCREENING_STEP), max(shape) // FITTING_SIDE
    )
    for fixed, moving in _neighbours(sources, scales, time, step):
        move, after = _fitted(fixed, moving)
        if _length(move, shape) > SMALLEST_STEP:
            before = structure_correlation(fixed.values, moving.values)
            if after - before > SMALLEST_GAIN * (1 - before):
                steps.append(move)
    tolerated = TOLERATED_IN_A_PAIR if len(sources) == 2 else TOLERATED_IN_A_STACK
    return max(_length(move, shape) for move in _chained(steps)) > tolerated


def _neighbours(
    sources: Sources, scales: Sequence[Scale], time: int, step: int
) -> Iterator[tuple[Thumbnail, Thumbnail]]:
    """Each pair of neighbouring slices, with only two in memory."""
    step = min(step, min(sources.grid.sizes("YX")) // 16)

    def thumbnail(place: int) -> Thumbnail:
        with stage(place / len(sources), (place + 1) / len(sources)):
            return Thumbnail.of(sources, place, time, scales[place], step)

    return pairwise(map(thumbnail, range(len(sources))))


def _fitted(fixed: Thumbnail, moving: Thumbnail) -> tuple[Linear, float]:
    """The move in the slices' own pixels, and how well they correlate after it."""
    with stage(0, 0):
        move = align_neighbours(fixed.values, moving.values)
    correlation = structure_correlation(fixed.values, moving.values, move)
    if correlation < LEAST_CORRELATION:
        return Linear.identity(2), correlation
    return moving.to_pixels @ move @ fixed.to_pixels.inverse(), correlation


def _chained(steps: Sequence[Linear]) -> list[Linear]:
    return list(accumulate(steps, lambda so_far, step: step @ so_far, initial=Linear.identity(2)))


def _length(move: Linear, shape: Sequence[int]) -> float:
    """How far `move` takes the frame's pixels. The four Gauss points give the exact mean square."""
    centre = (np.array(shape) - 1) / 2
    points = centre + (corners(shape) - centre) / np.sqrt(3)
    return float(np.sqrt(np.mean(np.sum((move.map_points(points) - points) ** 2, axis=1))))
