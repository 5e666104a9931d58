import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi

from napari_fovea import Image, InputError
from napari_fovea.core.image.units import conversion
from napari_fovea.core.numerics import resampling
from napari_fovea.core.numerics.interpolation import warp
from napari_fovea.core.numerics.resampling import resample
from napari_fovea.core.numerics.transforms import Affine, Deformation, rotation


@given(st.integers(2, 3), st.integers(0, 99), st.sampled_from([(0, "nearest"), (1, "linear")]))
def test_the_kernel_agrees_with_scipy(ndim, seed, kind):
    rng, shape = np.random.default_rng(seed), (7, 9, 11)[-ndim:]
    values = rng.random(shape, np.float32)
    linear = Affine.of(np.eye(ndim) + rng.normal(0, 0.2, (ndim, ndim)), rng.normal(0, 2, ndim))
    offsets = rng.normal(size=(ndim, *shape)).astype(np.float32)
    places = np.moveaxis(linear.map_points(np.moveaxis(np.indices(shape), 0, -1)), -1, 0) + offsets
    expected = ndi.map_coordinates(values, places, order=kind[0], mode="nearest")
    for place, length in zip(places, shape, strict=True):
        expected[(place < -0.5) | (place > length - 0.5)] = np.nan
    np.testing.assert_allclose(warp(values, linear, shape, kind[1], offsets), expected, atol=1e-5)


@pytest.mark.parametrize("ndim", [2, 3])
def test_cubic_reproduces_a_parabola(ndim):
    def parabola(places):
        return (places**2).sum(0).astype(np.float32)

    places, inner = np.indices((9,) * ndim), (slice(1, -2),) * ndim
    result = warp(parabola(places), Affine.translation([0.3] * ndim), (9,) * ndim, "cubic")
    np.testing.assert_allclose(result[inner], parabola(places + 0.3)[inner], atol=1e-3)


@pytest.mark.parametrize("shape", [(30, 150), (6, 20, 70)])
@pytest.mark.parametrize("kind", ["linear", "cubic"])
@pytest.mark.parametrize("seed", range(3))
def test_runs_of_pixels_equal_single_ones(shape, kind, seed):
    rng, ndim = np.random.default_rng(seed), len(shape)
    values = rng.random(shape, np.float32)
    small = Affine.of(np.eye(ndim) + rng.normal(0, 0.008, (ndim, ndim)), rng.normal(0, 2, ndim))
    # With the last two axes swapped, no two neighbours come from one run.
    swap = Affine.of(np.eye(ndim)[[*range(ndim - 2), -1, -2]])
    single = warp(values, small @ swap, (*shape[:-2], shape[-1], shape[-2]), kind)
    np.testing.assert_allclose(warp(values, small, shape, kind), single.swapaxes(-1, -2), atol=1e-4)


@pytest.mark.parametrize("dtype", ["u2", "f8"])
def test_a_batch_of_frames_equals_each_alone(rng, dtype):
    image = Image(rng.uniform(1, 999, (4, 2, 20, 30)).astype(dtype), "TCYX")
    moves = [Affine.translation(by) for by in [(0, 0), (1.5, -2.25), (3, 1), (50, 0)]]
    alone = [resample(image.select({"T": at}), image.grid, move) for at, move in enumerate(moves)]
    np.testing.assert_allclose(resample(image, image.grid, moves), alone, atol=1e-3)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i8", "f8", "?"])
def test_a_whole_pixel_shift_copies_values(rng, dtype):
    image = Image((rng.random((20, 30)) * 2**60 % (2**60 if "8" in dtype else 200)).astype(dtype))
    result = resample(image, image.grid, Affine.translation([3, -2]), fill=1).data
    np.testing.assert_array_equal(result[:-3, 2:], image.data[3:, :-2])
    assert (result[-3:] == 1).all()
    assert (result[:, :2] == 1).all()


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_sharp_edges_stay_in_range(dtype):
    pixels = np.zeros((20, 20), np.uint8)
    pixels[:, 10:] = 255
    image = Image(pixels)
    row = resample(image, image.grid, Affine.translation([0, 0.4]), dtype=dtype).data[5]
    assert (np.diff(row.astype(float)) >= 0).all()
    assert (row.min(), row.max()) == (0, 255)


def test_missing_data_does_not_spread(rng):
    pixels = rng.random((20, 20))
    pixels[5, 5], pixels[9, 9] = np.nan, np.inf
    result = resample(Image(pixels), Image(pixels).grid, Affine.translation([0.3, 0.2]))
    np.testing.assert_array_equal(np.isnan(result), ~np.isfinite(pixels))


def test_units_meet_and_other_axes_stay(rng):
    pixels = rng.integers(0, 255, (2, 20, 20, 4), np.uint8)
    image = Image(da.from_array(pixels), "TYXS", (5, 500, 500, 1), units="nm")
    affine = [[0.5, 0, 1], [0, 0.5, 2], [0, 0, 1]]
    result = resample(image, Image(np.empty((8, 9)), affine=affine, units="um").grid)
    np.testing.assert_array_equal(result, pixels[:, 2:10, 4:13])
    assert result.spacing == (5, 0.5, 0.5, 1)
    assert result.units[1:3] == ("um", "um")


def test_units_that_do_not_convert_are_refused():
    assert conversion("pixel", "mm") == 1
    with pytest.raises(InputError, match="do not convert"):
        conversion("s", "mm")


def test_shrinking_does_not_alias():
    stripes = Image(np.tile([0.0, 1.0], (64, 32)))
    result = resample(stripes, Image(np.empty((16, 16)), spacing=(4, 4)).grid)
    np.testing.assert_allclose(result.data[:, 2:-1], 0.5, atol=0.01)


@pytest.fixture
def deformation(rng):
    field = ndi.gaussian_filter(rng.normal(0, 12, (2, 16, 16)), (0, 2, 2)).astype(np.float32)
    return Deformation(Affine.of(rotation(10), (3, -4)), field, Affine.of(4 * np.eye(2)))


def test_a_deformation_moves_pixels_as_it_moves_points(rng, deformation, monkeypatch):
    monkeypatch.setitem(resampling.TILE_SIDES, "YX", 17)
    image = Image(rng.random((60, 60)))
    places = deformation.map_points(np.moveaxis(np.indices(image.shape), 0, -1))
    expected = ndi.map_coordinates(image.data, np.moveaxis(places, -1, 0), order=1, cval=np.nan)
    result = resample(image, image.grid, deformation, interpolation="linear").data
    inside = np.isfinite(expected)
    np.testing.assert_allclose(result[inside], expected[inside], atol=1e-4)


def test_a_deformation_inverts(rng, deformation):
    points = rng.uniform(0, 60, (50, 2))
    back = deformation.inverse().map_points(deformation.map_points(points))
    np.testing.assert_allclose(back, points, atol=0.3)
