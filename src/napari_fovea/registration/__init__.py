"""Registration, template matching and drift correction."""

from napari_fovea.registration.drift import Stabilized, stabilize
from napari_fovea.registration.files import load_transform, save_transform
from napari_fovea.registration.matching import Match, Matches, match_template
from napari_fovea.registration.operation import Registered, register
from napari_fovea.registration.overlays import Comparison
from napari_fovea.registration.refinement import align_neighbours
from napari_fovea.registration.transform import Drift, Transform, apply_transform

__all__ = [
    "Comparison",
    "Drift",
    "Match",
    "Matches",
    "Registered",
    "Stabilized",
    "Transform",
    "align_neighbours",
    "apply_transform",
    "load_transform",
    "match_template",
    "register",
    "save_transform",
    "stabilize",
]
