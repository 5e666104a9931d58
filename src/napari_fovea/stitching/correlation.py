"""Normalised cross-correlation of two overlapping arrays, and what its highest peak is worth."""

from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy import ndimage as ndi

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import masked_gaussian
from napari_fovea.core.numerics.resize import binned
from napari_fovea.core.numerics.statistics import median
from napari_fovea.core.numerics.transforms import Float64Array

Integers = NDArray[np.int64]

# Band-passed pixels that count as one independent sample.
PIXELS_A_SAMPLE = 12
THINNEST_OVERLAP = 3
# In standard deviations of Fisher's z under no match.
SIGNIFICANT = 4.5
# A second peak with this share of the best one's score makes a match ambiguous.
RIVAL, WIDEST_PEAK = 0.7, 12
PATCH = 12
LIMIT = 5
# With fewer agreeing patches than this, a peak is less exact than its sharpness says.
ENOUGH_PATCHES = 20


@dataclass(frozen=True)
class Peak:
    """Index i of the second array shows what index i + `shift` of the first does.

    `variance` is that of each coordinate of the shift, and `energy` is the mean square of the
    fainter array there. `patches` is in effect how many patches of the overlap agree: about one
    for a lone bead, which any other bead would match. `centre` is the best, in the first array.
    """

    shift: Float64Array
    variance: Float64Array
    correlation: float
    energy: float
    patches: float
    centre: Float64Array


@dataclass(frozen=True)
class BandPass:
    """A difference of Gaussians within each plane, which leaves detail and drops shading.

    It sees past an array's edge, so a `rim` of pixels there is left out. NaN stays NaN.
    Detail is `limited` to a few times its usual size, or one strong edge would drown the rest, and
    let the tiles slide along it.
    """

    fine: float
    coarse: float
    rim: int
    limited: bool = True

    def __call__(self, values: Float32Array) -> Float32Array:
        known, flat = np.isfinite(values), (0.0,) * (values.ndim - 2)
        values = values - values.flat[known.argmax()]  # A constant gives exact zeros.
        detail = masked_gaussian(values, known, (*flat, self.fine, self.fine))
        detail -= masked_gaussian(detail, known, (*flat, self.coarse, self.coarse))
        usual = np.abs(detail[..., ::3, ::3][known[..., ::3, ::3]])
        if self.limited and usual.size and (limit := LIMIT * median(usual)) > 0:
            detail = np.tanh(detail / limit) * limit
        detail[~known] = np.nan
        return detail[..., self.rim : -self.rim, self.rim : -self.rim]


def best_peak(
    first: Float32Array, second: Float32Array, expected: Float64Array, reach: Float64Array
) -> tuple[Peak | None, float]:
    """The one significant peak within `reach` of the `expected` shift, if there is just one.

    Also returns the energy at the expected shift, which says whether there was anything to match.
    """
    shifts = _shifts(first.shape, second.shape, expected, reach)
    if not all(map(len, shifts)):
        return None, 0.0
    products, first_energy, second_energy, count = _sums(first, second, shifts)
    norm = np.sqrt(first_energy * second_energy)
    correlation = np.clip(products / (norm + 1e-4 * norm.max() + 1e-300), -0.999, 0.999)
    score = np.arctanh(correlation) * np.sqrt(count / PIXELS_A_SAMPLE)
    energy = np.minimum(first_energy, second_energy) / np.maximum(count, 1)
    nearest = tuple(np.abs(line - at).argmin() for line, at in zip(shifts, expected, strict=True))
    top = _climbed(correlation, np.array(np.unravel_index(score.argmax(), score.shape)))
    inside = (top > 0) & (top < np.array(score.shape) - 1)
    if score[*top] < SIGNIFICANT or not inside[-2:].all() or _has_rival(score):
        return None, float(energy[nearest])
    whole = np.array([line[at] for line, at in zip(shifts, top, strict=True)])
    fraction, curvature = _summit(correlation, top, inside)
    height = float(correlation[*top])
    variance = PIXELS_A_SAMPLE * (1 - height**2) / (count[*top] * height**2 * curvature)
    patches, centre = _agreement(first, second, whole)
    variance *= ENOUGH_PATCHES / np.clip(patches, 1, ENOUGH_PATCHES)
    peak = Peak(whole + fraction, variance, height, float(energy[*top]), patches, centre)
    return peak, float(energy[nearest])


def _shifts(
    first: tuple[int, ...], second: tuple[int, ...], expected: Float64Array, reach: Float64Array
) -> list[Integers]:
    least = [1] * (len(first) - 2) + [THINNEST_OVERLAP] * 2
    low = np.maximum(np.floor(expected - reach), np.subtract(least, second))
    high = np.minimum(np.ceil(expected + reach), np.subtract(first, least))
    return [np.arange(int(start), int(stop) + 1) for start, stop in zip(low, high, strict=True)]


