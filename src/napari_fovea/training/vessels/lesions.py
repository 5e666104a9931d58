"""Painted disease: what darkens or brightens a retina and is no vessel. Each is a log factor."""

import numpy as np
from numpy.random import Generator

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.training.tubes.geometry import log_uniform
from napari_fovea.training.vessels.examples import SIDE, hills
from napari_fovea.training.vessels.trees import draw_tree, grow_tree


def _blobs(rng: Generator, size: float, rarity: float, softness: float) -> Float32Array:
    """Ragged patches about `size` across, in clusters, from 0 to 1."""
    relief = hills(rng, size) + 0.35 * hills(rng, max(size / 2.5, 1.5)) + 0.6 * hills(rng, 50)
    return gaussian(np.clip(3 * (relief - rarity), 0, 1), softness)


def exudates(rng: Generator) -> Float32Array:
    """Sharp bright deposits, whose gaps look like vessels."""
    blobs = _blobs(rng, log_uniform(rng, 2.5, 14), rng.uniform(0.4, 2), rng.uniform(0.5, 1.5))
    return blobs * rng.uniform(0.1, 0.6)


def drusen(rng: Generator) -> Float32Array:
    """Soft bright spots, up to the size of cotton wool."""
    size = log_uniform(rng, 4, 25)
    return _blobs(rng, size, rng.uniform(0.2, 1.8), size / 4) * rng.uniform(0.1, 0.5)


def haemorrhages(rng: Generator) -> Float32Array:
    """Dark dots and blots, as dark as vessels."""
    blobs = _blobs(rng, log_uniform(rng, 4, 35), rng.uniform(1, 2.2), rng.uniform(0.7, 2.5))
    return np.asarray(blobs * -rng.uniform(0.08, 0.5) * (1 + 0.2 * hills(rng, 5)), np.float32)


def flames(rng: Generator) -> Float32Array:
    """Blood that spreads along the nerve fibres, in streaks that fan out from the optic disc."""
    down, across = np.indices((SIDE, SIDE), np.float32) - rng.uniform(0, SIDE, (2, 1, 1))
    bearing, distance = np.arctan2(down, across), np.hypot(down, across)
    turns = np.linspace(-np.pi, np.pi, 120, endpoint=False)
    lobes, streaks = (
        np.interp(bearing, knots, rng.standard_normal(len(knots)), period=2 * np.pi)
        for knots in (turns[:: rng.integers(6, 15)], turns[:: rng.integers(1, 4)])
    )
    inner, reach = rng.uniform(0, 30), rng.uniform(15, 50)
    outer = inner + reach * (1 + 0.4 * lobes + 0.15 * streaks)
    depth = np.minimum(outer - distance, distance - inner + 4 * hills(rng, 12))
    blood = np.clip(depth / rng.uniform(2, 10), 0, 1) * (1 + 0.08 * streaks + 0.15 * hills(rng, 12))
    return gaussian(blood.astype(np.float32), rng.uniform(0.7, 2)) * -rng.uniform(0.25, 0.9)


def scar(rng: Generator) -> Float32Array:
    """A pale patch with a broken, pigmented edge, as atrophy and the optic disc have."""
    places = np.indices((SIDE, SIDE), np.float32) - rng.uniform(0, SIDE, (2, 1, 1))
    depth = rng.uniform(12, 60) - np.hypot(*places) + hills(rng, 18) * rng.uniform(0, 6)
    pale = np.tanh(depth / rng.uniform(1, 5)) * rng.uniform(0.08, 0.4)
    edge = np.exp(-(((depth + 3) / rng.uniform(2, 6)) ** 2)) * np.clip(hills(rng, 20), 0, 1)
    return np.asarray(pale - edge * rng.uniform(0, 0.25), np.float32)


def choroid(rng: Generator) -> Float32Array:
    """The pale, blurred vessels behind a lightly pigmented retina, or sheen along its fibres."""
    trees = [
        grow_tree(rng, (SIDE, SIDE), rng.uniform(2, 7), 1.5) for _ in range(rng.integers(1, 6))
    ]
    cover = draw_tree(np.vstack(trees), (SIDE, SIDE))[0]
    return gaussian(cover, rng.uniform(1.2, 3)) * rng.uniform(0.03, 0.18)


def mottling(rng: Generator) -> Float32Array:
    """Uneven pigment."""
    return hills(rng, log_uniform(rng, 3, 16)) * rng.uniform(0.01, 0.05)


LESIONS = (exudates, exudates, drusen, haemorrhages, haemorrhages, flames, scar, choroid, mottling)
