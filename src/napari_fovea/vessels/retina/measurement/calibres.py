"""The central retinal artery and vein equivalents, after Knudtson et al. 2003."""

from collections.abc import Sequence

import numpy as np

from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.retina.labels import ARTERY, VEIN
from napari_fovea.vessels.retina.measurement.segments import RetinalSegment
from napari_fovea.vessels.retina.measurement.zones import ZONE_B, OpticDisc

BRANCHING_COEFFICIENTS = {ARTERY: 0.88, VEIN: 0.95}
VESSELS_USED = 6
# In disc diameters: how far outwards a trunk must run to be measured, and a vessel that only
# starts within the zone. A gap in a vessel of up to LONGEST_GAP does not make it two.
SHORTEST_TRUNK, SHORTEST_NEWCOMER, LONGEST_GAP = 0.1, 0.25, 0.12
AT_THE_RING = 0.03
# A trunk that crossings hide within the zone is measured up to this far outside it.
SPARE = 0.25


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
    parts = {
        each[run]: each.around(run, round(SPARE * disc.diameter * len(each.points) / each.length))
        for each in segments
        for run in each.runs(disc.within(ZONE_B, each.points))
        if each.length
    }
    distances = {part: disc.distance(part.points) for part in parts}
    trunks: list[RetinalSegment] = []
    # The trunks with all that grows from them, and the stubs that were too short to measure.
    counted, stubs = [np.full((1, 2), np.inf)], [np.full((1, 2), np.inf)]

    def gap(part: RetinalSegment, lines: list[Float64Array]) -> float:
        offsets = np.concatenate(lines)[:, None] - part.points[[0, -1]]
        return float(np.linalg.norm(offsets, axis=-1).min() / disc.diameter)

    for part in sorted(parts, key=lambda part: distances[part].min()):
        enters, to_stub = distances[part].min() < ZONE_B[0] + AT_THE_RING, gap(part, stubs)
        is_rooted = enters or to_stub < LONGEST_GAP
        shortest = SHORTEST_TRUNK if is_rooted else SHORTEST_NEWCOMER
        if not enters and gap(part, counted) < min(LONGEST_GAP, to_stub - AT_THE_RING / 2):
            counted.append(part.points)
        elif np.ptp(distances[part]) >= shortest and np.isfinite(parts[part].width):
            trunks.append(parts[part])
            counted.append(part.points)
        elif is_rooted:
            stubs.append(part.points)
    return sorted(trunks, key=lambda part: -part.width)[:VESSELS_USED]
