"""The optic disc and the fovea, where the network sees them."""

import numpy as np
from scipy import ndimage as ndi
from scipy.special import expit

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian, masked_gaussian
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.retina.segmentation.margin import fit_margin
from napari_fovea.vessels.retina.segmentation.views import View

# In the pixels of a view, in which a disc is about 110 wide.
SMOOTHING, SMALLEST_DISC, FOVEA_REACH = 5.0, 40, 40
# In logits: the outline of what may be a disc, the peak that it needs, and the peak of a sure one.
POSSIBLE_DISC, LEAST_DISC_PEAK, SURE_DISC = -1.5, 0.0, 3.0
# The share of a disc that wide vessels cover at the least.
LEAST_VESSEL_COVER = 0.04
# Where a fovea usually lies, as a mean and a deviation: in disc diameters from the disc's centre,
# and in degrees from the horizontal.
FOVEA_DISTANCE, FOVEA_DEGREES = (2.7, 0.6), (0, 25)
# The peak that a fovea needs at that place, and anywhere else.
LEAST_USUAL_PEAK, LEAST_PEAK = 0.07, 0.3
NEAREST_FOVEA, FARTHEST_FOVEA = 1.4, 4.8


def find_disc(view: View) -> Float32Array | None:
    """A map that is above zero on the one most likely disc.

    A bright lesion can look like a disc, but the wide vessels do not leave it.
    """
    logits = masked_gaussian(view.logits.disc, view.field, SMOOTHING)
    parts, _ = ndi.label((logits > POSSIBLE_DISC) & view.field)
    scores = {}
    for number, box in enumerate(ndi.find_objects(parts), 1):
        part = parts[box] == number
        peak, cover = logits[box][part].max(), view.wide_vessels[box][part].mean()
        if diameter_of(part) > SMALLEST_DISC and peak > LEAST_DISC_PEAK:
            scores[number] = (peak - POSSIBLE_DISC) * (cover - LEAST_VESSEL_COVER)
    if max(scores.values(), default=0) <= 0:
        return None
    part = parts == max(scores, key=scores.__getitem__)
    # A faint disc comes out too small, so its logits are lifted.
    logits = logits + max(SURE_DISC - logits[part].max(), 0)
    return fit_margin(view, logits, ndi.binary_fill_holes(part & (logits > 0)))


def find_fovea(view: View, disc: Mask | None) -> Float64Array | None:
    """The (y, x) of the fovea's centre, unless it is not seen or lies beyond the field."""
    chance = gaussian(expit(view.logits.fovea) * view.field, SMOOTHING)
    y, x = np.indices(chance.shape, np.float32)
    weighed = chance / LEAST_PEAK
    if disc is not None:
        row, column = np.argwhere(disc).mean(axis=0).tolist()
        distance = np.hypot(y - row, x - column) / diameter_of(disc)
        degrees = np.degrees(np.arctan2(y - row, np.abs(x - column)))
        usual = _bell(distance, *FOVEA_DISTANCE) * _bell(degrees, *FOVEA_DEGREES)
        weighed = np.maximum(weighed, chance * usual / LEAST_USUAL_PEAK)
        weighed *= (distance > NEAREST_FOVEA) & (distance < FARTHEST_FOVEA)
    peak = np.unravel_index(weighed.argmax(), chance.shape)
    if weighed[peak] < 1:
        return None
    is_near = np.hypot(y - peak[0], x - peak[1]) < FOVEA_REACH
    weights = np.maximum(chance - chance[peak] / 2, 0) * is_near
    # A peak that the border cuts may be the flank of one beyond it.
    border = view.field & ~ndi.binary_erosion(view.field, iterations=2 * round(SMOOTHING))
    if (weights[border] > chance[peak] / 4).any():
        return None
    return np.array(ndi.center_of_mass(weights))


def diameter_of(disc: Mask) -> float:
    """That of a circle of the same area."""
    return float(2 * np.sqrt(np.count_nonzero(disc) / np.pi))


def _bell(values: Float32Array, mean: float, deviation: float) -> Float32Array:
    return np.asarray(np.exp(-0.5 * ((values - mean) / deviation) ** 2))
