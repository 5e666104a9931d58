"""Which planes of a volume are denoised.

They follow from its geometry and not from the order of its array, which napari's reader changes.
"""

from dataclasses import replace
from itertools import permutations

import numpy as np

from napari_fovea.core.image import Image
from napari_fovea.core.image.grid import Grid
from napari_fovea.core.image.image import SMALLEST_SIDE

# Voxels at least this many times as long as they are wide come from thick slices.
THICK = 1.1


def slice_axes(grid: Grid) -> str:
    """The letters of the axis that crosses the slices, and of their rows and columns."""
    if grid.size("Z") == 1:
        return "ZYX"
    volume = grid.reordered("ZYX")
    spacing = np.array(volume.spacing)
    cosines = np.abs(volume.affine[:-1, :-1]) / spacing
    by_world = max(permutations(range(3)), key=lambda order: cosines[range(3), order].sum())
    finest, middle, coarsest = np.sort(spacing)
    across = by_world[0]
    if min(volume.shape) < SMALLEST_SIDE:
        across = min(by_world, key=lambda axis: volume.shape[axis])
    elif len(set(volume.units)) == 1 and coarsest / middle > max(THICK, middle / finest):
        across = int(spacing.argmax())
    return "".join("ZYX"[axis] for axis in sorted(by_world, key=lambda axis: axis != across))


def as_slices(image: Image) -> Image:
    """The same pixels, with their axes renamed so that Y and X span the slices."""
    axes = image.axes.translate(str.maketrans(slice_axes(image.grid), "ZYX"))
    return image if axes == image.axes else image.changed(grid=replace(image.grid, axes=axes))
