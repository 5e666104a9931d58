"""`fusion_quality` and `lost_edges`: a fusion against its sources, tile by tile."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Block, Output, Plan, map_blocks
from napari_fovea.core.execution.executors import deliver
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike
from napari_fovea.core.parameters import operation
from napari_fovea.core.report import IMAGES, Report
from napari_fovea.fusion.colour import Colormap
from napari_fovea.fusion.quality.accumulator import QualityAccumulator
from napari_fovea.fusion.quality.comparison import FusionComparison
from napari_fovea.fusion.quality.metrics import Edges
from napari_fovea.fusion.scales import Limits

# Sobel's gradient across a step from black to white.
FULL_EDGE = 4 * 255
OUT_OF_LINE = (
    "The sources are out of line with each other, so a fusion that aligned them scores too low: "
    "align them first, and fuse and measure those."
)


class FusionQuality(dict[str, float]):
    """Each measure by name. A `warning` says why they may mislead."""

    TABLES = (IMAGES,)
    warning = ""

    def report(self) -> Report:
        import pandas as pd  # Slow to import.

        return Report(
            ", ".join(f"{name} {value:.4g}" for name, value in self.items()),
            tables={IMAGES: pd.DataFrame([self])},
            warning=self.warning,
        )


@operation
def fusion_quality(
    fused: ImageLike,
    sources: ImageLike | Sequence[ImageLike],
    *,
    limits: Limits | None = None,
    colormaps: Sequence[Colormap | None] | None = None,
) -> FusionQuality:
    """Measure how much of its sources a fusion holds.

    Parameters
    ----------
    fused
        A fusion by any tool, in any bit depth. Colour counts by its brightness.
    sources
        The images that it was made from, or one stack.
    limits
        For each source the values that showed as black and white, as for `fuse`.
    colormaps
        For each grey source the colours that it showed in, as for `fuse`.

    Returns
    -------
    FusionQuality
        A dictionary of the measures, such as "qabf", "mi", "ssim" and "survival".
    """
    with stage(0, 0.05):
        comparison = FusionComparison.of(fused, sources, limits, colormaps)
    plan = _lost_edges_plan(comparison)
    accumulator = QualityAccumulator(comparison.source_count, plan.grid)

    def count(block: Block) -> None:
        accumulator.add(block, *comparison.read(block))

    with stage(0.05, 0.9):
        map_blocks(count, plan.grid, plan.tiling)
    quality = FusionQuality(accumulator.report())
    with stage(0.9, 1):
        quality.warning = OUT_OF_LINE * comparison.are_out_of_line()
    return quality


@operation
def lost_edges(
    fused: ImageLike,
    sources: ImageLike | Sequence[ImageLike],
    *,
    limits: Limits | None = None,
    colormaps: Sequence[Colormap | None] | None = None,
) -> Image:
    """Map the edges that a fusion lacks. 1 is the loss of a step from black to white.

    At each pixel it is the strongest source's edge, times the share of it that QAB/F finds missing.

    Parameters
    ----------
    fused, sources, limits, colormaps
        As for `fusion_quality`.

    Returns
    -------
    Image
        A float32 map on the fusion's pixels.
    """
    with stage(0, 0.05):
        comparison = FusionComparison.of(fused, sources, limits, colormaps)
    with stage(0.05, 1):
        return deliver(_lost_edges_plan(comparison), comparison.pictures.sources.images)[0]


def _lost_edges_plan(comparison: FusionComparison) -> Plan[None]:
    sources = comparison.pictures.sources
    output = Output(np.dtype(np.float32), like=sources.images[0], quantity="map")
    return Plan(
        sources.grid, [None], partial(_lost_in_block, comparison), comparison.tiling, [output]
    )


def _lost_in_block(
    comparison: FusionComparison, _: None, block: Block
) -> list[NDArray[np.floating]]:
    fused, sources, missing = comparison.read(block)
    # Repeating the border keeps the image's own outline from counting as an edge.
    kept, strongest, *others = (Edges.of(np.pad(plane, 1, "edge")) for plane in (fused, *sources))
    for edges in others:
        wins = edges.strength > strongest.strength
        strength = np.maximum(edges.strength, strongest.strength)
        strongest = Edges(strength, np.where(wins, edges.angle, strongest.angle))
    lacking = 1 - strongest.carried_by(kept) / strongest.carried_by(strongest)
    return [np.where(missing, np.nan, (strongest.strength * lacking / FULL_EDGE)[1:-1, 1:-1])]
