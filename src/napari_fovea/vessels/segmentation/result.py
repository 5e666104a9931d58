"""What Segment Vessels returns."""

from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np

from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import deliver
from napari_fovea.core.image import Image
from napari_fovea.core.image.arrays import Mask
from napari_fovea.core.image.metadata import LazyFlags
from napari_fovea.core.report import Report, channel_name, flagged
from napari_fovea.vessels.segmentation.binarise import binarise
from napari_fovea.vessels.segmentation.scene import Scene

Method = Literal["phase", "network"]

KINDS = {
    "fundus": "a fundus photograph",
    "microscopy": "a microscope image or an angiogram",
    "volume": "a volume",
}
METHODS = {"network": "the network", "phase": "phase congruency"}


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
            + f"Taken for {KINDS[scene.kind]} with {scene.vessels} vessels "
            + f"about {scene.vessel_width:.0f} pixels wide, by {by}."
            for place, scene in enumerate(self.scenes)
        ]
        flags = self.mask.flags
        if isinstance(flags, LazyFlags):  # Finding them would read every frame.
            flags = {}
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
