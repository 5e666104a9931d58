"""A drift that was missed, or read too low, because part of the picture is fixed to the pixels."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian, masked_gaussian
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.comparison.search import t_statistic
from napari_fovea.registration.motion.instrument.layers import Account, TwoLayers

# In pixels: the blur that gives the shading, and the smallest correction worth making.
SHADING, SMALLEST_CORRECTION = 6.0, 0.25
FEWEST_FRAMES, SHORTEST_SIDE = 4, 32
# Frames that moved by this root mean square show whether a fixed layer has this share of detail.
# After a move of under a pixel the share is less certain, and must be lower in proportion.
CLEAR_MOVE, HARMLESS_SHARE = 0.25, 0.5
# Over so many tiles a side, a path must beat its mirror image by this many standard errors.
TILES, LEAST_GAIN = 8, 2.5
# Each half of the picture must give the correction to within this share of it.
AGREEMENT = 0.4
# The specimen has detail over this many times the area of what is laid over it.
WIDER_COVER = 1.5
# In pixels: how far detail is spread when its area is taken.
DETAIL_REACH = 2.0
# Pixels two apart correlate less than this in a sensor's pattern, and more in what a lens shows.
PATTERN_CORRELATION = 0.2


@dataclass(frozen=True)
class HiddenDrift:
    """A `correction` to each frame's place, in pixels.

    What moves `is_specimen` if it covers more of the picture than what stays, unlike blood in a
    vessel or cells that crawl over tissue, or if what stays is the sensor's pattern.
    """

    correction: Float64Array
    is_specimen: bool


def find_hidden_drift(frames: Float32Array, path: Float64Array, binning: int) -> HiddenDrift | None:
    """What planes that were found to move by `path` show once a fixed layer is allowed for.

    Each of their pixels is `binning` of the movie's wide.
    """
    if len(frames) < FEWEST_FRAMES or min(frames.shape[1:]) < SHORTEST_SIDE:
        return None
    detail = _detail(frames)
    detail /= np.sqrt(np.mean(detail**2, axis=(1, 2), keepdims=True)) + 1e-20
    layers = TwoLayers(detail)
    if _size(path) > CLEAR_MOVE and layers.fixed_share(path) < HARMLESS_SHARE * min(_size(path), 1):
        return None
    best = layers.best(path)
    correction = best.path - path - np.mean(best.path - path, axis=0)
    # The layers show the length of a jump only to about a pixel.
    least = SMALLEST_CORRECTION / binning + min(_size(path) / 2, 1)
    if np.linalg.norm(correction - correction[0], axis=1).max() < least:
        return None
    if layers.fixed_share(best.path) < HARMLESS_SHARE:
        return None
    # Fading, growth and a change of focus look as much like a move one way as the other.
    gains = _gains(layers, best, path - correction)
    if t_statistic(np.sign(gains) * np.sqrt(np.abs(gains))) < LEAST_GAIN:
        return None

    def agrees(half: Float32Array) -> bool:
        own = TwoLayers(half)
        likeliest = min(own.best(path), own.refined(own.along(best.path)), key=attrgetter("misfit"))
        return _size(likeliest.path - best.path) < AGREEMENT * _size(correction)

    if not any(all(map(agrees, np.array_split(detail, 2, axis))) for axis in (2, 1)):
        return None
    fixed, moving = layers.pictures(best)
    is_pattern = np.vdot(fixed[2:], fixed[:-2]) < PATTERN_CORRELATION * np.vdot(fixed, fixed)
    is_mostly_followed = _size(correction) < _size(path)
    is_wider = _cover(moving) > WIDER_COVER * _cover(fixed)
    return HiddenDrift(correction, bool(is_pattern or is_mostly_followed or is_wider))


def fixed_layer(frames: Float32Array, path: Float64Array) -> Float32Array:
    """The detail that stays in the pixels of planes whose specimen moves by `path`."""
    layers = TwoLayers(_detail(frames))
    return layers.fixed_layer(layers.refined(layers.along(path), keeps_path=True))


def _detail(frames: Float32Array) -> Float32Array:
    return np.nan_to_num(frames - masked_gaussian(frames, frames == frames, [0, SHADING, SHADING]))


def _size(path: Float64Array) -> float:
    return float(np.sqrt(path.var(axis=0).sum()))


def _gains(layers: TwoLayers, account: Account, rival: Float64Array) -> Float32Array:
    """By how much `account` explains each tile better than the `rival` path does."""
    gains = layers.misfits(account._replace(path=rival)) - layers.misfits(account)
    for axis, length in enumerate(gains.shape):
        gains = np.add.reduceat(gains, np.arange(TILES) * length // TILES, axis)
    return gains


def _cover(detail: Float32Array) -> float:
    """About the share of the picture that holds its power."""
    power = gaussian(detail**2, DETAIL_REACH).astype(float)
    return float(power.mean() ** 2 / (np.mean(power**2) + 1e-300))
