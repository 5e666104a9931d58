"""The measures of a fusion, on planes of brightness from 0 to 1.

Most are maps, so that tiles can be summed. QAB/F follows the convention that reproduces Table 1
of Guo, Li and Chai 2010: 8-bit levels, and Sobel's gradient with black beyond the border.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.fusion.modal.variational import (
    BILATERAL_ALPHA,
    HUBER_DELTA,
    differences,
    strongest_gradients,
)

LEVELS = 256
# Height, steepness and middle of the sigmoids of Xydeas and Petrovic 2000.
STRENGTH_SIGMOID = (0.9994, 15.0, 0.5)
ORIENTATION_SIGMOID = (0.9879, 22.0, 0.8)
# As in Wang, Bovik, Sheikh and Simoncelli 2004.
SSIM_SIGMA, SSIM_MEAN_CONSTANT, SSIM_VARIANCE_CONSTANT = 1.5, 0.01**2, 0.03**2
BASE_SIGMA = 2.0
DECOMPOSITION_EPSILON = 1.01
# Patches flatter than a tenth of an 8-bit level have no direction to compare.
FLATTEST_PATCH = 0.1 / 255


def to_levels(plane: Float32Array) -> NDArray[np.uint8]:
    return np.rint(plane * (LEVELS - 1)).clip(0, LEVELS - 1).astype(np.uint8)


@dataclass(frozen=True)
class Edges:
    strength: Float32Array
    angle: Float32Array

    @classmethod
    def of(cls, plane: Float32Array) -> "Edges":
        levels = to_levels(plane).astype(np.float32)
        down, across = (ndi.sobel(levels, axis, mode="constant") for axis in (0, 1))
        return cls(np.hypot(across, down), np.arctan(across / (-down - np.float32(1e-16))))

    def carried_by(self, fused: "Edges") -> Float32Array:
        """From 0 to 1, how well `fused` has each edge's strength and orientation."""
        stronger = np.maximum(np.maximum(self.strength, fused.strength), 1e-12)
        ratio = np.minimum(self.strength, fused.strength) / stronger
        agreement = 1 - np.abs(self.angle - fused.angle) / np.float32(np.pi / 2)
        return _sigmoid(ratio, *STRENGTH_SIGMOID) * _sigmoid(agreement, *ORIENTATION_SIGMOID)


def mutual_information(joint: NDArray[np.int64]) -> float:
    """In bits, from a joint histogram."""
    return _entropy(joint.sum(0)) + _entropy(joint.sum(1)) - _entropy(joint)


def structural_similarity(fused: Float32Array, source: Float32Array) -> Float32Array:
    fused_mean, source_mean = gaussian(fused, SSIM_SIGMA), gaussian(source, SSIM_SIGMA)
    squared_means, product = fused_mean**2 + source_mean**2, fused_mean * source_mean
    variances = gaussian(fused**2 + source**2, SSIM_SIGMA) - squared_means
    covariance = gaussian(fused * source, SSIM_SIGMA) - product
    brightness = (2 * product + SSIM_MEAN_CONSTANT) / (squared_means + SSIM_MEAN_CONSTANT)
    structure = (2 * covariance + SSIM_VARIANCE_CONSTANT) / (variances + SSIM_VARIANCE_CONSTANT)
    return np.asarray(brightness * structure, np.float32)


def huber(error: Float32Array) -> Float32Array:
    within = np.minimum(np.abs(error), HUBER_DELTA)
    return np.asarray(within * (np.abs(error) - within / 2))


def total_variation(fused: Float32Array) -> Float32Array:
    return np.asarray(np.abs(differences(fused)).sum(0))


def edge_preservation(fused: Float32Array, sources: Sequence[Float32Array]) -> Float32Array:
    """How far the differences to the next pixels are from the locally strongest source's."""
    wanted = strongest_gradients(sources, np.ones(2, np.float32))
    return np.asarray(np.abs(differences(fused) - wanted).sum(0))


def bilateral_smoothness(fused: Float32Array) -> Float32Array:
    """Over the four neighbours, so that each difference counts twice."""
    steps = np.abs(differences(fused))
    return np.asarray(2 * (np.exp(-BILATERAL_ALPHA * steps) * steps).sum(0))


def base_and_detail(plane: Float32Array) -> tuple[Float32Array, Float32Array]:
    base = gaussian(plane, BASE_SIGMA)
    return base, plane - base


def decomposition(base_correlation: float, detail_correlation: float) -> float:
    return detail_correlation**2 / (base_correlation + DECOMPOSITION_EPSILON)


def contextual(fused: Float32Array, source: Float32Array) -> float:
    """1 less the mean of each fused patch's best cosine similarity to a patch of the source.

    Both are (patches, pixels). Patches lose their mean first, and flat ones are left out.
    """
    wanted, offered = _directions(fused), _directions(source)
    if not (len(wanted) and len(offered)):
        return float(len(wanted) > 0)
    return max(1 - float((wanted @ offered.T).max(axis=1).mean()), 0.0)


def _directions(patches: Float32Array) -> Float32Array:
    centred = patches - patches.mean(axis=1, keepdims=True)
    textured = centred[np.sqrt(np.mean(centred**2, axis=1)) > FLATTEST_PATCH]
    return np.asarray(textured / np.linalg.norm(textured, axis=1, keepdims=True))


def _sigmoid(
    values: NDArray[np.floating], height: float, steepness: float, middle: float
) -> Float32Array:
    return np.asarray(height / (1 + np.exp(-steepness * (values - middle))))


def _entropy(counts: NDArray[np.int64]) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-np.sum(shares * np.log2(shares)))
