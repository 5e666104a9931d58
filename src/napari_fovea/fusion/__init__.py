"""One picture from a focus stack or from several modalities, and measures of how good it is."""

from napari_fovea.fusion.operation import Fused, fuse
from napari_fovea.fusion.quality import fusion_quality, lost_edges

__all__ = ["Fused", "fuse", "fusion_quality", "lost_edges"]
