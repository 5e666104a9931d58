"""Whether a deformation holds. It always raises the similarity, so that alone proves nothing."""

import numpy as np

from napari_fovea.core.numerics.resize import binned
from napari_fovea.core.numerics.transforms import Deformation
from napari_fovea.registration.linear.refinement import patch_sides
from napari_fovea.registration.linear.verdict import PoseScorer
from napari_fovea.registration.similarity.correlation import ANY_CONTRAST

# A round trip may miss by this share of the image, or by these pixels.
ROUND_TRIP_SHARE, ROUND_TRIP_PIXELS = 0.02, 3.0
# Patches of one contrast that correlate less than this do not show the same thing.
UNMATCHED = 0.5
# The share of the image that may fail either test.
STRAY_SHARE = 0.1


def checked(
    scorer: PoseScorer, mapping: Deformation, back: Deformation, is_same_contrast: bool
) -> tuple[float, bool]:
    """The error that `mapping` leaves, and whether it holds nearly everywhere.

    `back` was fitted the other way, and should undo it. Where both got stuck they still agree,
    but there the images do not.
    """
    pair, level = scorer.pair, scorer.fixed
    own = level.detail.values
    seen = pair.moving.at(level.spacing * mapping.affine.scale).detail.seen_from(level, mapping)
    # An empty ground has no true place, so the places with the most detail are checked.
    detail = np.abs(own + 0 * seen)
    if np.isnan(detail).all():
        return float("nan"), False
    places = level.to_world.map_points(np.argwhere(detail >= np.nanmedian(detail))[::7])
    misses = np.linalg.norm(back.map_points(mapping.map_points(places)) - places, axis=1)
    tolerance = max(ROUND_TRIP_SHARE * pair.size, ROUND_TRIP_PIXELS * pair.finest)
    shift, stray = scorer.regional_shift(mapping), np.mean(misses > tolerance)
    if is_same_contrast:
        sides = patch_sides(level.shape)
        energies = np.nan_to_num(binned(detail**2, sides)).ravel()
        found = ANY_CONTRAST.against(level, sides)(seen)
        is_unmatched = (found.ncc < UNMATCHED) & (found.ncc != 0)
        stray = max(stray, energies @ is_unmatched / energies.sum())
    error = max(float(np.sqrt(np.mean(misses**2))), shift)
    return error, bool(stray < STRAY_SHARE and shift < tolerance)
