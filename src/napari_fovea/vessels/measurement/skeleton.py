"""A skeleton's pixels as paths that run from node to node."""

from dataclasses import dataclass

import numpy as np

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.rough_walls import vessel_radii, without_rough_walls
from napari_fovea.vessels.measurement.smoothing import distances_along
from napari_fovea.vessels.measurement.thinning import Places, neighbourhood, thin


@dataclass(frozen=True, eq=False)
class Path:
    """Skeleton `points` from node `start` to node `end`, and the vessel's radius at each."""

    start: int
    end: int
    points: Float64Array
    radii: Float64Array
    length: float
    largest_radius: float

    def leaving(self, node: int) -> "Path":
        """This path, turned if need be to start at `node`."""
        if node == self.start:
            return self
        points, radii = self.points[::-1], self.radii[::-1]
        return Path(self.end, self.start, points, radii, self.length, self.largest_radius)

    def followed_by(self, onward: "Path") -> "Path":
        return Path(
            self.start,
            onward.end,
            np.concatenate([self.points, onward.points[1:]]),
            np.concatenate([self.radii, onward.radii[1:]]),
            self.length + onward.length,
            max(self.largest_radius, onward.largest_radius),
        )


def skeleton_paths(mask: Mask, spacing: Float64Array) -> list[Path]:
    """The paths of the thinned `mask`. Their points are pixel indices times `spacing`."""
    skeleton = thin(mask, spacing)
    padded = np.pad(skeleton > 0, 1)
    places = np.flatnonzero(padded)
    indices = np.transpose(np.unravel_index(places, padded.shape)) - 1
    offsets, lengths, _ = neighbourhood(padded.shape, spacing)
    # Short steps first, so that those which cut a corner are the ones left over.
    links = _links(padded.ravel(), places, offsets[np.argsort(lengths, kind="stable")])
    points, depths = np.ascontiguousarray(indices * spacing), skeleton[*indices.T].astype(float)
    radii = vessel_radii(mask, indices, depths, spacing)
    members, bounds = _chains(without_rough_walls(links, points, depths, radii, spacing))
    if not len(members):
        return []
    points, radii = points[members], radii[members]
    along = distances_along(points)
    firsts, lasts = bounds[:-1], bounds[1:] - 1
    facts = members[firsts], members[lasts], firsts, lasts + 1, along[lasts] - along[firsts]
    columns = (column.tolist() for column in (*facts, np.maximum.reduceat(radii, firsts)))
    return [
        Path(start, end, points[first:stop], radii[first:stop], length, largest)
        for start, end, first, stop, length, largest in zip(*columns, strict=True)
    ]


@kernel
def _links(skeleton: Mask, places: Places, offsets: Places) -> Places:
    """Each pixel's neighbours, by their number in `places`, and then -1.

    Two that already share a neighbour are not linked, since three pixels make no loop.
    """
    links, counts = np.full((len(places), len(offsets) + 1), -1), np.zeros(len(places), np.intp)
    for offset in offsets:
        other = 0
        for own in range(len(places) if offset > 0 else 0):
            if not skeleton[places[own] + offset]:
                continue
            while places[other] < places[own] + offset:
                other += 1
            is_shared = False
            for first in range(counts[own]):
                for second in range(counts[other]):
                    is_shared |= links[own, first] == links[other, second]
            if not is_shared:
                links[own, counts[own]], links[other, counts[other]] = other, own
                counts[own] += 1
                counts[other] += 1
    return links


@kernel
def _chains(links: Places) -> tuple[Places, Places]:
    """The pixels of all paths in a row, and where each path starts in that row."""
    degree, is_walked = np.zeros(len(links), np.intp), np.zeros(len(links), np.bool_)
    for pixel in range(len(links)):
        while links[pixel, degree[pixel]] >= 0:
            degree[pixel] += 1
    members, bounds = np.empty(degree.sum(), np.intp), np.zeros(degree.sum() + 1, np.intp)
    filled = paths = 0
    for rings in range(2):  # What is left after all the ends and junctions lies on rings.
        for start in range(len(links)):
            if is_walked[start] or (degree[start] == 2) != rings:
                continue
            is_walked[start] = True
            for arm in range(degree[start]):
                before, pixel = start, links[start, arm]
                if is_walked[pixel]:
                    continue
                members[filled] = start
                while degree[pixel] == 2 and pixel != start:
                    filled += 1
                    members[filled], is_walked[pixel] = pixel, True
                    before, pixel = pixel, links[pixel, 0] + links[pixel, 1] - before
                members[filled + 1] = pixel
                filled, paths = filled + 2, paths + 1
                bounds[paths] = filled
    return members[:filled], bounds[: paths + 1]
