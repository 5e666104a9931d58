"""From vesselness to a mask: the second half of step 5 of Tan, Cao and Huang."""

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.pixels import Floats, Mask
from napari_fovea.core.progress import checkpoint
from napari_fovea.vessels.scene import Scene

# In working pixels.
SMALLEST_AREA = 40


def as_vesselness(strength: Floats, faint: float, clear: float) -> Floats:
    """`strength` from 0 to 1, on which the default thresholds fall at `faint` and `clear`."""
    levels = (0, faint, clear, 3 * clear - 2 * faint)
    return np.interp(strength, levels, (0, 0.5, 0.75, 1)).astype(np.float32)


def binarise(vesselness: Floats, sensitivity: float, scene: Scene) -> Mask:
    """The connected parts above the threshold that are large enough, and clear somewhere."""
    faint = 1 - sensitivity
    above = vesselness > faint
    parts, count = ndi.label(above, np.ones((3,) * above.ndim))
    checkpoint()
    members = parts[above]
    is_large = np.bincount(members, minlength=count + 1) >= SMALLEST_AREA / np.prod(scene.zoom)
    is_clear = np.zeros(count + 1, bool)
    is_clear[members[vesselness[above] > (1 + faint) / 2]] = True
    above[above] = (is_large & is_clear)[members]
    return above
