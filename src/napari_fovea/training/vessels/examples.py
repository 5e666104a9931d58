"""What all training examples share: their form, labelled files, and random views of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import imageio.v3 as iio
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch.nn import functional

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import resize

SIDE = 112
# Every so many cases one is held aside, to choose settings by.
HELD_ASIDE_EVERY = 10


class Example(NamedTuple):
    """The network's input (planes, Y, X), each pixel's share of vessel, and the centrelines."""

    contrast: Float32Array
    vessel: Float32Array
    centreline: Float32Array


def labelled(folder: Path, *, held_aside: bool = False) -> Iterator[tuple[NDArray[Any], Mask]]:
    """The `image.*` and `truth.*` of each case in `folder`, less or only those held aside."""
    for place, path in enumerate(sorted(folder.glob("*/image.*"))):
        if (place % HELD_ASIDE_EVERY == HELD_ASIDE_EVERY - 1) == held_aside:
            truth = iio.imread(next(path.parent.glob("truth.*"))) > 0
            yield iio.imread(path, plugin="pillow"), np.atleast_3d(truth).max(axis=-1)


def hills(rng: Generator, wavelength: float, side: int = SIDE) -> Float32Array:
    """Smooth random relief with a deviation of about 1."""
    knots = torch.from_numpy(rng.standard_normal((1, 1, *[int(side / wavelength) + 2] * 2), "f"))
    return functional.interpolate(knots, (side, side), mode="bicubic")[0, 0].numpy()


def slope(rng: Generator, side: int = SIDE) -> Float32Array:
    """The signed distance in pixels from a random straight line across a patch."""
    angle, places = rng.uniform(0, 2 * np.pi), np.arange(side) - rng.uniform(0, side)
    return np.asarray(
        np.add.outer(np.sin(angle) * places, np.cos(angle) * places).astype(np.float32), np.float32
    )


def random_view(
    rng: Generator, planes: Float32Array, centre: NDArray[Any], zoom: float, side: int = SIDE
) -> Float32Array:
    """A patch of (planes, Y, X) about `centre`: zoomed, turned, mirrored and gently warped."""
    angle = rng.uniform(0, 2 * np.pi)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    stretch = np.exp(rng.normal(0, 0.07, 2)) * (1, rng.choice((-1, 1))) / zoom
    offsets = np.indices((side, side), np.float32) - side / 2
    if rng.random() < 0.4:
        wavelength = rng.uniform(10, 30)
        offsets += np.stack([hills(rng, wavelength, side) for _ in "YX"]) * wavelength * 0.1
    places = offsets.transpose(1, 2, 0) @ (turn * stretch) + centre
    grid = (2 * places / planes.shape[1:] - 1)[None, ..., ::-1].astype(np.float32)
    source = torch.from_numpy(planes)[None]
    view = functional.grid_sample(source, torch.from_numpy(grid), "bilinear", "reflection", False)
    return view[0].numpy()


def grain(rng: Generator, side: int = SIDE) -> Float32Array:
    """Noise of unit deviation, white or as coarse as resampling and compression leave it."""
    coarse = round(side / rng.choice((1, 1, 1.4, 2)))
    noise = resize(rng.standard_normal((coarse, coarse), np.float32), (side, side))
    return np.asarray(noise / noise.std(), np.float32)


def featureless(rng: Generator, side: int = SIDE) -> Float32Array:
    """A patch with no vessels: shading, mottle, noise and rounding in any proportion."""
    if rng.random() < 0.25:
        shading = slope(rng, side) * 10 ** rng.uniform(-1.5, 0)
    else:
        shading = hills(rng, rng.uniform(40, 200), side) * 10 ** rng.uniform(-1, 1.3)
    if rng.random() < 0.4:
        mottle = gaussian(grain(rng, side), rng.uniform(1, 5))
        shading += mottle * (10 ** rng.uniform(0, 1.3) / mottle.std())
    plane = shading + grain(rng, side) * 10 ** rng.uniform(-2, 0.7)
    return np.rint(plane) if rng.random() < 0.5 else plane
