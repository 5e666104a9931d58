import numpy as np
import pytest

from napari_fovea.core.numerics.statistics import median


@pytest.mark.parametrize("shape", [1, 2, 7, 1000, (5, 7), (6, 9)])
def test_the_median_is_numpys(shape):
    values = np.random.default_rng(0).normal(size=shape).round(1)
    kept = values.copy()
    assert median(values) == np.median(values)
    np.testing.assert_array_equal(values, kept)


def test_no_values_have_no_median():
    assert np.isnan(median(np.zeros(0)))
