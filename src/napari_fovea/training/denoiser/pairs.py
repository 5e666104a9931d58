"""The user's images as pairs of tiles, with the noise level that Denoise would give them."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import read
from napari_fovea.denoising.channel import estimate

TILE_SIDE = 64
MOST_TILES = 2000
HOLD_EVERY = 4
# Below this correlation of their tiles' coarse detail, two images show different things.
LEAST_LIKENESS = 0.3


@dataclass(frozen=True)
class Pairs:
    """`tiles` is (count, 3, side, side): noisy, its noise level, and the target.

    `held_aside` marks tiles from places that no other tile shows, in any frame.
    """

    tiles: Float32Array
    correlations: Float32Array
    held_aside: NDArray[np.bool_]

    def subset(self, chosen: NDArray[np.bool_]) -> "Pairs":
        return Pairs(self.tiles[chosen], self.correlations[chosen], self.held_aside[chosen])


def neighbouring_frames(movie: Image) -> tuple[Image, Image]:
    """Each frame but the last, and the frame after it."""
    axis = "T" if movie.grid.size("T") > 1 else "Z"
    if movie.grid.size(axis) < 2:
        raise InputError(f"'{movie.name}' has one frame: choose a second take or a clean image.")
    return movie.select({axis: slice(-1)}), movie.select({axis: slice(1, None)})


def cut_pairs(noisy: Image, target: Image) -> Pairs:
    """A bounded sample of matching tiles from every channel and colour plane."""
    if noisy.grid.sizes("TCZYXS") != target.grid.sizes("TCZYXS"):
        raise InputError(
            f"'{noisy.name}' and '{target.name}' differ in shape: choose two images of one scene."
        )
    found = [
        part
        for channels in zip(noisy.channels(), target.channels(), strict=True)
        for part in _planes(*channels, MOST_TILES // prod(noisy.grid.sizes("CS")))
    ]
    if not found:
        raise InputError(f"No noise was found in '{noisy.name}': choose a noisy image.")
    pairs = Pairs(*(np.concatenate(column) for column in zip(*found, strict=True)))
    if pairs.held_aside.all() or not pairs.held_aside.any():
        raise InputError(f"Too little of '{noisy.name}' holds data: choose a larger image.")
    if np.allclose(pairs.tiles[:, 0], pairs.tiles[:, 2], rtol=0, atol=1e-5):
        raise InputError("The two images hold the same noise: choose another take of the scene.")
    return pairs


def _planes(
    noisy: Image, target: Image, most: int
) -> Iterator[tuple[Float32Array, Float32Array, NDArray[np.bool_]]]:
    channel = estimate(noisy)
    counts = [*noisy.grid.sizes("TZ"), *(side // TILE_SIDE for side in noisy.grid.sizes("YX"))]
    chosen = np.random.default_rng(0).choice(prod(counts), min(most, prod(counts)), False)
    tiles, held = [], []
    for time, depth, row, column in np.transpose(np.unravel_index(np.sort(chosen), counts)):
        checkpoint()
        down, across = (slice(TILE_SIDE * at, TILE_SIDE * (at + 1)) for at in (row, column))
        index = {"T": time, "Z": depth, "Y": down, "X": across}
        both = [channel.split(read(image, index, scale=channel.scale)) for image in (noisy, target)]
        if np.isfinite(both).all() and np.ptp(both[0][0]):
            tiles.append(both)
            held.append((2 * row + column) % HOLD_EVERY == 0)
    if not tiles:
        return
    inputs, targets = np.transpose(tiles, (1, 2, 0, 3, 4))
    for place, model in enumerate(channel.planes):
        matched = _at_exposure_of(inputs[place], targets[place], check=place == 0)
        if model.sigma:
            levels = np.array([model.level(tile) for tile in inputs[place]])
            correlations = np.tile(np.array(model.correlation, np.float32), (len(tiles), 1))
            yield np.stack([inputs[place], levels, matched], 1), correlations, np.array(held)


def _at_exposure_of(noisy: Float32Array, target: Float32Array, check: bool) -> Float32Array:
    """`target` at the gain and offset of `noisy`, so that the network learns to keep brightness."""
    shape = len(noisy), 4, TILE_SIDE // 4, 4, TILE_SIDE // 4
    wanted, given = (
        tiles.reshape(shape).mean((2, 4), np.float64).ravel() for tiles in (noisy, target)
    )
    shared = np.mean((wanted - wanted.mean()) * (given - given.mean()))
    if check and shared <= LEAST_LIKENESS * wanted.std() * given.std():
        raise InputError("The two images do not show the same scene: register them first.")
    gain = wanted.std() / (given.std() or 1)
    return np.asarray((target - given.mean()) * gain + wanted.mean(), np.float32)
