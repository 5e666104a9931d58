"""Which way edges run, regardless of which side is brighter: what two modalities share.

These are normalised gradient fields (Haber and Modersitzki 2006), held as traceless tensors so
that their agreement is a plain correlation, which is zero by chance and which the FFT can search.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.resize import binned
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.similarity.correlation import (
    SLOPES,
    Comparer,
    Metric,
    NormalEquations,
    patch_sums,
)
from napari_fovea.registration.similarity.frames import Frame

# The typical gradient is the median, or this share of the mean on a blank ground.
MEAN_SHARE = 0.3
# A gradient of this many typical ones counts as half an edge.
HALF_EDGE = 2.0
FLATTEST_GRADIENT = 1e-5
SAMPLE = 2000


def orientation_field(values: Float32Array) -> Float32Array:
    """The doubled-angle gradient `g² / (|g|² + (2 median)²)` less its mean, as (parts, *shape).

    In 2D the parts are its real and imaginary ones, and in 3D the five of the traceless tensor.
    It is zero where data is missing, and on the outermost pixels.
    """
    flat, strides = np.ascontiguousarray(values, np.float32).ravel(), _strides(values.shape)
    squares = np.empty(values.shape, np.float32)
    _square_gradients(flat, strides, squares.ravel())
    squares[..., 0] = squares[..., -1] = squares[..., 0, :] = squares[..., -1, :] = np.nan
    sample = squares.ravel()[:: squares.size // SAMPLE | 1]
    sample = np.sqrt(np.sort(sample[~np.isnan(sample)]))
    typical = max(sample[len(sample) // 2], MEAN_SHARE * sample.mean()) if len(sample) else 1.0
    field = np.empty((2 if values.ndim == 2 else 5, values.size), np.float32)
    floor = np.float32(max(HALF_EDGE * typical, FLATTEST_GRADIENT) ** 2)
    _fill_field(flat, strides, squares.ravel(), floor, field)
    return field.reshape(-1, *values.shape)


class _EdgeOrientation(Metric):
    """The correlation of the two orientation fields."""

    def against(self, fixed: Frame, sides: Sequence[int]) -> Comparer:
        values = self.view(fixed).values
        field = orientation_field(values)
        # A patch resists a shift across its edges, and none along them.
        tensors = patch_sums(values, values, sides)[..., SLOPES:, SLOPES:]
        tensors = tensors.reshape(-1, values.ndim, values.ndim)
        tensors /= np.einsum("paa->p", tensors)[:, None, None] + 1e-20

        def compare(warped: Float32Array) -> NormalEquations:
            sums = orientation_sums(field, orientation_field(warped), sides) * prod(sides)
            energy = np.sqrt(sums[:, 1] * sums[:, 2])
            hessian = tensors * sums[:, 3, None, None].clip(0)
            return NormalEquations(sums[:, 4:], hessian, sums[:, 0] / (energy + 1e-12), energy)

        return compare


EDGE_ORIENTATION = _EdgeOrientation("edge orientation", 0.0, 0, ignores_shading=True)
# With the shading left in, edges are wider and a fit reaches further.
BROAD_ORIENTATION = replace(EDGE_ORIENTATION, ignores_shading=False)


def orientation_sums(
    fixed: Float32Array, warped: Float32Array, sides: Sequence[int]
) -> Float64Array:
    """For two orientation fields F and W, means over each patch, as (patches, 4 + ndim).

    They are F·W, F·F, W·W, how sharply F·W falls off with a shift, and its gradient along each
    axis. Only pixels that both fields have count.
    """
    shape, strides = fixed.shape[1:], _strides(fixed.shape[1:])
    terms = np.zeros((4 + len(shape), *shape), np.float32)
    flat = [part.reshape(len(part), -1) for part in (fixed, warped, terms)]
    over_rows(_products, fixed[0].size, 1, flat[0], flat[1], strides, flat[2])
    return np.stack([binned(term, sides).ravel() for term in terms], axis=-1, dtype=float)


def _strides(shape: tuple[int, ...]) -> NDArray[np.int64]:
    return np.cumprod([1, *shape[:0:-1]])[::-1].astype(np.int64)


@kernel
def _difference(values: Float32Array, stride: int, start: int, out: Float32Array) -> None:
    """Central differences from `start` on. They are one-sided in the first and last plane."""
    count = len(out)
    ahead = start + stride if start + stride + count <= len(values) else start
    behind = start - stride if start >= stride else start
    for place in range(count):
        out[place] = values[np.uintp(ahead + place)] - values[np.uintp(behind + place)]


@kernel
def _square_gradients(
    values: Float32Array, strides: NDArray[np.int64], squares: Float32Array
) -> None:
    width = strides[-2]
    line = np.empty(width, np.float32)
    for start in range(0, len(values), width):
        for place in range(width):
            squares[np.uintp(start + place)] = 0
        for stride in strides:
            _difference(values, stride, start, line)
            for place in range(width):
                squares[np.uintp(start + place)] += line[place] * line[place]


@kernel
def _fill_field(
    values: Float32Array,
    strides: NDArray[np.int64],
    squares: Float32Array,
    floor: np.float32,
    field: Float32Array,
) -> None:
    width, zero, two = strides[-2], np.float32(0), np.float32(2)
    deep, down, across = (
        np.empty(width, np.float32),
        np.empty(width, np.float32),
        np.empty(width, np.float32),
    )
    for start in range(0, len(values), width):
        _difference(values, strides[-1], start, across)
        _difference(values, strides[-2], start, down)
        for x in range(width):
            at = np.uintp(start + x)
            weight = np.float32(1) / (squares[at] + floor)
            field[0, at] = weight * (across[x] * across[x] - down[x] * down[x])
            field[1, at] = weight * two * across[x] * down[x]
        if len(field) > 2:
            _difference(values, strides[0], start, deep)
            for x in range(width):
                at = np.uintp(start + x)
                weight = np.float32(1) / (squares[at] + floor)
                field[2, at] = weight * two * across[x] * deep[x]
                field[3, at] = weight * two * down[x] * deep[x]
                third = np.float32(3) * deep[x] * deep[x] - squares[at]
                field[4, at] = weight * third * np.float32(3**-0.5)
    for index in range(len(field)):
        part, total, count = field[index], zero, zero
        for x in range(len(part)):
            is_known = part[x] == part[x]
            total += part[x] if is_known else zero
            count += np.float32(is_known)
        mean = total / count
        for x in range(len(part)):
            part[x] = part[x] - mean if part[x] == part[x] else zero


@kernel
def _products(
    fixed: Float32Array,
    warped: Float32Array,
    strides: NDArray[np.int64],
    terms: Float32Array,
    start: int,
    stop: int,
) -> None:
    zero, half, chunk = np.float32(0), np.float32(0.5), 1024
    known, both = np.empty(chunk, np.float32), np.empty(chunk, np.float32)
    for first in range(start, stop, chunk):
        count = min(chunk, stop - first)
        for x in range(count):
            at = np.uintp(first + x)
            known[x] = np.float32((fixed[0, at] != zero) & (warped[0, at] != zero))
        for part in range(len(fixed)):
            for x in range(count):
                at = np.uintp(first + x)
                own, other = fixed[part, at], warped[part, at]
                terms[0, at] += own * other * known[x]
                terms[1, at] += own * own * known[x]
                terms[2, at] += other * other * known[x]
        for axis in range(len(strides)):
            stride = strides[axis]
            pairs = min(count, fixed.shape[1] - stride - first)
            for x in range(pairs):
                on = np.uintp(first + stride + x)
                both[x] = known[x] * np.float32((fixed[0, on] != zero) & (warped[0, on] != zero))
            for part in range(len(fixed)):
                own_part, other_part = fixed[part], warped[part]
                curvature, gradient = terms[3], terms[4 + axis]
                for x in range(pairs):
                    at, on = np.uintp(first + x), np.uintp(first + stride + x)
                    rise, other_rise = own_part[on] - own_part[at], other_part[on] - other_part[at]
                    curvature[at] += both[x] * rise * other_rise
                    turn = rise * other_part[at] - other_rise * own_part[at]
                    gradient[at] += both[x] * half * turn
