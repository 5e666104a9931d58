from itertools import permutations

import numpy as np
import pytest

import napari_fovea as fovea
from napari_fovea.denoising.slices import slice_axes


def stored_as(order, pixels, spacing):
    """The same voxels in the same places, with the array's axes in another `order`."""
    affine = np.diag([*spacing, 1.0])[:, [*order, 3]]
    return fovea.Image(pixels.transpose(order), "ZYX", affine=affine, units="mm")


@pytest.mark.parametrize(
    ("shape", "spacing", "across"),
    [
        ((20, 20, 20), (1, 1, 1), 0),
        ((20, 20, 20), (0.5, 0.7, 0.7), 0),
        ((20, 20, 20), (0.9, 1.1, 5), 2),
        ((20, 20, 20), (1, 3, 1), 1),
        ((20, 20, 6), (1, 1, 1), 2),
        ((6, 20, 20), (1, 3, 1), 0),
    ],
)
def test_the_slices_follow_from_the_geometry_alone(shape, spacing, across):
    for order in permutations(range(3)):
        letters = slice_axes(stored_as(order, np.zeros(shape), spacing).grid)
        found = [order["ZYX".index(letter)] for letter in letters]
        assert found == [across, *(axis for axis in range(3) if axis != across)]


@pytest.mark.parametrize("neighbours", ["auto", "none"])
def test_the_order_of_the_array_changes_no_voxel(rng, neighbours):
    pixels = rng.poisson(5 + np.indices((24, 30, 6)).sum(0)).astype(np.float32)
    pixels[3:6, 8:12, 2] = np.nan
    turned, as_acquired = (
        np.asarray(fovea.denoise(stored_as(order, pixels, (1, 1, 4)), neighbours=neighbours).image)
        for order in ((0, 1, 2), (2, 0, 1))
    )
    np.testing.assert_array_equal(turned.transpose(2, 0, 1), as_acquired)
