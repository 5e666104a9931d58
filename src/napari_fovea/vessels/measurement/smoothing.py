"""Lines of pixels as smooth curves."""

import numpy as np

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.numerics.transforms import Float64Array


@kernel
def distances_along(points: Float64Array) -> Float64Array:
    """The length of a line up to each of its points."""
    along = np.zeros(len(points))
    for at in range(1, len(points)):
        squared = 0.0
        for axis in range(points.shape[1]):
            squared += (points[at, axis] - points[at - 1, axis]) ** 2
        along[at] = along[at - 1] + np.sqrt(squared)
    return along


@kernel
def resampled(
    points: Float64Array, along: Float64Array, first: float, last: float, count: int
) -> Float64Array:
    """`count` evenly spaced points of a line, from the length `first` to the length `last`."""
    even, at = np.empty((count, points.shape[1])), 0
    for place in range(count):
        wanted = first + (last - first) * place / (count - 1)
        while at < len(points) - 2 and along[at + 1] < wanted:
            at += 1
        share = (wanted - along[at]) / max(along[at + 1] - along[at], 1e-9)
        for axis in range(points.shape[1]):
            even[place, axis] = points[at, axis] * (1 - share) + points[at + 1, axis] * share
    return even


def smoothed(points: Float64Array, sigmas: Float64Array, is_ring: bool) -> Float64Array:
    """Evenly spaced points without their staircase. `sigmas` counts points, for each axis."""
    # A blur pulls bends inwards. Blurring what it took away, and adding that, puts them back.
    blurred = _blurred(points, sigmas, is_ring)
    return blurred + _blurred(points - blurred, sigmas, is_ring)


@kernel
def _blurred(points: Float64Array, sigmas: Float64Array, is_ring: bool) -> Float64Array:
    blurred, last = np.zeros_like(points), len(points) - 1
    for axis, sigma in enumerate(sigmas):
        reach = int(4 * sigma + 0.5)
        longer, rise = np.empty(last + 1 + 2 * reach), points[last, axis] - points[0, axis]
        for at in range(len(longer)):
            turns, place = divmod(at - reach, 2 * last)
            if is_ring:
                longer[at] = points[place % last, axis]
            elif place <= last:  # Turned about its end points, a line keeps them where they are.
                longer[at] = points[place, axis] + 2 * turns * rise
            else:
                mirrored = 2 * points[last, axis] - points[2 * last - place, axis]
                longer[at] = mirrored + 2 * turns * rise
        total = 0.0
        for tap in range(2 * reach + 1):
            weight = np.exp(-0.5 * ((tap - reach) / sigma) ** 2)
            total += weight
            for at in range(last + 1):
                blurred[at, axis] += weight * longer[at + tap]
        for at in range(last + 1):
            blurred[at, axis] /= total
    return blurred
