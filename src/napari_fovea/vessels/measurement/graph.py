"""The graph of a skeleton, without the spurs and junction clusters of thinning."""

from collections import Counter, defaultdict
from dataclasses import replace
from math import dist

import numpy as np

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.rough_walls import RAGGEDNESS
from napari_fovea.vessels.measurement.skeleton import Path
from napari_fovea.vessels.measurement.smoothing import distances_along
from napari_fovea.vessels.measurement.walls import Walls, unit_vectors

# A branch is at least this many times as long as it is wide. A bump in a wall is not.
LEAST_ELONGATION = 1.5
PROBES = 8
# A spur carries its vessel on if it bends from it by less than 30 degrees.
STRAIGHT_ON = np.cos(np.radians(30))


def polyline_length(points: Float64Array) -> float:
    return float(distances_along(np.array(points, float, order="C"))[-1]) if len(points) else 0.0


def degrees(paths: list[Path]) -> Counter[int]:
    """How many ends meet at each node: 1 at a tip, 2 on a ring, and more at a junction."""
    return Counter([path.start for path in paths] + [path.end for path in paths])


def cleaned(paths: list[Path], walls: Walls, shortest: float = 0.0) -> list[Path]:
    """A skeleton's `paths` as vessels. A branch with a free end is at least `shortest` long."""
    tubes: set[Path] = set()
    while len(kept := join_through(_without_spurs(paths, walls, shortest, tubes))) < len(paths):
        checkpoint()
        paths = kept
    return _without_specks(join_through(_merge_junctions(kept)), shortest)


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


def _without_spurs(
    paths: list[Path], walls: Walls, shortest: float, tubes: set[Path]
) -> list[Path]:
    """Drop side branches that are short or stubby. `tubes` gathers those found to be neither."""
    degree = degrees(paths)
    spurs, doubtful = defaultdict(list), []
    for path in paths:
        tip, root = (path.start, path.end) if degree[path.start] == 1 else (path.end, path.start)
        if degree[tip] == 1 and degree[root] > 2 and path not in tubes:
            outward = path.leaving(root)
            # It must stick out by the radius of its vessel, and by a few of its own steps.
            least = 2 * outward.radii[0] + RAGGEDNESS * mean_step(path)
            reach = np.sqrt(np.square(outward.points - outward.points[0]).sum(axis=1).max())
            if reach + outward.radii[-1] < least or path.length < shortest:
                spurs[root].append(path)
            else:
                doubtful.append((path, outward))
    verdicts = _are_tubes([outward for _, outward in doubtful], walls)
    for (path, outward), is_tube in zip(doubtful, verdicts, strict=True):
        if is_tube:
            tubes.add(path)
        else:
            spurs[outward.start].append(path)
    dropped = {path for found in spurs.values() for path in found}
    for root, found in spurs.items():
        if len(found) == degree[root]:  # A stub keeps its longest two, as one short vessel.
            dropped.difference_update(sorted(found, key=lambda path: path.length)[-2:])
    arms = defaultdict(list)
    for path in paths:
        for root in (path.start, path.end):
            if root in spurs and path not in dropped:
                arms[root].append(path.leaving(root))
    stubby = {path for path, _ in doubtful}
    for root, kept in arms.items():
        if len(kept) == 1:
            dropped.difference_update(_continuation(kept[0], spurs[root]))
        elif found := [spur for spur in spurs[root] if spur in stubby]:
            # A wide vessel does not end where a thin branch leaves it.
            *_, thinner, widest = sorted(path.radii.mean() for path in kept)
            if 1.5 * thinner < widest:
                dropped.discard(max(found, key=lambda spur: spur.radii.sum()))
    return [path for path in paths if path not in dropped]


def _continuation(vessel: Path, spurs: list[Path]) -> list[Path]:
    """The spur that carries `vessel` on from its start. None if it forks evenly, to two corners."""
    root = vessel.points[0]
    behind = vessel.points[min(len(vessel.points) - 1, round(4 * vessel.radii[0]))]
    tips = np.array([spur.leaving(vessel.start).points[-1] for spur in spurs]) - root
    advances, chords = tips @ unit_vectors(root - behind), np.linalg.norm(tips, axis=1)
    second, best = (advances + 2 * chords).argsort()[-2:]
    unevenness = np.abs([advances[best] - advances[second], chords[best] - chords[second]]).max()
    is_fork = unevenness < RAGGEDNESS and advances[best] < STRAIGHT_ON * chords[best]
    return [] if is_fork else [spurs[best]]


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
    limits = np.array([2 * path.radii[-1] for path in paths])
    caps, _ = walls.distances(points[last[:, 0]], tangents[:, -1], limits)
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


def _without_specks(paths: list[Path], shortest: float) -> list[Path]:
    """Drop lone paths that cannot be told from a spot, or from a crumb of the usual vessel."""
    if not paths:
        return []
    degree, usual = degrees(paths), np.median(np.concatenate([path.radii for path in paths]))

    def is_speck(path: Path) -> bool:
        radius = path.largest_radius
        least = max(radius + RAGGEDNESS, 2 * usual * (radius < usual / 2), shortest)
        return max(degree[path.start], degree[path.end]) <= 2 and path.length < least

    return [path for path in paths if not is_speck(path)]
