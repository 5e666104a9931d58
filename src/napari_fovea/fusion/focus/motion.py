"""Whether two neighbouring slices differ by a move, or only by defocus."""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.fusion.thumbnails import Thumbnail
from napari_fovea.registration.linear.refinement import align_neighbours
from napari_fovea.registration.similarity.correlation import best_shift, ncc, shift_correlations

PATCH = 16
# Below this correlation, two slices may lie further apart than a local fit reaches.
IN_REACH = 0.82
# A lens changes its magnification by less than this between slices. A growing blur does not.
LARGEST_ZOOM = 0.1
# Structure that is spread over less of the frame than this cannot show a turn or a zoom.
LEAST_SPREAD = 0.15
ROUNDING = 1e-5


@dataclass(frozen=True)
class Difference:
    """What is left between two planes once each patch has had its own defocus and contrast.

    `moments` is (patches, 3, 3): the sums of products of the two gradients and that rest.
    """

    moments: Float64Array
    centres: Float64Array
    floor: float

    @classmethod
    def between(cls, fixed: Float32Array, moving: Float32Array) -> "Difference":
        mean = fixed + moving
        middle, above, below = mean[1:-1, 1:-1], mean[:-2, 1:-1], mean[2:, 1:-1]
        left, right = mean[1:-1, :-2], mean[1:-1, 2:]
        laplacian = above + below + left + right - 4 * middle  # What a little more blur adds.
        terms = np.array(
            [middle, laplacian, below - above, right - left, (moving - fixed)[1:-1, 1:-1]]
        )
        terms[:, np.isnan(laplacian)] = 0
        side = min(PATCH, *middle.shape)
        down, across = (length // side for length in middle.shape)
        patches = terms[:, : down * side, : across * side].reshape(5, down, side, across, side)
        patches = patches.transpose(1, 3, 0, 2, 4).reshape(down * across, 5, -1)
        moments = (patches @ patches.swapaxes(1, 2)).astype(np.float64)
        floor = ROUNDING * moments[:, 0, 0].sum() + 1e-300
        own = moments[:, :2, :2] * (1 + 1e-5 * np.eye(2)) + 1e-4 * floor / len(moments) * np.eye(2)
        explained = moments[:, 2:, :2] @ np.linalg.solve(own, moments[:, :2, 2:])
        centres = side * (np.indices((down, across)).reshape(2, -1).T + 0.5) + 0.5
        return cls(moments[:, 2:, 2:] - explained, centres, floor)

    @property
    def energy(self) -> float:
        return float(self.moments[:, 2, 2].sum()) + self.floor

    def small_move(self) -> tuple[Affine, float]:
        """One linear fit of a shift, a turn and a zoom, and the share of this that it explains."""
        y, x = self.centres.T
        one, zero = np.ones_like(y), np.zeros_like(y)
        motions = np.array([[one, zero, y, x], [zero, one, x, -y]]).transpose(2, 0, 1)
        hessian = (motions.swapaxes(1, 2) @ self.moments[:, :2, :2] @ motions).sum(axis=0)
        gradient = np.einsum("pam,pa->m", motions, self.moments[:, :2, 2])
        fit = np.linalg.lstsq(hessian, gradient)[0]
        down, across, zoom, turn = -4 * fit  # The gradients span two pixels of two planes' sum.
        move = Affine.of([[1 + zoom, turn], [-turn, 1 + zoom]], (down, across))
        return move, float(gradient @ fit) / self.energy


def best_move(fixed: Thumbnail, moving: Thumbnail) -> tuple[Affine, float]:
    """From pixels of one thumbnail to those of the other, and how they correlate after it."""

    def tried(start: Affine) -> tuple[Affine, float]:
        move = align_neighbours(fixed.despeckled, moving.despeckled, start)
        move = _plausible(move, start, fixed.structure)
        return move, ncc(fixed.structure, moving.moved(move, np.inf).structure)

    found = [tried(Affine.identity(2))]
    if found[0][1] < IN_REACH:
        shift = best_shift(shift_correlations(fixed.structure, moving.structure))
        found.append(tried(Affine.translation(shift)))
    return max(found, key=itemgetter(1))


def share_explained(fixed: Thumbnail, moving: Thumbnail, move: Affine) -> float:
    """How much of what defocus leaves between the two is gone after `move`."""
    moved = moving.moved(move, reach=0)
    still = Thumbnail(moving.values + 0 * moved.values, moving.to_pixels)
    same_part = Thumbnail(fixed.values + 0 * moved.values, fixed.to_pixels).structure
    before, after = (Difference.between(same_part, one.structure).energy for one in (still, moved))
    return 1 - after / before


def _plausible(move: Affine, start: Affine, structure: Float32Array) -> Affine:
    """One object's blur grows about its middle as if it were magnified, so it can only shift."""
    energy = np.nan_to_num(structure).astype(np.float64) ** 2
    energy[energy < energy.max() / 100] = 0
    if not energy.any():
        return start
    shares = energy.sum(axis=1) / energy.sum(), energy.sum(axis=0) / energy.sum()
    centre = np.array([share @ np.arange(len(share)) for share in shares])
    variance = sum(s @ (np.arange(len(s)) - at) ** 2 for s, at in zip(shares, centre, strict=True))
    if np.sqrt(variance) < LEAST_SPREAD * min(structure.shape):
        return Affine.translation(move.map_points(centre) - centre)
    return move if abs(move.scale - 1) < LARGEST_ZOOM else start
