"""Training examples for microscope images and volumes: labelled images, and generated ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.training.vessels import examples, fluorescence
from napari_fovea.training.vessels.decoys import decoys
from napari_fovea.training.vessels.examples import SIDE, Example, grain, hills
from napari_fovea.training.vessels.trees import log_uniform
from napari_fovea.vessels.segmentation import contrast

# Contrast is taken on a patch this large, and the network sees a part of it.
CONTEXT = 160
GENERATED_IMAGES = 700
DECOYS = 800
DECOY_SHARE = 0.16
GENERATED_VOLUMES = 160
VOLUME_DEPTH = 40


class MicroscopyExamples:
    """Call it for a new example: a labelled image, or a generated one."""

    def __init__(self, folders: Sequence[Path], rng: Generator) -> None:
        self._labelled = [
            _prepare(*case) for folder in folders for case in examples.labelled(folder)
        ]
        self._generated = [_generate(rng, (CONTEXT, CONTEXT)) for _ in range(GENERATED_IMAGES)]
        self._decoys = decoys(rng, DECOYS, CONTEXT)

    def __call__(self, rng: Generator) -> Example:
        if rng.random() < DECOY_SHARE:
            decoy = _turned(rng, self._decoys[rng.integers(len(self._decoys))][None])
            nothing = np.zeros_like(decoy[0])
            return _example(rng, fluorescence.recorded(rng, decoy, 0.2), nothing, nothing)
        source = rng.random()
        if source < 0.05:
            return _without_vessels(rng, 1)
        if source < 0.53:
            planes = _turned(rng, self._generated[rng.integers(len(self._generated))])
            if source < 0.37:
                return _example(rng, fluorescence.evenly_filled(rng, planes[1])[None], *planes[1:])
            return _example(rng, fluorescence.recorded(rng, planes[:1], 0.3), *planes[1:])
        plane, vessel, centreline = self._labelled_view(rng)
        plane = plane ** log_uniform(rng, 0.8, 1.25)
        plane *= np.exp(hills(rng, 120, CONTEXT) * rng.uniform(0, 0.2))
        if rng.random() < 0.15:
            plane = gaussian(plane, rng.uniform(0.4, 1.2))
        if rng.random() < 0.3:
            plane += grain(rng, CONTEXT) * (plane.std() * rng.uniform(0, 0.35))
        return _example(rng, plane[None], vessel, centreline)

    def _labelled_view(self, rng: Generator) -> Float32Array:
        planes = self._labelled[rng.integers(len(self._labelled))]
        room = np.subtract(planes.shape[1:], CONTEXT)
        if rng.random() < 0.5 and room.min() >= 0:  # Resampling would smooth the real noise.
            top, left = rng.integers(room + 1)
            return _turned(rng, planes[:, top : top + CONTEXT, left : left + CONTEXT])
        centre = rng.uniform(0.2, 0.8, 2) * planes.shape[1:]
        return examples.random_view(rng, planes, centre, log_uniform(rng, 0.65, 1.8), CONTEXT)


class VolumeExamples:
    """Call it for a new example: a slice of a generated volume, with its neighbours."""

    def __init__(self, rng: Generator) -> None:
        shape = (VOLUME_DEPTH, CONTEXT, CONTEXT)
        self._volumes = [_generate(rng, shape) for _ in range(GENERATED_VOLUMES)]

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


def _prepare(pixels: NDArray[Any], truth: Mask) -> Float32Array:
    centreline = np.clip(3 * gaussian(skeletonize(truth).astype(np.float32), 1), 0, 1)
    return np.stack([(pixels - pixels.min()) / np.ptp(pixels), truth, centreline], dtype=np.float32)


def _generate(rng: Generator, shape: Sequence[int]) -> NDArray[np.float16]:
    """Light without noise, vessel and centreline."""
    light, vessel, centreline = fluorescence.stained_vessels(rng, shape)
    if len(shape) == 3 and rng.random() < DECOY_SHARE:
        light, vessel, centreline = fluorescence.cells(rng, shape), 0 * vessel, 0 * centreline
    elif rng.random() < 0.3:
        light = np.maximum(light, fluorescence.cells(rng, shape))
    across = rng.uniform(0.5, 1.6)
    blur = (across * rng.uniform(1, 2.5), across, across)[-len(shape) :]
    light = fluorescence.tissue(rng, gaussian(light, blur))
    return np.stack([light, vessel, centreline]).astype(np.float16)


def _turned(rng: Generator, planes: NDArray[Any]) -> Float32Array:
    turned = np.rot90(planes, rng.choice(4), axes=(1, 2))[..., :: rng.choice((-1, 1))]
    return np.array(turned, np.float32, order="C")


def _without_vessels(rng: Generator, count: int) -> Example:
    nothing = np.zeros((CONTEXT, CONTEXT), np.float32)
    # A spot that stands in every slice would be a vessel.
    if count == 1 and rng.random() < 0.35:
        spots = gaussian(fluorescence.cells(rng, nothing.shape), 1)
        planes = fluorescence.recorded(rng, spots[None] + 0.05, 0.3)
    else:
        plane = examples.featureless(rng, CONTEXT)
        noise = np.diff(plane).std() * (count > 1)
        planes = np.stack([plane + noise * grain(rng, CONTEXT) for _ in range(count)])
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
