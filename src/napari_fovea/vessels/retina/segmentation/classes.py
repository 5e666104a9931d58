"""Artery or vein, carried along each vessel: the network's logits under a Potts model."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.centrelines import Centreline, trace_vessels
from napari_fovea.vessels.retina.labels import ARTERY, CROSSING, KINDS, VEIN, RetinaLabels
from napari_fovea.vessels.retina.trees import Arm, arms_by_node, outside_tubes

# A centreline is cut into pieces of about this many pixels, each with one class.
PIECE = 6
# What a change of class costs, in logits times pixels of length: along a vessel, and at a branch.
ALONG, BRANCH = 150, 60
# What it costs to give one class to two vessels that cross, which they hardly ever have.
ALIKE_CROSSING = 100
ROUNDS, DAMPING = 150, 0.7
# Arms that continue each other through a crossing bend by less than 45 degrees.
STRAIGHT_ON = -np.cos(np.radians(45))
# Thinning draws an oblique crossing as two forks, up to this many diameters apart.
LONGEST_BRIDGE = 3.0
# An artery and a vein run side by side where the halves of a piece differ this surely.
SURE_LOGIT = 0.5
# In pixels: how far a logit moves the border between two tubes, and how deep they must overlap.
BORDER_SHIFT, LEAST_OVERLAP = 1.5, 0.4

Link = tuple[Arm, Arm, int]
# Rows of two pieces, and the cost of giving them different classes.
Edges = NDArray[np.intp]


@dataclass(frozen=True)
class _Crossing:
    """Two pairs of arms that continue each other, over the line `bridge` if there is one."""

    pairs: tuple[tuple[Arm, Arm], ...]
    bridge: int | None = None


def classify(vessels: Mask, field: Mask, artery: Float32Array, reach: Mask) -> RetinaLabels:
    """The class of each pixel in `reach`, which holds the `vessels` and a margin round them."""
    labels = np.zeros(vessels.shape, np.uint8)
    pixels, logits = np.argwhere(reach), artery[reach]
    own = np.where(logits > 0, ARTERY, VEIN)
    lines = trace_vessels(vessels, field).lines
    if not lines:
        labels[reach] = own
        return labels
    points = np.concatenate([line.points for line in lines])
    line_of = np.repeat(np.arange(len(lines)), [len(line.points) for line in lines])
    radii = np.array([line.diameter / 2 for line in lines])[line_of]
    piece_of = _pieces(lines)
    distance, nearest = KDTree(points).query(pixels)
    is_near = distance < 2 * radii[nearest] + 3  # A speck has no centreline of its own.
    voters = is_near & vessels[reach]

    def mean(chosen: Mask) -> Float64Array:
        """Each piece's mean logit over the `chosen` pixels."""
        pieces, count = piece_of[nearest[voters & chosen]], piece_of[-1] + 1
        sums = np.bincount(pieces, logits[voters & chosen], count)
        return np.asarray(sums / np.maximum(np.bincount(pieces, minlength=count), 1))

    crossings, links = _junctions(lines)
    first = np.searchsorted(line_of, np.arange(len(lines) + 1))

    def piece_at(arm: Arm) -> int:
        return int(piece_of[first[arm.line + 1] - 1 if arm.is_last else first[arm.line]])

    steps = np.flatnonzero((np.diff(piece_of) > 0) & (np.diff(line_of) == 0))
    edges = [(piece_of[step], piece_of[step + 1], ALONG) for step in steps]
    edges += [(piece_at(one), piece_at(other), cost) for one, other, cost in links]
    evidence = mean(voters) * np.bincount(piece_of)
    is_artery = _most_likely(evidence, np.array(edges, np.intp).reshape(-1, 3))
    kinds = np.where(is_artery, ARTERY, VEIN)

    # Each class is a tube round its centrelines, and a crossing is where the tubes overlap.
    tubes = {kind: np.where(kinds[piece_of] == kind, radii, 0) for kind in KINDS}
    for crossing in crossings:
        if crossing.bridge is not None:
            bridge = slice(first[crossing.bridge], first[crossing.bridge + 1])
            for tube in tubes.values():
                tube[bridge] = 0
            for pair in crossing.pairs:
                for arm in pair:
                    tubes[kinds[piece_at(arm)]][bridge] = min(each.diameter for each in pair) / 2
    to_artery, to_vein = (outside_tubes(pixels, points, tubes[kind]) for kind in KINDS)
    found = np.where(to_artery - to_vein < BORDER_SHIFT * logits, ARTERY, VEIN)
    found[(np.maximum(to_artery, to_vein) < -LEAST_OVERLAP) & _near_junctions(pixels, lines)] = (
        CROSSING
    )
    tangents = np.concatenate([np.gradient(line.points, axis=0) for line in lines])
    normals = tangents[:, ::-1] * (1, -1)
    is_left = np.einsum("pa,pa->p", pixels - points[nearest], normals[nearest]) > 0
    left, right = mean(is_left), mean(~is_left)
    is_shared = (left * right < 0) & (np.minimum(np.abs(left), np.abs(right)) > SURE_LOGIT)
    keeps_own = ~is_near | (is_shared[piece_of[nearest]] & (found != CROSSING))
    labels[reach] = np.where(keeps_own, own, found)
    return labels


