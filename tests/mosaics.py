"""Tiles cut from a known scene."""

import numpy as np
from scipy import ndimage as ndi

import napari_fovea as fovea

SIDE, STEP, MARGIN = 128, 104, 12


def scene(shape=(380, 380), seed=0):
    """Fine and coarse mottle, from about 0.3 to 1.7."""
    rng = np.random.default_rng(seed)
    layers = [ndi.gaussian_filter(rng.normal(size=shape), width) for width in (1.5, 10)]
    return 1 + sum(0.1 * layer / layer.std() for layer in layers)


def vignette(strength=0.2):
    down, across = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    return 1 - strength * ((down - 0.1) ** 2 + (across + 0.2) ** 2)


def placed(pixels, position, axes=None, **more):
    affine = np.eye(pixels.ndim + 1)
    axes = axes or "ZYX"[-pixels.ndim :]
    last = axes.index("X") + 1
    affine[last - len(position) : last, -1] = position
    return fovea.Image(pixels, axes, affine=affine, **more)


def cut(whole, rows=3, columns=3, *, seed=0, jitter=4.0, whole_pixels=False):
    """Views of `whole`, their stage positions and their true ones."""
    stage = MARGIN + STEP * np.indices((rows, columns)).reshape(2, -1).T
    truth = stage + np.random.default_rng(seed).uniform(-jitter, jitter, stage.shape)
    truth = np.rint(truth) if whole_pixels else truth
    views = [ndi.affine_transform(whole, np.eye(2), at, (SIDE, SIDE)) for at in truth]
    return np.array(views), stage, truth


def photographed(light, stage, seed=0, offset=0):
    counts = np.random.default_rng(seed).poisson(np.clip(light, 0, None)) + offset
    return [placed(one, at) for one, at in zip(counts.astype(np.uint16), stage, strict=True)]


def errors(result, truth):
    offsets = result.positions - truth
    return np.linalg.norm(offsets - np.median(offsets, axis=0), axis=1)


def under(result, whole, truth):
    """The mosaic's inner pixels, and the scene's at the same places."""
    start = result.image.affine[-3:-1, -1] - np.median(result.positions - truth, axis=0)
    expected = ndi.affine_transform(whole, np.eye(2), start, result.image.shape[-2:])
    return np.asarray(result.image, float)[..., 12:-12, 12:-12], expected[12:-12, 12:-12]
