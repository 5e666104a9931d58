"""A drawn retina whose vessels have known widths, for warming up and for tests."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Mask
from napari_fovea.vessels.retina.labels import ARTERY, VEIN, RetinaLabels

SPOKES = 12
RETINA, DISC = np.array([190, 100, 45]), np.array([245, 200, 130])
# How much of each colour is left in the middle of a vessel.
TRANSMITTED = {ARTERY: np.array([0.92, 0.75, 0.85]), VEIN: np.array([0.76, 0.58, 0.8])}


class DrawnRetina(NamedTuple):
    """`widths` has the true width in pixels of each artery, and of each vein."""

    photograph: NDArray[np.uint8]
    mask: RetinaLabels
    disc: Mask
    widths: dict[int, list[float]]


def drawn_retina(side: int = 256, seed: int = 0) -> DrawnRetina:
    """Six arteries and six veins that wind away from a disc in the middle."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((side, side), np.float32) - (side - 1) / 2
    radius, distance = side / 12, np.hypot(y, x)
    disc = np.clip(radius + 0.5 - distance, 0, 1)[..., None]
    light = RETINA + disc * (DISC - RETINA)
    mask, widths = np.zeros((side, side), np.uint8), {kind: list[float]() for kind in TRANSMITTED}
    for spoke in range(SPOKES):
        kind, angle = (
            (ARTERY, VEIN)[spoke % 2],
            (spoke + rng.uniform(0.3, 0.7)) * 2 * np.pi / SPOKES,
        )
        width = rng.uniform(0.12, 0.18) * radius * (0.8 if kind == ARTERY else 1)
        along, aside = y * np.sin(angle) + x * np.cos(angle), y * np.cos(angle) - x * np.sin(angle)
        phase = 2 * along / radius + rng.uniform(0, 6)
        across = np.abs(aside - radius / 10 * np.sin(phase)) / np.hypot(1, np.cos(phase) / 5)
        cover = np.clip(width / 2 + 0.5 - across, 0, 1) * (along > radius / 4)
        light = light * (1 + cover[..., None] * (TRANSMITTED[kind] - 1))
        mask[cover > 0.5] |= kind
        widths[kind].append(float(width))
    inside = distance < 0.49 * side
    photograph = np.rint(light + rng.normal(0, 1, light.shape)) * inside[..., None]
    return DrawnRetina(photograph.astype(np.uint8), mask * inside, distance < radius, widths)
