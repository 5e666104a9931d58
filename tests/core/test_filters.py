import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi

from napari_fovea.core.execution.parallel import parallel_map
from napari_fovea.core.numerics.filters import correlate, gaussian


@given(st.lists(st.integers(1, 12), min_size=1, max_size=3), st.integers(0, 8), st.integers(0, 2))
def test_correlate_matches_scipy(shape, radius, axis):
    rng = np.random.default_rng(0)
    values, taps = rng.random(shape, np.float32), rng.normal(size=2 * radius + 1)
    axis %= len(shape)
    expected = ndi.correlate1d(values, taps, axis)
    np.testing.assert_allclose(correlate(values, taps, axis), expected, atol=1e-5)


def test_pool_tasks_can_filter_without_waiting_on_the_pool(rng):
    planes = rng.random((8, 400, 300), np.float32)
    expected = ndi.gaussian_filter(planes, (0, 2, 2), truncate=3)
    np.testing.assert_allclose(parallel_map(lambda p: gaussian(p, 2), planes), expected, atol=1e-5)
