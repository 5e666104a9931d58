"""The optic disc and the fovea, where the network sees them."""

import numpy as np
from scipy import ndimage as ndi
from scipy.special import expit

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.retina.segmentation.views import View

# In the pixels of a view, in which a disc is about 110 wide.
DISC_SMOOTHING, SMALLEST_DISC, FOVEA_REACH = 3.0, 35, 40
# The mean chance over a disc, and the height of the fovea's peak, below which they are absent.
LEAST_DISC_CHANCE, LEAST_FOVEA_PEAK = 0.75, 0.25
# Where a fovea can lie, in disc diameters from the disc's centre.
FOVEA_DISTANCES = 1.4, 4.2


def find_disc(view: View) -> Float32Array | None:
    """A map that is above zero on the one most likely disc, with its holes filled."""
    logits = gaussian(np.where(view.field, view.logits.disc, np.float32(0)), DISC_SMOOTHING)
    parts, count = ndi.label((logits > 0) & view.field)
    if not count:
        return None
    chance = expit(logits)
    disc = parts == 1 + np.bincount(parts.ravel(), ((chance - 0.5) ** 2).ravel())[1:].argmax()
    if diameter_of(disc) < SMALLEST_DISC or chance[disc].mean() < LEAST_DISC_CHANCE:
        return None
    return np.where(ndi.binary_fill_holes(disc), 1, -1).astype(np.float32) * np.abs(logits)


def find_fovea(view: View, disc: Mask | None) -> Float64Array | None:
    """The (y, x) of the fovea's centre, unless it is not seen or lies beyond the field."""
    chance = gaussian(expit(view.logits.fovea) * view.field, DISC_SMOOTHING)
    places = np.indices(chance.shape, sparse=True)

    def distance_from(centre: Float64Array) -> Float64Array:
        return np.asarray(np.hypot(places[0] - centre[0], places[1] - centre[1]))

    allowed = view.field
    if disc is not None:
        distance = distance_from(np.argwhere(disc).mean(axis=0)) / diameter_of(disc)
        allowed = allowed & (distance > FOVEA_DISTANCES[0]) & (distance < FOVEA_DISTANCES[1])
    peak = np.unravel_index((chance * allowed).argmax(), chance.shape)
    if not allowed[peak] or chance[peak] < LEAST_FOVEA_PEAK:
        return None
    weights = np.maximum(chance - chance[peak] / 2, 0) * (
        distance_from(np.array(peak)) < FOVEA_REACH
    )
    # A peak that the border cuts may be the flank of one beyond it.
    border = view.field & ~ndi.binary_erosion(view.field, iterations=3)
    if (weights[border] > chance[peak] / 3).any():
        return None
    return np.array(ndi.center_of_mass(weights))


def diameter_of(disc: Mask) -> float:
    """That of a circle of the same area."""
    return float(2 * np.sqrt(np.count_nonzero(disc) / np.pi))
