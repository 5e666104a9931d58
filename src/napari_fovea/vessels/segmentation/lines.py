"""Whether an image's lines are bright or dark, and how wide they are."""

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import resize, zoomed
from napari_fovea.vessels.segmentation.contrast import local_contrast, typical_deviation

OCTAVES = 5
SIGMA = 1.5
SURROUNDINGS = 12.0
SMALLEST_SIDE = 24
# A line stands out most at a sigma of about this share of its width.
SIGMA_PER_WIDTH = 0.35
# The finest octave with this share of the strongest one's evidence sets the width.
NOTICEABLE_SHARE = 0.25
# Real vessel images give 5 to 50 times this.
LEAST_EVIDENCE = 1e-4
LEAST_ROOM_BELOW = 0.2


def line_evidence(plane: Float32Array, field: Mask) -> NDArray[np.float64]:
    """For each octave, how far bright lines outweigh dark ones. Noise, spots and edges cancel."""
    evidence = np.zeros(OCTAVES)
    for octave in range(OCTAVES):
        if octave and min(plane.shape) < SMALLEST_SIDE:
            break
        evidence[octave] = np.mean(_ridges(plane, field) ** 3)
        half = zoomed(plane.shape, 0.5)
        plane, field = resize(plane, half), resize(field.astype(np.float32), half) > 0.99
    return evidence


def are_dark(evidence: NDArray[np.float64]) -> bool:
    """Whether the lines are dark. Coarse octaves have fewer pixels, and so less say."""
    return bool(evidence @ 0.5 ** np.arange(OCTAVES) < 0)


def lies_on_black(plane: Float32Array, field: Mask) -> bool:
    """Whether next to nothing is darker than the background, so that no vessel can be."""
    values = gaussian(plane, SIGMA)[::3, ::3][field[::3, ::3]]
    darkest, middle, brightest = np.percentile(values, (0.2, 50, 99)) if values.size else (0, 0, 0)
    return bool(middle - darkest < LEAST_ROOM_BELOW * (brightest - middle))


def finest_width(evidence: NDArray[np.float64]) -> float:
    """The width in pixels of the thinnest bright lines that there are many of."""
    octave = np.argmax(evidence >= max(NOTICEABLE_SHARE * evidence.max(), LEAST_EVIDENCE))
    return float(2**octave * SIGMA / SIGMA_PER_WIDTH)


def _ridges(plane: Float32Array, field: Mask) -> Float32Array:
    """The Hessian's stronger curvature less its weaker one: positive along a bright line."""
    typical = typical_deviation(plane, field, SURROUNDINGS)
    smooth = np.pad(gaussian(local_contrast(plane, field, SURROUNDINGS, typical), SIGMA), 1, "edge")
    twice = 2 * smooth[1:-1, 1:-1]
    down = smooth[2:, 1:-1] + smooth[:-2, 1:-1] - twice
    across = smooth[1:-1, 2:] + smooth[1:-1, :-2] - twice
    mixed = (smooth[2:, 2:] + smooth[:-2, :-2] - smooth[2:, :-2] - smooth[:-2, 2:]) / 2
    gap = np.sqrt((down - across) ** 2 + mixed**2)
    ridges: Float32Array = -np.clip(down + across, -gap, gap) * field
    return ridges
