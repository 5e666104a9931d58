"""Filling a mask's flaws. Its gaps are taken as runs along rows, far fewer than its pixels."""

from itertools import product

import numpy as np

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.image.arrays import Mask
from napari_fovea.vessels.measurement.rough_walls import root_of
from napari_fovea.vessels.measurement.thinning import Places

LARGEST_PINHOLE = 4
# With lone holes in more than this share of a mask, its open pores add a fifth to its length.
POROUS = 0.006


def is_porous(mask: Mask) -> bool:
    """Whether a volume is a sponge. In a plane, small holes may be gaps between capillaries."""
    if mask.ndim != 3:
        return False
    inner = (slice(1, -1),) * 3
    is_hole = ~mask[inner]
    for axis, side in product(range(3), (slice(2, None), slice(-2))):
        is_hole &= mask[*inner[:axis], side, *inner[axis + 1 :]]
    return bool(np.count_nonzero(is_hole) > POROUS * np.count_nonzero(mask))


def without_pinholes(mask: Mask) -> Mask:
    """Thinning would draw a ring around each pinhole, and in 3D a shell around any cavity."""
    height, width = mask.shape[-2:]
    rows = mask.reshape(-1, width)
    edges = np.flatnonzero(np.diff(rows, axis=1, prepend=True, append=True))
    row, first = np.divmod(edges[::2], width + 1)
    lengths = edges[1::2] - edges[::2]
    is_open = (first == 0) | (first + lengths == width) | np.isin(row % height, (0, height - 1))
    if mask.ndim == 3:
        is_open |= np.isin(row // height, (0, len(mask) - 1))
    gaps = _connect(first, first + lengths, np.searchsorted(row, np.arange(len(rows) + 1)), height)
    is_small = np.bincount(gaps, lengths) <= (LARGEST_PINHOLE if mask.ndim == 2 else np.inf)
    is_filled = (is_small & (np.bincount(gaps, is_open) == 0))[gaps]
    starts, lengths = (row * width + first)[is_filled], lengths[is_filled]
    filled = mask.copy()
    shifts = np.repeat(starts - lengths.cumsum() + lengths, lengths)
    filled.ravel()[shifts + np.arange(len(shifts))] = True
    return filled


@kernel
def _connect(first: Places, stop: Places, bounds: Places, height: int) -> Places:
    """For each run, the first of all runs that it reaches across faces. `bounds` parts the rows."""
    roots = np.arange(len(first))
    for row in range(len(bounds) - 1):
        for earlier in (row - 1 if row % height else -1, row - height):
            if earlier < 0:
                continue
            own, other = bounds[row], bounds[earlier]
            while own < bounds[row + 1] and other < bounds[earlier + 1]:
                if first[own] < stop[other] and first[other] < stop[own]:
                    one, two = root_of(roots, own), root_of(roots, other)
                    roots[max(one, two)] = min(one, two)
                if stop[own] < stop[other]:
                    own += 1
                else:
                    other += 1
    for run in range(len(roots)):
        roots[run] = roots[roots[run]]
    return roots
