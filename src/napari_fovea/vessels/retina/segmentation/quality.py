"""Whether a photograph shows its vessels clearly enough for them to be measured."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.field_of_view import shrunk
from napari_fovea.core.numerics.filters import gaussian, masked_gaussian
from napari_fovea.core.numerics.resize import binned, local_mean
from napari_fovea.vessels.retina import grades

# For each measure: the least that is clear, the flag below that, the least that can be measured,
# and the flag below that.
LIMITS = {
    "contrast": (0.08, grades.SOMEWHAT_HAZY, 0.045, grades.HAZY),
    "contrast_to_noise": (5.0, grades.SOMEWHAT_DARK, 3.5, grades.DARK),
    "sharpness": (2.3, grades.SOMEWHAT_BLURRED, 1.9, grades.BLURRED),
}
# In pixels of a field of 45 degrees that is 800 wide.
RIM = 15
FARTHEST_FROM_VESSELS, MOST_OBSCURED = 70, 0.25
BACKGROUND_SIGMA, WALL_SIGMA, BLUR_SIGMA = 8.0, 1.5, 3.0
COARSE = 4


@dataclass(frozen=True)
class Clarity:
    """How well a photograph shows its vessels.

    `contrast` is how much darker the wider vessels are than the retina beside them, as a share of
    its brightness. `sharpness` is the step across their walls over that step after a blur, and so
    1 for no sharpness at all. `obscured` is the share of the field in which no vessel is seen.
    """

    contrast: float
    contrast_to_noise: float
    sharpness: float
    obscured: float

    @property
    def faults(self) -> list[str]:
        """Why the photograph is not clear, in the words of `grades`."""
        faults = [
            grave if getattr(self, name) < least else mild
            for name, (clear, mild, least, grave) in LIMITS.items()
            if getattr(self, name) < clear
        ]
        return faults + [grades.OBSCURED] * (self.obscured > MOST_OBSCURED)


def clarity_of(
    green: Float32Array, field: Mask, vessels: Mask, grey_level: float = 0.0
) -> Clarity | None:
    """For a photograph with dark vessels at the network's scale. None if it has no vessels.

    `grey_level` is the step between its stored values, whose rounding counts as noise.
    """
    found, field = vessels.astype(np.float32), shrunk(field, RIM)
    nearby = gaussian(found, WALL_SIGMA)
    cores, ground = field & (nearby > 0.8), field & (nearby < 0.05)
    if not (cores.any() and ground.any()):
        return None
    background = local_mean(green, ground, BACKGROUND_SIGMA)
    detail = np.where(field, 1 - green / np.maximum(background, 1e-6 * background.max()), 0)
    detail = detail.clip(-1, 1).astype(np.float32)
    contrast = float(np.median(detail[cores]))
    fine, coarse = (masked_gaussian(detail, ground, sigma) for sigma in (0.7, BLUR_SIGMA))
    noise = 1.25 * float(np.abs(fine - coarse)[ground].mean())
    noise = max(noise, 0.4 * grey_level / float(np.median(background[cores])))
    walls = (found - nearby) * field
    step, blurred_step = (np.vdot(walls, seen) for seen in (detail, gaussian(detail, BLUR_SIGMA)))
    is_bare, inside = (binned(each, (COARSE, COARSE)) for each in (found, field.astype(np.float32)))
    distance = COARSE * ndi.distance_transform_edt(is_bare == 0)
    obscured = np.average(distance > FARTHEST_FROM_VESSELS, weights=inside)
    sharpness = step / blurred_step if blurred_step > 0 else 1.0
    return Clarity(contrast, contrast / max(noise, 1e-4), float(sharpness), float(obscured))


def grey_level_of(green: Float32Array) -> float:
    levels = np.unique(green[::7, ::7])
    return float(np.median(np.diff(levels))) if len(levels) > 1 else 0.0
