"""The disc's margin: the oval along which the photograph darkens outwards."""

from itertools import product

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian, masked_gaussian
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.retina.segmentation.views import View

ANGLES = np.linspace(0, 2 * np.pi, 72, endpoint=False)
# An oval's radius at each angle is a sum of these: its size, two shifts and two elongations.
HARMONICS = np.array([ANGLES * 0 + 1, *(f(n * ANGLES) for n in (1, 2) for f in (np.sin, np.cos))])
# In radii of the network's disc: the ovals that are tried, and how far the edges are read.
SIZES, SHIFTS, REACH = np.linspace(0.65, 1.35, 19), np.linspace(-0.25, 0.25, 11), (0.4, 1.6)
# Then each term is moved by these steps, in pixels.
STEPS = 2, 1, 1, 0.5
# Against the edges: the weight of the network's logits within the oval, and of its shape.
NETWORK_WEIGHT, SHAPE_WEIGHT, SUREST_LOGIT = 0.4, 3.0, 4.0
# In the pixels of a view. A smaller oval is more often the disc's pale cup than the disc.
EDGE_SIGMA, SMALL_RADIUS = 2.0, 52


def fit_margin(view: View, logits: Float32Array, rough: Mask) -> Float32Array:
    """How far inside the margin each pixel of `view` lies, for the disc at about `rough`."""
    centre = np.argwhere(rough).mean(axis=0)
    radius = max(np.sqrt(np.count_nonzero(rough) / np.pi), SMALL_RADIUS)
    distances = np.arange(REACH[0] * radius, REACH[1] * radius)
    rays = centre[:, None, None] + HARMONICS[1:3, :, None] * distances

    def along_rays(plane: Float32Array) -> Float64Array:
        return np.asarray(ndi.map_coordinates(plane, rays, float, order=1, mode="nearest"))

    is_seen = along_rays(view.field.astype(np.float32)) > 0.99
    darkening = np.maximum(-np.gradient(along_rays(_light(view)), axis=1), 0) * is_seen
    # The root lets a faint edge all round outweigh a strong one on one side, such as the cup's.
    edges = np.sqrt(darkening / max(np.percentile(darkening, 95), 1e-9))
    within = np.cumsum(along_rays(logits).clip(-SUREST_LOGIT, SUREST_LOGIT), axis=1) / radius
    gains = edges + NETWORK_WEIGHT * within

    def best_of(ovals: Float64Array) -> Float64Array:
        places = np.broadcast_arrays(np.arange(len(ANGLES)), ovals @ HARMONICS - distances[0])
        scores = ndi.map_coordinates(gains, places, order=1, mode="nearest").mean(axis=1)
        scores -= SHAPE_WEIGHT * ((ovals[:, 3:] / ovals[:, :1]) ** 2).sum(axis=1)
        scores -= SHAPE_WEIGHT * np.maximum(1 - ovals[:, 0] / SMALL_RADIUS, 0) ** 2
        return np.asarray(ovals[scores.argmax()])

    oval = best_of(radius * np.array(list(product(SIZES, SHIFTS, SHIFTS, [0], [0]))))
    moves = np.array(list(product((-1, 0, 1), repeat=len(HARMONICS))))
    for step in STEPS:
        oval = best_of(oval + step * moves)
    y, x = np.indices(rough.shape) - centre[:, None, None]
    margin = np.interp(np.arctan2(y, x), ANGLES, oval @ HARMONICS, period=2 * np.pi)
    return np.asarray(margin - np.hypot(y, x), np.float32)


def _light(view: View) -> Float32Array:
    """The logarithm of red and green, with the vessels painted over."""
    is_clear = view.field & (gaussian(view.vessels.astype(np.float32), 1.5) < 0.1)
    light = np.log(np.maximum(view.samples[:2].mean(axis=0) / view.samples.max(), 1e-3))
    light = np.where(is_clear, light, masked_gaussian(light, is_clear, 2 * EDGE_SIGMA))
    return masked_gaussian(light, view.field, EDGE_SIGMA)
