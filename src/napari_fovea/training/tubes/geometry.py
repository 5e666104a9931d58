"""Random geometry, built once on the CPU: capillary beds, branching trees and cells.

A scene is a list of straight round segments in a periodic box, with a map of the segment nearest
to each voxel. From these two, `bank.py` works out exact distances at any zoom and angle.
Coordinates are (Z, Y, X), and a flat scene has a box one voxel deep.
"""

from collections.abc import Callable
from math import exp, log, prod

import numba
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial import cKDTree

Floats = NDArray[np.floating]
Box = tuple[int, int, int]
# From a box to its segments, one a row.
SceneMaker = Callable[[Generator, Box], Floats]

# The columns of a segment. ARC is the length of vessel before it, TONE a standard normal number
# that its branch shares, and LIGHT the share of full brightness that it has.
START, AXIS, RADIUS, ARC, TONE, LIGHT = slice(0, 3), slice(3, 6), 6, 7, 8, 9
MOST_SEGMENTS = np.iinfo(np.int16).max
# Along a branch, from 0 to 1, the ends of its segments.
ALONG = np.linspace(0, 1, 15)
NEIGHBOURS = 9


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return exp(rng.uniform(log(low), log(high)))


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9))


def _free_axes(box: Box) -> Floats:
    return (np.array(box) > 1).astype(float)


def _waves(rng: Generator, branches: int, box: Box, decay: float) -> Floats:
    """Smooth (branch, point, 3) wiggles of about unit size, which vanish at both ends."""
    orders = np.arange(1, 6)
    amplitudes = rng.normal(size=(branches, len(orders), 3)) / orders[:, None] ** decay
    return np.asarray(np.sin(np.pi * ALONG[:, None] * orders) @ amplitudes * _free_axes(box))


def _segments(rng: Generator, points: Floats, radii: Floats) -> Floats:
    """The rows for branches of (branch, point, 3) `points` and (branch, point) `radii`."""
    steps = np.diff(points, axis=1)
    lengths = np.linalg.norm(steps, axis=-1)
    # Neighbours overlap, so that it does not matter which of the two a voxel is given to.
    overlap = 0.7 * _unit(steps)
    rows = np.ones((*lengths.shape, 10), np.float32)
    rows[..., START] = points[:, :-1] - overlap
    rows[..., AXIS] = steps + 2 * overlap
    rows[..., RADIUS] = (radii[:, 1:] + radii[:, :-1]) / 2
    rows[..., ARC] = lengths.cumsum(1) - lengths + rng.uniform(0, 500, (len(points), 1))
    rows[..., TONE] = rng.normal(size=(len(points), 1)).clip(-2, 2)
    return rows.reshape(-1, 10)


def _scattered(rng: Generator, box: Box, spacing: float, closest: float) -> Floats:
    """Points about `spacing` apart, and no two within `closest`."""
    count = max(NEIGHBOURS + 2, round(prod(side / spacing for side in box if side > 1)))
    points = rng.uniform(0, box, (count, 3)) * _free_axes(box)
    crowded = cKDTree(points, boxsize=box).query_pairs(closest, output_type="ndarray")
    spaced = np.delete(points, crowded[:, 1], axis=0)
    return spaced if len(spaced) > NEIGHBOURS else points


