"""Whether a frame is good enough for its vessels to be measured."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Index
from napari_fovea.core.image.pixels import load
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import resize
from napari_fovea.vessels.segmentation.contrast import RETINA_SURROUNDINGS, detail
from napari_fovea.vessels.segmentation.result import Frame
from napari_fovea.vessels.segmentation.scene import Scene

DARK = "too dark: the vessels hardly rise above noise or rounding"
BLURRED = "too blurred: the vessels have no sharp walls"
EMPTY = "no vessels were found"

# Of the rise across vessel walls: over the noise, in grey levels, and over itself after a blur.
LEAST_RISE_OVER_NOISE = 0.5
LEAST_RISE_IN_LEVELS = 1.0
# Wide vessels under a microscope have soft walls even in focus.
LEAST_SHARPNESS = {"fundus": 1.6, "microscopy": 1.3, "volume": 1.3}
# An empty frame is called dark if it has fewer grey levels than this, but more than one.
FEWEST_LEVELS = 12
# A fundus always has more vessel than this share of its field.
LEAST_RETINAL_SHARE = 0.01
WALL_SIGMA, BLUR_SIGMA = 1.5, 3.0


def find_fault(
    source: Image, scenes: Sequence[Scene], frame: Frame, vessels: Mask, field: Mask
) -> str:
    """Why this frame of `source` cannot be judged, or "". It looks at the middle of one slice."""
    scene, counts = scenes[frame[1]], [np.count_nonzero(plane) for plane in vessels]
    level, window = int(np.argmax(counts)), scene.sample_window(source.grid)
    index: Index = {"T": frame[0], "C": frame[1], "Z": level, "S": scene.sample, **window}
    part = level, window["Y"], window["X"]
    stored, inside = load(source, index, "YX"), field[part]
    levels = np.unique(stored[::3, ::3][inside[::3, ::3]]).astype(float)
    least = LEAST_RETINAL_SHARE * np.count_nonzero(field[level]) if scene.kind == "fundus" else 0
    if counts[level] <= least:
        return DARK if 1 < len(levels) < FEWEST_LEVELS else EMPTY

    plane, within = scene.working_plane(scene.scale.normalise(stored), inside)
    found = resize(vessels[part].astype(np.float32), plane.shape)
    rise, blurred_rise = _rise_across_walls(plane, found, within)
    if not rise:
        return ""
    one_level = np.diff(levels).min() / scene.scale.span if len(levels) > 2 else 0
    if rise < max(LEAST_RISE_OVER_NOISE * _noise(plane, within), LEAST_RISE_IN_LEVELS * one_level):
        return DARK
    return BLURRED if rise < LEAST_SHARPNESS[scene.kind] * blurred_rise else ""


def _rise_across_walls(
    plane: Float32Array, found: Float32Array, field: Mask
) -> tuple[float, float]:
    """How much brighter it is just inside the walls than just outside, as it is and blurred."""
    walls = (found - gaussian(found, WALL_SIGMA)) * field
    weight = np.abs(walls).sum() / 2
    if weight < 1:
        return 0.0, 0.0
    even = detail(plane, field, RETINA_SURROUNDINGS)
    sharp, blurred = (np.vdot(walls, seen) for seen in (even, gaussian(even, BLUR_SIGMA)))
    return float(sharp / weight), float(blurred / weight)


def _noise(plane: Float32Array, field: Mask) -> float:
    """The deviation of white noise, from the median step between neighbours."""
    steps = np.abs(np.diff(plane[::4]))[field[::4, 1:]]
    return float(1.05 * np.median(steps)) if steps.size else 0.0
