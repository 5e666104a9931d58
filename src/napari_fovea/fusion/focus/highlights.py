"""Saturated highlights, whose blur saturates too and so has a sharp rim in every slice.

Defocus keeps all of a highlight's light, and the sensor cuts most of it off where it is most
concentrated. So a highlight is in focus in the slice where the least of it is recorded.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.fusion.focus.pyramid import halved

# Sizes are in pixels of the maps. Light is kept at a quarter of their resolution.
CELL = 4
SMALLEST_AREA, LARGEST_RADIUS = 4, 16
# The glow reaches this many times as far as the saturated blur.
GLOW = 2.5
BRIGHTEST_GROUND = 0.4
# At least this share of the highlight's light is missing in focus.
LEAST_CLIPPED = 0.5


class Highlights:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._ever = np.zeros(shape, bool)
        self._light: list[Float32Array] = []
        self._saturated: list[Mask] = []

    def add(self, light: Float32Array, saturated: Mask | None) -> None:
        """`light` is in cells, and `saturated` in pixels of the maps."""
        self._light.append(light)
        cells = np.zeros(light.shape, bool)
        if saturated is not None:
            self._ever |= saturated
            cells = halved(halved(saturated.astype(np.float32))) > 0
        self._saturated.append(cells)

    def found(self) -> Iterator[tuple[tuple[slice, ...], Mask, int]]:
        """For each highlight a box of the maps, its glow in there, and the slice that it is in."""
        if not self._ever.any():
            return
        light, saturated = np.array(self._light), np.array(self._saturated)
        # On a bright ground, a white fleck is more likely a clear cell that acts as a lens.
        ground = np.nan_to_num(np.fmin.reduce(light))
        is_dark = gaussian(ground, 3.0) < BRIGHTEST_GROUND
        if not (is_dark & saturated.any(axis=0)).any():
            return
        labels, _ = ndi.label(self._ever)
        boxes = ndi.find_objects(labels)
        rows, columns = np.nonzero(self._ever)
        on_dark = labels[rows, columns][is_dark[rows // CELL, columns // CELL]]
        areas = np.bincount(on_dark)[1:]
        for label in np.flatnonzero(areas >= SMALLEST_AREA):
            ends = np.array([(part.start, part.stop) for part in boxes[label]])
            centre, radius = ends.mean(axis=1) - 0.5, np.ptp(ends, axis=1).max() / 2
            if radius > LARGEST_RADIUS:
                continue
            box, cells = _disc(centre / CELL - 0.375, GLOW * radius / CELL + 0.75, light.shape[1:])
            own = [slice(start // CELL, -(-stop // CELL)) for start, stop in ends]
            seen = np.flatnonzero(saturated[:, *own].any(axis=(1, 2)))
            first = max(seen[0] - 1, 0)
            near = np.nan_to_num(light[first : seen[-1] + 2, *box][:, cells])
            totals = (near - np.sort(near.min(axis=0))[near.shape[1] // 2]).sum(axis=1) * CELL**2
            clipped = totals.max() - totals.min()
            if clipped > LEAST_CLIPPED * max(totals.max(), areas[label]):
                yield *_disc(centre, GLOW * radius + 1, labels.shape), first + int(totals.argmin())


def _disc(
    centre: np.ndarray, radius: float, shape: tuple[int, ...]
) -> tuple[tuple[slice, ...], Mask]:
    box = tuple(
        slice(max(int(at - radius), 0), min(int(at + radius) + 2, length))
        for at, length in zip(centre, shape, strict=True)
    )
    rows, columns = np.ogrid[box]
    return box, np.hypot(rows - centre[0], columns - centre[1]) <= radius
