"""Finding blood vessels, and measuring them."""

from napari_fovea.vessels.measure import VesselMeasurements, measure_vessels
from napari_fovea.vessels.result import VesselMask, VesselSegmentation
from napari_fovea.vessels.scene import Scene
from napari_fovea.vessels.segment import segment_vessels

__all__ = [
    "Scene",
    "VesselMask",
    "VesselMeasurements",
    "VesselSegmentation",
    "measure_vessels",
    "segment_vessels",
]
