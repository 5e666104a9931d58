"""Taking out of a skeleton the loops and hairs that lie in the rough wall of a wider vessel.

A rough mask has thousands, so this works on the linked pixels, before there are paths. `links`
has a row for each pixel, with its neighbours' numbers and then -1.
"""

import numpy as np

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.thinning import Places

# What ragged walls and staircases add to a short path, in pixels.
RAGGEDNESS = 2.2
# A loop runs round a flaw, and not round tissue, if it is shorter than so many radii: of the
# widest vessel on it, or of a vessel in whose wall it lies.
SMALLEST_LOOP, SMALLEST_LOOP_IN_WALL = 8.0, 6.0
# On a sphere or circle of this many radii, a round vessel holds this share, by dimension.
SHELL, SHELL_SHARES = 2 / np.sqrt(3), {2: 2 / 3, 3: 1 / 2}
DIRECTIONS = 40
# In a dense bed the shell stays full, so it grows no further than this many depths.
LARGEST_SHELL = 3.0


def vessel_radii(
    mask: Mask, indices: Places, depths: Float64Array, spacing: Float64Array
) -> Float64Array:
    """The vessel's radius at each pixel, from how far out a shell around it stays mostly vessel.

    A pixel's depth alone is far too little in a flat vessel, or beside a pit in a rough wall.
    """
    turns = np.arange(DIRECTIONS) * np.pi * (3 - np.sqrt(5))
    heights = np.linspace(-1, 1, 2 * DIRECTIONS + 1)[1::2] * (mask.ndim == 3)
    rings = np.sqrt(1 - heights**2)
    directions = np.column_stack([heights, rings * np.sin(turns), rings * np.cos(turns)])
    directions[:, -mask.ndim :] /= spacing
    volume, radii = mask.reshape(-1, *mask.shape[-2:]), depths.copy()
    places = np.ascontiguousarray(np.pad(indices, ((0, 0), (3 - mask.ndim, 0))))
    share = SHELL_SHARES[mask.ndim]
    over_rows(_grow_shells, len(radii), 4 * DIRECTIONS, volume, places, directions, share, radii)
    return radii


@kernel
def _grow_shells(
    mask: Mask,
    places: Places,
    directions: Float64Array,
    share: float,
    radii: Float64Array,
    start: int,
    stop: int,
) -> None:
    depth, height, width = mask.shape
    for pixel in range(start, stop):
        radius, largest = radii[pixel], LARGEST_SHELL * radii[pixel]
        while radius < largest:
            radius, inside, seen = radius + max(0.08 * radius, 0.25), 0, 0
            for ray in range(len(directions)):
                z = round(places[pixel, 0] + SHELL * radius * directions[ray, 0])
                y = round(places[pixel, 1] + SHELL * radius * directions[ray, 1])
                x = round(places[pixel, 2] + SHELL * radius * directions[ray, 2])
                if 0 <= z < depth and 0 <= y < height and 0 <= x < width:
                    inside, seen = inside + mask[z, y, x], seen + 1
            if inside <= share * seen:
                break
            radii[pixel] = radius


def without_rough_walls(
    links: Places,
    points: Float64Array,
    depths: Float64Array,
    radii: Float64Array,
    spacing: Float64Array,
) -> Places:
    """`links` less false loops, each opened at its thinnest place, and less hairs."""
    # A bump is at least a slice high, however thick that is.
    wall_radii = _wall_radii(links, points, radii, np.argsort(-radii), spacing * RAGGEDNESS)
    first, column = np.nonzero(links > np.arange(len(links))[:, None])
    second = links[first, column]
    order = np.lexsort(
        (-depths[first] - depths[second], -np.minimum(depths[first], depths[second]))
    )
    kept = np.full_like(links, -1)
    _link_but_for_loops(first[order], second[order], points, radii, wall_radii, spacing, kept)
    while len(cuts := _hairs(kept, depths, wall_radii)):
        _unlink(kept, cuts)
    return kept


@kernel
def root_of(roots: Places, member: int) -> int:
    """The find of a union-find forest."""
    while roots[member] != member:
        roots[member] = roots[roots[member]]
        member = roots[member]
    return member


