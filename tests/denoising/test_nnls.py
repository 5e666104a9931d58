import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from napari_fovea.denoising.nnls import nnls


@given(st.integers(0, 10_000), st.integers(1, 40), st.floats(-6, 0))
def test_it_comes_as_near_as_scipy_even_with_columns_that_are_much_alike(seed, count, unlikeness):
    rng = np.random.default_rng(seed)
    columns = rng.random((60, 3)) @ rng.random((3, count))
    columns += 10**unlikeness * rng.normal(size=columns.shape)
    columns[:, -1] = columns[:, 0]
    wanted = rng.random(60)
    weights, distance = nnls(columns, wanted)
    assert weights.min() >= 0
    assert distance == pytest.approx(optimize.nnls(columns, wanted)[1], rel=1e-5)
