"""Training examples for the volume network: slices of generated volumes, with their neighbours."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.training.tubes.geometry import log_uniform
from napari_fovea.training.vessels import examples, fluorescence
from napari_fovea.training.vessels.examples import SIDE, Example, grain
from napari_fovea.vessels.segmentation import contrast

# Contrast is taken on a patch this large, and the network sees a part of it.
CONTEXT = 160
DECOY_SHARE = 0.16
GENERATED_VOLUMES = 160
VOLUME_DEPTH = 40


class VolumeExamples:
    """Call it for a new example: a slice of a generated volume, with its neighbours."""

    def __init__(self, rng: Generator, size: float) -> None:
        shape = (VOLUME_DEPTH, CONTEXT, CONTEXT)
        self._volumes = [_generate(rng, shape) for _ in range(ceil(size * GENERATED_VOLUMES))]

    def __call__(self, rng: Generator) -> Example:
        z_step = rng.choice((1, 1, 2, 3, 4, 5))
        # Many stacks come without their spacing, and are then taken as isotropic.
        offsets = np.array(contrast.neighbour_offsets(rng.choice((z_step, 1))))
        if rng.random() < 0.03:
            return _without_vessels(rng, len(offsets))
        volume = self._volumes[rng.integers(len(self._volumes))]
        stack = volume[:, rng.integers(z_step) :: z_step]
        middle = rng.integers(stack.shape[1])
        slices = np.clip(middle + offsets, 0, stack.shape[1] - 1)
        planes = _turned(rng, np.concatenate([stack[0, slices], stack[1:, middle]]))
        fading = np.exp(offsets * rng.normal(0, 0.03))[:, None, None]
        return _example(rng, fluorescence.recorded(rng, planes[:-2] * fading, 0.45), *planes[-2:])


def _generate(rng: Generator, shape: Sequence[int]) -> NDArray[np.float16]:
    """Light without noise, vessel and centreline."""
    light, vessel, centreline = fluorescence.stained_vessels(rng, shape)
    if rng.random() < DECOY_SHARE:
        light, vessel, centreline = fluorescence.cells(rng, shape), 0 * vessel, 0 * centreline
    elif rng.random() < 0.3:
        light = np.maximum(light, fluorescence.cells(rng, shape))
    across = rng.uniform(0.5, 1.6)
    blur = (across * rng.uniform(1, 2.5), across, across)
    light = fluorescence.tissue(rng, gaussian(light, blur))
    return np.stack([light, vessel, centreline]).astype(np.float16)


def _turned(rng: Generator, planes: NDArray[Any]) -> Float32Array:
    turned = np.rot90(planes, rng.choice(4), axes=(1, 2))[..., :: rng.choice((-1, 1))]
    return np.array(turned, np.float32, order="C")


def _without_vessels(rng: Generator, count: int) -> Example:
    nothing = np.zeros((CONTEXT, CONTEXT), np.float32)
    plane = examples.featureless(rng, CONTEXT)
    planes = np.stack([plane + np.diff(plane).std() * grain(rng, CONTEXT) for _ in range(count)])
    return _example(rng, planes, nothing, nothing)


def _example(
    rng: Generator, planes: Float32Array, vessel: Float32Array, centreline: Float32Array
) -> Example:
    field = examples.slope(rng, CONTEXT) > (-30 if rng.random() < 0.06 else -np.inf)
    typical = contrast.typical_deviation(planes[0], field, contrast.MICROSCOPY_SURROUNDINGS)
    seen = contrast.fluorescence_contrast(planes, field, typical * log_uniform(rng, 0.5, 2.5))
    top, left = rng.choice((0, (CONTEXT - SIDE) // 2, CONTEXT - SIDE), 2)
    part = np.s_[..., top : top + SIDE, left : left + SIDE]
    return Example(seen[part], (vessel * field)[part], centreline[part])
