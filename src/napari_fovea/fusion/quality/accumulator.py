"""Sums over the tiles of a fusion, and the report that they give."""

from collections import defaultdict
from itertools import pairwise
from math import prod, sqrt
from statistics import fmean

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.driver import Block
from napari_fovea.core.execution.memory import require_memory
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.grid import Grid
from napari_fovea.fusion.quality import metrics
from napari_fovea.fusion.quality.descriptions import SURVIVAL_OF
from napari_fovea.fusion.quality.metrics import LEVELS, Edges

PATCH_SIDE = 5
MOST_PATCHES = 2048


class QualityAccumulator:
    """Its size depends on the number of sources alone."""

    def __init__(self, source_count: int, grid: Grid) -> None:
        require_memory(source_count * 8 * (LEVELS**2 + MOST_PATCHES * PATCH_SIDE**2))
        self._sums: dict[str, float] = defaultdict(float)
        self._joint = np.zeros((source_count, LEVELS, LEVELS), np.int64)
        self._shown_alone, self._kept = np.zeros((2, source_count))
        # For the base and the detail of each pair of neighbours, the sums of (1, a, b) squared.
        self._moments = np.zeros((source_count - 1, 2, 3, 3))
        self._patches: list[Float32Array] = []
        self._patch_share = min(MOST_PATCHES / prod(grid.shape), 1)
        self._draws = np.random.default_rng(0)

    def add(
        self, block: Block, fused: Float32Array, sources: list[Float32Array], missing: Mask
    ) -> None:
        counted = np.zeros(block.shape, bool)
        counted[block.inner] = ~missing[block.inner]
        if counted.any():
            self._add_whole(fused, sources, counted)
            self._add_each_source(fused, sources, counted)
            self._add_survival(fused[counted], np.array([source[counted] for source in sources]))
            self._add_moments(sources, counted)
            self._add_patches([fused, *sources], counted)

    def report(self) -> dict[str, float]:
        sums, count = self._sums, len(self._joint)
        if not sums["pixels"]:
            raise InputError(
                "The fusion has no data where its sources do: check that they overlap."
            )
        means = {name: total / sums["pixels"] for name, total in sums.items()}
        # A source that shows nothing of its own has lost nothing.
        survival = np.divide(
            self._kept, self._shown_alone, np.ones(count), where=self._shown_alone > 0
        )
        fused, *sources = np.concatenate(self._patches, axis=1)
        correlations = [map(_correlation, pair) for pair in self._moments]
        return {
            "qabf": sums["carried"] / sums["offered"] if sums["offered"] else 1.0,
            "mi": sum(map(metrics.mutual_information, self._joint)),
            "ssim": means["ssim"] / count,
            "survival": float(survival.min()),
            **{f"{SURVIVAL_OF}{source}": float(share) for source, share in enumerate(survival)},
            **{name: means[name] / count for name in ("mse", "mae", "huber")},
            "frobenius": fmean(sqrt(sums[f"squares_{source}"]) for source in range(count)),
            "max_intensity": means["max_intensity"],
            "ssim_loss": 1 - means["ssim"] / count,
            "total_variation": means["total_variation"],
            "edge_preservation": means["edge_preservation"],
            "bilateral_smoothness": means["bilateral_smoothness"],
            "decomposition": fmean(metrics.decomposition(*pair) for pair in correlations),
            "contextual": fmean(metrics.contextual(fused, source) for source in sources),
        }

    def _sum(self, counted: Mask, **maps: Float32Array) -> None:
        for name, values in maps.items():
            self._sums[name] += float(values[counted].sum(dtype=np.float64))

    def _add_whole(self, fused: Float32Array, sources: list[Float32Array], counted: Mask) -> None:
        self._sum(
            counted,
            pixels=np.ones_like(fused),
            max_intensity=np.abs(fused - np.max(sources, axis=0)),
            total_variation=metrics.total_variation(fused),
            edge_preservation=metrics.edge_preservation(fused, sources),
            bilateral_smoothness=metrics.bilateral_smoothness(fused),
        )

    def _add_each_source(
        self, fused: Float32Array, sources: list[Float32Array], counted: Mask
    ) -> None:
        fused_edges, fused_levels = Edges.of(fused), metrics.to_levels(fused)[counted]
        for place, source in enumerate(sources):
            edges, error = Edges.of(source), fused - source
            self._sum(
                counted,
                offered=edges.strength,
                carried=edges.strength * edges.carried_by(fused_edges),
                ssim=metrics.structural_similarity(fused, source),
                mse=error**2,
                mae=np.abs(error),
                huber=metrics.huber(error),
                **{f"squares_{place}": error**2},
            )
            cells = metrics.to_levels(source)[counted].astype(np.intp) * LEVELS + fused_levels
            self._joint[place] += np.bincount(cells, minlength=LEVELS**2).reshape(LEVELS, LEVELS)

    def _add_survival(self, fused: Float32Array, sources: Float32Array) -> None:
        """What the brightest source shows above all others, and how much of that the fusion has."""
        runner_up, brightest = np.partition(sources, -2, axis=0)[-2:]
        owner, lead = sources.argmax(axis=0), brightest - runner_up
        self._shown_alone += np.bincount(owner, lead, len(sources))
        self._kept += np.bincount(owner, np.clip(fused - runner_up, 0, lead), len(sources))

    def _add_moments(self, sources: list[Float32Array], counted: Mask) -> None:
        for moments, pair in zip(
            self._moments, pairwise(map(metrics.base_and_detail, sources)), strict=True
        ):
            for layer, (first, second) in zip(moments, zip(*pair, strict=True), strict=True):
                terms = np.array([counted[counted], first[counted], second[counted]], np.float64)
                layer += terms @ terms.T

    def _add_patches(self, planes: list[Float32Array], counted: Mask) -> None:
        """This tile's part of a bounded sample, from the same places in every image."""
        margin, window = PATCH_SIDE // 2, (PATCH_SIDE, PATCH_SIDE)
        places = np.argwhere(counted[margin:-margin, margin:-margin])
        wanted = min(int(self._patch_share * counted.sum() + self._draws.random()), len(places))
        rows, columns = places[self._draws.choice(len(places), wanted, replace=False)].T
        patches = [sliding_window_view(plane, window)[rows, columns] for plane in planes]
        self._patches.append(np.reshape(patches, (len(planes), wanted, PATCH_SIDE**2)))


def _correlation(moments: NDArray[np.float64]) -> float:
    means = moments[0, 1:] / moments[0, 0]
    covariance = moments[1:, 1:] / moments[0, 0] - np.outer(means, means)
    variances = covariance.diagonal()
    return float(covariance[0, 1] / sqrt(variances.prod())) if variances.min() > 1e-12 else 0.0
