"""What keeps the network's answer safe to measure from."""

import numpy as np

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian, masked_gaussian
from napari_fovea.core.numerics.resize import binned, resize
from napari_fovea.denoising.network import STRIDE, to_stride
from napari_fovea.denoising.noise import NoiseModel

# A hot pixel stands this many deviations above its neighbours...
HOT_HEIGHT = 12.0
# ...and this many times as far as they stand above each other, which no focused spot does.
HOT_ISOLATION = 4.0
BLOCK = STRIDE, STRIDE
CONSTANT_SIDE = 2 * STRIDE - 1
# The distance over which brightness is held, in pixels. Noise that is coarser than this stays.
BRIGHTNESS_BLUR = 16.0
# The neighbours' pattern is blurred by the first, and its strength is held over the second.
PATTERN_BLUR = 1.0
PATTERN_REACH = 4.5
# A pattern is held where its power, over a small cell's radius, is so many times one frame's noise.
CELL_RADIUS, PATTERN_CLEARANCE = 2.0, 1.6
TINY = 1e-24
# The blurs between which a faint scene has its detail, and how far that detail's power is averaged.
FAINT_BAND = 1.5, 4.0
WIENER_REACH = 16.0
# A mix of the network and the filter is nearer the truth than the filter alone.
LINEAR_SHARE = 0.6
# In units of the noise's power in that band. The network takes over between this and twice this.
STANDS_OUT = 4.5
# A blurred mask of such places is multiplied by these, to widen it by about 7 and 2 pixels.
HALO_CLEARANCE, SPOT_SKIRT = 20.0, 3.0


def hot_pixels(plane: Float32Array, level: Float32Array) -> Float32Array:
    """How far each hot pixel stands above its neighbours' mean, and zero elsewhere."""
    excess = np.zeros_like(plane)
    over_rows(_hot_rows, *plane.shape, np.pad(plane, 1, "reflect"), level, excess)
    return excess


def constant_regions(plane: Float32Array) -> Mask:
    """Padding and saturated areas: pixels in a square that holds one value alone."""
    rows, columns = (side // STRIDE * STRIDE for side in plane.shape)
    corners = plane[:rows:STRIDE, :columns:STRIDE].repeat(STRIDE, 0).repeat(STRIDE, 1)
    differing = binned((plane[:rows, :columns] != corners).astype(np.float32), BLOCK)
    if differing.all():  # Every such square covers a block, and this test is much quicker.
        return np.zeros(plane.shape, bool)
    from scipy import ndimage as ndi  # Slow to import.

    centres = ndi.minimum_filter(plane, CONSTANT_SIDE) == ndi.maximum_filter(plane, CONSTANT_SIDE)
    return np.asarray(ndi.maximum_filter(centres, CONSTANT_SIDE))


def without_local_mean(noise: Float32Array, counted: Mask) -> Float32Array:
    """`noise` where `counted`, less its local mean, so that removing it moves no brightness."""
    return (noise - masked_gaussian(noise, counted, BRIGHTNESS_BLUR, _block_blur)) * counted


def _block_blur(plane: Float32Array, sigma: float) -> Float32Array:
    """A wide blur that is the same in any tile, since its grid is the network's coarsest."""
    rows, columns = plane.shape
    padded = to_stride(plane)
    return resize(gaussian(binned(padded, BLOCK), sigma / STRIDE), padded.shape)[:rows, :columns]


def without_pattern(
    noise: Float32Array, plane: Float32Array, others: Float32Array, variance: Float32Array
) -> Float32Array:
    """`noise` less any share in it of the pattern that the mean of the `others` frames shows.

    Where a frame has few photons, a network draws each cell towards its surroundings and its usual
    brightness. What it removes then looks like the cells. Noise cannot, since the other frames know
    nothing of it. `variance` is that of the frame's noise at the scale of the pattern.
    """

    def detail(values: Float32Array) -> Float32Array:
        return gaussian(values, PATTERN_BLUR) - _block_blur(values, BRIGHTNESS_BLUR)

    def local(values: Float32Array) -> Float32Array:
        return gaussian(values, PATTERN_REACH)

    pattern, own = detail(others), detail(plane - noise)
    power = local(pattern * pattern) + TINY
    # Only where the pattern stands out of the noise, and is that of this frame too.
    nearby = gaussian(pattern * pattern, CELL_RADIUS) + TINY
    clear = 1 - np.square(np.square(np.minimum(PATTERN_CLEARANCE * variance / nearby, 1)))
    shared = np.maximum(local(pattern * own), 0)
    alike = (shared / power) * (shared / (local(own * own) + TINY))
    return np.asarray(noise - clear * alike * (local(noise * pattern) / power) * pattern)


def without_invention(
    noise: Float32Array, plane: Float32Array, level: Float32Array, model: NoiseModel, doubt: float
) -> Float32Array:
    """`noise` moved by `doubt` towards what Wiener's filter takes, except at what stands out.

    A network joins what little it sees of a faint scene into fibres. A linear filter joins nothing.
    """
    fine, coarse = FAINT_BAND
    blurs = fine, coarse, ((fine**2 + coarse**2) / 2) ** 0.5
    passed = float(np.dot((1, 1, -2), [model.share_after_blur(blur) for blur in blurs]))
    band, clean = gaussian(plane, fine) - gaussian(plane, coarse), plane - noise
    power = np.asarray(np.square(band / level) / passed, np.float32)
    around = _block_blur(power, WIENER_REACH)
    linear = gaussian(clean, coarse) + (1 - np.maximum(around, 1) ** -2) * band
    stands_out = np.clip(gaussian(power, fine) / STANDS_OUT - 1, 0, 1)
    # The wider blur would draw a halo around a clear spot.
    near = np.clip(HALO_CLEARANCE * gaussian(stands_out, coarse), 0, 1)
    share = LINEAR_SHARE * np.clip(2 - 2 * around / STANDS_OUT, 0, 1) * (1 - near)
    # A network dims a spot that barely stands out, and a blur of what it took gives that back.
    dimmed = np.clip(SPOT_SKIRT * gaussian(stands_out, fine), 0, 1) * gaussian(noise, fine)
    return np.asarray(noise + doubt * (share * (clean - linear) - dimmed), np.float32)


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
