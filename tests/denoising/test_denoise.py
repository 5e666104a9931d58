import dask.array as da
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi
from skimage import data, feature

import napari_fovea as fovea
from napari_fovea.denoising import residual
from napari_fovea.denoising.network import FORMAT_KEY, SHIPPED_MODEL, SHIPPED_STACK_MODEL

CLEAN = data.camera()[64:192, 160:288].astype(float)


def error(image, clean=CLEAN):
    return np.sqrt(np.mean((np.asarray(image) - clean) ** 2))


@pytest.fixture
def noisy(rng):
    return CLEAN + rng.normal(0, 20, CLEAN.shape)


@pytest.mark.parametrize("sigma", [20, None])
def test_it_beats_the_best_blur(noisy, sigma):
    best_blur = min(error(ndi.gaussian_filter(noisy, width)) for width in (0.6, 0.8, 1, 1.3))
    result = fovea.denoise(noisy, sigma)
    assert result.image.dtype == np.float32
    assert error(result.image) < 0.8 * best_blur


def test_edges_are_found_through_the_noise(noisy):
    edges = np.asarray(fovea.denoise(noisy).edges)
    true_edges = feature.canny(CLEAN, 1.5, 30, 60)
    assert edges[true_edges].mean() > 0.6
    assert edges[ndi.distance_transform_edt(~true_edges) > 4].mean() < 0.3


def test_strength_scales_what_is_removed(noisy):
    removed = [error(fovea.denoise(noisy, strength=value).image, noisy) for value in (0, 0.5, 1, 2)]
    assert removed[0] < 1e-4
    assert removed == sorted(set(removed))


def test_gain_offset_and_container_change_nothing(noisy):
    expected = np.asarray(fovea.denoise(noisy).image)
    stored = da.from_array(noisy * 1e-9 + 5e-6, chunks=50)
    result = np.asarray(fovea.denoise(stored).image, float)
    np.testing.assert_allclose((result - 5e-6) * 1e9, expected, atol=0.02)


def test_colour_gains_more_than_its_planes_alone_and_keeps_alpha(rng):
    clean = data.astronaut()[64:192, 160:288].astype(float)
    noisy = clean + rng.normal(0, 20, clean.shape)
    alpha = rng.integers(256, size=(128, 128, 1))
    result = np.asarray(fovea.denoise(np.dstack([noisy, alpha])).image)
    apart = fovea.denoise(fovea.Image(noisy, "YXC")).image
    assert error(result[..., :3], clean) < 0.95 * error(apart, clean)
    np.testing.assert_array_equal(result[..., 3:], alpha)


@pytest.mark.parametrize("tint", [(1, 1, 1), (0, 1, 0)])
@pytest.mark.parametrize("sigma", [20, None])
def test_grey_stored_as_rgb_gives_the_grey_result(noisy, tint, sigma):
    result = fovea.denoise(noisy[..., None] * tint, sigma).image
    expected = np.asarray(fovea.denoise(noisy, sigma).image)[..., None] * tint
    np.testing.assert_allclose(result, expected, atol=0.5)


def test_frames_share_a_model_and_channels_do_not(rng):
    noise = rng.normal(size=(2, 2, *CLEAN.shape)) * np.reshape([8, 30], (2, 1, 1))
    movie = CLEAN + noise
    movie[1] = movie[0]
    result = fovea.denoise(fovea.Image(movie, "TCYX"), neighbours="none", edges=False)
    assert [model.sigma for model in result.noise] == pytest.approx([8, 30], rel=0.15)
    np.testing.assert_array_equal(*np.asarray(result.image))
    assert result.edges is None


def test_missing_pixels_stay_missing_and_do_not_spread(noisy):
    noisy[40:60, 50:54] = np.nan
    result = np.asarray(fovea.denoise(noisy).image)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(noisy))
    assert np.nanstd(result - CLEAN) < 10


