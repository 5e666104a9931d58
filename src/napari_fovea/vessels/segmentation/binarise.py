"""From vesselness to a mask: the second half of step 5 of Tan, Cao and Huang."""

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.vessels.segmentation.scene import RIM, Scene

# In working pixels.
SMALLEST_AREA = 40
# A part is clear if it rises this share of the way from the threshold to 1.
CLEAR_SHARE = 0.8


def as_vesselness(strength: Float32Array, faint: float, clear: float) -> Float32Array:
    """`strength` from 0 to 1, on which the default thresholds fall at `faint` and `clear`."""
    levels = (0, faint, clear, 3 * clear - 2 * faint)
    return np.interp(strength, levels, (0, 0.5, 0.5 + CLEAR_SHARE / 2, 1)).astype(np.float32)


def without_rim(vesselness: Float32Array, inside: Mask) -> Float32Array:
    """A vessel may run on from `inside` through the rim of the field. The rim itself is none."""
    if inside.all():
        return vesselness
    reach = ndi.maximum_filter(vesselness * inside, 2 * int(RIM) + 1, axes=(-2, -1))
    return np.asarray(np.minimum(vesselness, reach))


def binarise(vesselness: Float32Array, sensitivity: float, scene: Scene) -> Mask:
    """The connected parts above the threshold that are large enough and clear."""
    faint = 1 - sensitivity
    above = vesselness > faint
    parts, count = ndi.label(above, np.ones((3,) * above.ndim))
    checkpoint()
    members = parts[above]
    sizes = np.bincount(members, minlength=count + 1)
    is_large = sizes >= SMALLEST_AREA / np.prod(scene.zoom)
    is_clear = np.zeros(count + 1, bool)
    is_clear[members[vesselness[above] > faint + CLEAR_SHARE * sensitivity]] = True
    is_kept = is_large & is_clear
    above[above] = is_kept[members]
    return above