@kernel
def _wall_radii(
    links: Places, points: Float64Array, radii: Float64Array, order: Places, margins: Float64Array
) -> Float64Array:
    """For each pixel, the widest linked vessel within twice whose radius it lies, with margins."""
    widest, seen_from = np.zeros(len(links)), np.full(len(links), -1)
    queue, adds_little = np.empty(len(links), np.intp), np.zeros(len(links), np.bool_)
    for source in order:
        if adds_little[source]:
            continue
        queue[0], seen_from[source], at, count = source, source, 0, 1
        widest[source] = max(widest[source], radii[source])
        while at < count:
            for column in range(links.shape[1]):
                pixel = links[queue[at], column]
                if pixel < 0:
                    break
                if seen_from[pixel] == source:
                    continue
                seen_from[pixel], squared = source, 0.0
                for axis in range(points.shape[1]):
                    reach = 2 * radii[source] + margins[axis]
                    squared += ((points[pixel, axis] - points[source, axis]) / reach) ** 2
                adds_little[pixel] |= squared < 0.15**2
                if squared < 1:
                    widest[pixel] = max(widest[pixel], radii[source])
                    queue[count], count = pixel, count + 1
            at += 1
    return widest


@kernel
def _link_but_for_loops(
    firsts: Places,
    seconds: Places,
    points: Float64Array,
    radii: Float64Array,
    wall_radii: Float64Array,
    spacing: Float64Array,
    links: Places,
) -> None:
    """Add the pairs to `links` in turn, but none that closes a small loop."""
    count = len(links)
    roots, degree, seen_by = np.arange(count), np.zeros(count, np.intp), np.full(count, -1)
    queue, lengths, widest = np.empty(count, np.intp), np.zeros(count), np.zeros(count)
    for pair in range(len(firsts)):
        first, second = firsts[pair], seconds[pair]
        one, other = root_of(roots, first), root_of(roots, second)
        roots[one] = other
        wall = max(wall_radii[first], wall_radii[second])
        queue[0], seen_by[first], at, filled = first, pair, 0, int(one == other)
        lengths[first], widest[first] = 1, radii[first]
        while at < filled and seen_by[second] != pair:  # Breadth first, for the other way round.
            before, at = queue[at], at + 1
            for column in range(degree[before]):
                pixel, squared = links[before, column], 0.0
                for axis in range(points.shape[1]):
                    # A step to the next slice is the least that a hole can need.
                    squared += ((points[pixel, axis] - points[before, axis]) / spacing[axis]) ** 2
                length = lengths[before] + np.sqrt(squared)
                if seen_by[pixel] != pair and length < SMALLEST_LOOP * wall:
                    seen_by[pixel], lengths[pixel] = pair, length
                    widest[pixel] = max(widest[before], radii[pixel])
                    queue[filled], filled = pixel, filled + 1
        longest = max(SMALLEST_LOOP * widest[second], SMALLEST_LOOP_IN_WALL * wall)
        if seen_by[second] != pair or lengths[second] >= longest:
            links[first, degree[first]], links[second, degree[second]] = second, first
            degree[first] += 1
            degree[second] += 1


@kernel
def _hairs(links: Places, depths: Float64Array, wall_radii: Float64Array) -> Places:
    """The pixels of each side branch that lies wholly in a wall, and ends far thinner than it."""
    hairs, count = np.empty(len(links), np.intp), 0
    for tip in range(len(links)):
        wall = 2 * depths[tip]
        if links[tip, 0] < 0 or links[tip, 1] >= 0 or wall_radii[tip] < wall:
            continue
        hairs[count], end = tip, count + 1
        before, pixel = tip, links[tip, 0]
        while links[pixel, 1] >= 0 and links[pixel, 2] < 0 and wall_radii[pixel] >= wall:
            hairs[end], end = pixel, end + 1
            before, pixel = pixel, links[pixel, 0] + links[pixel, 1] - before
        # A vessel that tapers lies in the wall of its own wider part, and is longer.
        if links[pixel, 2] >= 0 and end - count < 2 * wall_radii[tip] + RAGGEDNESS:
            count = end
    return hairs[:count]


@kernel
def _unlink(links: Places, pixels: Places) -> None:
    for pixel in pixels:
        while links[pixel, 0] >= 0:
            for own, other in ((links[pixel, 0], pixel), (pixel, links[pixel, 0])):
                count = 0
                for column in range(links.shape[1] - 1):
                    links[own, count] = links[own, column]
                    count += links[own, column] != other
                links[own, count] = -1
