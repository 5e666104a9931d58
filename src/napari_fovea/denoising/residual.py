"""What keeps the network's answer safe to measure from."""

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.denoising.network import STRIDE

# A hot pixel stands this many deviations above its neighbours...
HOT_HEIGHT = 12.0
# ...and this many times as far as they stand above each other, which no focused spot does.
HOT_ISOLATION = 4.0
CONSTANT_SIDE = 2 * STRIDE - 1
# In blocks of STRIDE pixels: the distance over which brightness is held.
BRIGHTNESS_BLUR = 1.5


def hot_pixels(plane: Float32Array, level: Float32Array) -> Float32Array:
    """How far each hot pixel stands above its neighbours' mean, and zero elsewhere."""
    excess = np.zeros_like(plane)
    over_rows(_hot_rows, *plane.shape, np.pad(plane, 1, "reflect"), level, excess)
    return excess


def constant_regions(plane: Float32Array) -> Mask:
    """Padding and saturated areas: pixels in a square that holds one value alone."""
    rows, columns = (side // STRIDE * STRIDE for side in plane.shape)
    corners = plane[:rows:STRIDE, :columns:STRIDE].repeat(STRIDE, 0).repeat(STRIDE, 1)
    differing = _block_sums((plane[:rows, :columns] != corners).astype(np.float32))
    if differing.all():  # Every such square covers a block, and this test is much quicker.
        return np.zeros(plane.shape, bool)
    centres = ndi.minimum_filter(plane, CONSTANT_SIDE) == ndi.maximum_filter(plane, CONSTANT_SIDE)
    return np.asarray(ndi.maximum_filter(centres, CONSTANT_SIDE))


def without_local_mean(noise: Float32Array, counted: Mask) -> Float32Array:
    """`noise` where `counted`, less its local mean, so that removing it moves no brightness."""
    weight = counted.astype(np.float32)
    sums, counts = (
        gaussian(_block_sums(part), BRIGHTNESS_BLUR) for part in (noise * weight, weight)
    )
    local_mean = (sums / np.maximum(counts, np.float32(1e-3))).repeat(STRIDE, 0).repeat(STRIDE, 1)
    smooth = gaussian(np.asarray(local_mean, np.float32), STRIDE / 2)[
        : noise.shape[0], : noise.shape[1]
    ]
    return (noise - smooth) * weight


def _block_sums(plane: Float32Array) -> Float32Array:
    padded = np.pad(plane, [(0, -side % STRIDE) for side in plane.shape])
    bands = padded.reshape(-1, STRIDE, padded.shape[1]).sum(1)
    sums: Float32Array = bands.reshape(len(bands), -1, STRIDE).sum(2)
    return sums


@kernel
def _hot_rows(
    padded: Float32Array, level: Float32Array, excess: Float32Array, start: int, stop: int
) -> None:
    for row in range(start, stop):
        for column in range(excess.shape[1]):
            value, height = padded[row + 1, column + 1], HOT_HEIGHT * level[row, column]
            if value - padded[row + 1, column] <= height:
                continue
            lowest, highest, total = np.inf, -np.inf, 0.0
            for place in (0, 1, 2, 3, 5, 6, 7, 8):
                neighbour = padded[row + place // 3, column + place % 3]
                lowest, highest = min(lowest, neighbour), max(highest, neighbour)
                total += neighbour
            if value - highest > max(height, HOT_ISOLATION * (highest - lowest)):
                excess[row, column] = value - total / 8
