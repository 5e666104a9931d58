"""Generated fluorescence images and volumes of vessels, and the microscope that records them."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import resize, zoomed
from napari_fovea.training.tubes.geometry import log_uniform
from napari_fovea.training.vessels.examples import grain, hills
from napari_fovea.training.vessels.trees import draw_tree, grow_tree


def stained_vessels(
    rng: Generator, shape: Sequence[int]
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """The light from a 2D or 3D bed of vessels, each pixel's share of vessel, and their axes."""
    capillary = log_uniform(rng, 1.3, 7)
    count = max(1, round(log_uniform(rng, 2, 14) * (1 if len(shape) == 2 else 5) / capillary))
    radii = [capillary * log_uniform(rng, 0.8, 1.5) for _ in range(count)]
    trees = [grow_tree(rng, shape, radius, max(1.0, 0.6 * capillary)) for radius in radii]
    if rng.random() < 0.35:
        trees.append(grow_tree(rng, shape, rng.uniform(7, 26), capillary)[:600])
    for tree in trees:
        tree[:, -1] *= log_uniform(rng, 0.35, 1)
    cover, depth, dye = draw_tree(np.vstack(trees), shape)
    filled, projected, walled = np.ones_like(depth), np.sqrt(depth), 1 - 0.7 * np.sqrt(depth)
    profile = (filled, filled, projected, projected, walled)[rng.integers(5)]
    # Blood cells take no dye, and leave dark gaps.
    gaps = np.exp(_relief(rng, shape, rng.uniform(2, 9)) * rng.choice((0, 0.2, 0.5)))
    return cover * dye * profile * gaps, cover, np.clip(5 * depth - 4, 0, 1)


def cells(rng: Generator, shape: Sequence[int]) -> Float32Array:
    """Round, bright things that are no vessels: specks, nuclei and cell bodies."""
    count, size = round(log_uniform(rng, 2, 30)), log_uniform(rng, 1, 11)
    if len(shape) == 3:  # As many in each slice.
        count *= round(shape[0] / (2 * size + 4))
    centres = rng.uniform(0, shape, (count, len(shape)))
    sizes, dyes = size * rng.uniform(0.6, 1.2, count), rng.uniform(0.2, 1.2, count)
    halves = [centres, centres + rng.normal(0, 0.35 * size, centres.shape)]
    balls = np.vstack([np.column_stack([half, sizes, dyes]) for half in halves])
    cover, _, dye = draw_tree(balls, shape)
    return cover * dye


def tissue(rng: Generator, light: Float32Array) -> Float32Array:
    """`light` with what else glows: leaked dye, out-of-focus haze and uneven tissue."""
    haze = resize(
        gaussian(resize(light, zoomed(light.shape, 0.25)), rng.uniform(1, 4)), light.shape
    )
    leak = np.exp(_relief(rng, light.shape, 60) * 0.7) * log_uniform(rng, 0.05, 1.2)
    glow = _relief(rng, light.shape, log_uniform(rng, 8, 60)) * rng.uniform(0, 0.4)
    return np.asarray(
        light + haze * leak + np.exp(glow) * log_uniform(rng, 0.005, 0.35), np.float32
    )


def recorded(rng: Generator, planes: Float32Array, noisiest: float) -> Float32Array:
    """(planes, Y, X) light of about 0 to 1, as uneven lighting and a detector leave it."""
    side = planes.shape[-1]
    planes = planes * np.exp(hills(rng, 120, side) * rng.uniform(0, 0.5))
    noise = np.stack([grain(rng, side) for _ in planes]) * log_uniform(rng, 0.01, 1) * noisiest
    planes = planes + noise * np.sqrt(np.maximum(planes, 0) + log_uniform(rng, 0.005, 0.5))
    if rng.random() < 0.15:
        planes = gaussian(planes, (0, *[rng.uniform(0.5, 1.2)] * 2))
    darkest, brightest = np.percentile(
        planes[:, ::3, ::3], (rng.uniform(0, 50), rng.uniform(90, 100))
    )
    if rng.random() < 0.2:
        planes = np.maximum(planes, darkest)
    if rng.random() < 0.2:
        planes = np.minimum(planes, brightest)
    return planes.astype(np.float32)


def _relief(rng: Generator, shape: Sequence[int], wavelength: float) -> Float32Array:
    knots = [length + 1 for length in zoomed(shape, 1 / wavelength)]
    return resize(rng.standard_normal(knots, np.float32), shape)
