"""Slices that had more or less light than the others, as from a flickering lamp."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.resize import binned
from napari_fovea.core.numerics.transforms import Float64Array

# Defocus moves little light between cells this large: so many fit along a frame.
CELLS = 6
# Less does not show. More may be no flicker, but a specimen that lies in some slices only.
LEAST_CHANGE, LARGEST_CHANGE = 1.02, 2.0
# The gains must leave no more than this share of the differences between the slices' cells.
MOST_LEFT = 0.4
# Between its jumps, a lamp's light changes by less than this from slice to slice.
STEADY = 1.25


def coarse_light(plane: Float32Array) -> Float32Array:
    return binned(plane, [-(-length // CELLS) for length in plane.shape]).ravel()


def slice_gains(cells: Sequence[Float32Array]) -> Float64Array | None:
    """Each slice's light relative to the usual one's, if one factor explains all its `cells`."""
    light = np.array(cells, np.float64)
    light = light[:, (light > 0).all(axis=0)]
    if light.shape[1] < CELLS:
        return None
    usual = np.median(light, axis=0)
    gains = np.median(light / usual, axis=1)
    changes = np.maximum(gains, 1 / gains)
    changed = changes > LEAST_CHANGE
    before, after = (np.abs(light - of * usual)[changed].sum() for of in (1, gains[:, None]))
    is_lamp = changes.max() < LARGEST_CHANGE or _only_jumps(gains, light, usual)
    return gains if changed.any() and is_lamp and after < MOST_LEFT * before else None


def _only_jumps(gains: Float64Array, light: Float64Array, usual: Float64Array) -> bool:
    """A flash that misfires leaves the pattern of light as it is, and the other slices steady.

    A specimen comes and goes gradually, and has another pattern than the ground.
    """
    steps = np.exp(np.abs(np.diff(np.log(gains))))
    is_steady = steps < STEADY
    left = np.abs(light / gains[:, None] - usual).sum(axis=1).max()
    keeps_pattern = left < MOST_LEFT * np.abs(usual - usual.mean()).sum()
    is_abrupt = is_steady.mean() >= 0.5 and (is_steady | (steps > LARGEST_CHANGE)).all()
    return bool(keeps_pattern and is_abrupt)
