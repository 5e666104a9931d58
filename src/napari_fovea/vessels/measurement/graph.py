"""The graph of a skeleton, without the spurs, loops and clusters that rough walls add to it."""

from collections import Counter, defaultdict
from dataclasses import replace
from heapq import heappop, heappush
from math import dist

import numpy as np

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.skeleton import Path
from napari_fovea.vessels.measurement.smoothing import distances_along
from napari_fovea.vessels.measurement.walls import Walls, unit_vectors

# What ragged walls and staircases add to a short path, in pixels.
RAGGEDNESS = 2.2
# A loop shorter than this many radii of its widest vessel runs round a flaw, and not round tissue.
SMALLEST_LOOP = 8.0
# A branch is at least this many times as long as it is wide. A bump in a wall is not.
LEAST_ELONGATION = 1.5
PROBES = 8


def polyline_length(points: Float64Array) -> float:
    return float(distances_along(np.array(points, float, order="C"))[-1]) if len(points) else 0.0


def degrees(paths: list[Path]) -> Counter[int]:
    """How many ends meet at each node: 1 at a tip, 2 on a ring, and more at a junction."""
    return Counter(node for path in paths for node in (path.start, path.end))


def cleaned(paths: list[Path], walls: Walls, shortest: float = 0.0) -> list[Path]:
    """A skeleton's `paths` as vessels. A branch with a free end is at least `shortest` long."""
    paths = join_through(_without_false_loops(paths, float(walls.spacing.max())))
    tubes: set[Path] = set()
    while len(kept := join_through(_without_spurs(paths, walls, shortest, tubes))) < len(paths):
        checkpoint()
        paths = kept
    paths = join_through(_merge_junctions(kept))
    degree = degrees(paths)
    lone = [path for path in paths if max(degree[path.start], degree[path.end]) <= 2]
    specks = {
        path for path in lone if path.length < max(path.largest_radius + RAGGEDNESS, shortest)
    }
    return [path for path in paths if path not in specks]


def join_through(paths: list[Path]) -> list[Path]:
    """Make one path of any two that meet with no third."""
    meeting = defaultdict(list)
    for path in paths:
        meeting[path.start].append(path)
        meeting[path.end].append(path)
    kept = dict.fromkeys(paths)
    for node, pair in meeting.items():
        if len(pair) != 2 or pair[0] is pair[1]:
            continue
        far = pair[0].start + pair[0].end - node
        joined = pair[0].leaving(far).followed_by(pair[1].leaving(node))
        for old, end in zip(pair, (joined.start, joined.end), strict=True):
            meeting[end][meeting[end].index(old)] = joined
            del kept[old]
        kept[joined] = None
    return list(kept)


def _without_false_loops(paths: list[Path], coarseness: float) -> list[Path]:
    """Open each loop that is too small for its vessels, at its thinnest path."""
    degree = degrees(paths)
    inner = [path for path in paths if min(degree[path.start], degree[path.end]) > 1]
    # A hole in one thick slice is as high as the slice.
    slack = 4 * (coarseness - 1)
    longest = SMALLEST_LOOP * max((path.largest_radius for path in inner), default=0) + slack
    arms: dict[int, list[Path]] = defaultdict(list)
    dropped = set()
    for path in sorted((path for path in inner if path.length < longest), key=_by_thickness):
        if _closes_small_loop(path, arms, longest, slack):
            dropped.add(path)
        else:
            arms[path.start].append(path)
            arms[path.end].append(path)
    return [path for path in paths if path not in dropped]


def _by_thickness(path: Path) -> tuple[float, float]:
    return -min(path.radii.tolist()), path.length


def _closes_small_loop(
    path: Path, arms: dict[int, list[Path]], longest: float, slack: float
) -> bool:
    """By Dijkstra's search for the shortest other way between its ends."""
    queue, reached = [(path.length, path.largest_radius, path.start)], set()
    while queue:
        length, radius, node = heappop(queue)
        if node == path.end:
            return length < SMALLEST_LOOP * radius + slack
        if node not in reached:
            reached.add(node)
            for arm in arms[node]:
                if length + arm.length < longest:
                    far = arm.start + arm.end - node
                    heappush(queue, (length + arm.length, max(radius, arm.largest_radius), far))
    return False


