"""Normalised cross-correlation (NCC) in small patches, and the move that each calls for.

Affine and deformable refinement both rest on these few sums a patch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from napari_fovea.core.execution.parallel import kernel, over_rows
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.subroutines import subroutine
from napari_fovea.core.numerics.transforms import Affine, Float64Array
from napari_fovea.registration.similarity.frames import Frame

# The terms whose products are summed. The slopes of the fixed image follow, one an axis.
COUNT, FIXED, WARPED, SLOPES = 0, 1, 2, 3
# Patches flatter than this, on a scale of 0 to 1, hold only rounding.
VARIANCE_FLOOR = 1e-3**2
# A patch with this many times the variance of the flattest quarter counts a quarter.
NOISE_MULTIPLE = 2.0
SAME_SCORE, SAME_POLARITY = 0.55, 0.95


@dataclass(frozen=True)
class Metric:
    """How the patches' correlations add up to one similarity.

    Each patch adds `-log(1 + tolerance - ncc²)`, its mutual information if it were Gaussian. A
    small tolerance trusts the cleanest patches most. `polarity` is 1 or -1 to accept only that
    sign of correlation, and 0 where contrast may reverse from place to place.
    """

    name: str
    tolerance: float
    polarity: int
    ignores_shading: bool

    def view(self, frame: Frame) -> Frame:
        """What of `frame` is compared."""
        return frame.detail if self.ignores_shading else frame

    def against(self, fixed: Frame, sides: Sequence[int]) -> "Comparer":
        """What gives the equations of patches of these `sides`, for values warped onto `fixed`."""
        values = self.view(fixed).values

        def compare(warped: Float32Array) -> NormalEquations:
            sums = patch_sums(values, warped, sides)
            return normal_equations(sums, self).weighted(_contrast_weights(sums))

        return compare


SAME_CONTRAST = Metric("correlation", 0.02, 1, ignores_shading=False)
ANY_CONTRAST = Metric("local correlation", 0.5, 0, ignores_shading=True)


@dataclass(frozen=True)
class NormalEquations:
    """For each patch, the move `solve(hessian, gradient)` of the fixed image fits it best."""

    gradient: Float64Array
    hessian: Float64Array
    ncc: Float64Array
    pixels: Float64Array

    def weighted(self, weights: Float64Array) -> "NormalEquations":
        gradient, hessian = self.gradient * weights[:, None], self.hessian * weights[:, None, None]
        return NormalEquations(gradient, hessian, self.ncc, self.pixels * weights)

    @property
    def score(self) -> float:
        """The root mean square of the patches' NCC."""
        return float(np.sqrt(self.pixels @ self.ncc**2 / max(self.pixels.sum(), 1)))

    @property
    def is_same_contrast(self) -> bool:
        """Whether the patches correlate well, and bright nearly always meets bright."""
        return self.score > SAME_SCORE and self.polarity > SAME_POLARITY

    @property
    def polarity(self) -> float:
        """From 1 if bright always meets bright, to -1 if it always meets dark."""
        cubes = self.pixels * self.ncc**3
        return float(cubes.sum() / max(np.abs(cubes).sum(), 1e-12))


Comparer = Callable[[Float32Array], NormalEquations]


def ncc(first: Float32Array, second: Float32Array) -> float:
    """The plain NCC of two arrays, over the pixels that both have."""
    known = ~np.isnan(first + second)
    if not known.any():
        return 0.0
    one, other = (values[known] - values[known].mean() for values in (first, second))
    spread = np.sqrt(float(one @ one) * float(other @ other))
    return float(np.clip(one @ other / max(spread, VARIANCE_FLOOR * len(one)), -1, 1))


def shift_correlations(fixed: Float32Array, moving: Float32Array) -> Float32Array:
    """The correlation at every whole shift, wrapping round. NaN counts as zero."""
    spectra = [fft.rfftn(np.nan_to_num(values)) for values in (fixed, moving)]
    return np.asarray(fft.irfftn(spectra[0].conj() * spectra[1], fixed.shape))


