"""Lining up a focus stack whose slices shift or change magnification, neighbour by neighbour."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise
from typing import Literal

import numpy as np

from napari_fovea.core.execution.parallel import parallel_map, streamed_map
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.pixels import Scale
from napari_fovea.core.numerics.transforms import Affine, corners
from napari_fovea.fusion.focus.similarity import (
    Thumbnail,
    best_move,
    gain_from_moving,
    thumbnail_step,
)
from napari_fovea.fusion.sources import Sources
from napari_fovea.registration.similarity.correlation import ncc

Align = Literal["auto", "always", "never"]

SCREENING_SIDE, FITTING_SIDE = 240, 480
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
# Slices that correlate more than this lie near enough for one linear fit to show a move.
NEARLY_IN_LINE = 0.7
PAIRS_AT_ONCE = 4


@dataclass(frozen=True)
class Lineup:
    """For each slice, the map from a pixel of the reference to its place there, if it moves.

    `is_off` marks a pair that is left as it is although it does not quite line up.
    """

    moves: Sequence[Affine | None]
    is_off: bool = False


@dataclass(frozen=True)
class Alignment:
    """Each time point's lineup, found when it is first needed."""

    sources: Sources
    scales: Sequence[Scale]
    align: Align
    _found: dict[int, Lineup] = field(default_factory=dict)

    def at(self, time: int) -> Lineup:
        if time not in self._found:
            tolerated = TOLERATED_IN_A_PAIR if len(self.sources) == 2 else TOLERATED_IN_A_STACK
            with stage(0, 0.3):
                offset = self._offset(time, tolerated) if self.align == "auto" else 0.0
            with stage(0.3, 1):
                self._found[time] = (
                    Lineup(self._fit(time))
                    if self.align == "always" or offset > tolerated
                    else Lineup([None] * len(self.sources), offset > TOLERATED_IN_A_STACK)
                )
        return self._found[time]

    def _offset(self, time: int, enough: float) -> float:
        """How far any slice lies from the first, or the first such distance beyond `enough`."""
        shape, so_far, furthest = self.sources.grid.sizes("YX"), Affine.identity(2), 0.0
        for step in self._between_neighbours(partial(_clear_step, shape), time, SCREENING_SIDE):
            so_far = step @ so_far
            if (furthest := max(furthest, _length(so_far, shape))) > enough:
                break
        return furthest

    def _fit(self, time: int) -> list[Affine | None]:
        from_first = [Affine.identity(2)]
        for step in self._between_neighbours(lambda *pair: _fitted(*pair)[0], time, FITTING_SIDE):
            from_first.append(step @ from_first[-1])
        to_first = from_first[self.sources.reference].inverse()
        shape = self.sources.grid.sizes("YX")
        moves = [onward @ to_first for onward in from_first]
        return [move if _length(move, shape) > NOT_WORTH_RESAMPLING else None for move in moves]

    def _between_neighbours(
        self, find: Callable[[Thumbnail, Thumbnail], Affine], time: int, side: int
    ) -> Iterator[Affine]:
        """What `find` gives for each pair of neighbouring slices, with only a few in memory."""
        step = min(thumbnail_step(self.sources.grid, side), LONGEST_STEP)

        def thumbnail(place: int) -> Thumbnail:
            return Thumbnail.of(self.sources, place, time, self.scales[place], step)

        pairs = pairwise(streamed_map(thumbnail, range(len(self.sources)), PAIRS_AT_ONCE))
        while some := list(islice(pairs, PAIRS_AT_ONCE)):
            yield from parallel_map(lambda pair: find(*pair), some)


def _clear_step(shape: Sequence[int], fixed: Thumbnail, moving: Thumbnail) -> Affine:
    """The move between two slices if they clearly show one, and else none."""
    before = ncc(fixed.structure, moving.structure)
    if before > NEARLY_IN_LINE and gain_from_moving(fixed, moving) < SMALLEST_GAIN / 2:
        return Affine.identity(2)
    move, after = _fitted(fixed, moving)
    is_clear = _length(move, shape) > SMALLEST_STEP and after - before > SMALLEST_GAIN * (
        1 - before
    )
    return move if is_clear else Affine.identity(2)


def _fitted(fixed: Thumbnail, moving: Thumbnail) -> tuple[Affine, float]:
    """The move in the slices' own pixels, and how well they correlate after it."""
    move, correlation = best_move(fixed, moving)
    if correlation < LEAST_CORRELATION:
        return Affine.identity(2), correlation
    return moving.to_pixels @ move @ fixed.to_pixels.inverse(), correlation


def _length(move: Affine, shape: Sequence[int]) -> float:
    """How far `move` takes the frame's pixels. The four Gauss points give the exact mean square."""
    centre = (np.array(shape) - 1) / 2
    points = centre + (corners(shape) - centre) / np.sqrt(3)
    return float(np.sqrt(np.mean(np.sum((move.map_points(points) - points) ** 2, axis=1))))
