"""Where a vessel's wall lies, to a fraction of a pixel."""

from dataclasses import dataclass

import numpy as np

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array

STEP = 0.5
RAYS_IN_3D = 12
# The tangent of the angle between a fan's middle and its rays.
FAN = 0.35
# About what a ray costs, in the values that `over_rows` counts.
RAY_COST = 64


@dataclass(frozen=True)
class Sections:
    """Cuts across a vessel: (rays, points, axes) `headings`, and how far each ray reached."""

    headings: Float64Array
    reach: Float64Array
    is_cut: Mask

    @property
    def diameters(self) -> Float64Array:
        """In 3D, those of circles with the cross-sections' areas."""
        power = self.headings.shape[-1] - 1
        return np.asarray(2 * np.mean(self.reach**power, axis=0) ** (1 / power))

    @property
    def widths(self) -> Float64Array:
        """Each section's longest chord."""
        half = len(self.reach) // 2
        return np.asarray((self.reach[:half] + self.reach[half:]).max(axis=0))


@dataclass(frozen=True)
class Walls:
    """A mask, and the `region` that was seen, beyond which vessels are cut.

    Points are pixel indices times `spacing`, whose least entry is 1.
    """

    mask: Mask
    region: Mask
    spacing: Float64Array

    def distances(
        self, starts: Float64Array, headings: Float64Array, limits: Float64Array
    ) -> tuple[Float64Array, Mask]:
        """How far each ray runs, up to its limit, until the interpolated mask falls to a half.

        Also whether it ended at the region's border, and so at no wall.
        """
        count, axes = starts.shape
        rays, reach, is_cut = np.zeros((count, 2, 3)), limits.astype(float), np.empty(count, bool)
        rays[:, 0, -axes:], rays[:, 1, -axes:] = starts / self.spacing, headings / self.spacing
        volumes = (part.reshape(-1, *part.shape[-2:]) for part in (self.mask, self.region))
        over_rows(_cast, count, RAY_COST, *volumes, rays, reach, is_cut)
        return reach, is_cut

    def sections(
        self, points: Float64Array, tangents: Float64Array, limits: Float64Array
    ) -> Sections:
        """Rays from each point at right angles to its tangent, no longer than its limit."""
        headings = _across(tangents)
        count, _, axes = headings.shape
        starts, all_limits = np.tile(points, (count, 1)), np.tile(limits, count)
        reach, is_cut = self.distances(starts, headings.reshape(-1, axes), all_limits)
        is_cut = np.asarray(is_cut.reshape(count, -1).any(axis=0))
        return Sections(headings, reach.reshape(count, -1), is_cut)

    def along_vessel(
        self, points: Float64Array, headings: Float64Array, limits: Float64Array
    ) -> Float64Array:
        """`headings` turned to where the vessel goes on, which is where a fan of rays gets far."""
        fan = unit_vectors(headings + FAN * _across(headings))
        starts, all_limits = np.tile(points, (len(fan), 1)), np.tile(limits, len(fan))
        reach, is_cut = self.distances(starts, np.concatenate(fan), all_limits)
        weights = np.where(is_cut, all_limits, reach).reshape(len(fan), -1, 1) ** 2 + 1e-9
        return unit_vectors((fan * weights).sum(axis=0))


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


@kernel
def _cast(
    mask: Mask,
    region: Mask,
    rays: Float64Array,
    reach: Float64Array,
    is_cut: Mask,
    start: int,
    stop: int,
) -> None:
    """Shorten each `reach` to the wall. A ray is a start and a heading, in pixel indices."""
    for ray in range(start, stop):
        z, y, x = rays[ray, 0, 0], rays[ray, 0, 1], rays[ray, 0, 2]
        deep, down, across = rays[ray, 1, 0], rays[ray, 1, 1], rays[ray, 1, 2]
        step = STEP / max(np.sqrt(deep**2 + down**2 + across**2), 1e-6)
        gone, before = 0.0, _interpolated(mask, z, y, x)
        while gone < reach[ray]:
            gone += step
            now = _interpolated(mask, z + gone * deep, y + gone * down, x + gone * across)
            if now < 0.5:
                share = max(before - 0.5, 0.0) / max(before - now, 1e-9)
                reach[ray] = gone - step * (1 - share)
                break
            before = now
        gone = reach[ray] + step / 2
        seen = _interpolated(region, z + gone * deep, y + gone * down, x + gone * across)
        is_cut[ray] = seen < 0.75


@kernel
def _interpolated(mask: Mask, z: float, y: float, x: float) -> float:
    """The linear interpolation of a mask that is empty beyond its sides."""
    depth, height, width = mask.shape
    plane, row, column = int(np.floor(z)), int(np.floor(y)), int(np.floor(x))
    total = 0.0
    for k in range(max(plane, 0), min(plane + 2, depth)):
        for j in range(max(row, 0), min(row + 2, height)):
            share = (1 - abs(z - k)) * (1 - abs(y - j))
            for i in range(max(column, 0), min(column + 2, width)):
                total += share * (1 - abs(x - i)) * mask[np.uintp(k), np.uintp(j), np.uintp(i)]
    return total
