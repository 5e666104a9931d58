"""What a network makes of one small patch, at one sign and scale.

The networks have learnt to find nothing in cells, in tissue, and in vessels of the other sign.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.vessels.measurement.thinning import thin
from napari_fovea.vessels.retina.network import RetinaLogits
from napari_fovea.vessels.segmentation.network import as_plane, as_retina, as_volume, levels_of
from napari_fovea.vessels.segmentation.outline import FieldFinder
from napari_fovea.vessels.segmentation.scene import Patch, Scene

# In working pixels: the side of a patch, and the side and depth of a volume's slab.
PATCH_SIDE, SLAB = 224, (128, 16)
SURE, POSSIBLE = 0.9, 0.1


@dataclass(frozen=True)
class Reading:
    """The `slab` around the spot of a `scene`. The network runs when it is first asked."""

    scene: Scene
    slab: Patch

    @classmethod
    def of(cls, finder: FieldFinder, scene: Scene) -> "Reading":
        checkpoint()
        size = SLAB if scene.kind == "volume" else (PATCH_SIDE, 0)
        return cls(scene, scene.slab(finder, scene.spot, *size))

    @cached_property
    def patch(self) -> Patch:
        """The slab from above."""
        return Patch(self.slab.values.max(axis=0), self.slab.field.max(axis=0))

    @cached_property
    def _retina(self) -> RetinaLogits:
        return as_retina(self.patch, levels_of([self.slab]))

    @cached_property
    def vesselness(self) -> Float32Array:
        """On the pixels of the `patch`. It is zero outside the field."""
        if self.scene.kind == "fundus":
            logits = self._retina.vessel
        elif self.scene.kind == "volume":
            logits = as_volume(self.slab, levels_of([self.slab]), self.scene.z_step)
        else:
            logits = as_plane(self.patch, levels_of([self.slab]))
        return np.asarray((expit(logits) * self.slab.field).max(axis=0))

    @property
    def retina_chance(self) -> float:
        """By the retinal network, that this is a retina."""
        return float(np.sum(expit(self._retina.fundus) * self.patch.field) / self._area)

    @cached_property
    def clarity(self) -> float:
        """The share of what may be vessel that surely is."""
        return self._count(SURE) / max(self._count(POSSIBLE), 1)

    @cached_property
    def evidence(self) -> float:
        """The share of the field that surely is vessel, which counts less among much doubt."""
        return self.clarity * self._count(SURE) / self._area

    @cached_property
    def widest_radius(self) -> float | None:
        """That of the widest twentieth of the vessels, if there are enough."""
        depth = thin(self.vesselness > 0.5)
        radii = depth[depth > 0]
        return float(np.percentile(radii, 95)) if len(radii) > PATCH_SIDE / 2 else None

    @property
    def _area(self) -> int:
        return max(int(np.count_nonzero(self.patch.field)), 1)

    def _count(self, least: float) -> int:
        return int(np.count_nonzero(self.vesselness > least))
