"""A skeleton as paths between nodes, without the spurs and junction clusters of thinning."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Float64Array

# What ragged walls and staircases add to a short path, in pixels.
RAGGEDNESS = 2.2


@dataclass(frozen=True, eq=False)
class Path:
    """Skeleton `points` from node `start` to node `end`, and their distances from the wall."""

    start: int
    end: int
    points: Float64Array
    radii: Float64Array

    @cached_property
    def length(self) -> float:
        return polyline_length(self.points)

    def leaving(self, node: int) -> "Path":
        """This path, turned if need be to start at `node`."""
        if node == self.start:
            return self
        return Path(self.end, self.start, self.points[::-1], self.radii[::-1])


def polyline_length(points: Float64Array) -> float:
    return float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum())


def degrees(paths: list[Path]) -> Counter[int]:
    """How many ends meet at each node: 1 at a tip, 2 on a ring, and more at a junction."""
    return Counter(node for path in paths for node in (path.start, path.end))


def trace(skeleton: Float32Array, coarseness: float) -> list[Path]:
    """The cleaned paths of a skeleton that holds its distance from the mask's outside.

    The image's own pixels are up to `coarseness` of the skeleton's long.
    """
    paths = _raw_paths(skeleton)
    # A vessel that strays into the next thick slice grows a fin, and thinning a spur in that.
    slack = RAGGEDNESS + 2 * (coarseness - 1)
    while len(kept := _join_through(_without_spurs(paths, slack))) < len(paths):
        checkpoint()
        paths = kept
    paths = _join_through(_merge_junctions(kept))
    degree = degrees(paths)
    return [path for path in paths if not _is_speck(path, degree)]


def _raw_paths(skeleton: Float32Array) -> list[Path]:
    places = np.argwhere(skeleton)
    if len(places) < 2 or KDTree(places).query(places, [2], p=np.inf)[0].min() > 1:
        return []  # skan needs two pixels that touch.
    import skan  # Slow to import.

    checkpoint()
    graph = skan.Skeleton(skeleton > 0, keep_images=False)
    checkpoint()
    points, radii = graph.coordinates.astype(float), skeleton[*graph.coordinates.T].astype(float)
    return [
        Path(int(nodes[0]), int(nodes[-1]), points[nodes], radii[nodes])
        for nodes in np.split(graph.paths.indices, graph.paths.indptr[1:-1])
    ]


def _without_spurs(paths: list[Path], slack: float) -> list[Path]:
    """Drop side branches that stick out of their vessel by less than its radius plus `slack`."""
    degree = degrees(paths)
    spurs = defaultdict(list)
    for path in paths:
        tip, root = sorted((path.start, path.end), key=degree.__getitem__)
        if degree[tip] == 1 and degree[root] > 2:
            radii = path.leaving(root).radii
            if path.length + radii[-1] < 2 * radii[0] + slack:
                spurs[root].append(path)
    dropped: set[Path] = set()
    for root, found in spurs.items():
        # A stub of spurs alone keeps its longest two, as one short vessel.
        found.sort(key=lambda path: path.length)
        dropped.update(found[:-2] if len(found) == degree[root] else found)
    return [path for path in paths if path not in dropped]


def _join_through(paths: list[Path]) -> list[Path]:
    """Make one path of any two that meet with no third."""
    meeting = defaultdict(list)
    for path in paths:
        meeting[path.start].append(path)
        meeting[path.end].append(path)
    kept = dict.fromkeys(paths)
    for node, pair in meeting.items():
        if len(pair) != 2 or pair[0] is pair[1]:
            continue
        back, onward = (path.leaving(node) for path in pair)
        points = np.concatenate([back.points[::-1], onward.points[1:]])
        radii = np.concatenate([back.radii[::-1], onward.radii[1:]])
        joined = Path(back.end, onward.end, points, radii)
        for old, far in zip(pair, (back.end, onward.end), strict=True):
            meeting[far][meeting[far].index(old)] = joined
            del kept[old]
        kept[joined] = None
    return list(kept)


def _merge_junctions(paths: list[Path]) -> list[Path]:
    """Make one junction of those whose inscribed circles overlap, at their mean place."""
    degree = degrees(paths)
    place, radius = {}, {}
    for path in paths:
        for node, end in ((path.start, 0), (path.end, -1)):
            place[node], radius[node] = path.points[end], path.radii[end]
    clusters = DisjointSet(degree)

    def centre(node: int) -> Float64Array:
        return np.asarray(np.mean([place[member] for member in clusters.subset(node)], axis=0))

    kept = []
    for path in sorted(paths, key=lambda path: path.length):
        reach = radius[path.start] + radius[path.end] + RAGGEDNESS
        is_bridge = path.length < reach and min(degree[path.start], degree[path.end]) > 2
        # Measured between centres too, or a row of close branches would shrink to one junction.
        if is_bridge and np.linalg.norm(centre(path.start) - centre(path.end)) < reach:
            clusters.merge(path.start, path.end)
        else:
            kept.append(path)
    merged = []
    for path in sorted(kept, key=lambda path: (path.start, path.end)):
        points = np.vstack([centre(path.start), path.points[1:-1], centre(path.end)])
        merged.append(Path(clusters[path.start], clusters[path.end], points, path.radii))
    return merged


def _is_speck(path: Path, degree: Counter[int]) -> bool:
    """Whether a lone path is too short to be told from a round spot."""
    is_lone = max(degree[path.start], degree[path.end]) <= 2
    return is_lone and path.length < path.radii.max() + RAGGEDNESS