def bed(rng: Generator, box: Box, spacing: float, radius: float, flare: float = 0.0) -> Floats:
    """A mesh of curved capillaries. `flare` widens them towards their junctions."""
    # In muscle and along nerves the mesh is drawn out. It is made in a shorter box, then stretched.
    length_x = box[2]
    box = (*box[:2], round(length_x / rng.choice([1, 1, 1, 1.5, 2.5])))
    nodes = _scattered(rng, box, spacing, 0.35 * spacing)
    apart, near = (part[:, 1:] for part in cKDTree(nodes, boxsize=box).query(nodes, NEIGHBOURS + 1))
    chords = nodes[near] - nodes[:, None]
    chords -= np.round(chords / box) * box
    # Two nodes are joined unless a third lies between them. A low power makes more loops.
    power = rng.uniform(2.3, 6) if box[0] == 1 else rng.uniform(5, 20)
    onward = np.linalg.norm(chords[:, :, None] - chords[:, None], axis=-1)
    blocked = (apart[:, None] ** power + onward**power < 0.999 * apart[..., None] ** power).any(2)
    joined = ~blocked & (near > np.arange(len(nodes))[:, None])
    first, rank = np.nonzero(joined & (rng.random(near.shape) < rng.uniform(0.8, 1.05)))
    chord, length = chords[first, rank], apart[first, rank, None, None]

    along = ALONG[:, None]
    points = nodes[first, None] + along * chord[:, None]
    # Branches leave a node along one line of its own, so that vessels run on through it.
    flow, smoothness = _unit(rng.normal(size=nodes.shape) * _free_axes(box)), rng.uniform(0.3, 1.3)
    bends = along * (1 - along) ** 2, -(along**2) * (1 - along)
    for node, bend in zip((first, near[first, rank]), bends, strict=True):
        tangent = flow[node] * np.sign((flow[node] * chord).sum(-1, keepdims=True))
        points += smoothness * bend * (length * tangent[:, None] - chord[:, None])
    bendiness = (0.02, 0.12) if box[0] == 1 else (0.04, 0.22)
    waves = _waves(rng, len(first), box, rng.uniform(1.3, 2.8))
    points += log_uniform(rng, *bendiness) * length * waves
    points[..., 2] *= length_x / box[2]

    radii = radius * np.exp(rng.normal(0, rng.uniform(0.05, 0.3), (len(first), 1)))
    swelling = flare * rng.random(len(nodes)) ** 2
    ends = swelling[first, None] * (1 - ALONG) ** 4 + swelling[near[first, rank], None] * ALONG**4
    return _segments(rng, points, radii * (1 + ends))


def tree(
    rng: Generator, box: Box, radius: float, finest: float, slenderness: float, winding: float = 1.0
) -> Floats:
    """A trunk that divides both ways by Murray's law, into branches `slenderness` radii long."""
    free = _free_axes(box)
    starts: Floats = np.tile(rng.uniform(0, box) * free, (2, 1))
    headings: Floats = _unit(rng.normal(size=3) * free) * np.array([[1.0], [-1.0]])
    radii: Floats = np.full(2, radius)
    tortuosity = winding * log_uniform(rng, 0.1, 0.7) * min(1, 6 / radius)
    # Flat trees would otherwise fill their plane.
    murray, least_share = (2.2 if box[0] == 1 else 2.7), log_uniform(rng, 0.01, 0.3)
    generations: list[Floats] = []
    while len(radii) and len(generations) < 24:
        count = len(radii)
        lengths = slenderness * radii**0.7 * radius**0.3 * rng.uniform(0.4, 1.6, count)
        drift = rng.normal(size=(count, 1, 3)) * free * ALONG[:, None]
        course = _unit(headings[:, None] + tortuosity * (_waves(rng, count, box, 0.8) + drift))
        travel = (course.cumsum(1) - course[:, :1]) * lengths[:, None, None] * ALONG[1]
        points = starts[:, None] + travel
        last = radii < 1.25 * finest
        taper = np.where(last, 0.35, 0.04)
        generations.append(_segments(rng, points, radii[:, None] * (1 - taper[:, None] * ALONG)))

        ends, heading, parents = points[~last, -1], course[~last, -1], 0.96 * radii[~last]
        minor = np.exp(rng.uniform(log(least_share), log(0.5), len(parents)))
        aside: Floats = rng.normal(size=heading.shape) * free
        aside = _unit(aside - heading * (aside * heading).sum(-1, keepdims=True))
        opening = rng.uniform(0.8, 1.7, len(parents))
        angles = np.concatenate([opening * (1 - minor), -opening * minor])[:, None]
        starts = np.tile(ends, (2, 1))
        headings = np.cos(angles) * np.tile(heading, (2, 1))
        headings += np.sin(angles) * np.tile(aside, (2, 1))
        radii = np.tile(parents, 2) * np.concatenate([minor, 1 - minor]) ** (1 / murray)
        radii = np.maximum(radii, finest)
    return np.concatenate(generations)


