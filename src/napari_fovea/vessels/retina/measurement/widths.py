"""A vessel's width, to a fraction of a pixel, from its cross-sections."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.vessels.measurement.walls import unit_vectors
from napari_fovea.vessels.retina.measurement.zones import values_at

# Samples on each side of the centreline.
SAMPLES = 32
# So many neighbouring cross-sections are averaged, against noise.
RUN = 5
# The retina beside a vessel is read between these, as (radii, pixels) from the centreline.
BACKGROUND = (1.5, 1.5), (2.0, 2.5)
# A section that differs from the median by more than this share, and a pixel, is left out.
OUTLIER = 0.25
FEWEST_SECTIONS = 3
# In pixels: a neighbour that is nearer than this blurs into the wall.
GAP = 1.2


@dataclass(frozen=True)
class CrossSections:
    """Cross-sections at each point of a centreline, as (points, 2 sides, SAMPLES, 2) pixel indices.

    `offsets` are the samples' distances from the centreline, and `pixel` is a pixel's side, both
    in world units.
    """

    places: Float64Array
    offsets: Float64Array
    radius: float
    pixel: float

    @classmethod
    def across(cls, points: Float64Array, diameter: float, to_world: Affine) -> "CrossSections":
        """For a line of world `points`, along a vessel of about this `diameter`."""
        radius, pixel = diameter / 2, float(to_world.steps.max())
        normals = unit_vectors(np.gradient(points, axis=0))[:, ::-1] * (1, -1)
        offsets = np.linspace(0, np.dot(BACKGROUND[1], (radius, pixel)), SAMPLES)
        steps = normals[:, None, None] * np.array([offsets, -offsets])[..., None]
        return cls(
            to_world.inverse().map_points(points[:, None, None] + steps), offsets, radius, pixel
        )

    def in_mask(self, vessel: Mask, field: Mask) -> Float64Array:
        """Each width between the places where the interpolated mask falls to a half."""
        profiles = self._sampled(vessel.view(np.uint8))
        walls = self._first_rise(0.5 - profiles, np.zeros(profiles.shape[:2], int))
        is_seen = values_at(field, self.places[:, :, -1]).all(axis=1)
        return np.where(is_seen, walls.sum(axis=1), np.nan)

    def in_photograph(self, green: Float32Array, occupied: Mask, others: Mask) -> Float64Array:
        """Each full width at half depth, with a level for each wall, whatever the vessel's sign.

        The depth is that of the darkest place on that side, which passes over a central reflex.
        Where the retina on one side is `occupied` by another vessel, the other side's serves.
        Where one of the `others` touches it, a vessel has no wall to measure.
        """
        profiles = ndi.uniform_filter1d(self._sampled(green), RUN, axis=0, mode="nearest")
        is_ground = self.offsets >= np.dot(BACKGROUND[0], (self.radius, self.pixel))
        ground = profiles[..., is_ground].mean(axis=-1)
        ground[values_at(occupied, self.places[:, :, is_ground]).any(axis=-1)] = np.nan
        ground = np.where(np.isnan(ground), ground[:, ::-1], ground)
        profiles -= ground[..., None]
        inner = profiles[..., self.offsets <= self.radius]
        sign = -1 if np.nansum(inner) > 0 else 1
        depth = (sign * inner).min(axis=-1, keepdims=True)
        walls = self._first_rise(sign * profiles - depth / 2, (sign * inner).argmin(axis=-1))
        beside = self.places[:, :, np.searchsorted(self.offsets, self.radius + GAP * self.pixel)]
        return np.where(values_at(others, beside).any(axis=1), np.nan, walls.sum(axis=1))

    def _sampled(self, plane: NDArray[np.generic]) -> Float64Array:
        places = np.moveaxis(self.places, -1, 0)
        return np.asarray(ndi.map_coordinates(plane, places, float, order=1, mode="nearest"))

    def _first_rise(self, profiles: Float64Array, start: NDArray[np.intp]) -> Float64Array:
        """Where each profile first rises through zero after the sample `start`, or NaN."""
        before, after = profiles[..., :-1], profiles[..., 1:]
        rises = (before < 0) & (after >= 0) & (np.arange(SAMPLES - 1) >= start[..., None])
        first = rises.argmax(axis=-1)[..., None]
        low, high = (np.take_along_axis(each, first, -1)[..., 0] for each in (before, after))
        place = first[..., 0] - low / np.maximum(high - low, 1e-30)
        return np.where(rises.any(axis=-1), place * self.offsets[1], np.nan)


def typical_width(widths: Float64Array, pixel: float) -> float:
    """The mean without outliers. A median would stick to the whole pixels of a mask."""
    widths = widths[np.isfinite(widths)]
    if len(widths) < FEWEST_SECTIONS:
        return np.nan
    middle = np.sort(widths)[len(widths) // 2]
    return float(widths[np.abs(widths - middle) <= OUTLIER * middle + pixel].mean())
