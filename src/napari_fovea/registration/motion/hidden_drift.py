"""A drift that was missed, or read too low, because part of the picture is fixed to the pixels."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import masked_gaussian
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.motion.layers import Account, TwoLayers
from napari_fovea.registration.motion.search import t_statistic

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
# A specimen spreads over at least this share of the field, in every direction.
LEAST_SPREAD = 0.45
# Layers whose skews share their sign, with this geometric mean, are spots of one kind.
SPOTTED = 0.8


@dataclass(frozen=True)
class HiddenDrift:
    """A `correction` to each frame's place, in pixels.

    What moves `is_specimen` unless it keeps to one part of the field, as blood in a vessel does,
    or is spots like those that stay, as cells that crawl among others are.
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
    if np.linalg.norm(correction - correction[0], axis=1).max() * binning < SMALLEST_CORRECTION:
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
    is_alike = bool(np.prod(layers.skews(best)) > SPOTTED**2) and _size(correction) > _size(path)
    fills_field = _spread(_gains(layers, best, path)) > LEAST_SPREAD
    return HiddenDrift(correction, fills_field and not is_alike)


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


def _spread(gains: Float32Array) -> float:
    """Their deviation across their narrowest direction, over that of even gains."""
    places = np.indices(gains.shape).reshape(2, -1)
    covariance = np.cov(places, aweights=gains.ravel().clip(0) + 1e-30, ddof=0)
    return float(np.sqrt(max(np.linalg.eigvalsh(covariance)[0], 0) / places[0].var()))
