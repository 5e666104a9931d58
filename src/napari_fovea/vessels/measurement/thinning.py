"""Thinning from the walls inwards, which keeps a 2D or 3D mask's topology and its branches.

scikit-image's 3D thinning erases whole tubes that are an even number of voxels wide.
"""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Float64Array

Places = NDArray[np.intp]

LEVELS_PER_PIXEL = 2
PIXELS_AT_ONCE = 1 << 20
# A line that deepens faster than this leads from the wall to the middle, and is no vessel.
STEEPEST_RIDGE = 0.5
# A 3 x 3 x 3 neighbourhood is 27 bits, in array order.
_STEPS = np.array(list(product((-1, 0, 1), repeat=3)))
_BITS = 1 << np.arange(27)
FACES = int(_BITS[np.abs(_STEPS).sum(axis=1) == 1].sum())
FACES_AND_EDGES = FACES + int(_BITS[np.abs(_STEPS).sum(axis=1) == 2].sum())
NOT_FIRST = tuple(int(_BITS[steps != -1].sum()) for steps in _STEPS.T)
NOT_LAST = tuple(int(_BITS[steps != 1].sum()) for steps in _STEPS.T)


def thin(mask: Mask) -> Float32Array:
    """Lines one pixel wide along the middle of `mask`, holding their distance from its outside."""
    padded = np.ascontiguousarray(np.pad(mask, 1), np.float32)
    depth, strides = padded.ravel(), np.array(padded.strides) // padded.itemsize
    is_neighbour = _STEPS.any(axis=1) & ((_STEPS[:, 0] == 0) | (mask.ndim == 3))
    steps, bits = _STEPS[is_neighbour, -mask.ndim :], _BITS[is_neighbour]
    offsets, lengths = steps @ strides, np.linalg.norm(steps, axis=1)
    places = np.flatnonzero(depth)
    depth[places] = np.inf
    for sweep in (places, places[::-1]):
        for start in range(0, len(sweep), PIXELS_AT_ONCE):
            checkpoint()
            _spread_depth(depth, sweep[start : start + PIXELS_AT_ONCE].copy(), offsets, lengths)

    def peel(layer: Places, only_where_thick: bool) -> Places:
        """What is left of `layer` once no more can be taken from any side."""
        while True:
            for side in np.stack([strides, -strides], axis=1).ravel():
                checkpoint()
                exposed = layer[depth[layer + side] == 0]
                if only_where_thick:
                    exposed = exposed[depth[exposed - side] != 0]
                _remove_simple(depth, exposed, offsets, lengths, bits)
            if depth[layer].all():
                return layer
            layer = layer[depth[layer] != 0]

    levels = (depth[places] * LEVELS_PER_PIXEL).astype(np.uint16)
    order, left = np.argsort(levels, kind="stable"), places[:0]
    for layer in np.split(places[order], np.flatnonzero(np.diff(levels[order])) + 1):
        left = _in_turns(np.concatenate([left, layer]), padded.shape)
        # Peeling a sheet from its flat side would eat it from one end, so that comes last.
        left = peel(peel(left, only_where_thick=True), only_where_thick=False)
    return padded[(slice(1, -1),) * mask.ndim]


def _in_turns(places: Places, shape: tuple[int, ...]) -> Places:
    """`places` in groups within which none touches another, so no removal runs along a line."""
    parities = np.array(np.unravel_index(places, shape)) % 2
    return places[np.argsort(_BITS[: len(shape)] @ parities, kind="stable")]


@kernel
def _spread_depth(
    depth: Float32Array, places: Places, offsets: Places, lengths: Float64Array
) -> None:
    """One sweep of the chamfer distance transform."""
    for place in places:
        for neighbour in range(len(offsets)):
            depth[place] = min(depth[place], depth[place + offsets[neighbour]] + lengths[neighbour])


@kernel
def _remove_simple(
    depth: Float32Array, places: Places, offsets: Places, lengths: Float64Array, bits: Places
) -> None:
    """Clear each of `places` that is no vessel's tip, and whose loss opens or parts nothing."""
    for place in places:
        solid, rise = 0, 0.0
        for neighbour in range(len(offsets)):
            beside = depth[place + offsets[neighbour]]
            if beside > 0:
                solid |= bits[neighbour]
                rise = (beside - depth[place]) / lengths[neighbour]
        is_tip = (solid & (solid - 1) == 0) & (rise < STEEPEST_RIDGE)
        if is_tip or _flood(solid & -solid, solid, True) != solid:
            continue
        open_faces = FACES & ~solid
        reached = _flood(open_faces & -open_faces, FACES_AND_EDGES & ~solid, False)
        if reached & FACES == open_faces:
            depth[place] = 0


@kernel
def _flood(reached: int, allowed: int, by_corners: bool) -> int:
    """The bits of `allowed` that connect to `reached`, by faces alone or by corners too."""
    while True:
        grown, shift = reached, 9
        for axis in range(3):
            source = grown if by_corners else reached
            grown |= (source & NOT_LAST[axis]) << shift | (source & NOT_FIRST[axis]) >> shift
            shift //= 3
        if grown & allowed == reached:
            return reached
        reached = grown & allowed
