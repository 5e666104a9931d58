import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi

from napari_fovea import Image, InputError
from napari_fovea.core.errors import Cancelled
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.driver import Output, Plan, Tiling
from napari_fovea.core.execution.progress import Monitor, monitored
from napari_fovea.core.image.pixels import Scale, to_dtype
from napari_fovea.core.image.sampling import sample_windows, value_range
from napari_fovea.core.numerics.filters import gaussian


def blurred(image, side=16, gains=(1,), on_block=lambda: None):
    def apply(gain, block):
        on_block()
        return [gain * gaussian(block.read(image)[0], (0, 1, 1))]

    output = Output(np.dtype("float32"), image.grid.is_colour, image)
    tiling = Tiling("YX", (side, side), (3, 3), align=4)
    return driver.run(Plan(image.grid, gains, apply, tiling, [output]))[0]


@given(st.permutations("TCZYXS"), st.integers(5, 40), st.integers(1, 2))
def test_any_layout_and_tiling_gives_the_whole_image_answer(order, side, frames):
    axes = "".join(order)
    lengths = {"T": frames, "C": 2, "Z": 1, "Y": 31, "X": 22, "S": 3}
    pixels = np.random.default_rng(0).random([lengths[axis] for axis in axes])
    expected = ndi.gaussian_filter(pixels, [axis in "YX" for axis in axes], truncate=3)
    np.moveaxis(expected, axes.index("C"), 0)[1] *= 2
    np.testing.assert_allclose(blurred(Image(pixels, axes), side, (1, 2)), expected, atol=1e-5)


def test_missing_data_does_not_spread(rng):
    pixels = rng.random((40, 40))
    pixels[14:18, 3], pixels[30, 30] = np.nan, np.inf
    np.testing.assert_array_equal(np.isnan(blurred(Image(pixels))), ~np.isfinite(pixels))


def test_alpha_is_carried_unfiltered(rng):
    pixels = rng.integers(0, 255, (40, 40, 4), np.uint8)
    np.testing.assert_array_equal(blurred(Image(pixels)).data[..., 3], pixels[..., 3])


def test_progress_rises_and_cancel_stops_at_the_next_block():
    monitor, seen = Monitor(), []

    def note():
        seen.append(monitor.done)
        if len(seen) == 3:
            monitor.cancel.set()

    with pytest.raises(Cancelled), monitored(monitor):
        blurred(Image(np.zeros((4, 16, 16)), "TYX"), on_block=note)
    assert seen == [0, 0.25, 0.5]


def test_a_job_too_large_is_refused_before_it_allocates():
    with pytest.raises(InputError, match="GB of memory"):
        blurred(Image(da.zeros((10**4, 10**4, 10**4), chunks=(10**4, 1000, 1000))))


@given(st.sampled_from(["u1", "i2", "u4", "i8", "u8", "f2"]), st.floats(-1e30, 1e30))
def test_the_cast_clips_and_never_wraps(name, value):
    dtype = np.dtype(name)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    expected = min(max(value, float(limits.min)), float(limits.max))
    assert float(to_dtype(np.array([value]), dtype)[0]) == pytest.approx(
        expected, rel=1e-3, abs=0.5
    )


def test_a_large_offset_costs_no_digits():
    stored = np.arange(5, dtype=np.int64) + 10**12
    scale = Scale.between(stored.min(), stored.max())
    np.testing.assert_array_equal(
        to_dtype(scale.restore(scale.normalise(stored)), stored.dtype), stored
    )


@pytest.mark.parametrize("shape", [(1, 9000, 9000), (5000, 512, 512), (3, 16, 10**6)])
def test_the_sample_is_bounded(shape):
    image = Image(np.broadcast_to(0, shape), "TYX")
    total = sum(image.select(window).data.size for window in sample_windows(image.grid, 10**6))
    assert 10**6 / 2 < total <= 10**6


def test_an_image_of_nothing_but_gaps_is_refused():
    with pytest.raises(InputError, match="only missing"):
        value_range(Image(np.full((20, 20), np.nan)))
