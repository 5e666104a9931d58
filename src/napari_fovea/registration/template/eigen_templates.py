"""NCC under rotation and scale, sped up by principal components (after Xiong, Chen and Li).

The turned and scaled copies of a template are much alike, so a few eigen-templates span them.
Only those are correlated with the image, and every copy's NCC is a sum of their answers.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from math import ceil

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft
from scipy import ndimage as ndi

from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.execution.parallel import streamed_map, thread_count
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.transforms import Affine, Float64Array, rotation
from napari_fovea.registration.linear.pose_search import SHARPNESS, detail_for, scale_steps
from napari_fovea.registration.similarity.frames import Frame, Pyramid

TEMPLATE_SIDE = 24
VARIANCE_KEPT = 0.8
# How far, in pixels, a template's edge moves from one copy to the next.
POSE_STEP = 1.6
PEAK_SIDE = 5
# Peaks are judged on detail alone, so they go on with this share of the score that a copy needs.
CANDIDATE_SHARE, FEWEST_CANDIDATES = 0.6, 20
TILE_SIDE = 160
SKETCH_SIZE = 160
# Stretches of the image this much flatter than its mean hold only noise.
FLAT_SHARE = 0.01


@dataclass(frozen=True)
class Placement:
    """A pose from the template's world to the image's, with the NCC of their detail."""

    pose: Affine
    score: float


class EigenTemplates:
    """One template over ranges of angle and scale, for images whose pixel size is `finest`."""

    def __init__(
        self,
        template: Pyramid,
        angles: tuple[float, float],
        scales: tuple[float, float],
        finest: float,
    ) -> None:
        own, middle = template.frame, float(np.sqrt(scales[0] * scales[1]))
        # A copy of the middle size is TEMPLATE_SIDE pixels across, if both images are that fine.
        self.spacing = max(middle * own.size / TEMPLATE_SIDE, middle * own.spacing, finest)
        edges = middle * own.spacings * own.shape / self.spacing
        turns = _turns(angles, float(edges.max()) / 2)
        sizes = scale_steps(*scales, 2 * POSE_STEP / float(edges.max()))
        self.centre, self.blocks = own.centre, [size * turn for size in sizes for turn in turns]
        side = 2 * ceil(np.hypot(*edges) * scales[1] / middle / 2) + 1
        require_memory(3 * 4 * len(self.blocks) * side**2)
        bank = template_bank(template, self.blocks, self.spacing, side)
        self.components, self.weights = principal_components(bank, VARIANCE_KEPT)
        self.supports = (bank != 0).reshape(len(sizes), -1, side, side).mean(1, np.float32)

    def candidates(self, image: Pyramid, min_score: float | None = None) -> list[Placement]:
        """The best pose at each peak that may reach `min_score`, or rival the best. Best first."""
        searched = _upright(image, self.spacing)
        scores, chosen = correlate(searched.values, self.components, self.weights, self.supports)
        is_peak = (scores == ndi.maximum_filter(scores, PEAK_SIDE)) & (scores > 0)
        peaks = np.argwhere(is_peak)[np.argsort(-scores[is_peak], kind="stable")]
        least = CANDIDATE_SHARE * (min_score or scores.max())
        peaks = peaks[: max((scores[is_peak] >= least).sum(), FEWEST_CANDIDATES)]
        return [
            Placement(Affine.taking(self.centre, centre, self.blocks[chosen[*peak]]), scores[*peak])
            for peak, centre in zip(peaks, searched.to_world.map_points(peaks), strict=True)
        ]


def template_bank(
    template: Pyramid, blocks: list[Float64Array], spacing: float, side: int
) -> Float32Array:
    """The high-passed template under each of `blocks`, with zero mean and unit norm."""
    middle, high_passed = np.full(2, side // 2), cache(_high_passed)
    bank = np.empty((len(blocks), side, side), np.float32)
    for copy, block in zip(bank, blocks, strict=True):
        checkpoint()
        level = high_passed(template.at(SHARPNESS * spacing / Affine.of(block).scale))
        to_world = Affine.taking(middle, template.frame.centre, spacing * np.linalg.inv(block))
        values = warp(level.values, level.to_index @ to_world, (side, side))
        known = ~np.isnan(values)
        copy[:] = np.where(known, values - values[known].sum() / max(known.sum(), 1), 0)
        copy /= max(float(np.linalg.norm(copy)), 1e-12)
    return bank


def principal_components(
    bank: Float32Array, variance_kept: float
) -> tuple[Float32Array, Float32Array]:
    """The fewest eigen-templates that hold `variance_kept`, and each copy's weights on them.

    A full decomposition would cost what the components save, so a random sketch truncates it.
    """
    copies, size = bank.reshape(len(bank), -1), SKETCH_SIZE
    while True:
        checkpoint()
        size = min(size, len(copies))
        sketch = np.random.default_rng(0).standard_normal((size, len(copies)), np.float32) @ copies
        basis = np.linalg.qr(copies @ sketch.T).Q
        reduced = basis.T @ copies
        variances, mixes = np.linalg.eigh(reduced @ reduced.T)
        held = np.cumsum(variances[::-1]) / len(copies)
        if held[-1] >= variance_kept or size == len(copies):
            break
        size *= 2
    mixes = mixes[:, ::-1][:, : np.searchsorted(held, variance_kept) + 1]
    return (mixes.T @ reduced).reshape(-1, *bank.shape[1:]), basis @ mixes


def correlate(
    values: Float32Array, components: Float32Array, weights: Float32Array, supports: Float32Array
) -> tuple[Float32Array, NDArray[np.intp]]:
    """At each pixel, the highest NCC of any copy centred there, and at its peaks which copy.

    `supports` are the pixels that the copies of each scale cover, averaged over their turns.
    """
    side = components.shape[-1]
    tile = [
        fft.next_fast_len(min(length + side - 1, max(TILE_SIDE, 2 * side)), True)
        for length in values.shape
    ]
    steps = np.array(tile) - side + 1
    padded = np.pad(np.nan_to_num(values), [(side // 2, length) for length in tile])
    spectra, covers = (fft.rfft2(kernels, tile).conj() for kernels in (components, supports))
    floors = FLAT_SHARE * np.nan_to_num(values).var() * supports.sum(axis=(1, 2)) + 1e-12
    by_scale = weights.reshape(len(supports), -1, len(components))
    scores, chosen = np.zeros(padded.shape, np.float32), np.zeros(padded.shape, np.intp)

    def answers(window: Float32Array, filters: NDArray[np.complex64]) -> Float32Array:
        whole: Float32Array = fft.irfft2(filters * fft.rfft2(window), tile, overwrite_x=True)
        return whole[:, : steps[0], : steps[1]].reshape(len(filters), -1)

    def search_tile(corner: tuple[int, ...]) -> None:
        window = sliding_window_view(padded, tile)[corner]
        responses = answers(window, spectra)
        norms = np.sqrt(np.maximum(answers(window**2, covers), floors[:, None]))
        best = np.array([(turns @ responses).max(axis=0) for turns in by_scale]) / norms
        inner = tuple(slice(start, start + step) for start, step in zip(corner, steps, strict=True))
        scores[inner] = highest = np.maximum(best.max(axis=0), 0).reshape(steps)
        peaks = np.flatnonzero(highest == ndi.maximum_filter(highest, 3))
        products = (weights @ responses[:, peaks]).reshape(*by_scale.shape[:2], -1)
        products /= norms[:, None, peaks]
        chosen[inner].flat[peaks] = products.reshape(len(weights), -1).argmax(axis=0)

    starts = (range(0, length, step) for length, step in zip(values.shape, steps, strict=True))
    list(streamed_map(search_tile, list(product(*starts)), thread_count()))
    rows, columns = values.shape
    return scores[:rows, :columns], chosen[:rows, :columns]


def _high_passed(level: Frame) -> Frame:
    """The template's detail. Its slope goes first, since a blur bends a slope at the border."""
    known = ~np.isnan(level.values)
    terms = np.column_stack([np.argwhere(known), np.ones(known.sum())])
    flat = level.values.copy()
    flat[known] -= terms @ np.linalg.lstsq(terms, flat[known])[0]
    return Frame(flat, level.to_world).detail


def _turns(angles: tuple[float, float], radius: float) -> list[Float64Array]:
    low, span = angles[0], min(angles[1] - angles[0], 360)
    count = max(1, ceil(np.radians(span) * radius / POSE_STEP))
    return [rotation(low + span * (step + 0.5) / count) for step in range(count)]


def _upright(image: Pyramid, spacing: float) -> Frame:
    """The high-passed image on square pixels along the world's axes."""
    low, high = image.frame.corners.min(axis=0), image.frame.corners.max(axis=0)
    shape = ((high - low) / spacing).astype(int) + 1
    level, to_world = detail_for(image, spacing), Affine.of(spacing * np.eye(2), low)
    return Frame(warp(level.values, level.to_index @ to_world, shape.tolist()), to_world)
