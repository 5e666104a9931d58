"""The optic disc, and the rings round it in which studies measure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Affine, Float64Array

# From the disc's centre, in disc diameters. From its margin, that is half a diameter less.
ZONE_B, ZONE_C = (1.0, 1.5), (1.0, 2.5)
ZONES = {"zone_b": ZONE_B, "zone_c": ZONE_C}
# A disc whose outline meets the field's border over more than this share has no known centre.
MOST_CUT = 0.15

Ring = tuple[float, float]


@dataclass(frozen=True)
class OpticDisc:
    """In world coordinates. The `diameter` is that of a circle with the disc's area."""

    centre: Float64Array
    diameter: float
    is_cut: bool

    @classmethod
    def of(cls, marked: Mask, field: Mask, to_world: Affine) -> "OpticDisc | None":
        """From the largest part of `marked`, of which an outline alone will do."""
        if not (places := largest_part(marked)).size:
            return None
        corner = places.min(axis=0) - 1
        disc = np.zeros(np.ptp(places, axis=0) + 3, bool)
        disc[*(places - corner).T] = True
        disc = ndi.binary_fill_holes(disc)
        outline = np.argwhere(ndi.binary_dilation(disc) & ~disc) + corner
        centre = to_world.map_points(np.argwhere(disc).mean(axis=0) + corner)
        diameter = 2 * np.sqrt(np.count_nonzero(disc) / np.pi) * to_world.scale
        return cls(centre, float(diameter), bool(values_at(field, outline).mean() < 1 - MOST_CUT))

    def distance(self, points: Float64Array) -> Float64Array:
        """From the centre, in disc diameters."""
        return np.asarray(np.linalg.norm(points - self.centre, axis=-1) / self.diameter)

    def within(self, ring: Ring, points: Float64Array) -> Mask:
        distance = self.distance(points)
        return (distance >= ring[0]) & (distance <= ring[1])

    def circle(self, distance: float, count: int = 360) -> Float64Array:
        """A closed line of points, so many disc diameters from the centre."""
        angles = np.linspace(0, 2 * np.pi, count + 1)
        offsets = np.column_stack([np.sin(angles), np.cos(angles)])
        return np.asarray(self.centre + distance * self.diameter * offsets)

    def spread_over(self, ring: Ring, count: int = 200_000) -> Float64Array:
        """Points that cover a ring evenly, as a sunflower's seeds do."""
        distances = self.diameter * np.sqrt(np.linspace(ring[0] ** 2, ring[1] ** 2, count))
        angles = np.arange(count) * np.pi * (3 - np.sqrt(5))
        return np.asarray(self.centre + (distances * [np.sin(angles), np.cos(angles)]).T)


def largest_part(marked: Mask) -> NDArray[np.intp]:
    """The (y, x) indices of the largest connected part, so that a stray dab counts for nothing."""
    rows, columns = (np.flatnonzero(marked.any(axis)) for axis in (1, 0))
    if not rows.size:
        return np.empty((0, 2), np.intp)
    box = marked[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    parts, _ = ndi.label(box, np.ones((3, 3)))
    largest = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    return np.asarray(np.argwhere(largest) + (rows[0], columns[0]))  # noqa: RUF005


def values_at(plane: NDArray[Any], points: NDArray[Any]) -> NDArray[Any]:
    """A mask or labels at the pixels nearest to (..., 2) indices, and zero beyond the edges."""
    rows, columns = np.moveaxis(np.rint(points).astype(np.intp), -1, 0)
    inside = (rows >= 0) & (rows < len(plane)) & (columns >= 0) & (columns < plane.shape[1])
    return np.asarray(plane[rows * inside, columns * inside] * inside)
