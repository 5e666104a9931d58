"""The user's images as pairs of tiles, with the noise level that Denoise would give them."""

from collections.abc import Iterator
from itertools import product
from math import ceil, prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.image.pixels import read
from napari_fovea.denoising.estimation.channel import ChannelNoise, estimate
from napari_fovea.denoising.network import GROUPS

TILE_SIDE = 64
MOST_TILES = 1000
# Tiles are cut from a few slabs, so that a long movie is not read again for each.
SLAB_TILES, SLAB_FRAMES, FRAMES_A_SLAB = 4, 32, 8
HOLD_EVERY = 4
# Below this correlation of their tiles' coarse detail, two images show different things.
LEAST_LIKENESS = 0.3
# In a still scene, frames two apart differ as much as neighbours do. This much more is motion.
MOST_GROWTH = 1.1


class Pairs(NamedTuple):
    """`tiles` is (count, 11, side, side): a frame, its 8 neighbours, noise level and target.

    `counts` is how many frames each neighbour holds. `held_aside` marks tiles from places that no
    other tile shows, in any frame.
    """

    tiles: Float32Array
    counts: Float32Array
    correlations: Float32Array
    held_aside: NDArray[np.bool_]

    def subset(self, chosen: NDArray[np.bool_] | NDArray[np.integer] | slice) -> "Pairs":
        return Pairs._make(column[chosen] for column in self)


def cut_pairs(noisy: Image, target: Image | None) -> Pairs:
    """A bounded sample of tiles from every channel and colour plane.

    With no `target`, a frame's target is the frame beside it, which its neighbours then leave out.
    """
    axis = "T" if noisy.grid.size("T") > 1 else "Z"
    if target is None and noisy.grid.size(axis) < 2:
        raise InputError(f"'{noisy.name}' has one frame: choose a second take or a clean image.")
    if target is not None and noisy.grid.sizes("TCZYXS") != target.grid.sizes("TCZYXS"):
        raise InputError(
            f"'{noisy.name}' and '{target.name}' differ in shape: choose two images of one scene."
        )
    takes = [image.channels() for image in (noisy, target) if image is not None]
    most = MOST_TILES // prod(noisy.grid.sizes("CS"))
    found = [part for each in zip(*takes, strict=True) for part in _planes(each, axis, most)]
    if not found:
        raise InputError(f"No noise was found in '{noisy.name}': choose a noisy image.")
    pairs = Pairs._make(map(np.concatenate, zip(*found, strict=True)))
    if pairs.held_aside.all() or not pairs.held_aside.any():
        raise InputError(f"Too little of '{noisy.name}' holds data: choose a larger image.")
    if np.allclose(pairs.tiles[:, 0], pairs.tiles[:, -1], rtol=0, atol=1e-5):
        raise InputError("The two images hold the same noise: choose another take of the scene.")
    return pairs


def _planes(takes: tuple[Image, ...], axis: str, most: int) -> Iterator[Pairs]:
    """One channel's pairs, for each of its colour planes that is noisy."""
    channel, rng = (
        estimate(takes[0], along=axis if takes[0].grid.size(axis) > 1 else ""),
        np.random.default_rng(0),
    )
    examples, moving = [], 0
    for clips, is_held in _clips(takes, channel, axis, rng):
        if len(takes) == 1 and _moves(clips[0, 0]):
            moving += 1
        else:
            frames = rng.permutation(clips.shape[2])[:FRAMES_A_SLAB]
            examples += [(*_example(clips, int(frame), rng), is_held) for frame in frames]
        if len(examples) >= most or moving >= most:
            break
    if moving and len({is_held for *_, is_held in examples}) < 2:
        raise InputError(
            f"'{takes[0].name}' changes too much from frame to frame to learn from itself: "
            "correct its drift, or choose a second take or a clean image as the target."
        )
    if not examples:
        return
    tiles, counts, held = map(np.array, zip(*examples, strict=True))
    for place, model in enumerate(channel.planes):
        planes = tiles[:, place]
        matched = _at_exposure_of(planes[:, 0], planes[:, -1], check=place == 0)
        if model.sigma:
            levels = np.array([np.maximum(model.level(tile), 1e-6) for tile in planes[:, 0]])
            stacked = np.concatenate([planes[:, :-1], levels[:, None], matched[:, None]], 1)
            correlations = np.tile(np.array(model.correlation, np.float32), (len(tiles), 1))
            yield Pairs(stacked, counts, correlations, held)


def _clips(
    takes: tuple[Image, ...], channel: ChannelNoise, axis: str, rng: np.random.Generator
) -> Iterator[tuple[Float32Array, bool]]:
    """(take, plane, frame, side, side) tiles with data, and whether each is held aside."""
    grid, other = takes[0].grid, "TZ".replace(axis, "")
    slab_side, length = SLAB_TILES * TILE_SIDE, grid.size(axis)
    slabs = [grid.size(other), ceil(length / SLAB_FRAMES)]
    slabs += [ceil(side // TILE_SIDE / SLAB_TILES) for side in grid.sizes("YX")]
    chosen = rng.choice(prod(slabs), min(MOST_TILES, prod(slabs)), replace=False)
    for at, stretch, *corner in np.transpose(np.unravel_index(chosen, slabs)):
        checkpoint()
        first = max(0, min(stretch * SLAB_FRAMES, length - SLAB_FRAMES))
        down, across = (slice(slab_side * place, slab_side * (place + 1)) for place in corner)
        index = {other: at, axis: slice(first, first + SLAB_FRAMES), "Y": down, "X": across}
        slab = np.array(
            [channel.split(read(take, index, f"{axis}YX", channel.scale)) for take in takes]
        )
        for row, column in product(*(range(side // TILE_SIDE) for side in slab.shape[-2:])):
            top, left = TILE_SIDE * row, TILE_SIDE * column
            clips = slab[..., top : top + TILE_SIDE, left : left + TILE_SIDE]
            if np.isfinite(clips).all() and np.ptp(clips[0, 0]):
                yield clips, (2 * row + column) % HOLD_EVERY == 0


def _moves(frames: Float32Array) -> bool:
    """A network that learnt such a frame from the next would blur whatever moves."""
    if len(frames) < 3:
        return False
    near, far = (np.mean((frames[lag:] - frames[:-lag]) ** 2) for lag in (1, 2))
    return bool(far > MOST_GROWTH * near)


def _example(
    clips: Float32Array, at: int, rng: np.random.Generator
) -> tuple[Float32Array, Float32Array]:
    """(plane, 10, side, side): frame `at`, its neighbours' means and its target; then counts."""
    frames = clips[0]
    if len(clips) > 1:
        target = clips[1, :, at]
    else:
        beside = rng.choice([place for place in (at - 1, at + 1) if 0 <= place < frames.shape[1]])
        target, frames, at = frames[:, beside], np.delete(frames, beside, 1), at - int(beside < at)
    groups = [frames[:, max(at + first, 0) : max(at + last + 1, 0)] for first, last in GROUPS]
    means = [group.mean(1) if group.size else frames[:, at] for group in groups]
    counts = np.array([group.shape[1] for group in groups], np.float32)
    return np.stack([frames[:, at], *means, target], 1), counts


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
