"""How the vessels fill their tissue: its distance from them, their clumping, and the gaps."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.distances import distances_to

# A large frame's distances are taken on a lattice of about this many of its pixels.
DISTANCE_SAMPLES = 100_000
# Lacunarity's boxes glide in steps of a cell, of which the longest side has this many.
CELLS = 32
BOX_CELLS = (1, 2, 4, 8)
# A break in the capillary ring is closed if it is narrower than this share of the zone.
WIDEST_BREAK = 0.3
# A piece of the mask under this share of its largest piece does not bound the foveal zone.
SPECK_SHARE = 0.01
OUTLINE_SIGMA = 1.0


def tissue_distances(
    mask: Mask, region: Mask, spacing: Float64Array
) -> tuple[float | None, float | None]:
    """The mean and the greatest distance from the tissue's pixels to the nearest vessel pixel."""
    thinning = (np.count_nonzero(region) / DISTANCE_SAMPLES) ** (1 / mask.ndim)
    lengths = thinning * spacing.prod() ** (1 / mask.ndim) / spacing
    steps = np.clip(np.rint(lengths), 1, np.maximum(np.array(mask.shape) // 16, 1)).astype(int)
    distances = distances_to(mask, spacing, steps.tolist())
    distances = distances[(distances > 0) & region[tuple(slice(None, None, at) for at in steps)]]
    if not distances.size or np.isinf(distances[0]):
        return None, None
    return float(distances.mean(dtype=float)), float(distances.max())


def lacunarity(mask: Mask, region: Mask, spacing: Float64Array) -> float | None:
    """The variance of the vessels' share of a gliding box over its squared mean, over four sizes.

    A box counts if at least half of it lies in the `region`, against the fullest box.
    """
    side = (spacing * mask.shape).max() / CELLS
    cells = np.maximum(np.rint(side / spacing), 1).astype(int)
    vessel, seen = (_cell_sums(part, cells.tolist()) for part in (mask, region))
    values = []
    for size in BOX_CELLS:
        within, total = _box_sums(vessel, size), _box_sums(seen, size)
        is_used = (total > 0) & (2 * total >= total.max())
        shares = within[is_used] / total[is_used]
        if shares.any():
            values.append(shares.var() / shares.mean() ** 2)
    return float(np.mean(values)) if values else None


def avascular_areas(mask: Mask, region: Mask) -> Float64Array:
    """The number of pixels in each patch of tissue that vessels surround, in a plane."""
    patches, _ = ndi.label(np.pad(~mask, 1, constant_values=True))
    sizes = np.bincount(patches.ravel()).astype(float)
    sizes[:2] = sizes[patches[1:-1, 1:-1][~region]] = 0  # The vessels, and what the border cuts.
    return sizes[sizes > 0]


@dataclass(frozen=True)
class FovealZone:
    """The foveal avascular zone: its number of `pixels`, and its `outline` in pixel indices."""

    pixels: int
    outline: Float64Array


def foveal_zone(mask: Mask, region: Mask, spacing: Float64Array) -> FovealZone | None:
    """The avascular area round the deepest point of the middle third, if vessels surround it."""
    from skimage.measure import find_contours  # Slow to import.

    pieces, count = ndi.label(mask, np.ones((3, 3)))
    if not count:
        return None
    sizes = np.bincount(pieces.ravel())
    vessels = mask & (sizes >= SPECK_SHARE * sizes[1:].max())[pieces]
    depth = distances_to(vessels, spacing, (1, 1))
    middle = np.zeros_like(depth)
    third = tuple(slice(length // 3, length - length // 3) for length in mask.shape)
    middle[third] = (depth * region)[third]
    if not middle.any():
        return None
    centre, radius = np.unravel_index(middle.argmax(), mask.shape), WIDEST_BREAK * middle.max()
    cores, _ = ndi.label(depth > radius)
    # Grown a little further than it was shrunk, which gives back the zone's corners.
    near = distances_to(cores == cores[centre], spacing, (1, 1)) <= 1.2 * radius
    zones, _ = ndi.label(near & ~vessels)
    zone = ndi.binary_fill_holes(zones == zones[centre])
    if (zone & ~ndi.binary_erosion(region)).any():
        return None
    outlines = find_contours(gaussian(zone.astype(np.float32), OUTLINE_SIGMA), 0.5)
    return FovealZone(int(zone.sum()), max(outlines, key=len)) if outlines else None


def _cell_sums(mask: Mask, cells: list[int]) -> Float64Array:
    """The count in each whole cell."""
    sums = mask
    for axis, cell in enumerate(np.minimum(cells, mask.shape)):
        count = mask.shape[axis] // cell
        whole = sums[(slice(None),) * axis + (slice(count * cell),)]
        shape = (*sums.shape[:axis], count, cell, *sums.shape[axis + 1 :])
        sums = whole.reshape(shape).sum(axis + 1, dtype=np.uint32)
    return sums.astype(float)


def _box_sums(cells: Float64Array, size: int) -> Float64Array:
    """The sum in each box of `size` cells a side, or of all cells along a shorter axis."""
    for axis, length in enumerate(cells.shape):
        totals = np.insert(np.moveaxis(cells, axis, 0).cumsum(axis=0), 0, 0, axis=0)
        cells = np.moveaxis(totals[min(size, length) :] - totals[: -min(size, length)], 0, axis)
    return cells