def test_a_constant_image_comes_back_as_it_was():
    result = fovea.denoise(np.full((32, 32), 7, np.uint8), output_type="input")
    np.testing.assert_array_equal(result.image, np.full((32, 32), 7, np.uint8), strict=True)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\x80\x04pickle", "not a usable"), (None, "Cannot")]
)
def test_a_bad_model_file_is_named(noisy, tmp_path, content, cause):
    path = tmp_path / "mine.onnx"
    if content:
        path.write_bytes(content)
    with pytest.raises(fovea.InputError, match=cause):
        fovea.denoise(noisy, model=path)


@given(st.integers(0, 1000), st.integers(2, 20), st.integers(2, 20))
def test_hot_pixels_match_a_plain_reference(seed, rows, columns):
    plane = np.random.default_rng(seed).standard_cauchy((rows, columns)).astype(np.float32)
    ring = np.arange(9).reshape(3, 3) != 4
    low, high, mean = (
        ndi.generic_filter(plane, summary, footprint=ring, mode="mirror")
        for summary in (np.min, np.max, np.mean)
    )
    is_hot = plane - high > np.maximum(residual.HOT_HEIGHT, residual.HOT_ISOLATION * (high - low))
    found = residual.hot_pixels(plane, np.ones_like(plane))
    np.testing.assert_allclose(found, np.where(is_hot, plane - mean, 0), rtol=1e-5)


def test_a_channel_without_data_spoils_only_itself(noisy):
    channels = np.array([noisy, np.full_like(noisy, np.nan)])
    first, second = np.asarray(fovea.denoise(fovea.Image(channels, "CYX")).image)
    np.testing.assert_array_equal(first, fovea.denoise(noisy).image)
    assert np.isnan(second).all()
    with pytest.raises(fovea.InputError, match="only missing"):
        fovea.denoise(channels[1])


@pytest.mark.parametrize(
    ("metadata", "cause"), [({}, "not a Fovea"), ({FORMAT_KEY: "3"}, "update")]
)
def test_other_models_and_later_formats_are_refused(tmp_path, metadata, cause):
    model = onnx.load(SHIPPED_MODEL)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(fovea.InputError, match=cause):
        fovea.denoise(CLEAN, model=tmp_path / "other.onnx")


def test_a_stored_model_of_format_1_runs_whatever_its_layers(tmp_path, rng):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18], metadata_props: ["fovea_denoiser_format": "1"]>
        blur (float[1,1,Y,X] image, float[1,1,Y,X] noise_level, float[1,4,1,1] correlation)
            => (float[1,1,Y,X] noise, float[1,4,Y,X] edge_logits) {
            smooth = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (image)
            noise = Sub (image, smooth)
            edge_logits = Mul (noise_level, correlation)
        }""")
    onnx.save(model, tmp_path / "stored.onnx")
    movie = rng.normal(size=(2, 96, 96))
    result = fovea.denoise(movie, model=tmp_path / "stored.onnx")
    assert np.std(result.image) == pytest.approx(1 / 3, rel=0.1)
    assert result.neighbours == "none"
    assert "each frame was denoised alone" in result.report().summary
    with pytest.raises(fovea.InputError, match="takes no neighbours"):
        fovea.denoise(movie, neighbours="time", model=tmp_path / "stored.onnx")


def test_a_model_that_takes_neighbours_also_serves_a_single_image(noisy):
    assert error(fovea.denoise(noisy, model=SHIPPED_STACK_MODEL).image) < 0.5 * error(noisy)


@pytest.mark.parametrize("sigma", [0, 1e-40, 1e30, 1e308])
@pytest.mark.parametrize("frames", [1, 3])
def test_any_sigma_gives_numbers_in_the_images_range(noisy, sigma, frames):
    result = np.asarray(fovea.denoise(np.array([noisy[:32, :32]] * frames), sigma).image)
    assert np.abs(result - noisy[:32, :32]).max() < np.ptp(noisy)


def test_a_signal_too_weak_to_trust_is_named(rng):
    channels = CLEAN + rng.normal(size=(2, *CLEAN.shape)) * np.reshape([20, 300], (2, 1, 1))
    result = fovea.denoise(fovea.Image(channels, "CYX"))
    assert result.too_weak == (False, True)
    assert "in channel 2 is too weak" in result.report().warning
    assert not fovea.denoise(channels[0]).report().warning
