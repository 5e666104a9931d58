"""What the networks make of one small patch, at one sign and scale.

The networks for the fundus and for microscopy learnt from different images. True vessels, at a
sign and a scale that suit them, are what both are sure of.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.resize import resize, zoomed
from napari_fovea.vessels.measurement.thinning import thin
from napari_fovea.vessels.segmentation.network import patch_vesselness
from napari_fovea.vessels.segmentation.outline import FieldFinder
from napari_fovea.vessels.segmentation.scene import Patch, Scene

# In working pixels. A volume is read as the projection of a slab of so many slices.
PATCH_SIDE, SLAB = 208, 5
SURE, POSSIBLE = 0.9, 0.1
# The microscopy network is surer of anything, so it must be clearer by this much.
CLARITY_MARGIN = 0.15
# The fundus network knows no vessels beyond the first radius, so they are shrunk to the second.
WIDEST_RETINAL_RADIUS, RETINAL_RADIUS = 4.5, 2.5


@dataclass(frozen=True)
class Reading:
    """The `patch` around the spot of a `scene`. Each network runs when it is first asked."""

    scene: Scene
    patch: Patch

    @classmethod
    def of(cls, finder: FieldFinder, scene: Scene) -> "Reading":
        checkpoint()
        slices = SLAB if scene.kind == "volume" else 1
        return cls(scene, scene.patch(finder, scene.spot, PATCH_SIDE, slices))

    @cached_property
    def as_fundus(self) -> Float32Array:
        return patch_vesselness("fundus", self.patch)

    @cached_property
    def as_microscopy(self) -> Float32Array:
        return patch_vesselness("microscopy", self.patch)

    @property
    def vesselness(self) -> Float32Array:
        """By the network of the scene's own kind."""
        return self.as_fundus if self.scene.kind == "fundus" else self.as_microscopy

    @property
    def clarity(self) -> float:
        return _clarity(self.vesselness)

    @property
    def suits_microscopy(self) -> bool:
        return _clarity(self.as_microscopy) > _clarity(self.as_fundus) + CLARITY_MARGIN

    @cached_property
    def _skeleton(self) -> Float32Array:
        return thin(self.as_microscopy > 0.5)

    @cached_property
    def _second_opinion(self) -> Float32Array:
        """The fundus network's, at a size that suits what the microscopy network has found."""
        radius = float(np.median(self._skeleton[self._skeleton > 0]))
        if radius < WIDEST_RETINAL_RADIUS:
            return self.as_fundus
        values, field = self.patch
        shape = zoomed(field.shape, RETINAL_RADIUS / radius)
        small = Patch(resize(values, shape), resize(field.astype(np.float32), shape) > 0.5)
        return resize(patch_vesselness("fundus", small), field.shape)

    @cached_property
    def evidence(self) -> float:
        """The share of the field that both networks take for vessel."""
        if not (found := self.as_microscopy > 0.5).any():
            return 0.0
        return np.count_nonzero(found & (self._second_opinion > SURE)) / np.count_nonzero(
            self.patch.field
        )

    @cached_property
    def tubularity(self) -> float:
        """From 0 to 1: how far what is found keeps its width, and is a line to both networks.

        The gaps between packed cells form a network too, but one that narrows and widens.
        """
        depth, lines = self._skeleton, self._skeleton > 0
        if not lines.any():
            return 0.0
        reach = int(4 * np.median(depth[lines]) + 3)
        widest = ndi.maximum_filter(depth, reach)[lines]
        narrowest = ndi.minimum_filter(np.where(lines, depth, np.inf), reach)[lines]
        evenness = (narrowest + 1) / (widest + 1)
        return float(np.average(evenness * self._second_opinion[lines], weights=depth[lines]))

    @cached_property
    def widest_radius(self) -> float | None:
        """That of the widest twentieth of the vessels, if there are enough."""
        depth = thin(self.vesselness > 0.5)
        is_enough = np.count_nonzero(depth) > PATCH_SIDE / 2
        return float(np.percentile(depth[depth > 0], 95)) if is_enough else None


def _clarity(vesselness: Float32Array) -> float:
    """The share of what may be vessel that surely is."""
    sure, possible = (int(np.count_nonzero(vesselness > least)) for least in (SURE, POSSIBLE))
    return sure / max(possible, 1)
