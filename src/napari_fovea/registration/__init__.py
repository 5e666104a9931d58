"""Registration, template matching and drift correction."""

from napari_fovea.registration.refinement import align_neighbours

__all__ = ["align_neighbours"]
