"""Lining up a focus stack whose slices shift or change magnification, neighbour by neighbour."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from napari_fovea.core.pixels import Scale
from napari_fovea.core.progress import stage
from napari_fovea.core.transforms import Linear, corners
from napari_fovea.fusion.likeness import Thumbnail, best_move, structure_correlation, thumbnail_step
from napari_fovea.fusion.sources import Sources

Align = Literal["auto", "always", "never"]

SCREENING_SIDE, FITTING_SIDE = 240, 640
# Coarser thumbnails would hide the few pixels by which a large frame is off.
LONGEST_STEP = 8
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


@dataclass(frozen=True)
class Alignment:
    """Each time point's moves, found when they are first needed."""

    sources: Sources
    scales: Sequence[Scale]
    align: Align
    _found: dict[int, list[Linear | None]] = field(default_factory=dict)

    def moves(self, time: int) -> list[Linear | None]:
        """For each slice, the map from a pixel of the reference to its place there, if it moves."""
        if time not in self._found:
            with stage(0, 0.3):
                wanted = (
                    self._is_misaligned(time) if self.align == "auto" else self.align == "always"
                )
            with stage(0.3, 1):
                self._found[time] = self._fit(time) if wanted else [None] * len(self.sources)
        return self._found[time]

    def _is_misaligned(self, time: int) -> bool:
        shape, steps = self.sources.grid.sizes("YX"), []
        for fixed, moving in self._neighbours(time, SCREENING_SIDE):
            move, after = _fitted(fixed, moving)
            if _length(move, shape) > SMALLEST_STEP:
                before = structure_correlation(fixed.values, moving.values)
                if after - before > SMALLEST_GAIN * (1 - before):
                    steps.append(move)
        tolerated = TOLERATED_IN_A_PAIR if len(self.sources) == 2 else TOLERATED_IN_A_STACK
        return max(_length(move, shape) for move in _chained(steps)) > tolerated

    def _fit(self, time: int) -> list[Linear | None]:
        pairs = self._neighbours(time, FITTING_SIDE)
        from_first = _chained([_fitted(*pair)[0] for pair in pairs])
        to_first, shape = (
            from_first[self.sources.reference].inverse(),
            self.sources.grid.sizes("YX"),
        )
        moves = [onward @ to_first for onward in from_first]
        return [move if _length(move, shape) > NOT_WORTH_RESAMPLING else None for move in moves]

    def _neighbours(self, time: int, side: int) -> Iterator[tuple[Thumbnail, Thumbnail]]:
        """Each pair of neighbouring slices, with only two in memory."""
        count, step = len(self.sources), min(thumbnail_step(self.sources.grid, side), LONGEST_STEP)

        def thumbnail(place: int) -> Thumbnail:
            with stage(place / count, (place + 1) / count):
                return Thumbnail.of(self.sources, place, time, self.scales[place], step)

        return pairwise(map(thumbnail, range(count)))


def _fitted(fixed: Thumbnail, moving: Thumbnail) -> tuple[Linear, float]:
    """The move in the slices' own pixels, and how well they correlate after it."""
    with stage(0, 0):
        move, correlation = best_move(fixed.values, moving.values)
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
