"""Training examples from labelled fundus photographs, as other cameras and eyes would give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from skimage.morphology import skeletonize

from napari_fovea.core.errors import InputError
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.field_of_view import find_field, shrunk
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import resize, zoomed
from napari_fovea.training.tubes.geometry import log_uniform
from napari_fovea.training.vessels import examples
from napari_fovea.training.vessels.examples import SIDE, Example, grain, hills
from napari_fovea.training.vessels.lesions import LESIONS
from napari_fovea.training.vessels.trees import draw_tree, grow_tree
from napari_fovea.vessels.segmentation.contrast import (
    RETINA_SURROUNDINGS,
    local_contrast,
    typical_deviation,
)

# Photographs are stored at this field diameter, and seen at these.
STORED_DIAMETER = 920
SEEN_DIAMETERS = (560, 1080)
# In stored pixels. A label thinner than this is widened, or thin vessels would fall apart.
THINNEST_LABEL_SIGMA = 1.0
PAINTED_LESIONS = 1600


@dataclass(frozen=True)
class TracedFundus:
    """`planes` are red, green, field, vessel and centreline. `centres` are places in the field."""

    planes: Float32Array
    centres: NDArray[np.intp]
    deviation: float


def prepare(pixels: NDArray[Any], truth: Mask) -> TracedFundus:
    colours = np.moveaxis(pixels[..., :3], -1, 0).astype(np.float32) / pixels.max()
    field = find_field(colours)
    if field is None:
        raise InputError("A training photograph has no round field of view.")
    shape = zoomed(truth.shape, STORED_DIAMETER / field.diameter)
    red, green, inside, vessel = (
        resize(plane.astype(np.float32), shape) for plane in (*colours[:2], field.inside, truth)
    )
    skeleton = skeletonize(vessel > 0.25).astype(np.float32)
    centreline = np.clip(5 * gaussian(skeleton, THINNEST_LABEL_SIGMA) - 0.35, 0, 1)
    planes = np.stack([red, green, inside, np.maximum(vessel, centreline), centreline])
    deviation = typical_deviation(green, inside > 0.5, 1.2 * RETINA_SURROUNDINGS)
    return TracedFundus(planes, np.argwhere(inside[::8, ::8] > 0.5) * 8, deviation)


class FundusExamples:
    """Call it for a new example."""

    def __init__(self, folders: Sequence[Path], rng: Generator, size: float) -> None:
        self._photographs = [
            prepare(*case) for folder in folders for case in examples.labelled(folder)
        ]
        if not self._photographs:
            raise InputError("Name folders that have a subfolder a case, with image.* and truth.*.")
        self._lesions = [
            LESIONS[place % len(LESIONS)](rng) for place in range(ceil(size * PAINTED_LESIONS))
        ]

    def __call__(self, rng: Generator) -> Example:
        if rng.random() < 0.025:
            return self._without_vessels(rng)
        photograph = self._photographs[rng.integers(len(self._photographs))]
        zoom = log_uniform(rng, *SEEN_DIAMETERS) / STORED_DIAMETER
        red, green, inside, vessel, centreline = examples.random_view(
            rng, photograph.planes, rng.choice(photograph.centres), zoom
        )
        plane = _other_colour(rng, red, green)
        plane *= np.exp(_other_vessels(rng, vessel))
        if rng.random() < 0.1:
            plane, vessel = _with_generated_tree(rng, plane, vessel)
        plane *= np.exp(self._disease(rng, vessel) + hills(rng, 70) * rng.uniform(0, 0.15))
        if rng.random() < 0.06:
            opening = np.clip(examples.slope(rng) / rng.uniform(1, 4) + 8, 0, 1)
            plane, inside = plane * opening, inside * (opening > 0)
        plane = _other_camera(rng, plane, photograph.deviation)
        field = shrunk(inside > 0.5, rng.uniform(0.5, 4))
        typical = photograph.deviation * log_uniform(rng, 0.6, 2.2)
        contrast = local_contrast(plane, field, RETINA_SURROUNDINGS, typical)
        return Example(contrast[None], vessel * (inside > 0.5), centreline * field)

    def _disease(self, rng: Generator, vessel: Float32Array) -> Float32Array:
        factor = np.zeros_like(vessel)
        for place in rng.integers(len(self._lesions), size=rng.choice((0, 0, 1, 1, 2, 3))):
            factor += np.rot90(self._lesions[place], rng.choice(4)) * rng.uniform(0.4, 1.1)
        # Most lesions lie behind the vessels.
        return factor * (1 - gaussian(vessel, 1) * rng.uniform(0.2, 1))

    def _without_vessels(self, rng: Generator) -> Example:
        nothing, field = np.zeros((SIDE, SIDE), np.float32), np.ones((SIDE, SIDE), bool)
        plane = examples.featureless(rng) + 60 * self._disease(rng, nothing)
        typical = typical_deviation(plane, field, RETINA_SURROUNDINGS)
        contrast = local_contrast(plane, field, RETINA_SURROUNDINGS, typical)
        return Example(contrast[None], nothing, nothing)


def _other_colour(rng: Generator, red: Float32Array, green: Float32Array) -> Float32Array:
    """Green as another filter and tone curve would record it, at the same mean."""
    mixed = np.maximum(green + red * rng.choice((0, rng.uniform(-0.05, 0.3))), 1e-3)
    toned = mixed ** log_uniform(rng, 0.75, 1.4)
    return np.asarray(toned * (green.mean() / toned.mean()), np.float32)


def _other_vessels(rng: Generator, vessel: Float32Array) -> Float32Array:
    """A log factor that deepens or fades the vessels, and gives wide ones a central reflex."""
    factor = np.zeros_like(vessel)
    if rng.random() < 0.4:
        factor -= gaussian(vessel, 1) * rng.uniform(0, 0.12) * np.maximum(1 + hills(rng, 40), 0)
    if rng.random() < 0.25:
        core = np.clip((gaussian(vessel, 2.5) - 0.72) / 0.2, 0, 1)
        factor += core * rng.uniform(0.03, 0.16)
    return factor


def _with_generated_tree(
    rng: Generator, plane: Float32Array, vessel: Float32Array
) -> tuple[Float32Array, Float32Array]:
    """Add a vessel that may be wider or more winding than any in the photographs."""
    radius = log_uniform(rng, 1.5, 7.5)
    cover, depth, dye = draw_tree(grow_tree(rng, plane.shape, radius, 1.1), plane.shape)
    reflex = depth**8 * rng.uniform(0, 0.7) * (radius > 3)
    shade = gaussian(cover * dye * (np.sqrt(depth) - reflex), 0.8) * rng.uniform(0.12, 0.45)
    return plane * np.exp(-shade * (1 - 0.7 * vessel)), np.maximum(vessel, cover)


def _other_camera(rng: Generator, plane: Float32Array, deviation: float) -> Float32Array:
    """Blur or sharpening, then noise."""
    treatment = rng.random()
    if treatment < 0.5:
        plane = gaussian(plane, rng.uniform(0.4, 1.5))
    elif treatment < 0.65:
        plane = plane + (plane - gaussian(plane, 1.5)) * rng.uniform(0.3, 1.2)
    return plane + grain(rng) * (deviation * log_uniform(rng, 0.04, 0.45))
