"""What each figure of `fusion_quality` means."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Measure:
    label: str
    better: Literal["higher", "lower", "neither"]
    meaning: str


SURVIVAL_OF, SURVIVAL_LABEL = "survival_", "Survival of "
MEASURES = {
    "qabf": Measure("QAB/F", "higher", "The share of the sources' edges that the fusion carries."),
    "mi": Measure("MI", "higher", "The bits that the fusion tells about each source, summed."),
    "ssim": Measure("SSIM", "higher", "How like each source it is in local structure, up to 1."),
    "survival": Measure(
        "Survival", "higher", "The lowest survival of any source. A copy of one source scores 0."
    ),
    "mse": Measure("MSE", "lower", "The mean squared difference from each source."),
    "mae": Measure("MAE", "lower", "The mean absolute difference from each source."),
    "huber": Measure("Huber", "lower", "Half of MSE for small differences, like MAE for large."),
    "frobenius": Measure(
        "Frobenius", "lower", "The root of the summed squared differences. It grows with size."
    ),
    "max_intensity": Measure(
        "Max-intensity", "lower", "The mean difference from the brightest source at each pixel."
    ),
    "ssim_loss": Measure("SSIM loss", "lower", "1 less SSIM."),
    "total_variation": Measure(
        "Total variation",
        "lower",
        "How much neighbours differ. Noise raises it, and so does detail.",
    ),
    "edge_preservation": Measure(
        "Edge loss", "lower", "How far its slopes are from those of the locally strongest source."
    ),
    "bilateral_smoothness": Measure(
        "Bilateral", "lower", "How much neighbours differ away from edges: grain and texture."
    ),
    "decomposition": Measure(
        "Decomposition",
        "neither",
        "How much detail the sources share, against their shading. The fusion plays no part in it.",
    ),
    "contextual": Measure(
        "Contextual",
        "lower",
        "How unlike its small patches are to their best match in each source.",
    ),
}


def describe(key: str, source_names: list[str]) -> Measure:
    """The measure under any `key` of a report, those for single sources included."""
    if not key.startswith(SURVIVAL_OF):
        return MEASURES[key]
    name = source_names[int(key.removeprefix(SURVIVAL_OF))]
    meaning = (
        f"Where {name} is brighter than all other sources, the share of its lead that is kept."
    )
    return Measure(SURVIVAL_LABEL + name, "higher", meaning)
