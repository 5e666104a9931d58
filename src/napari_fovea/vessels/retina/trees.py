"""The centrelines of the arteries or of the veins, and the arms that meet at their junctions."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.resize import resize
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.vessels.measurement.centrelines import Centreline, trace_vessels
from napari_fovea.vessels.measurement.walls import unit_vectors

# A pixel of a smaller copy is vessel if this much of it is, so that fine vessels stay whole.
LEAST_COVER = 0.4


@dataclass(frozen=True, eq=False)
class Arm:
    """The first or last end of line number `line`, and the `heading` in which it leaves there."""

    line: int
    is_last: bool
    place: Float64Array
    heading: Float64Array
    diameter: float


@dataclass(frozen=True)
class Tracing:
    """A copy of the mask's grid with `shape` square pixels, on which vessels are traced."""

    shape: tuple[int, ...]
    to_pixels: Affine

    @classmethod
    def of(cls, shape: tuple[int, ...], spacing: Float64Array, side: float) -> "Tracing":
        """With pixels of about `side`, in the unit of `spacing`, or the mask's own if larger."""
        counts = np.maximum(np.rint(shape * spacing / max(side, spacing.min())), 1).astype(int)
        steps = np.divide(shape, counts)
        return cls(tuple(counts.tolist()), Affine.of(np.diag(steps), (steps - 1) / 2))

    def copy_of(self, mask: Mask) -> Mask:
        if mask.shape == self.shape:
            return mask
        return resize(mask.astype(np.float32), self.shape) > LEAST_COVER

    def lines(self, vessels: Mask, field: Mask) -> list[Centreline]:
        """The centrelines of `vessels`, which lie on the mask's pixels, in those of the copy."""
        return trace_vessels(self.copy_of(vessels), self.copy_of(field)).lines


def arms_by_node(lines: list[Centreline]) -> dict[int, list[Arm]]:
    """Each heading is taken clear of the junction, into which thinning bends its arms."""
    nodes = defaultdict(list)
    for number, line in enumerate(lines):
        for is_last, node in zip((False, True), line.nodes, strict=True):
            points = line.points[::-1] if is_last else line.points
            far = min(len(points) - 1, round(3 * line.diameter) + 8)
            heading = unit_vectors(points[far] - points[min(round(line.diameter), far // 3)])
            nodes[node].append(Arm(number, is_last, points[0], heading, line.diameter))
    return nodes


def outside_tubes(
    places: NDArray[np.number], points: Float64Array, radii: Float64Array
) -> Float64Array:
    """How far each place lies outside the tubes round those `points` that have a radius."""
    if not (kept := radii > 0).any():
        return np.full(len(places), np.inf)
    distance, nearest = KDTree(points[kept]).query(places)
    return np.asarray(distance - radii[kept][nearest])
