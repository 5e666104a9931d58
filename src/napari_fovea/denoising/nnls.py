"""Non-negative least squares. SciPy's takes longer to import than a small image to denoise."""

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel

Float64Array = NDArray[np.float64]


def nnls(columns: Float64Array, wanted: Float64Array) -> tuple[Float64Array, float]:
    """The weights, none below zero, that bring `columns` nearest to `wanted`, and the distance."""
    lengths = np.linalg.norm(columns, axis=0)
    units, weights = columns / lengths, np.zeros(len(lengths))
    _lawson_hanson(units.T @ units + 1e-12 * np.eye(len(lengths)), wanted @ units, weights)
    return weights / lengths, float(np.linalg.norm(units @ weights - wanted))


@kernel
def _lawson_hanson(gram: Float64Array, sums: Float64Array, weights: Float64Array) -> None:
    count = len(sums)
    # Sweeping a column in or out of this table solves the equations of those that are in.
    table, is_in = np.empty((count, count + 1)), np.zeros(count, np.bool_)
    tolerance = 0.0
    for row in range(count):
        for column in range(count):
            table[row, column] = gram[row, column]
        table[row, count], tolerance = sums[row], max(tolerance, 1e-9 * sums[row])
    for _ in range(20 * count):
        leaving, entering, step, pull = -1, -1, 1.0, tolerance
        for row in range(count):
            value = table[row, count]
            if is_in[row] and value < 0 and weights[row] / (weights[row] - value) < step:
                leaving, step = row, weights[row] / (weights[row] - value)
            elif not is_in[row] and value > pull:
                entering, pull = row, value
        for row in range(count):
            if is_in[row]:
                weights[row] = max(weights[row] + step * (table[row, count] - weights[row]), 0)
        pivot = leaving if leaving >= 0 else entering
        if pivot < 0:
            return
        is_in[pivot], weights[pivot] = not is_in[pivot], 0
        divisor, table[pivot, pivot] = table[pivot, pivot], 1
        for column in range(count + 1):
            table[pivot, column] /= divisor
        for row in range(count):
            if row != pivot:
                factor, table[row, pivot] = table[row, pivot], 0
                for column in range(count + 1):
                    table[row, column] -= factor * table[pivot, column]