def _sums(first: Float32Array, second: Float32Array, shifts: list[Integers]) -> list[Any]:
    """Over the overlap at each shift: the products, each array's squares, and the pixels."""
    lengths = list(zip(first.shape, second.shape, shifts, strict=True))
    padded = [fft.next_fast_len(int(max(a - s[0], b + s[-1], a, b)), True) for a, b, s in lengths]
    wanted = np.ix_(*(line % length for line, length in zip(shifts, padded, strict=True)))

    def cross(one: Float32Array, other: Float32Array) -> Float64Array:
        spectrum = fft.rfftn(one, padded) * fft.rfftn(other, padded).conj()
        return np.asarray(fft.irfftn(spectrum, padded)[wanted], np.float64)

    if np.isnan(first.sum() + second.sum()):
        in_first, in_second = (np.isfinite(each).astype(np.float32) for each in (first, second))
        first, second = np.nan_to_num(first), np.nan_to_num(second)
        weighed = (first**2, in_second), (in_first, second**2), (in_first, in_second)
        return [cross(first, second), *(cross(*pair).clip(0) for pair in weighed)]
    spans = [(np.maximum(s, 0), np.minimum(s + b, a)) for a, b, s in lengths]
    moved = [(start - s, stop - s) for (start, stop), s in zip(spans, shifts, strict=True)]
    count = reduce(np.multiply.outer, [stop - start for start, stop in spans])
    return [cross(first, second), _box_sums(first**2, spans), _box_sums(second**2, moved), count]


def _box_sums(values: Float32Array, spans: list[tuple[Integers, Integers]]) -> Float64Array:
    """`spans` has the boxes' starts and stops along each axis."""
    sums = values.astype(np.float64)
    for axis, (starts, stops) in enumerate(spans):
        before, (length, *after) = sums.shape[:axis], sums.shape[axis:]
        out = np.empty((prod(before), len(starts), prod(after)))
        _span_sums(sums.reshape(len(out), length, -1), starts, stops, out)
        sums = out.reshape(*before, -1, *after)
    return sums


@kernel
def _span_sums(lines: Float64Array, starts: Integers, stops: Integers, out: Float64Array) -> None:
    """Along the middle axis, from running totals."""
    count, length, width = lines.shape
    totals = np.zeros((length + 1, width))
    for line in range(count):
        for place in range(length):
            for column in range(width):
                totals[place + 1, column] = totals[place, column] + lines[line, place, column]
        for span in range(len(starts)):
            start, stop = np.uintp(starts[span]), np.uintp(stops[span])
            for column in range(width):
                out[line, span, column] = totals[stop, column] - totals[start, column]


def _climbed(correlation: Float64Array, top: Integers) -> Integers:
    """The score favours large overlaps, so the correlation's own summit may be a step away."""
    while True:
        start = np.maximum(top - 1, 0)
        around = correlation[*map(slice, start, top + 2)]
        if around.max() <= correlation[*top]:
            return top
        top = start + np.unravel_index(around.argmax(), around.shape)


def _has_rival(score: Float64Array) -> bool:
    """Another peak, or a ridge: along a straight edge, every shift fits."""
    plane = score.reshape(-1, *score.shape[-2:]).max(axis=0)
    near_best = plane > RIVAL * plane.max()
    width = np.ptp(np.nonzero(near_best), axis=1).max()
    return bool(width > WIDEST_PEAK or ndi.label(near_best, np.ones((3, 3)))[1] > 1)


def _summit(
    correlation: Float64Array, top: Integers, inside: NDArray[np.bool_]
) -> tuple[Float64Array, Float64Array]:
    """The fraction of a pixel to the top of a Gaussian through the peak, and its sharpness."""
    fraction, curvature = np.zeros(len(top)), np.full(len(top), 1e-9)
    window = [slice(at - 1, at + 2) if ok else at for at, ok in zip(top, inside, strict=True)]
    around = correlation[*window] / correlation[*top]
    heights = np.log(around) if around.min() > 0.05 else around
    steps, middle = np.eye(heights.ndim, dtype=int), np.ones(heights.ndim, int)

    def at(step: Integers) -> float:
        return float(heights[*(middle + step)])

    gradient = np.array([at(step) - at(-step) for step in steps]) / 2
    hessian = np.array(
        [
            [
                at(one) + at(-one) - 2 * at(0 * one)
                if row == column
                else (at(one + other) + at(-one - other) - at(one - other) - at(other - one)) / 4
                for column, other in enumerate(steps)
            ]
            for row, one in enumerate(steps)
        ]
    )
    if np.linalg.eigvalsh(hessian).max() >= -1e-9:
        hessian = np.diag(np.minimum(np.diag(hessian), -1e-9))
    inverse = np.linalg.inv(-hessian)
    fraction[inside], curvature[inside] = (inverse @ gradient).clip(-1, 1), 1 / np.diag(inverse)
    return fraction, curvature


def _agreement(
    first: Float32Array, second: Float32Array, shift: Integers
) -> tuple[float, Float64Array]:
    start, stop = np.maximum(shift, 0), np.minimum(shift + second.shape, first.shape)
    products = first[*map(slice, start, stop)] * second[*map(slice, start - shift, stop - shift)]
    sides = np.minimum(PATCH, products.shape)
    sums = binned(np.nan_to_num(products), sides.tolist()).astype(np.float64)
    # Roots, so that one bright object does not silence the faint ones that also agree.
    votes = np.sign(sums) * np.sqrt(np.abs(sums))
    patches = max(votes.sum(), 0) ** 2 / (np.square(votes).sum() + 1e-300)
    return patches, start + (np.array(np.unravel_index(sums.argmax(), sums.shape)) + 0.5) * sides
