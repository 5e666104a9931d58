"""What each figure of `fusion_quality` means."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class QualityMeasure:
    label: str
    better: Literal["higher", "lower", "neither"]
    meaning: str


SURVIVAL_OF, SURVIVAL_LABEL = "survival_", "Survival of "
MEASURES = {
    "qabf": QualityMeasure(
        "QAB/F", "higher", "The share of the sources' edges that the fusion carries."
    ),
    "mi": QualityMeasure(
        "MI", "higher", "The bits that the fusion tells about each source, summed."
    ),
    "ssim": QualityMeasure(
        "SSIM", "higher", "How like each source it is in local structure, up to 1."
    ),
    "survival": QualityMeasure(
        "Survival", "higher", "The lowest survival of any source. A copy of one source scores 0."
    ),
    "mse": QualityMeasure("MSE", "lower", "The mean squared difference from each source."),
    "mae": QualityMeasure("MAE", "lower", "The mean absolute difference from each source."),
    "huber": QualityMeasure(
        "Huber", "lower", "Half of MSE for small differences, like MAE for large."
    ),
    "frobenius": QualityMeasure(
        "Frobenius", "lower", "The root of the summed squared differences. It grows with size."
    ),
    "max_intensity": QualityMeasure(
        "Max-intensity", "lower", "The mean difference from the brightest source at each pixel."
    ),
    "ssim_loss": QualityMeasure("SSIM loss", "lower", "1 less SSIM."),
    "total_variation": QualityMeasure(
        "Total variation",
        "lower",
        "How much neighbours differ. Noise raises it, and so does detail.",
    ),
    "edge_preservation": QualityMeasure(
        "Edge loss", "lower", "How far its slopes are from those of the locally strongest source."
    ),
    "bilateral_smoothness": QualityMeasure(
        "Bilateral", "lower", "How much neighbours differ away from edges: grain and texture."
    ),
    "decomposition": QualityMeasure(
        "Decomposition",
        "neither",
        "How much detail the sources share, against their shading. The fusion plays no part in it.",
    ),
    "contextual": QualityMeasure(
        "Contextual",
        "lower",
        "How unlike its small patches are to their best match in each source.",
    ),
}


def describe(key: str, source_names: list[str]) -> QualityMeasure:
    """The measure under any `key` of a report, those for single sources included."""
    if not key.startswith(SURVIVAL_OF):
        return MEASURES[key]
    name = source_names[int(key.removeprefix(SURVIVAL_OF))]
    meaning = (
        f"Where {name} is brighter than all other sources, the share of its lead that is kept."
    )
    return QualityMeasure(SURVIVAL_LABEL + name, "higher", meaning)
