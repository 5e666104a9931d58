"""The central retinal artery and vein equivalents, after Knudtson et al. 2003."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.vessels.retina.labels import ARTERY, VEIN
from napari_fovea.vessels.retina.measurement.segments import RetinalSegment
from napari_fovea.vessels.retina.measurement.zones import ZONE_B, OpticDisc

BRANCHING_COEFFICIENTS = {ARTERY: 0.88, VEIN: 0.95}
VESSELS_USED = 6
# In disc diameters: how far outwards a trunk must run to be measured, and a vessel that only
# starts within the zone. A gap in a vessel of up to LONGEST_GAP does not make it two.
SHORTEST_TRUNK, SHORTEST_NEWCOMER, LONGEST_GAP = 0.1, 0.25, 0.12
AT_THE_RING = 0.03


def knudtson(widths: Sequence[float], coefficient: float) -> float:
    """Join the widest with the narrowest, carry an odd one over, and repeat until one is left."""
    left = np.sort(widths)
    while len(left) > 1:
        half = len(left) // 2
        joined = coefficient * np.hypot(left[:half], left[::-1][:half])
        left = np.sort(np.concatenate([joined, left[half : len(left) - half]]))
    return float(left[0])


def widest_trunks(segments: Sequence[RetinalSegment], disc: OpticDisc) -> list[RetinalSegment]:
    """The stretches within zone B of up to six vessels, the widest first, and each trunk once.

    A trunk that forks in the zone counts up to the fork, or if that is too short, as its branches.
    """
    parts = [part for each in segments for part in each.parts(disc.within(ZONE_B, each.points))]
    distances = {part: disc.distance(part.points) for part in parts}
    trunks: list[RetinalSegment] = []
    # The outer ends of the trunks and of what grows from them, and those of unmeasured stubs.
    counted, stubs = [np.full(2, np.inf)], [np.full(2, np.inf)]
    for part in sorted(parts, key=lambda part: distances[part].min()):
        distance = distances[part]
        inner, outer = part.points[[distance.argmin(), distance.argmax()]]
        to_counted, to_stub = (
            np.linalg.norm(ends - inner, axis=1).min() / disc.diameter for ends in (counted, stubs)
        )
        enters = distance.min() < ZONE_B[0] + AT_THE_RING
        if not enters and to_counted < min(LONGEST_GAP, to_stub + 1e-9):
            counted.append(outer)
            continue
        is_rooted = enters or to_stub < LONGEST_GAP
        shortest = SHORTEST_TRUNK if is_rooted else SHORTEST_NEWCOMER
        if np.ptp(distance) >= shortest and np.isfinite(part.width):
            trunks.append(part)
            counted.append(outer)
        elif is_rooted:
            stubs.append(outer)
    return sorted(trunks, key=lambda part: -part.width)[:VESSELS_USED]
