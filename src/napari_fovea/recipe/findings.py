"""What each operation's result adds to a case's tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from napari_fovea.denoising.denoise import Denoised
    from napari_fovea.fusion.fuse import Fused
    from napari_fovea.registration.motion.stabilize import Stabilized
    from napari_fovea.registration.register import Registered
    from napari_fovea.registration.template.match_template import Matches
    from napari_fovea.vessels.measurement.measure_vessels import VesselMeasurements
    from napari_fovea.vessels.segmentation.result import VesselSegmentation

# The table with a row for each frame of a case. All others have a row for each thing found.
IMAGES = "images"


@dataclass(frozen=True)
class Findings:
    """`choice` is the method that the operation chose, and `figures` hold for the whole case.

    A `warning` asks for a look at the result. A `refusal` says why it must not be used.
    """

    choice: str = ""
    figures: dict[str, float | str] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    warning: str = ""
    refusal: str = ""


def nothing(_: object) -> Findings:
    return Findings()


def of_denoising(result: "Denoised") -> Findings:
    sigmas = [float(model.sigma) for model in result.noise]
    names = [f"noise_sigma_{at}" for at in range(len(sigmas))] if sigmas[1:] else ["noise_sigma"]
    return Findings(figures=dict(zip(names, sigmas, strict=True)))


def of_fusion(result: "Fused") -> Findings:
    return Findings(result.method)


def of_registration(result: "Registered") -> Findings:
    transform = result.transform
    shifts = zip(transform.space.lower(), transform.shift.tolist(), strict=True)
    figures: dict[str, float | str] = {
        "score": float(result.score),
        **{f"shift_{axis}": length for axis, length in shifts},
        "shift_unit": transform.unit,
        "angle": float(transform.angle),
        "scale": float(transform.scale),
    }
    return Findings(result.model, figures, refusal="" if result.reliable else result.message)


def of_drift(result: "Stabilized") -> Findings:
    lost = f"{len(result.lost):,} of {len(result.transforms):,} frames showed nothing to go by."
    return Findings(
        tables={"drift": result.table},
        warning=lost if result.lost else "",
        refusal="" if result.reliable else f"No drift was found: {lost}",
    )


def of_matches(result: "Matches") -> Findings:
    return Findings(
        figures={"count": len(result.matches)},
        tables={"matches": result.table},
        warning="" if result.reliable else "No good match of the template was found.",
    )


def of_segmentation(result: "VesselSegmentation") -> Findings:
    # Judging a lazy mask would compute it.
    is_lazy = hasattr(result.mask.data, "compute")
    return Findings(result.method, warning="" if is_lazy else _flagged(result.mask.flags.values()))


def of_measuring(result: "VesselMeasurements") -> Findings:
    tables = {IMAGES: result.summaries, "segments": result.segments}
    return Findings(tables=tables, warning=_flagged(result.summaries["flag"]))


def _flagged(flags: Iterable[str]) -> str:
    reasons = "; ".join(dict.fromkeys(filter(None, flags)))
    return reasons and f"Flagged: {reasons}."