def _without_spurs(
    paths: list[Path], walls: Walls, shortest: float, tubes: set[Path]
) -> list[Path]:
    """Drop side branches that are short or stubby. `tubes` gathers those found to be neither."""
    degree = degrees(paths)
    spurs, doubtful = defaultdict(list), []
    for path in paths:
        tip, root = sorted((path.start, path.end), key=degree.__getitem__)
        if degree[tip] == 1 and degree[root] > 2 and path not in tubes:
            outward = path.leaving(root)
            # It must stick out by the radius of its vessel, and by a few of its own steps.
            least = 2 * outward.radii[0] + RAGGEDNESS * mean_step(path)
            if path.length + outward.radii[-1] < least or path.length < shortest:
                spurs[root].append(path)
            else:
                doubtful.append((path, outward))
    verdicts = _are_tubes([outward for _, outward in doubtful], walls)
    for (path, outward), is_tube in zip(doubtful, verdicts, strict=True):
        if is_tube:
            tubes.add(path)
        else:
            spurs[outward.start].append(path)
    dropped: set[Path] = set()
    for root, found in spurs.items():
        found.sort(key=lambda path: path.length)
        # A stub of spurs alone keeps its longest two, as one short vessel.
        dropped.update(found[:-2] if len(found) == degree[root] else found)
    return [path for path in paths if path not in dropped]


def mean_step(path: Path) -> float:
    """About a pixel, or more where it crosses thick slices."""
    return max(path.length / (len(path.points) - 1) / 1.4, 1)


def _are_tubes(paths: list[Path], walls: Walls) -> list[bool]:
    """Whether each path has a cross-section that is narrow for its distance from the far end."""
    if not paths:
        return []
    counts = np.array([len(path.points) for path in paths])
    points = np.concatenate([path.points for path in paths])
    along = distances_along(np.ascontiguousarray(points))
    last = counts.cumsum()[:, None] - 1
    first, span = last - counts[:, None] + 1, np.maximum(counts[:, None] // 4, 2)
    probes = np.rint(first + np.linspace(0, 1, PROBES) * (last - first)).astype(int)
    ahead, behind = np.minimum(probes + span, last), np.maximum(probes - span, first)
    tangents = unit_vectors(points[ahead] - points[behind])
    lengths = np.array([path.length for path in paths])
    caps, _ = walls.distances(points[last[:, 0]], tangents[:, -1], lengths)
    widest = ((along[last] - along[probes] + caps[:, None]) / LEAST_ELONGATION).ravel()
    sections = walls.sections(points[probes.ravel()], np.concatenate(tangents), widest)
    return list((sections.widths < widest).reshape(-1, PROBES).any(axis=1))


def _merge_junctions(paths: list[Path]) -> list[Path]:
    """Make one junction of those whose inscribed circles overlap, at their mean place."""
    degree = degrees(paths)
    place, radius = {}, {}
    for path in paths:
        for node, end in ((path.start, 0), (path.end, -1)):
            place[node], radius[node] = path.points[end], path.radii[end]
    cluster = {node: [node] for node in degree}
    kept = []
    for path in sorted(paths, key=lambda path: path.length):
        reach = radius[path.start] + radius[path.end] + RAGGEDNESS
        is_bridge = path.length < reach and min(degree[path.start], degree[path.end]) > 2
        one, other = cluster[path.start], cluster[path.end]
        # Measured between centres too, or a row of close branches would shrink to one junction.
        if not (is_bridge and dist(place[one[0]], place[other[0]]) < reach):
            kept.append(path)
        elif one is not other:
            total = len(one) * place[one[0]] + len(other) * place[other[0]]
            one += other
            place[one[0]] = total / len(one)
            cluster.update(dict.fromkeys(other, one))
    merged = []
    for path in sorted(kept, key=lambda path: (path.start, path.end)):
        start, end, points = cluster[path.start][0], cluster[path.end][0], path.points.copy()
        points[0], points[-1] = place[start], place[end]
        merged.append(replace(path, start=start, end=end, points=points))
    return merged
