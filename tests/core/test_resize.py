import warnings

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage as ndi

from napari_fovea.core.numerics.filters import masked_gaussian
from napari_fovea.core.numerics.resize import binned, halved_level


@given(st.integers(0, 10**6), st.integers(2, 3))
@settings(max_examples=30, deadline=None, derandomize=True)
def test_binning_is_the_mean_of_what_each_block_holds(seed, ndim):
    rng = np.random.default_rng(seed)
    values, factors = rng.random(rng.integers(1, 12, ndim), np.float32), rng.integers(1, 5, ndim)
    values[values < 0.3] = np.nan
    padded = np.pad(
        values, [(0, extra) for extra in -np.array(values.shape) % factors], constant_values=np.nan
    )
    blocks = padded.reshape(np.column_stack([padded.shape // factors, factors]).ravel())
    with warnings.catch_warnings(action="ignore"):
        expected = np.nanmean(blocks, tuple(range(1, 2 * ndim, 2)))
    np.testing.assert_allclose(binned(values, factors.tolist()), expected, rtol=1e-5)


def test_a_pyramid_averages_intensities_and_makes_no_new_labels():
    stripes = np.tile(np.array([10, 30], np.uint8), (4, 3))
    np.testing.assert_array_equal(halved_level(stripes, "YX", False), np.full((2, 3), 20))
    np.testing.assert_array_equal(halved_level(stripes, "YX", True), np.full((2, 3), 10))


def test_a_masked_blur_sees_only_what_is_known(rng):
    values, known = rng.random((20, 30), np.float32), rng.random((20, 30)) > 0.3
    total, weight = (ndi.gaussian_filter(at, 2, truncate=3) for at in (values * known, 1.0 * known))
    found = masked_gaussian(np.where(known, values, np.nan), known, 2.0)
    np.testing.assert_allclose(found, total / weight, rtol=1e-4)
