"""Generated vessel trees in 2D or 3D, whose walls are known exactly."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.training.tubes.geometry import log_uniform

STEP = 0.7
GENERATIONS = 4


def grow_tree(
    rng: Generator, extent: Sequence[float], radius: float, thinnest: float
) -> NDArray[np.float64]:
    """Balls along a winding, forking vessel through a box: rows of (*centre, radius, dye)."""
    waviness = log_uniform(rng, 0.01, 0.12)
    start, heading = rng.uniform(0, extent), rng.normal(size=len(extent))
    # In a volume, many vessels run nearly level and some dive, as they do in the brain.
    level = (rng.choice((0.15, 0.4, 1, 6)), 1, 1) if len(extent) == 3 else 1
    growing = [(start, sign * heading, radius, 1.0, 0) for sign in (1, -1)]
    branches = []
    while growing:
        start, heading, radius, dye, generation = growing.pop()
        steps = int(rng.uniform(15, 70 + 10 * radius) / STEP)
        turns = rng.normal(size=(steps, len(extent))).astype(np.float32)
        bends = gaussian(turns, (4 + 2 * radius, 0)) * 4 * waviness
        headings = heading / np.linalg.norm(heading) + np.cumsum(bends, axis=0)
        moves = headings * level
        headings /= np.linalg.norm(headings, axis=1, keepdims=True)
        centres = start + STEP * np.cumsum(moves / np.linalg.norm(moves, axis=1)[:, None], axis=0)
        radii = radius * np.linspace(1, rng.uniform(0.85, 1.1), steps)
        dyes = dye * np.linspace(1, log_uniform(rng, 0.65, 1.3), steps)
        branches.append(np.column_stack([centres, radii, dyes]))
        if generation < GENERATIONS and ((centres[-1] > 0) & (centres[-1] < extent)).all():
            for share, swerve in ((rng.uniform(0.8, 1), 0.2), (rng.uniform(0.35, 0.85), 1.2)):
                if rng.random() < 0.8:
                    onward = headings[-1] + swerve * rng.normal(size=len(extent))
                    narrower = max(thinnest, share * radii[-1])
                    growing.append((centres[-1], onward, narrower, dyes[-1], generation + 1))
    return np.vstack(branches)


def draw_tree(
    balls: NDArray[np.float64], shape: Sequence[int], z_step: float = 1.0
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """How much of each pixel is vessel, how near its axis it is (0 to 1), and the dye there."""
    if len(shape) == 2:
        balls = np.column_stack([np.zeros(len(balls)), balls])
    maps = np.zeros((3, *(1, *shape)[-3:]), np.float32)
    _stamp(np.ascontiguousarray(balls), z_step, maps)
    cover, depth, dye = maps.reshape(3, *shape)
    return cover, depth, dye


@kernel
def _stamp(balls: NDArray[np.float64], z_step: float, maps: Float32Array) -> None:
    _, slices, rows, columns = maps.shape
    for z, y, x, radius, dye in balls:
        reach = radius + 1
        first, last = int((z - reach) / z_step), int((z + reach) / z_step)
        for level in range(max(first, 0), min(last + 1, slices)):
            for row in range(max(int(y - reach), 0), min(int(y + reach) + 1, rows)):
                for column in range(max(int(x - reach), 0), min(int(x + reach) + 1, columns)):
                    away = np.sqrt((level * z_step - z) ** 2 + (row - y) ** 2 + (column - x) ** 2)
                    here = maps[:, level, row, column]
                    cover, depth = min(radius + 0.5 - away, 1.0), 1 - (away / (radius + 0.5)) ** 2
                    here[0] = max(here[0], cover)
                    if depth > here[1]:
                        here[1], here[2] = depth, dye