def best_shift(correlations: Float32Array) -> NDArray[np.intp]:
    """The shift, of at most half the size either way, at which they peak."""
    peak, shape = (
        np.unravel_index(correlations.argmax(), correlations.shape),
        np.array(correlations.shape),
    )
    return np.asarray((peak + shape // 2) % shape - shape // 2)


def patch_centres(sides: Sequence[int]) -> Affine:
    """From the index of a patch to the index of its centre."""
    return Affine.of(np.diag(sides), (np.array(sides) - 1) / 2)


def patch_sums(fixed: Float32Array, warped: Float32Array, sides: Sequence[int]) -> Float64Array:
    """The sums of all products of two terms, as (*patches, terms, terms). NaN is left out."""
    lift, terms = (1,) * (3 - fixed.ndim), SLOPES + fixed.ndim
    counts = [-(-length // side) for length, side in zip(fixed.shape, sides, strict=True)]
    sums = np.empty((*lift, *counts, terms, terms))
    rows, sizes = prod(counts[:-1]), ((*lift, *fixed.shape), (*lift, *map(int, sides)))
    over_rows(
        _sum_patch_rows, rows, fixed.size // rows, fixed.ravel(), warped.ravel(), *sizes, sums
    )
    return sums.reshape(*counts, terms, terms)


def normal_equations(sums: Float64Array | Float32Array, measure: Metric) -> NormalEquations:
    """The Gauss-Newton terms of `measure`, for the patches in one flat list."""
    flat = np.ascontiguousarray(sums, np.float64).reshape(-1, *sums.shape[-2:])
    count, ndim = len(flat), flat.shape[1] - SLOPES
    gradient, hessian, local = (
        np.zeros((count, ndim)),
        np.zeros((count, ndim, ndim)),
        np.zeros(count),
    )
    scratch = np.empty(flat.shape[1:])
    _linearise(flat, measure.tolerance, measure.polarity, scratch, gradient, hessian, local)
    return NormalEquations(gradient, hessian, local, flat[:, COUNT, COUNT].copy())


def _contrast_weights(sums: Float64Array) -> Float64Array:
    """Low for the flattest patches: on an empty ground their noise would outvote the rest."""
    pixels = sums[..., COUNT, COUNT].ravel()
    means, squares = (sums[..., term, FIXED].ravel() / pixels.clip(1) for term in (COUNT, FIXED))
    variances = np.maximum(squares - means**2, VARIANCE_FLOOR)
    seen = variances[pixels > 0]
    noise = np.partition(seen, len(seen) // 4)[len(seen) // 4] if len(seen) else 0.0
    return np.asarray((variances / (variances + NOISE_MULTIPLE * noise)) ** 2)


@kernel
def _sum_patch_rows(
    fixed: Float32Array,
    warped: Float32Array,
    shape: tuple[int, int, int],
    sides: tuple[int, int, int],
    sums: Float64Array,
    start: int,
    stop: int,
) -> None:
    (depth, height, width), (deep, high, wide) = shape, sides
    _, bands, patches, count, _ = sums.shape
    terms = np.empty((SLOPES + 3, width), np.float32)
    products = np.empty(count * (count + 1) // 2 * width, np.float32)
    for line in range(start, stop):
        layer, band, at = line // bands, line % bands, 0
        for place in range(len(products)):
            products[place] = 0
        for plane in range(layer * deep, min((layer + 1) * deep, depth)):
            for row in range(band * high, min((band + 1) * high, height)):
                _fill_terms(fixed, warped, shape, plane, row, count, terms)
                _add_products(terms, count, products)
        for first in range(count):
            for second in range(first + 1):
                for patch in range(patches):
                    total = 0.0
                    for x in range(at + patch * wide, at + min((patch + 1) * wide, width)):
                        total += products[np.uintp(x)]
                    sums[layer, band, patch, first, second] = total
                    sums[layer, band, patch, second, first] = total
                at += width


@subroutine
def _fill_terms(
    fixed: Float32Array,
    warped: Float32Array,
    shape: tuple[int, int, int],
    plane: int,
    row: int,
    count: int,
    terms: Float32Array,
) -> None:
    """One row of every term, all zero where any is missing."""
    depth, height, width = shape
    half, zero, first = np.float32(0.5), np.float32(0), np.uintp((plane * height + row) * width)
    above, below = np.uintp(width * (row > 0)), np.uintp(width * (row < height - 1))
    front = np.uintp(height * width * (plane > 0))
    back = np.uintp(height * width * (plane < depth - 1))
    # In a plane the slope in depth goes to a spare row.
    to_x, to_y = np.uintp(count - 1), np.uintp(count - 2)
    to_z = np.uintp(SLOPES if count == len(terms) else count)
    begin = 0
    for end in (int(width > 0), width - 1, width):  # Slopes are one-sided in the outer columns.
        left, right = np.uintp(begin > 0), np.uintp(end < width)
        share = half if left & right else np.float32(1)
        for x in range(np.uintp(begin), np.uintp(end)):
            at = first + x
            own, other, across = fixed[at], warped[at], fixed[at + right] - fixed[at - left]
            down, deep = fixed[at + below] - fixed[at - above], fixed[at + back] - fixed[at - front]
            total = own + other + across + down + deep
            terms[COUNT, x] = total == total
            terms[FIXED, x] = own if total == total else zero
            terms[WARPED, x] = other if total == total else zero
            terms[to_x, x] = share * across if total == total else zero
            terms[to_y, x] = half * down if total == total else zero
            terms[to_z, x] = half * deep if total == total else zero
        begin = end


@subroutine
def _add_products(terms: Float32Array, count: int, products: Float32Array) -> None:
    at, width = np.uintp(0), np.uintp(terms.shape[1])
    for first in range(count):
        for second in range(first + 1):
            for x in range(width):
                products[at + x] += terms[first, x] * terms[second, x]
            at += width


@kernel
def _linearise(
    sums: Float64Array,
    tolerance: float,
    polarity: int,
    covariance: Float64Array,
    gradient: Float64Array,
    hessian: Float64Array,
    ncc: Float64Array,
) -> None:
    terms, ndim = sums.shape[1], gradient.shape[1]
    for patch in range(len(sums)):
        pixels = sums[patch, COUNT, COUNT]
        if pixels < 2 * terms:
            continue
        for first in range(terms):
            for second in range(terms):
                means = sums[patch, COUNT, first] * sums[patch, COUNT, second] / pixels
                covariance[first, second] = (sums[patch, first, second] - means) / pixels
        # `min` and `max` of floats would each be compiled as a function.
        own, seen = covariance[FIXED, FIXED], covariance[WARPED, WARPED]
        fixed_variance = own if own > VARIANCE_FLOOR else VARIANCE_FLOOR
        spread = np.sqrt(fixed_variance * (seen if seen > VARIANCE_FLOOR else VARIANCE_FLOOR))
        local = covariance[FIXED, WARPED] / spread
        local = -1.0 if local < -1 else 1.0 if local > 1 else local
        ncc[patch] = local
        if local * polarity < 0:
            continue
        weight = pixels * local / (1 + tolerance - local * local)
        for axis in range(ndim):
            # The part of a slope that a change of gain could mimic says nothing about position.
            mimicked = covariance[SLOPES + axis, FIXED] / fixed_variance
            slope = covariance[SLOPES + axis, WARPED] - mimicked * covariance[FIXED, WARPED]
            gradient[patch, axis] = weight * slope / spread
            for other in range(ndim):
                curvature = covariance[SLOPES + axis, SLOPES + other]
                curvature -= mimicked * covariance[SLOPES + other, FIXED]
                hessian[patch, axis, other] = weight * local * curvature / fixed_variance
