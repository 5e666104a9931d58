"""What Segment Vessels returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

import numpy as np

from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import deliver, is_in_memory
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.image.metadata import Flags, LazyFlags
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.pixels import load_stored
from napari_fovea.core.report import Report, channel_name, flagged
from napari_fovea.vessels.segmentation.binarise import binarise
from napari_fovea.vessels.segmentation.scene import Scene

Method = Literal["phase", "network"]
# An index along T, and one along C.
Frame = tuple[int, int]
# From a frame, with its (Z, Y, X) mask and field, to why it cannot be measured, or "".
Judge = Callable[[Frame, Mask, Mask], str]

KINDS = {"fundus": "a fundus photograph", "microscopy": "a microscope image", "volume": "a volume"}
METHODS = {"network": "the network", "phase": "phase congruency"}


def as_mask(pixels: Image, field: Image, judge: Judge) -> Image:
    """Labels with no data outside the `field` of view, and a flag on each faulty frame."""

    def flags() -> Flags:
        def judged(index: dict[str, int]) -> tuple[Frame, str]:
            frame = index["T"], index["C"]
            vessels, inside = (load_stored(part, index, "ZYX") != 0 for part in (pixels, field))
            return frame, judge(frame, vessels, inside)

        verdicts = staged_map(judged, list(pixels.grid.positions("TC")))
        return {frame: fault for frame, fault in verdicts if fault}

    found = flags() if is_in_memory(pixels) else LazyFlags(flags)
    details = replace(pixels.details, is_labels=True, flags=found)
    return pixels.changed(details=details, padding=Padding.around(field.data, field.axes))


@dataclass(frozen=True)
class VesselSegmentation:
    """`vesselness` runs from 0 to 1, and the default threshold is 0.5 for either `method`.

    `scenes` says what each channel was taken for.
    """

    mask: Image
    vesselness: Image
    field_of_view: Image
    method: Method
    scenes: tuple[Scene, ...]
    tiling: driver.Tiling

    def report(self) -> Report:
        names, by = self.mask.details.channel_names, METHODS[self.method]
        lines = [
            f"{channel_name(place, names)}: " * (len(self.scenes) > 1)
            + f"Taken for {KINDS[scene.kind]} with {scene.vessels} vessels, by {by}."
            for place, scene in enumerate(self.scenes)
        ]
        # Judging a lazy mask would compute it, and a preview's has no pixels.
        is_blank = isinstance(self.mask.data, np.ndarray) and not is_in_memory(self.mask)
        flags = {} if hasattr(self.mask.data, "compute") or is_blank else self.mask.flags
        warning = flagged(flags.values(), prod(self.mask.grid.sizes("TC")))
        return Report("\n".join(lines), self.method, warning=warning)

    def mask_at(self, sensitivity: float) -> Image:
        """The mask at another sensitivity, from the kept vesselness."""
        vesselness = self.vesselness

        def apply(scene: Scene, block: driver.Block) -> list[Mask]:
            values, missing = block.read(vesselness)
            return [binarise(values[0] * ~missing, sensitivity, scene)]

        outputs = [driver.Output(np.dtype(bool))]
        plan = driver.Plan(self.mask.grid, self.scenes, apply, self.tiling, outputs)
        (pixels,) = deliver(plan, [vesselness])
        return pixels.changed(details=self.mask.details, padding=self.mask.padding)
