"""Where a vessel's wall lies, to a fraction of a pixel."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array

STEP = 0.5
RAYS_IN_3D = 12
POINTS_AT_ONCE = 50_000


@dataclass(frozen=True)
class Walls:
    """A mask of square pixels, and the `region` that was seen, beyond which vessels are cut."""

    mask: Mask
    region: Mask

    def distances(
        self, starts: Float64Array, headings: Float64Array, limits: Float64Array
    ) -> tuple[Float64Array, Mask]:
        """How far each ray runs, up to its limit, until the interpolated mask falls to a half.

        Also whether it ended at the region's border, and so at no wall.
        """
        found, running = limits.copy(), np.arange(len(starts))
        before, travelled = self._at(self.mask, starts), 0.0
        while running.size:
            checkpoint()
            now = self._at(self.mask, starts[running] + (travelled + STEP) * headings[running])
            left = now < 0.5
            share = (before[left] - 0.5) / np.maximum(before[left] - now[left], 1e-9)
            found[running[left]] = travelled + STEP * np.clip(share, 0, 1)
            travelled += STEP
            going = ~left & (travelled < limits[running])
            running, before = running[going], now[going]
        return found, self._at(self.region, starts + (found[:, None] + 0.25) * headings) < 0.75

    def diameters(
        self, points: Float64Array, tangents: Float64Array, radii: Float64Array
    ) -> tuple[Float64Array, Mask]:
        """The width across the vessel at each point, and whether the border cuts it there.

        In 3D it is the diameter of a circle with the cross-section's area.
        """
        widths, is_cut = np.empty(len(points)), np.empty(len(points), bool)
        for start in range(0, len(points), POINTS_AT_ONCE):
            part = slice(start, start + POINTS_AT_ONCE)
            headings = _across(tangents[part])
            count, _, dimensions = headings.shape
            # A ray that enters a side branch would run its whole length.
            limits = np.tile(dimensions * radii[part] + 1.5, count)
            starts = np.tile(points[part], (count, 1))
            reach, cut = self.distances(starts, headings.reshape(starts.shape), limits)
            power = dimensions - 1
            widths[part] = 2 * np.mean(reach.reshape(count, -1) ** power, axis=0) ** (1 / power)
            is_cut[part] = cut.reshape(count, -1).any(axis=0)
        return widths, is_cut

    @staticmethod
    def _at(mask: Mask, points: Float64Array) -> Float64Array:
        values = ndi.map_coordinates(mask.view(np.uint8), points.T, float, 1, "grid-constant")
        return np.asarray(values)


def unit_vectors(vectors: Float64Array) -> Float64Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def _across(tangents: Float64Array) -> Float64Array:
    """(rays, points, axes) headings, evenly spread at right angles to the tangents."""
    if tangents.shape[1] == 2:
        normals = tangents[:, ::-1] * (1, -1)
        return np.stack([normals, -normals])
    first = unit_vectors(np.cross(tangents, np.eye(3)[np.abs(tangents).argmin(axis=1)]))
    angles = np.linspace(0, 2 * np.pi, RAYS_IN_3D, endpoint=False)[:, None, None]
    return np.asarray(np.cos(angles) * first + np.sin(angles) * np.cross(tangents, first))
