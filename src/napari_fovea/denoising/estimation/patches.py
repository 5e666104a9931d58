"""The bounded sample of patches that noise is measured from, and the colour planes they show."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import Scale, read
from napari_fovea.core.image.sampling import SAMPLE_PIXELS, sample_windows
from napari_fovea.denoising.estimation.spectrum import PATCH_SIDE

MOST_PATCHES = 8000
MOST_STACK_FRAMES = 12
# Colour planes with less than this share of the first plane's detail are rounding error.
EMPTY_PLANE = 1e-9
# Of a patch's variance in one pixel, and of its pixels at the lowest or highest value.
SPIKE_SHARE = 0.3
CLIPPED_SHARE = 0.1


def sample_patches(image: Image, scale: Scale, along: str = "") -> Float32Array:
    """Whole patches from all over `image`, as (1 or 3 samples, frames, count, side, side).

    There is one frame, or also the next two `along` an axis.
    """
    pixels = MOST_STACK_FRAMES * prod(image.grid.sizes("YX")) if along else SAMPLE_PIXELS
    windows = sample_windows(image.grid, min(pixels, SAMPLE_PIXELS))
    found = []
    for window in windows:
        checkpoint()
        frames = [window]
        if along and isinstance(at := window[along], int):
            frames += [{**window, along: to} for to in _beside(at, image.grid.size(along))]
        values = np.stack([read(image, index, scale=scale) for index in frames], 1)
        step = int(np.ceil(np.sqrt(values[0, 0].size * len(windows) / MOST_PATCHES)))
        views = sliding_window_view(values, (PATCH_SIDE, PATCH_SIDE), axis=(2, 3))
        found.append(views[:, :, ::step, ::step].reshape(*values.shape[:2], -1, *views.shape[-2:]))
    patches = np.concatenate(found, axis=2)
    is_whole = np.asarray(np.isfinite(patches).all((0, 3, 4)))
    if is_whole.all(0).sum() < is_whole[0].sum() / 4:  # The neighbours hold too little data.
        patches, is_whole = patches[:, :1], is_whole[:1]
    return patches[:, :, is_whole.all(0)]


def _beside(at: int, length: int) -> list[int]:
    """The next two indices towards the middle, or the only other one."""
    step = 1 if 2 * at < length - 1 else -1
    return [(at + step * lag) % length for lag in range(1, min(length, 3))]


def colour_planes(patches: Float32Array) -> Float32Array:
    """Orthonormal rows that mix the samples into planes of unrelated detail, brightness first.

    A photograph gives luma and two chromas, and unrelated fluorescence channels stay apart.
    Planes without detail, such as the chroma of a grey picture stored as RGB, are left out.
    """
    samples = len(patches)
    if samples == 1 or not patches.size:
        return np.eye(samples, dtype=np.float32)
    # Means of 3 x 3 pixels hold the scene's detail and little of the noise.
    binned = patches.reshape(samples, -1, PATCH_SIDE // 3, 3, PATCH_SIDE // 3, 3).mean((3, 5))
    detail = (binned - binned.mean((2, 3), keepdims=True)).reshape(samples, -1).astype(np.float64)
    energies, columns = np.linalg.eigh(detail @ detail.T)
    rows = columns.T[energies >= EMPTY_PLANE * energies.max()][::-1]
    return np.asarray(rows * np.copysign(1, rows.sum(1, keepdims=True)), np.float32)


def informative(patches: Float32Array) -> Mask:
    """Which of one plane's patches show its noise, and not padding, clipping or hot pixels."""
    if not patches.size:
        return np.zeros(0, bool)
    low, high = patches.min(), patches.max()
    varied = np.ptp(patches, axis=(1, 2)) > 0
    squares = (patches - patches.mean((1, 2), keepdims=True)) ** 2
    spiked = squares.max((1, 2)) > SPIKE_SHARE * squares.sum((1, 2))
    clipped = ((patches == low) | (patches == high)).mean((1, 2)) > CLIPPED_SHARE
    usable = varied & ~(spiked | clipped)
    # Sparse photon counts look both spiked and clipped, nearly everywhere.
    return np.asarray(usable if usable.sum() > varied.sum() / 4 else varied)
