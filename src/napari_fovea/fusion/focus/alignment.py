"""Lining up a focus stack whose slices shift or change magnification, neighbour by neighbour."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Literal

import numpy as np

from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.numerics.transforms import Affine, corners
from napari_fovea.fusion.focus.motion import Difference, best_move, share_explained
from napari_fovea.fusion.thumbnails import Thumbnail
from napari_fovea.registration.similarity.correlation import ncc

Align = Literal["auto", "always", "never"]
# For each slice, the map from a pixel of the reference to its place there, or None for no move.
SliceTransforms = Sequence[Affine | None]
# A step between slices in their own pixels, and the share of their difference that it explains.
Move = tuple[Affine, float]

SCREENING_SIDE, FITTING_SIDE = 240, 480
# Distances are in pixels, as the root mean square over the frame.
# Defocus alone makes edges seem to move by less than this from slice to slice.
SMALLEST_STEP = 0.3
TOLERATED, NOT_WORTH_RESAMPLING = 1.0, 0.1
# A real move explains this much of the difference that defocus does not.
SMALLEST_SHARE = 0.25
# The longer a move, in pixels of a thumbnail, the more it must explain.
SHARE_A_PIXEL, SHARE_OF_A_LONG_MOVE = 0.15, 0.45
# Slices that correlate less than this, such as empty ones, say nothing about a move.
LEAST_CORRELATION = 0.5
# Slices that correlate more than this lie near enough for one linear fit to show a move.
NEARLY_IN_LINE = 0.7
PAIRS_AT_ONCE = 4


def slice_transforms(
    thumbnails: Callable[[int], Iterable[Thumbnail]],
    shape: Sequence[int],
    reference: int,
    align: Align,
) -> SliceTransforms | None:
    """None if the slices stay as they are. `thumbnails(side)` gives them, at about that size."""
    if align == "never":
        return None
    with stage(0, 0.3):
        rough = _between_neighbours(_rough_step, thumbnails(SCREENING_SIDE))
        if align == "auto" and not _add_up(rough, shape, 0.6 * SMALLEST_SHARE):
            return None
    with stage(0.3, 1):
        steps = list(_between_neighbours(_fitted_step, thumbnails(FITTING_SIDE)))
    if align == "auto" and not _add_up(steps, shape, SMALLEST_SHARE):
        return None
    from_first = [Affine.identity(2)]
    for step, _ in steps:
        from_first.append(step @ from_first[-1])
    moves = [onward @ from_first[reference].inverse() for onward in from_first]
    kept = [move if _length(move, shape) > NOT_WORTH_RESAMPLING else None for move in moves]
    return kept if any(kept) else None


def _add_up(steps: Iterable[Move], shape: Sequence[int], least_share: float) -> bool:
    """Whether the steps that are clearly moves take any slice further than is tolerated."""
    so_far = Affine.identity(2)
    for step, share in steps:
        if share > least_share and _length(step, shape) > SMALLEST_STEP:
            so_far = step @ so_far
        if _length(so_far, shape) > TOLERATED:
            return True
    return False


def _between_neighbours(
    find: Callable[[Thumbnail, Thumbnail], Move], thumbnails: Iterable[Thumbnail]
) -> Iterator[Move]:
    """What `find` gives for each pair of neighbouring slices, with only a few in memory."""
    pairs = pairwise(thumbnails)
    while some := list(islice(pairs, PAIRS_AT_ONCE)):
        yield from parallel_map(lambda pair: find(*pair), some)


def _rough_step(fixed: Thumbnail, moving: Thumbnail) -> Move:
    """By one linear fit where that holds, which is far quicker than a full one."""
    if ncc(fixed.structure, moving.structure) < NEARLY_IN_LINE:
        return _fitted_step(fixed, moving)
    move, share = Difference.between(fixed.structure, moving.structure).small_move()
    return moving.to_pixels @ move @ fixed.to_pixels.inverse(), share


def _fitted_step(fixed: Thumbnail, moving: Thumbnail) -> Move:
    move, correlation = best_move(fixed, moving)
    share = share_explained(fixed, moving, move) if correlation > LEAST_CORRELATION else 0.0
    if share <= min(SHARE_A_PIXEL * _length(move, fixed.values.shape), SHARE_OF_A_LONG_MOVE):
        return Affine.identity(2), 0.0
    return moving.to_pixels @ move @ fixed.to_pixels.inverse(), share


def _length(move: Affine, shape: Sequence[int]) -> float:
    """How far `move` takes the frame's pixels. The four Gauss points give the exact mean square."""
    centre = (np.array(shape) - 1) / 2
    points = centre + (corners(shape) - centre) / np.sqrt(3)
    return float(np.sqrt(np.mean(np.sum((move.map_points(points) - points) ** 2, axis=1))))
