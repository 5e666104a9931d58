"""Clean grey pictures to train on, from 0 to 1: photographs, and generated scenes."""

from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as iio
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi
from skimage import data, draw, transform

Picture = NDArray[np.float32]

OPEN_PICTURES = (
    *("astronaut", "brick", "camera", "cat", "cell", "coffee", "coins", "grass", "gravel"),
    *("hubble_deep_field", "immunohistochemistry", "rocket", "text"),
)
GENERATED_SIDE = 256


def photographs(folder: Path) -> list[NDArray[np.float32]]:
    """The PNG files under `folder` and scikit-image's open pictures, each at three scales."""
    files = sorted(folder.rglob("*.png"))
    if not files:
        raise FileNotFoundError(f"There are no PNG pictures to train on under {folder}.")
    originals = [iio.imread(file, mode="RGB") for file in files]
    originals += [getattr(data, name)() for name in OPEN_PICTURES]
    return [scaled for original in originals for scaled in _scales(np.atleast_3d(original))]


def _scales(original: NDArray[np.uint8]) -> Iterator[NDArray[np.float32]]:
    full = original.astype(np.float32) / np.float32(255)
    yield full
    for scale in (0.75, 0.5):
        yield transform.rescale(full, scale, order=3, channel_axis=-1)


def generated(rng: np.random.Generator, count: int) -> list[Picture]:
    """Scenes that photographs lack: overlapping shapes and gratings, spots, filaments."""
    makers = (_leaves, _leaves, _spots, _filaments)
    return [makers[index % len(makers)](rng).astype(np.float32) for index in range(count)]


def _leaves(rng: np.random.Generator) -> NDArray[np.float64]:
    side = 2 * GENERATED_SIDE
    canvas = np.full((side, side), rng.random())
    for radius in np.sort(np.minimum(14 / rng.random(120) ** 0.8, 220))[::-1]:
        centre, turn = rng.uniform(0, side, 2), rng.uniform(0, np.pi)
        rows, columns = draw.ellipse(
            *centre, radius, radius * rng.uniform(0.15, 1), canvas.shape, turn
        )
        along = (rows - centre[0]) * np.cos(turn) + (columns - centre[1]) * np.sin(turn)
        phase = along * (1 + rng.normal(0, 0.08) * along / radius) / rng.uniform(0.9, 4)
        grating = np.sin(phase) * rng.uniform(0.03, 0.3) * (rng.random() < 0.45)
        canvas[rows, columns] = rng.random() + rng.normal(0, 0.08) * along / radius + grating
    return _binned(ndi.gaussian_filter(canvas, rng.uniform(0.3, 1.5))).clip(0, 1)


def _spots(rng: np.random.Generator) -> NDArray[np.float64]:
    canvas = np.zeros((2 * GENERATED_SIDE,) * 2)
    count = int(10 ** rng.uniform(1, 2.8))
    canvas[tuple(rng.integers(0, len(canvas), (2, count)))] = rng.lognormal(0, 0.7, count)
    return _through_a_microscope(canvas, rng)


def _filaments(rng: np.random.Generator) -> NDArray[np.float64]:
    canvas = np.zeros((2 * GENERATED_SIDE,) * 2)
    for _ in range(rng.integers(5, 80)):
        bend = ndi.gaussian_filter1d(rng.normal(0, rng.uniform(0.01, 0.12), 800), 20)
        heading = rng.uniform(0, 2 * np.pi) + bend.cumsum()
        steps = 0.5 * np.array([np.sin(heading), np.cos(heading)])
        path = rng.uniform(0, len(canvas), (2, 1)) + steps.cumsum(1)
        np.add.at(canvas, tuple(path.astype(int) % len(canvas)), rng.lognormal(0, 0.6))
    return _through_a_microscope(canvas, rng)


def _through_a_microscope(
    emitters: NDArray[np.float64], rng: np.random.Generator
) -> NDArray[np.float64]:
    sharp = _binned(ndi.gaussian_filter(emitters, rng.uniform(1.4, 6)))
    scene: NDArray[np.float64] = sharp + rng.uniform(0, 2) * ndi.gaussian_filter(sharp, 12)
    return scene / float(scene.max())


def _binned(canvas: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(transform.downscale_local_mean(canvas, 2))
