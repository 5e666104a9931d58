"""Taking a segment that the user has pointed at out of a graph and its mask."""

import numpy as np

from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.graph import join_through
from napari_fovea.vessels.measurement.rough_walls import RAGGEDNESS
from napari_fovea.vessels.measurement.skeleton import Path

# A segment's pixels lie within this many of its radii, which allows for a flat or rough vessel.
REACH = 2.5


def without_segment_at(
    point: Float64Array, paths: list[Path], mask: Mask, spacing: Float64Array
) -> tuple[list[Path], Mask] | None:
    """`paths` and `mask` less the segment that `point` lies in, if any. Its neighbours join."""
    from scipy.spatial import KDTree  # Slow to import.

    if not paths:
        return None
    points = np.concatenate([path.points for path in paths])
    radii = np.concatenate([path.radii for path in paths])
    owners = np.repeat(np.arange(len(paths)), [len(path.points) for path in paths])
    distances = np.linalg.norm(points - point, axis=1)
    chosen = paths[owners[distances.argmin()]]
    reach = REACH * chosen.largest_radius + RAGGEDNESS * spacing
    if distances.min() > reach.max():
        return None

    low = np.maximum((chosen.points.min(axis=0) - reach) // spacing, 0).astype(int)
    high = ((chosen.points.max(axis=0) + reach) // spacing + 2).astype(int)
    pixels = np.argwhere(mask[tuple(map(slice, low, high))]) + low
    own = KDTree(chosen.points).query(pixels * spacing)[0]
    is_erased = own < reach.max()
    is_other = owners != owners[distances.argmin()]
    if is_other.any():
        other, nearest = KDTree(points[is_other]).query(pixels * spacing)
        is_erased &= (own < other) & (other >= radii[is_other][nearest])
    mask = mask.copy()
    mask[*pixels[is_erased].T] = False
    return join_through([path for path in paths if path is not chosen]), mask
