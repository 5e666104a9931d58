"""Bright things that are no vessels: sheets of cells, the edge of a section, and photographs."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from skimage import data, draw

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.training.vessels import examples, fluorescence
from napari_fovea.training.vessels.examples import hills
from napari_fovea.training.vessels.trees import log_uniform

# Those of scikit-image's open pictures that have no lines in them.
OPEN_PICTURES = ("cell", "coins", "hubble_deep_field")


def decoys(rng: Generator, count: int, side: int) -> list[Float32Array]:
    """Square scenes of about 0 to 1, before the microscope's noise."""
    pictures = [np.atleast_3d(getattr(data, name)()).mean(-1, "f") / 255 for name in OPEN_PICTURES]
    makers: list[Callable[[Generator, int], Float32Array]]
    makers = [_sheet, _sheet, _sheet, _section, partial(_view, pictures)]
    return [makers[place % len(makers)](rng, side) for place in range(count)]


def _sheet(rng: Generator, side: int) -> Float32Array:
    """Mottled oval cells, from sparse to so packed that they touch."""
    size, crowding = log_uniform(rng, 2, 40), log_uniform(rng, 0.02, 0.8)
    centres: list[NDArray[np.float64]] = []
    closest = size * rng.uniform(1.7, 2.6)
    for centre in rng.uniform(0, side, (1 + round(crowding * (side / size) ** 2), 2)):
        if not centres or np.linalg.norm(centre - centres, axis=1).min() > closest:
            centres.append(centre)
    light, longest = np.zeros((side, side), np.float32), rng.uniform(1.1, 2.2)
    for centre in centres:
        radius, stretch = size * rng.uniform(0.7, 1.2), rng.uniform(1, longest) ** 0.5
        turn = rng.uniform(0, np.pi)
        inside = draw.ellipse(*centre, radius * stretch, radius / stretch, light.shape, turn)
        light[inside] = rng.lognormal(-0.7, 0.3)
    light = _imaged(rng, light, 1 + size / 8)
    # Dark cells, if they leave more between them than what would pass for vessels.
    return light.max() - light if crowding < 0.15 and rng.random() < 0.3 else light


def _section(rng: Generator, side: int) -> Float32Array:
    """The ragged edge of tissue or of an empty slide."""
    inside = examples.slope(rng, side) + hills(rng, rng.uniform(15, 80), side) * rng.uniform(0, 12)
    return _imaged(rng, 0.7 * (inside > 0).astype(np.float32), 6)


def _imaged(rng: Generator, light: Float32Array, widest_blur: float) -> Float32Array:
    mottle = hills(rng, log_uniform(rng, 2, 12), len(light)) * rng.uniform(0, 0.3)
    light = gaussian(light * np.exp(mottle), log_uniform(rng, 0.5, widest_blur))
    if rng.random() < 0.5:
        return fluorescence.tissue(rng, light)
    return light + log_uniform(rng, 0.002, 0.2)


def _view(pictures: Sequence[Float32Array], rng: Generator, side: int) -> Float32Array:
    picture = pictures[int(rng.integers(len(pictures)))]
    centre, zoom = rng.random(2) * picture.shape, log_uniform(rng, 0.35, 1.5)
    view: Float32Array = examples.random_view(rng, picture[None], centre, zoom, side)[0]
    return view
