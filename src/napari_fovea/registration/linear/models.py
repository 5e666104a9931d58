"""The linear motion models, as the small moves that each allows."""

from functools import cache
from itertools import combinations, product
from typing import Literal

import numpy as np
from scipy.linalg import expm

from napari_fovea.core.numerics.transforms import Affine, Float64Array

LinearModel = Literal["translation", "rigid", "similarity", "affine"]

SCALE_RANGE = (0.7, 1.4)


@cache
def generators(model: LinearModel, ndim: int) -> Float64Array:
    """The (moves, ndim + 1, ndim + 1) derivatives of a pose about the origin, shifts first."""
    unit, axes = np.eye(ndim + 1), range(ndim)
    moves = [np.outer(unit[axis], unit[-1]) for axis in axes]
    if model in ("rigid", "similarity"):
        turns = [np.outer(unit[one], unit[other]) for one, other in combinations(axes, 2)]
        moves += [turn - turn.T for turn in turns]
    if model == "similarity":
        moves.append(np.diag([*np.ones(ndim), 0.0]))
    if model == "affine":
        moves += [np.outer(unit[one], unit[other]) for one, other in product(axes, axes)]
    return np.array(moves)


def moved(model: LinearModel, amounts: Float64Array, centre: Float64Array) -> Affine:
    """The pose that makes these `amounts` of each move about `centre`, and stays in the model."""
    about_origin = expm(np.einsum("m,mij->ij", amounts, generators(model, len(centre))))
    return Affine.taking(centre, centre + about_origin[:-1, -1], about_origin[:-1, :-1])


def distance(first: Affine, second: Affine, points: Float64Array) -> float:
    """How far apart two poses put `points`, as a root mean square, in the world of the points."""
    gaps = first.map_points(points) - second.map_points(points)
    return float(np.sqrt((gaps**2).sum() / len(points)) / first.scale)
