"""Thinning from the walls inwards, which keeps a 2D or 3D mask's topology and its branches.

scikit-image's 3D thinning erases whole tubes that are an even number of voxels wide.
"""

from itertools import product
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Float64Array

Places = NDArray[np.intp]
States = NDArray[np.uint8]

# A pixel that was needed is not tried again until a neighbour has gone.
SOLID, NEEDED = 1, 3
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


def neighbourhood(
    shape: tuple[int, ...], spacing: Float64Array
) -> tuple[Places, Float64Array, Places]:
    """For each of a pixel's 8 or 26 neighbours: its offset in a flat array, distance and bit."""
    is_neighbour = _STEPS.any(axis=1) & ((_STEPS[:, 0] == 0) | (len(shape) == 3))
    steps = _STEPS[is_neighbour, -len(shape) :]
    return steps @ _strides(shape), np.linalg.norm(steps * spacing, axis=1), _BITS[is_neighbour]


def thin(mask: Mask, spacing: ArrayLike = 1.0) -> Float32Array:
    """Lines one pixel wide along the middle of `mask`, holding their distance from its outside.

    `spacing` is a pixel's size along each axis, of which the least is 1.
    """
    padded = np.ascontiguousarray(np.pad(mask != 0, 1))
    places, depth = np.flatnonzero(padded), np.zeros(padded.size, np.float32)
    offsets, lengths, bits = neighbourhood(padded.shape, np.asarray(spacing, float))
    depth[places] = np.inf
    # Each sweep needs only the neighbours that it has passed.
    for sweep, passed in ((places, offsets < 0), (places[::-1], offsets > 0)):
        for start in range(0, len(sweep), PIXELS_AT_ONCE):
            checkpoint()
            part = sweep[start : start + PIXELS_AT_ONCE].copy()
            _spread_depth(depth, part, offsets[passed], lengths[passed])

    state, strides = padded.view(np.uint8).ravel(), _strides(padded.shape)
    sides = np.stack([strides, -strides], axis=1).ravel()
    levels = (depth[places] * LEVELS_PER_PIXEL).astype(np.uint16)
    order, left = np.argsort(levels, kind="stable"), places[:0]
    for layer in np.split(places[order], np.flatnonzero(np.diff(levels[order])) + 1):
        left = _in_turns(np.concatenate([left, layer]), strides)
        # Peeling a sheet from its flat side would eat it from one end, so that comes last.
        for only_where_thick in (True, False):
            count = len(left) + 1
            while len(left) < count:
                checkpoint()
                count = len(left)
                left = _peel(state, depth, left, sides, only_where_thick, offsets, lengths, bits)
    return depth.reshape(padded.shape)[(slice(1, -1),) * mask.ndim]


def _strides(shape: tuple[int, ...]) -> Places:
    return np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))], np.intp)


@kernel
def _in_turns(places: Places, strides: Places) -> Places:
    """`places` in groups within which none touches another, so no removal runs along a line."""
    groups, starts = np.zeros(len(places), np.uint8), np.zeros(9, np.intp)
    for at, place in enumerate(places):
        for axis, stride in enumerate(strides):
            index = place // stride
            groups[at] |= (index & 1) << axis
            place -= index * stride
        starts[groups[at] + 1] += 1
    for group in range(8):
        starts[group + 1] += starts[group]
    ordered = np.empty_like(places)
    for at, own in enumerate(groups):
        ordered[starts[own]] = places[at]
        starts[own] += 1
    return ordered


@kernel
def _spread_depth(
    depth: Float32Array, places: Places, offsets: Places, lengths: Float64Array
) -> None:
    """One sweep of the chamfer distance transform."""
    for place in places:
        least = depth[place]
        for neighbour in range(len(offsets)):
            least = min(least, depth[np.uintp(place + offsets[neighbour])] + lengths[neighbour])
        depth[place] = least


@kernel
def _peel(
    state: States,
    depth: Float32Array,
    layer: Places,
    sides: Places,
    only_where_thick: bool,
    offsets: Places,
    lengths: Float64Array,
    bits: Places,
) -> Places:
    """Clear what can go of `layer` from each side in turn, and return what is left."""
    exposed, left = np.empty_like(layer), len(layer)
    for side in sides:
        count = 0
        for at in range(left):
            place = layer[at]
            if state[np.uintp(place)] == SOLID:
                exposed[count] = place
                is_backed = (state[np.uintp(place - side)] != 0) | (not only_where_thick)
                count += (state[np.uintp(place + side)] == 0) & is_backed
        _remove_simple(state, depth, exposed[:count], offsets, lengths, bits)
    count = 0
    for at in range(left):
        layer[count] = layer[at]
        count += state[np.uintp(layer[at])] != 0
    return layer[:count]


@kernel
def _remove_simple(
    state: States,
    depth: Float32Array,
    places: Places,
    offsets: Places,
    lengths: Float64Array,
    bits: Places,
) -> None:
    """Clear each of `places` that is no vessel's tip, and whose loss opens or parts nothing."""
    for place in places:
        state[place], solid = NEEDED, 0
        for neighbour in range(len(offsets)):
            solid |= bits[neighbour] * (state[np.uintp(place + offsets[neighbour])] & SOLID)
        if solid & (solid - 1) == 0:
            rise = 0.0
            for neighbour in range(len(offsets)):
                if solid == bits[neighbour]:
                    rise = (depth[place + offsets[neighbour]] - depth[place]) / lengths[neighbour]
            if rise < STEEPEST_RIDGE:
                continue
        if _flood(solid & -solid, solid, True) != solid:
            continue
        open_faces = FACES & ~solid
        reached = _flood(open_faces & -open_faces, FACES_AND_EDGES & ~solid, False)
        if reached & FACES == open_faces:
            state[place], depth[place] = 0, 0
            for neighbour in range(len(offsets)):
                state[np.uintp(place + offsets[neighbour])] &= SOLID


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
