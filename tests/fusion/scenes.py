"""Simulated focus stacks and modalities."""

import numpy as np
from scipy import ndimage as ndi
from skimage import data

SCENE = data.immunohistochemistry()[100:260, 100:292]
GREY = (data.gravel()[:160, :192] / 255).astype(np.float32)


def sloping_stack(scene=GREY, slices=8, noise=0.003, blur=0.8):
    """A plane that slopes through the stack from left to right, and its depth."""
    depth = np.broadcast_to(np.linspace(0, slices - 1, scene.shape[1]), scene.shape[:2])
    blurs = [ndi.gaussian_filter(scene * 1.0, blur * step, axes=(0, 1)) for step in range(slices)]
    stack = np.zeros((slices, *scene.shape))
    for plane in range(slices):
        for step, blurred in enumerate(blurs):
            weight = np.clip(1 - abs(abs(depth - plane) - step), 0, 1)
            stack[plane] += (weight.T * blurred.T).T
    stack += np.random.default_rng(0).normal(0, noise, stack.shape)
    return stack.astype(np.float32), depth


def focus_pair(scene=GREY):
    """One picture sharp on the left and one on the right, in the scene's dtype."""
    blurred = ndi.gaussian_filter(scene, 2.5, axes=(0, 1))
    left, right, middle = scene.copy(), scene.copy(), scene.shape[1] // 2
    left[:, middle:], right[:, :middle] = blurred[:, middle:], blurred[:, :middle]
    return [left, right]


def modalities():
    """Two uint8 pictures with different content."""
    return [data.camera()[60:188, 150:310], data.coins()[20:148, 20:180]]


def head(shape=(96, 96)):
    """A CT in Hounsfield units with padding outside its circle, and each pixel's radius."""
    places = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij")
    radius = np.linalg.norm(places, axis=0)
    zones = [radius < 0.6, radius < 0.7, radius < 1]
    return np.select(zones, [40, 1000, -1000], -3024).astype(np.int16), radius


def rms(image, truth):
    return np.sqrt(np.mean((np.asarray(image, float) - truth) ** 2))
