"""Kernel fuzzy C-means: the first half of step 5 of Tan, Cao and Huang."""

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.image.arrays import Float32Array

CLASSES = 3
BINS = 256
ITERATIONS, SETTLED = 100, 1e-4
MOST_VALUES = 100_000
# The Gaussian kernel's sigma, as a share of the values' range.
KERNEL_WIDTH = 0.6


def kernel_fuzzy_c_means(
    levels: NDArray[np.float64], counts: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The rising class centres of a histogram of `levels` from 0 to 1. The fuzzifier is 2."""
    centres = np.linspace(0.1, 0.7, CLASSES)
    for _ in range(ITERATIONS):
        similarity = np.exp(-(((levels - centres[:, None]) / KERNEL_WIDTH) ** 2))
        closeness = 1 / np.maximum(1 - similarity, 1e-12)
        membership = closeness / closeness.sum(axis=0)
        weights = counts * membership**2 * similarity
        before, centres = centres, weights @ levels / weights.sum(axis=1)
        if np.abs(centres - before).max() < SETTLED:
            break
    return np.sort(centres)


def class_boundaries(strengths: Float32Array) -> tuple[float, float]:
    """The strengths at which background gives way to faint vessel, and that to clear vessel."""
    strengths = strengths[:: 1 + len(strengths) // MOST_VALUES]
    highest = float(np.percentile(strengths, 99.9)) if strengths.size else 0.0
    if highest <= 0:
        return 0.0, 0.0
    counts, edges = np.histogram(np.minimum(strengths / highest, 1), BINS, (0, 1))
    low, middle, high = highest * kernel_fuzzy_c_means((edges[1:] + edges[:-1]) / 2.0, counts)
    return float(low + middle) / 2, float(middle + high) / 2
