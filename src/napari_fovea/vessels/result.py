"""What Segment Vessels returns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_fovea.core import driver
from napari_fovea.core.image import Image
from napari_fovea.core.pixels import Mask
from napari_fovea.vessels.binarise import binarise
from napari_fovea.vessels.scene import Scene

Method = Literal["phase", "network"]


class VesselMask(Image):
    """A mask that carries what Measure Vessels must know of the image behind it.

    `flags` says why a frame cannot be judged, by its (T, C) index. Sound frames are not in it.
    """

    def __init__(
        self, mask: Image, field_of_view: Image, flags: dict[tuple[int, int], str]
    ) -> None:
        super().__init__(mask.data, mask.axes, affine=mask.affine, units=mask.units, name=mask.name)
        self.field_of_view, self.flags = field_of_view, flags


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

        def apply(scene: Scene, block: driver.Block) -> list[Mask]:
            return [binarise(block.read(self.vesselness)[0][0], sensitivity, scene)]

        outputs = [driver.Output(np.dtype(bool))]
        (mask,) = driver.run(driver.Plan(self.mask.grid, self.scenes, apply, self.tiling, outputs))
        return VesselMask(mask, self.field_of_view, self.mask.flags)
