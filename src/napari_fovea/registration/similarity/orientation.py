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
from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.registration.similarity.correlation import (
    SLOPES,
    Comparer,
    Metric,
    NormalEquations,
    patch_sums,
)
from napari_fovea.registration.similarity.frames import Frame, sorted_sample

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
    flat, (height, width) = np.ascontiguousarray(values, np.float32).ravel(), values.shape[-2:]
    squares = np.empty(values.shape, np.float32)
    field = np.empty((2 if values.ndim == 2 else 5, values.size), np.float32)
    _tensor_in_plane(flat, width, squares.ravel(), field)
    if values.ndim == 3:
        _tensor_in_depth(flat, height, width, squares.ravel(), field)
    squares[..., 0] = squares[..., -1] = squares[..., 0, :] = squares[..., -1, :] = np.nan
    sample = np.sqrt(sorted_sample(squares, SAMPLE))
    typical = max(sample[len(sample) // 2], MEAN_SHARE * sample.mean()) if len(sample) else 1.0
    floor = np.float32(max(HALF_EDGE * typical, FLATTEST_GRADIENT) ** 2)
    _normalise(field, squares.ravel(), floor)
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
    shape = fixed.shape[1:]
    strides = np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    terms = np.zeros((4 + len(shape), *shape), np.float32)
    flat = [part.reshape(len(part), -1) for part in (fixed, warped, terms)]
    over_rows(_products, fixed[0].size, 1, flat[0], flat[1], strides, flat[2])
    for axis, side in enumerate(sides, 1):
        terms = _block_means(terms.swapaxes(0, axis), side).swapaxes(0, axis)
    return np.array(terms.reshape(len(terms), -1).T, np.float64, order="C")


def _block_means(values: Float32Array, side: int) -> Float32Array:
    """Of each `side` along the first axis. The last block may be shorter."""
    means = values[::side].copy(order="K")
    for first in range(1, side):
        part = values[first::side]
        means[: len(part)] += part
    means[-1] *= side / (len(values) - side * (len(means) - 1))
    means /= side
    return means


# These kernels take the pixels in one line. What wraps round an edge lands on an outermost pixel.


@kernel
def _tensor_in_plane(
    values: Float32Array, width: int, squares: Float32Array, field: Float32Array
) -> None:
    one, row = np.uintp(1), np.uintp(width)
    for step in range(np.uintp(max(len(values) - 2 * width, 0))):
        at = step + row
        down, across = values[at + row] - values[step], values[at + one] - values[at - one]
        squares[at] = down * down + across * across
        field[0, at], field[1, at] = across * across - down * down, (across + across) * down


@kernel
def _tensor_in_depth(
    values: Float32Array, height: int, width: int, squares: Float32Array, field: Float32Array
) -> None:
    """Differences are one-sided in the first and last plane."""
    one, row, plane = np.uintp(1), np.uintp(width), height * width
    for start in range(0, len(values), plane):
        first = np.uintp(start + width)
        front = np.uintp(max(start - plane, 0) + width)
        back = np.uintp(min(start + plane, len(values) - plane) + width)
        for step in range(np.uintp(max(plane - 2 * width, 0))):
            at, deep = first + step, values[back + step] - values[front + step]
            field[2, at] = (deep + deep) * (values[at + one] - values[at - one])
            field[3, at] = (deep + deep) * (values[at + row] - values[at - row])
        for step in range(np.uintp(max(plane - 2 * width, 0))):
            at, deep = first + step, values[back + step] - values[front + step]
            field[4, at] = ((deep + deep) * deep - squares[at]) * np.float32(3**-0.5)
            squares[at] += deep * deep


@kernel
def _normalise(field: Float32Array, squares: Float32Array, floor: np.float32) -> None:
    """Divide by `squares + floor` and take the mean off. Where `squares` is NaN, leave zero."""
    zero = np.float32(0)
    for part in range(np.uintp(len(field))):
        total = count = zero
        for at in range(np.uintp(len(squares))):
            value = field[part, at] / (squares[at] + floor)
            field[part, at] = value
            total += value if value == value else zero
            count += np.float32(value == value)
        mean = total / count
        for at in range(np.uintp(len(squares))):
            value = field[part, at]
            field[part, at] = value - mean if value == value else zero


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
    known, parts = np.empty(chunk, np.float32), np.uintp(len(fixed))
    for first in range(start, stop, chunk):
        here = np.uintp(first)
        # The first round, with no stride, pairs each pixel with itself.
        for axis in range(-1, len(strides)):
            there = first + (strides[axis] if axis >= 0 else 0)
            count = np.uintp(max(min(min(chunk, stop - first), fixed.shape[1] - there), 0))
            for x in range(count):
                at, on = here + x, np.uintp(there) + x
                is_known = (fixed[0, at] != zero) & (warped[0, at] != zero)
                known[x] = is_known & (fixed[0, on] != zero) & (warped[0, on] != zero)
            for part in range(parts):
                if axis < 0:
                    for x in range(count):
                        at = here + x
                        own, other = fixed[part, at] * known[x], warped[part, at] * known[x]
                        terms[0, at] += own * other
                        terms[1, at] += own * own
                        terms[2, at] += other * other
                    continue
                for x in range(count):
                    at, on = here + x, np.uintp(there) + x
                    own, other = fixed[part, at], warped[part, at]
                    rise, other_rise = fixed[part, on] - own, warped[part, on] - other
                    terms[3, at] += known[x] * rise * other_rise
                    terms[4 + axis, at] += known[x] * half * (rise * other - other_rise * own)