def bundles(rng: Generator, box: Box) -> Floats:
    """Unbranched vessels side by side, as in muscle or on a chip. Some bundles cross."""
    radius, parts = log_uniform(rng, 1.0, 5.0), []
    spacing = radius * log_uniform(rng, 4.5, 30) + 3
    axes = [axis for axis in rng.permutation(3) if box[axis] > 1]
    for axis in axes[: rng.choice([1, 1, 1, 2])]:
        if box[0] > 1:
            spacing = max(spacing, 20.0)
        counts = [1 if at == axis else max(1, round(side / spacing)) for at, side in enumerate(box)]
        starts = np.indices(counts).reshape(3, -1).T * np.divide(box, counts)
        aside = _free_axes(box) * (np.arange(3) != axis)
        starts += rng.normal(size=starts.shape) * aside * spacing * rng.uniform(0, 0.5) ** 2
        # Whole waves, so that each vessel meets itself across the periodic box.
        along = np.linspace(0, 1, box[axis] // 6)[:, None]
        waves = np.maximum(box[axis] // rng.uniform(70, 400, (len(starts), 1, 3)), 1)
        bends = np.sin(2 * np.pi * (waves * along + rng.random(waves.shape))) * aside
        points = starts[:, None] + bends * rng.uniform(0, min(14, 0.5 * spacing))
        points[..., axis] = along.T * box[axis]
        radii = radius * np.exp(rng.normal(0, rng.uniform(0, 0.3), (len(starts), 1)))
        parts.append(_segments(rng, points, np.broadcast_to(radii, points.shape[:2])))
    return np.concatenate(parts)


def microvessels(rng: Generator, box: Box) -> Floats:
    """A capillary bed, larger vessels, or both."""
    capillary, kind = log_uniform(rng, 1.0, 3.0), rng.random()
    parts = []
    if kind < 0.65:
        radius = rng.uniform(4, 14)
        parts.append(tree(rng, box, radius, max(capillary, radius / 4), rng.uniform(6, 12)))
    if kind > 0.15:
        spacing = min(70.0, max(21.0, capillary * log_uniform(rng, 10, 40)))
        parts.append(bed(rng, box, spacing, capillary, rng.choice([0.1, 0.4, 1.2])))
    return np.concatenate(parts)


def arteries(rng: Generator, box: Box) -> Floats:
    """A few long, sparse trees, and in a volume some winding vessels between them."""
    parts = []
    for _ in range(rng.integers(1, 4)):
        radius = log_uniform(rng, 2.0, 9.0) * (1.4 if box[0] == 1 else 1)
        finest = max(0.7, radius / rng.uniform(3, 6))
        slenderness = rng.uniform(9, 22) * (4 / radius) ** 0.4
        parts.append(tree(rng, box, radius, finest, slenderness, 1.3 if box[0] == 1 else 2.0))
    if box[0] > 1 and rng.random() < 0.6:
        parts.append(bed(rng, box, rng.uniform(45, 80), log_uniform(rng, 0.9, 2.5)))
    return np.concatenate(parts)


def flat_mesh(rng: Generator, box: Box) -> Floats:
    """A plexus in one plane, as in a retina or a tube-formation assay."""
    capillary = log_uniform(rng, 1.0, 3.2)
    spacing = max(15.0, capillary * log_uniform(rng, 6, 28))
    parts = [bed(rng, box, spacing, capillary, rng.choice([0.2, 0.7, 1.5, 2.5]))]
    for _ in range(rng.integers(0, 3)):
        radius = capillary * rng.uniform(2, 5)
        parts.insert(0, tree(rng, box, radius, 1.2 * capillary, rng.uniform(8, 14)))
    return np.concatenate(parts)


def dense_mesh(rng: Generator, box: Box) -> Floats:
    """Capillaries only a few widths apart."""
    capillary = rng.uniform(1.2, 2.2)
    return bed(rng, box, max(13.0, capillary * log_uniform(rng, 6, 14)), capillary, 0.3)


def projected_bed(rng: Generator, box: Box) -> Floats:
    """A slab of a 3D bed seen from above. Its vessels cross, and fade as they leave it."""
    capillary = log_uniform(rng, 1.2, 3.2)
    spacing = max(32.0, capillary * log_uniform(rng, 14, 40))
    depth = round(4 * spacing)
    rows = bed(rng, (depth, *box[1:]), spacing, capillary, 0.3)
    height = np.abs(rows[:, 0] % depth - depth / 2) / (spacing * rng.uniform(0.25, 0.9))
    rows[:, LIGHT] = 1 - 0.7 * height**3
    rows = rows[height < 1]
    rows[:, [START.start, AXIS.start]] = 0
    if rng.random() < 0.4:
        radius = capillary * rng.uniform(2, 5)
        rows = np.concatenate([tree(rng, box, radius, radius / 2.5, rng.uniform(8, 14)), rows])
    return rows


def cells(rng: Generator, box: Box) -> Floats:
    """Round and oval bodies about 5 in radius, from lone to packed."""
    centres = _scattered(rng, box, log_uniform(rng, 10 if box[0] == 1 else 13, 55), 8.5)
    count = len(centres)
    rows = np.ones((count, 10), np.float32)
    rows[:, START] = centres
    rows[:, RADIUS] = 4.5 * np.exp(rng.normal(0, rng.uniform(0.05, 0.25), count))
    lengths = rows[:, RADIUS] * rng.uniform(0.02, rng.uniform(0.3, 1.6), count)
    rows[:, AXIS] = _unit(rng.normal(size=(count, 3)) * _free_axes(box)) * lengths[:, None]
    rows[:, TONE] = rng.normal(size=count).clip(-2, 2)
    return rows


@numba.njit(nogil=True, fastmath=True)
def _claim_voxels(rows: Floats, gaps: Floats, nearest: NDArray[np.int16]) -> None:
    """Give each voxel near a segment to the one whose wall it is least far outside."""
    depth, height, width = gaps.shape
    for index in range(len(rows)):
        z0, y0, x0 = rows[index, 0], rows[index, 1], rows[index, 2]
        az, ay, ax = rows[index, 3], rows[index, 4], rows[index, 5]
        radius = rows[index, 6]
        reach = 1.3 * radius + 3.5
        inverse = 1 / (az * az + ay * ay + ax * ax + 1e-6)
        top = int(np.ceil(z0 + min(az, 0) - reach)) if depth > 1 else 0
        bottom = int(np.ceil(z0 + max(az, 0) + reach)) if depth > 1 else 1
        left, right = int(np.ceil(x0 + min(ax, 0) - reach)), int(np.ceil(x0 + max(ax, 0) + reach))
        back, front = int(np.ceil(y0 + min(ay, 0) - reach)), int(np.ceil(y0 + max(ay, 0) + reach))
        for z in range(top, bottom):
            for y in range(back, front):
                level, row, column = z % depth, y % height, left % width
                for x in range(left, right):
                    dz, dy, dx = z - z0, y - y0, x - x0
                    along = min(max((dz * az + dy * ay + dx * ax) * inverse, 0.0), 1.0)
                    dz, dy, dx = dz - along * az, dy - along * ay, dx - along * ax
                    squared = dz * dz + dy * dy + dx * dx
                    if squared < reach * reach:
                        gap = np.sqrt(squared) - radius
                        if gap < gaps[level, row, column]:
                            gaps[level, row, column] = gap
                            nearest[level, row, column] = index
                    column = column + 1 if column + 1 < width else 0


def build(recipe: SceneMaker, box: Box, rng: Generator) -> tuple[Floats, NDArray[np.int16]]:
    """A scene's segments, and the nearest of them to each voxel, or -1 far from all."""
    rows = np.ascontiguousarray(recipe(rng, box)[:MOST_SEGMENTS], np.float32)
    nearest = np.full(box, -1, np.int16)
    _claim_voxels(rows, np.full(box, 1e9, np.float32), nearest)
    return rows, nearest