def _pieces(lines: list[Centreline]) -> NDArray[np.intp]:
    """A rising number for each piece, at each point of the lines."""
    parts, done = [], 0
    for line in lines:
        length = len(line.points)
        count = max(1, round(length / PIECE))
        parts.append(done + np.arange(length) * count // length)
        done += count
    return np.concatenate(parts)


def _junctions(lines: list[Centreline]) -> tuple[list[_Crossing], list[Link]]:
    """The crossings, and the pairs of arms that are one vessel, with the cost of parting them."""
    nodes = {node: arms for node, arms in arms_by_node(lines).items() if len(arms) > 1}
    crossings = []
    for number in sorted(range(len(lines)), key=lambda at: len(lines[at].points)):
        line = lines[number]
        ends = [[arm for arm in nodes.get(node, []) if arm.line != number] for node in line.nodes]
        is_short = len(line.points) < LONGEST_BRIDGE * line.diameter + 4
        if (
            is_short
            and len(ends[0]) == len(ends[1]) == 2
            and (pairs := _through(ends[0] + ends[1]))
        ):
            crossings.append(_Crossing(pairs, number))
            for node in line.nodes:
                nodes.pop(node, None)
    links: list[Link] = []
    for arms in nodes.values():
        if len(arms) == 4 and (pairs := _through(arms)):
            crossings.append(_Crossing(pairs))
        else:
            links += _branching(arms)
    for one, other in (crossing.pairs for crossing in crossings):
        links += [(*one, ALONG), (*other, ALONG)]
        links += [(*arms, -ALIKE_CROSSING // 4) for arms in product(one, other)]
    return crossings, links


def _through(arms: list[Arm]) -> tuple[tuple[Arm, Arm], ...]:
    """Four arms as two straight vessels, or nothing if they are not that."""
    first, *others = arms
    pairings = [
        ((first, other), (rest[0], rest[1]))
        for other in others
        for rest in [[arm for arm in others if arm is not other]]
    ]
    best = min(pairings, key=lambda pairs: sum(map(_bend, pairs)))
    return best if max(map(_bend, best)) < STRAIGHT_ON else ()


def _branching(arms: list[Arm]) -> Iterator[Link]:
    """The straightest pair of arms is the trunk, and the others leave it."""
    trunk = min(combinations(arms, 2), key=_bend)
    yield (*trunk, ALONG)
    for arm in arms:
        if not any(arm is each for each in trunk):
            # With more arms, a fork and a crossing lie together, and either class may leave.
            yield from ((each, arm, BRANCH // 2 * (len(arms) == 3)) for each in trunk)


def _bend(pair: tuple[Arm, Arm]) -> float:
    return float(pair[0].heading @ pair[1].heading)


def _most_likely(evidence: Float64Array, edges: Edges) -> Mask:
    """The pieces that are artery, by max-product belief propagation, which is exact on a tree."""
    starts, ends, costs = np.concatenate([edges, edges[:, [1, 0, 2]]]).T
    messages, beliefs = np.zeros(len(starts)), evidence
    for _ in range(ROUNDS):
        told = beliefs[starts] - np.roll(messages, len(edges))
        messages += DAMPING * (np.sign(costs) * told.clip(-abs(costs), abs(costs)) - messages)
        beliefs = evidence + np.bincount(ends, messages, len(evidence))
    return beliefs > 0


def _near_junctions(pixels: NDArray[np.intp], lines: list[Centreline]) -> Mask:
    """Within reach of a junction. Tubes also overlap where a class changes along one line."""
    reaches: dict[tuple[float, ...], float] = defaultdict(float)
    for line in lines:
        for end, ending in zip((0, -1), line.endings, strict=True):
            if ending == "junction":
                place = tuple(line.points[end])
                reaches[place] = max(reaches[place], 2 * line.diameter)
    return (
        outside_tubes(pixels, np.reshape(list(reaches), (-1, 2)), np.array(list(reaches.values())))
        < 0
    )
