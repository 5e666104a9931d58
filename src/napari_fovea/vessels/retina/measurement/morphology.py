"""Density, fractal dimension, tortuosity and branching angle of one class within a zone."""

from collections.abc import Callable

import numpy as np

from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.vessels.measurement.frame import fractal_dimension
from napari_fovea.vessels.measurement.walls import unit_vectors
from napari_fovea.vessels.retina.measurement.segments import Tree
from napari_fovea.vessels.retina.measurement.zones import OpticDisc
from napari_fovea.vessels.retina.trees import Arm

MEASURES = "density", "fractal_dimension", "tortuosity", "branching_angle"
# In points of a centreline. A shorter stretch is straight whatever its vessel does.
SHORTEST_STRETCH = 25


def morphology(
    tree: Tree, within: Callable[[Float64Array], Mask], disc: OpticDisc | None, step: float
) -> dict[str, float | None]:
    """All of MEASURES but the density. `step` is the distance between a segment's points."""
    parts = [each[run] for each in tree.segments for run in each.runs(within(each.points))]
    long = [part for part in parts if len(part.points) >= SHORTEST_STRETCH]
    bends = np.reshape([(part.tortuosity, part.length) for part in long], (-1, 2))
    bends = bends[np.isfinite(bends[:, 0])]
    angles = [branching_angle(arms, disc) for arms in tree.forks if within(arms[0].place[None])[0]]
    points = [part.points / step for part in parts]
    return {
        "fractal_dimension": fractal_dimension(np.concatenate(points)) if points else None,
        "tortuosity": float(np.average(bends[:, 0], weights=bends[:, 1])) if len(bends) else None,
        "branching_angle": float(np.mean(angles)) if angles else None,
    }


def branching_angle(arms: list[Arm], disc: OpticDisc | None) -> float:
    """In degrees between the two branches. The trunk is a wide arm that heads for the disc."""
    inwards = unit_vectors(disc.centre - arms[0].place) if disc else np.zeros(2)
    widest = max(arm.diameter for arm in arms)
    first, second, _ = sorted(
        arms, key=lambda arm: 2 * arm.diameter / widest + arm.heading @ inwards
    )
    return float(np.degrees(np.arccos(np.clip(first.heading @ second.heading, -1, 1))))
