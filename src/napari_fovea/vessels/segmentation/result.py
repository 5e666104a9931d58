"""What Segment Vessels returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Literal

import numpy as np

from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import deliver
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.pixels import Mask, load
from napari_fovea.vessels.segmentation.binarise import binarise
from napari_fovea.vessels.segmentation.scene import Scene

Method = Literal["phase", "network"]
# An index along T, and one along C.
Frame = tuple[int, int]
# From a frame, with its (Z, Y, X) mask and field, to why it cannot be measured, or "".
Judge = Callable[[Frame, Mask, Mask], str]

MOST_PIXELS_JUDGED = 1 << 29


class VesselMask(Image):
    """A mask that carries what Measure Vessels must know of the image behind it."""

    def __init__(self, mask: Image, field_of_view: Image, judge: Judge) -> None:
        super().__init__(
            mask.data,
            mask.axes,
            affine=mask.affine,
            units=mask.units,
            name=mask.name,
            details=replace(mask.details, is_labels=True),
            levels=mask.levels,
        )
        self.field_of_view, self.judge = field_of_view, judge

    @cached_property
    def flags(self) -> dict[Frame, str]:
        """Why each frame that is too dark, blurred or empty is so. This reads every frame."""
        if prod(self.grid.sizes("ZYX")) > MOST_PIXELS_JUDGED:
            return {}

        def judged(index: dict[str, int]) -> tuple[Frame, str]:
            frame = index["T"], index["C"]
            vessels, field = (load(part, index, "ZYX") != 0 for part in (self, self.field_of_view))
            return frame, self.judge(frame, vessels, field)

        verdicts = staged_map(judged, list(self.grid.positions("TC")))
        return {frame: fault for frame, fault in verdicts if fault}


@dataclass(frozen=True)
class VesselSegmentation:
    """`vesselness` runs from 0 to 1, and the default threshold is 0.5 for either `method`.

    `scenes` says what each channel was taken for.
    """

    mask: VesselMask
    vesselness: Image
    field_of_view: Image
    method: Method
    scenes: tuple[Scene, ...]
    tiling: driver.Tiling

    def mask_at(self, sensitivity: float) -> VesselMask:
        """The mask at another sensitivity, from the kept vesselness."""
        vesselness = self.vesselness

        def apply(scene: Scene, block: driver.Block) -> list[Mask]:
            values, missing = block.read(vesselness)
            return [binarise(values[0] * ~missing, sensitivity, scene)]

        outputs = [driver.Output(np.dtype(bool))]
        plan = driver.Plan(self.mask.grid, self.scenes, apply, self.tiling, outputs)
        return VesselMask(deliver(plan, [vesselness])[0], self.field_of_view, self.mask.judge)
