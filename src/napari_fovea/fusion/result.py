"""What `fuse` returns, and how it puts that into words."""

from dataclasses import dataclass
from typing import Literal

from napari_fovea.core.image import Image
from napari_fovea.core.report import Report
from napari_fovea.fusion.colour import ColourScale

Method = Literal[
    "auto",
    "focus",
    "overlay",
    "variational",
    "exposure",
    "max",
    "mean",
    "pcnn",
    "dwt",
    "lswt",
    "lswt-pcnn",
]
# These flatten a stack, and keep its units.
FLATTENING = ("focus", "max", "mean")
CHOSEN_BECAUSE = {
    "focus": "These are one scene at different focus",
    "overlay": "These call for different colours",
    "exposure": "These are one scene at different exposures",
    "variational": "These differ in more than focus",
}


@dataclass(frozen=True)
class Fused:
    """The fused `image`, and a map of where it came from.

    For `focus`, `source` is the depth in slices, finer than one. For `max` and `mean` it is the
    brightest slice, and otherwise the index of the source that each pixel leans on. `reference` is
    the source whose grid the result has. Without `keeps_units`, the image runs from 0 to 1.
    `aligned` says whether slices or exposures were moved, and `flicker` is the largest share by
    which one's brightness was changed. `colour_scales` say what the colours of an overlay mean.
    """

    image: Image
    source: Image
    method: Method
    reference: int
    keeps_units: bool
    aligned: bool = False
    flicker: float = 0.0
    colour_scales: tuple[ColourScale, ...] = ()
    was_chosen: bool = False
    warning: str = ""

    @property
    def for_viewing(self) -> bool:
        """Whether the values are a picture only. Those of a flattened stack can be measured."""
        return self.method not in FLATTENING

    def report(self) -> Report:
        lines = [f"Fused by {self.method}."]
        if self.was_chosen:
            lines = [f"{CHOSEN_BECAUSE[self.method]}, so Fuse chose {self.method}."]
        if self.was_chosen and self.method == "variational" and self.image.grid.space == "ZYX":
            lines.append("To flatten these volumes, choose focus or max.")
        if self.aligned:
            moved = "slices" if self.method == "focus" else "frames"
            lines.append(f"The {moved} were out of line, and were aligned first.")
        if self.flicker:
            lines.append(f"Their brightness was evened out, by up to {self.flicker:.0%}.")
        lines += [f"The colours of '{one.name}' run {one.range}." for one in self.colour_scales]
        if self.for_viewing:
            lines.append("The result is for viewing: measure intensities on the sources.")
        return Report(" ".join(lines), self.method, warning=self.warning)
