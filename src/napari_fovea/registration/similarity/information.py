"""Mutual information over the whole image: for contrasts that map to each other in any way."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.similarity.correlation import Metric, NormalEquations

BINS = 48
# The Parzen window, in bins, and the share of an even spread that keeps logarithms finite.
PARZEN_SIGMA, EVEN_SHARE = 1.0, 0.01
HISTOGRAM_SAMPLE = 1 << 18


class _MutualInformation(Metric):
    def compare(
        self, fixed: Float32Array, warped: Float32Array, sides: Sequence[int]
    ) -> NormalEquations:
        gradient, hessian = information_terms(fixed, warped, sides)
        return replace(super().compare(fixed, warped, sides), gradient=gradient, hessian=hessian)


MUTUAL_INFORMATION = _MutualInformation("mutual information", 1.0, 0, ignores_shading=False)


def information_terms(
    fixed: Float32Array, warped: Float32Array, sides: Sequence[int]
) -> tuple[Float64Array, Float64Array]:
    """The gradient and the hessian of each patch, as `correlation.NormalEquations` has them."""
    step = fixed.size // HISTOGRAM_SAMPLE | 1
    counts = ndi.gaussian_filter(
        _joint_histogram(fixed.ravel(), warped.ravel(), step), PARZEN_SIGMA
    )
    counts += EVEN_SHARE * max(counts.mean(), 1e-9)
    # The information of a pixel is the log chance of its warped value, given its fixed one.
    slope = np.gradient(np.log(counts / counts.sum(axis=1, keepdims=True)), 1 / (BINS - 1), axis=0)
    curvature = np.maximum(-np.gradient(slope, 1 / (BINS - 1), axis=0), 0)
    lift, ndim = (1,) * (3 - fixed.ndim), fixed.ndim
    patches = [-(-length // side) for length, side in zip(fixed.shape, sides, strict=True)]
    gradient, hessian = np.zeros((*lift, *patches, 3)), np.zeros((*lift, *patches, 3, 3))
    volumes = (values.reshape(*lift, *fixed.shape) for values in (fixed, warped))
    rows, tables = prod(patches[:-1]), np.dstack([slope, curvature])
    over_rows(
        _pull_rows,
        rows,
        fixed.size // rows,
        *volumes,
        tables,
        np.array([*lift, *sides]),
        gradient,
        hessian,
    )
    return gradient.reshape(-1, 3)[:, -ndim:], hessian.reshape(-1, 3, 3)[:, -ndim:, -ndim:]


@kernel
def _bin(value: float) -> tuple[int, float]:
    """The bin below `value`, and how far it lies towards the next."""
    place = min(max(value, 0.0), 1.0) * (BINS - 1)
    below = min(int(place), BINS - 2)
    return below, place - below


@kernel
def _joint_histogram(fixed: Float32Array, warped: Float32Array, step: int) -> Float64Array:
    counts = np.zeros((BINS, BINS))
    for place in range(0, len(fixed), step):
        if not np.isnan(fixed[place] + warped[place]):
            (row, down), (column, across) = _bin(fixed[place]), _bin(warped[place])
            counts[row, column] += (1 - down) * (1 - across)
            counts[row, column + 1] += (1 - down) * across
            counts[row + 1, column] += down * (1 - across)
            counts[row + 1, column + 1] += down * across
    return counts


@kernel
def _looked_up(tables: Float64Array, fixed: float, warped: float, table: int) -> float:
    (row, down), (column, across) = _bin(fixed), _bin(warped)
    above = (1 - across) * tables[row, column, table] + across * tables[row, column + 1, table]
    below = (1 - across) * tables[row + 1, column, table] + across * tables[
        row + 1, column + 1, table
    ]
    return float((1 - down) * above + down * below)


@kernel
def _pull_rows(
    fixed: Float32Array,
    warped: Float32Array,
    tables: Float64Array,
    sides: Float64Array,
    gradient: Float64Array,
    hessian: Float64Array,
    start: int,
    stop: int,
) -> None:
    depth, height, width = fixed.shape
    for line in range(start, stop):
        layer, band = divmod(line, gradient.shape[1])
        for plane in range(layer * sides[0], min((layer + 1) * sides[0], depth)):
            front, back = fixed[max(plane - 1, 0)], fixed[min(plane + 1, depth - 1)]
            for row in range(max(band * sides[1], 1), min((band + 1) * sides[1], height - 1)):
                for column in range(1, width - 1):
                    own, other = fixed[plane, row, column], warped[plane, row, column]
                    slopes = (
                        0.5 * (back[row, column] - front[row, column]),
                        0.5 * (fixed[plane, row + 1, column] - fixed[plane, row - 1, column]),
                        0.5 * (fixed[plane, row, column + 1] - fixed[plane, row, column - 1]),
                    )
                    if not 0 <= own <= 1 or np.isnan(other + slopes[0] + slopes[1] + slopes[2]):
                        continue
                    pull, resistance = (
                        _looked_up(tables, own, other, 0),
                        _looked_up(tables, own, other, 1),
                    )
                    patch = column // sides[2]
                    for axis in range(3):
                        gradient[layer, band, patch, axis] += pull * slopes[axis]
                        for second in range(3):
                            hessian[layer, band, patch, axis, second] += (
                                resistance * slopes[axis] * slopes[second]
                            )
