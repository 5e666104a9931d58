"""Transparent objects in bright field, which have least contrast where they are in focus.

Their contrast changes sign through focus (the transport of intensity; Teague 1983). So the running
sum of the signed detail grows up to the plane of focus and then shrinks again, where that of an
object which absorbs or glows only grows.
"""

import numpy as np

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.fusion.focus.pyramid import enlarged, halved

FEWEST_SLICES = 5
WINDOW_SIGMA = 1.5
# The sum's energy must fall by this share, and by this many times the most that one slice has.
LEAST_FALL, LEAST_STRENGTH = 0.65, 1.0
# In focus, the contrast is below this share of its highest.
DEEPEST_DIP = 0.7


class Reversals:
    """Follows each place through the stack, at half the resolution of the maps."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._sum, self._slices = np.zeros(shape, np.float32), 0
        small = halved(self._sum).shape
        # The sum's highest energy so far, its slice, and the contrast there and in the next slice.
        self._top, self._top_at, self._contrast, self._next = np.zeros((4, *small), np.float32)
        self._strongest, self._fall, self._focus, self._dip = np.zeros((4, *small), np.float32)

    def add(self, detail: Float32Array, contrast: Float32Array) -> None:
        """`contrast` is `local_energy(detail)`."""
        self._sum += detail
        energy = local_energy(self._sum)
        np.maximum(self._strongest, contrast, out=self._strongest)
        np.copyto(self._next, contrast, where=self._top_at == self._slices - 1)
        rises = energy > self._top
        np.maximum(self._top, energy, out=self._top)
        np.copyto(self._top_at, self._slices, where=rises)
        np.copyto(self._contrast, contrast, where=rises)
        fall = self._top - energy
        if (deeper := (fall > self._fall) & (fall > LEAST_FALL * self._top)).any():
            before, after = np.sqrt(self._contrast[deeper]), np.sqrt(self._next[deeper])
            self._fall[deeper] = fall[deeper]
            self._focus[deeper] = self._top_at[deeper] + before / (before + after + 1e-20)
            self._dip[deeper] = np.minimum(before, after)
        self._slices += 1

    def found(self) -> tuple[Mask, Float32Array]:
        """In pixels of the maps, where the contrast reverses, and at what depth."""
        # Beside a strong object, the rim of its blur also passes by with both signs.
        strongest = np.maximum(self._strongest, gaussian(self._strongest, 2 * WINDOW_SIGMA))
        reverses = self._fall > LEAST_STRENGTH * strongest
        reverses &= self._dip < DEEPEST_DIP * np.sqrt(self._strongest)
        weights = gaussian(reverses.astype(np.float32), WINDOW_SIGMA)
        depth = gaussian(
            np.where(reverses, self._focus, np.float32(0)), WINDOW_SIGMA
        ) / weights.clip(1e-6)
        return enlarged(weights, self._sum.shape) > 0.4, enlarged(depth, self._sum.shape)


def local_energy(detail: Float32Array) -> Float32Array:
    return gaussian(halved(detail * detail), WINDOW_SIGMA)
