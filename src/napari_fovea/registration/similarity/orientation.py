"""Which way edges run, regardless of which side is brighter: what two modalities share."""

import numpy as np

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.image.arrays import Float32Array

# The typical slope is the median, or this share of the mean on a blank ground.
MEAN_SHARE = 0.3
# A slope of this many typical ones counts as half an edge.
HALF_EDGE = 2.0
FLATTEST_SLOPE = 1e-5


def orientation_field(values: Float32Array) -> Float32Array:
    """The doubled-angle gradient `g² / (|g|² + (2 median)²)` less its mean, as (parts, *shape).

    In 2D the parts are its real and imaginary ones, and in 3D the five of the traceless tensor.
    It is zero where data is missing.
    """
    volume = values.reshape(-1, *values.shape[-2:])
    field = np.empty((2 if values.ndim == 2 else 5, *volume.shape), np.float32)
    _fill_field(np.ascontiguousarray(volume), field)
    return field.reshape(-1, *values.shape)


@kernel
def _fill_field(volume: Float32Array, field: Float32Array) -> None:
    slopes = _slopes(volume)
    deep, down, across = slopes[0].ravel(), slopes[1].ravel(), slopes[2].ravel()
    squares = deep * deep + down * down + across * across
    known = ~np.isnan(squares)
    sample = squares[:: len(squares) // 2000 | 1]
    sample = np.sqrt(sample[~np.isnan(sample)])
    typical = max(np.median(sample), MEAN_SHARE * sample.mean()) if len(sample) else 1.0
    weight = np.float32(1) / (squares + np.float32(max(HALF_EDGE * typical, FLATTEST_SLOPE) ** 2))
    parts, two = field.reshape(len(field), -1), np.float32(2)
    for place in range(len(weight)):
        parts[0, place] = weight[place] * (across[place] ** 2 - down[place] ** 2)
        parts[1, place] = weight[place] * two * across[place] * down[place]
    if len(parts) > 2:
        for place in range(len(weight)):
            parts[2, place] = weight[place] * two * across[place] * deep[place]
            parts[3, place] = weight[place] * two * down[place] * deep[place]
            parts[4, place] = weight[place] * (3 * deep[place] ** 2 - squares[place]) / 3**0.5
    count = max(known.sum(), 1)
    for index in range(len(parts)):
        part, total = parts[index], np.float32(0)
        for place in range(len(part)):
            total += part[place] if known[place] else np.float32(0)
        mean = np.float32(total / count)
        for place in range(len(part)):
            part[place] = part[place] - mean if known[place] else np.float32(0)


@kernel
def _slopes(volume: Float32Array) -> Float32Array:
    depth, height, width = volume.shape
    slopes = np.empty((3, depth, height, width), np.float32)
    for plane in range(depth):
        for row in range(height):
            front, back = volume[max(plane - 1, 0), row], volume[min(plane + 1, depth - 1), row]
            above, below = volume[plane, max(row - 1, 0)], volume[plane, min(row + 1, height - 1)]
            line, across = volume[plane, row], slopes[2, plane, row]
            for column in range(width):
                slopes[0, plane, row, column] = back[column] - front[column]
                slopes[1, plane, row, column] = below[column] - above[column]
            for column in range(width - 2):
                across[column + 1] = line[column + 2] - line[column]
            across[0] = across[-1] = np.nan
    return slopes
