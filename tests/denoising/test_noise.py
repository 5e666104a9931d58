import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi
from skimage import data

from napari_fovea.core.image import Image
from napari_fovea.denoising.estimation import spectrum
from napari_fovea.denoising.estimation.channel import estimate

SCENE = data.camera()[:384, 64:448].astype(float)


def measure(pixels):
    return estimate(Image(pixels)).in_image_units()


def blurred_noise(rng, widths):
    noise = ndi.gaussian_filter(rng.normal(size=SCENE.shape), widths)
    return noise / noise.std()


@pytest.mark.parametrize("sigma", [5, 25, 50])
def test_white_noise_is_found_white_and_uniform(rng, sigma):
    model = measure(SCENE + rng.normal(0, sigma, SCENE.shape))
    assert model.sigma == pytest.approx(sigma, rel=0.05)
    assert (model.gain, model.correlation) == (0, (0, 0, 0, 0))


def test_a_cameras_gain_and_offset_are_found(rng):
    cell = data.cell()[250:, 200:]
    model = measure(3 * rng.poisson(cell) + 500 + rng.normal(0, 4, cell.shape))
    assert model.gain == pytest.approx(3, rel=0.1)
    assert model.gain * 700 + model.offset == pytest.approx(3 * 200 + 16, rel=0.1)


@pytest.mark.parametrize("widths", [(0.5, 0.5), (0.9, 0.9), (0, 0.7)])
def test_correlation_is_found_along_each_axis(rng, widths):
    noise = blurred_noise(rng, widths)
    expected = [np.mean(noise * np.roll(noise, lag, axis)) for lag in (1, 2) for axis in (0, 1)]
    model = measure(SCENE + 15 * noise)
    assert 15 < model.sigma < 17.5  # Correlated noise is rated a little high on purpose.
    assert model.correlation == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("rate", [0.05, 0.3, 2])
def test_single_photons_are_noise(rng, rate):
    assert measure(rng.poisson(rate, (256, 256))).sigma == pytest.approx(rate**0.5, rel=0.1)


def outside_a_circle(pixels):
    return np.where(np.hypot(*np.indices(pixels.shape) - 192) > 170, -2000, pixels)


def with_hot_pixels(pixels):
    return pixels + 60_000 * (np.random.default_rng(1).random(pixels.shape) < 1e-3)


@pytest.mark.parametrize(
    "spoil", [outside_a_circle, with_hot_pixels, lambda x: x.clip(None, 190), lambda x: x.clip(20)]
)
def test_borders_clipping_and_hot_pixels_do_not_sway_it(rng, spoil):
    model = measure(spoil(SCENE + rng.normal(0, 8, SCENE.shape)))
    assert np.sqrt(model.gain * 130 + model.offset) == pytest.approx(8, rel=0.15)


@pytest.mark.parametrize("name", ["grass", "gravel", "brick", "shepp_logan_phantom"])
def test_texture_and_edges_are_not_noise(name):
    picture = getattr(data, name)()
    assert measure(picture).sigma < 0.01 * np.ptp(picture)


@given(st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_the_model_is_in_the_images_own_units(gain, offset):
    counts = np.random.default_rng(0).poisson(np.linspace(2, 90, 96), (96, 96))
    plain, scaled = measure(counts), measure(gain * (counts + offset))
    assert scaled.sigma == pytest.approx(gain * plain.sigma, rel=0.02)
    expected = gain**2 * (plain.gain * 40 + plain.offset)
    assert scaled.gain * gain * (40 + offset) + scaled.offset == pytest.approx(expected, rel=0.02)


def test_expected_power_matches_simulated_patches(rng):
    noise = ndi.uniform_filter1d(rng.normal(size=(4000, 12, 14)), 3)[..., 1:-1]
    covariance = np.zeros((12, 12))
    covariance[0, :3] = 3 / 9, 2 / 9, 1 / 9
    simulated = spectrum.patch_power(noise).mean(0)
    np.testing.assert_allclose(spectrum._expected_power(covariance), simulated, rtol=0.1)


GRASS = data.grass()[:160, :160].astype(float)


def between_frames(movie):
    return estimate(Image(movie, "TYX"), along="T").in_image_units()


@pytest.mark.parametrize("sigma", [2, 15])
@pytest.mark.parametrize("blur", [0, 0.6])
def test_differences_between_frames_find_the_noise_on_any_texture(rng, sigma, blur):
    model = between_frames(ndi.gaussian_filter(GRASS, blur) + rng.normal(0, sigma, (5, 160, 160)))
    assert model.sigma == pytest.approx(sigma, rel=0.05)
    assert (model.gain, model.correlation) == (0, (0, 0, 0, 0))


@pytest.mark.parametrize("step", [0.4, 3])
def test_moving_texture_is_not_noise(rng, step):
    movie = np.array([ndi.shift(GRASS, (step * at, 0), mode="wrap") for at in range(6)])
    assert between_frames(movie + rng.normal(0, 3, movie.shape)).sigma < 3.5


@pytest.mark.parametrize("own", [0, 5, 10])
def test_noise_that_frames_share_counts_too(rng, own):
    movie = SCENE + rng.normal(0, 10, SCENE.shape) + rng.normal(0, own, (3, *SCENE.shape))
    assert between_frames(movie).sigma == pytest.approx(np.hypot(10, own), rel=0.05)


@pytest.mark.parametrize("name", ["grass", "gravel"])
def test_texture_beside_air_is_not_noise_that_grows(rng, name):
    tissue = np.hypot(*np.indices((192, 192)) - 96) < 76
    clean = ndi.gaussian_filter(tissue * (40 + 0.7 * getattr(data, name)()[:192, :192]), 0.6)
    model = measure(clean + rng.normal(0, 2, clean.shape))
    assert np.sqrt(model.gain * 130 + model.offset) == pytest.approx(2, rel=0.2)


def test_photon_noise_in_bright_moving_spots_still_grows(rng):
    seeds = (rng.random((4, 192, 192)) < 0.02) * (np.hypot(*np.indices((192, 192)) - 96) < 45)
    glow = 20 + ndi.gaussian_filter(seeds * 8000.0, (0, 2, 2))
    assert between_frames(rng.poisson(glow)).gain == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize("shape", [(32, 40), (128, 128)])
def test_noise_is_found_on_a_regular_pattern(rng, shape):
    rows, columns = np.indices(shape)
    counts = rng.poisson(60 + 50 * np.sin(rows / 2.5) * np.cos(columns / 3))
    assert measure(counts).sigma == pytest.approx(60**0.5, rel=0.25)


@pytest.mark.parametrize(("size", "step"), [(1.5, 1), (1.5, 0), (0.9, 1), (0.9, 0), (2.5, 1)])
def test_clean_mottle_is_not_noise_whether_or_not_it_drifts(rng, size, step):
    mottle = ndi.gaussian_filter(rng.normal(size=(120, 112)), size)
    movie = np.array([mottle[step * at :][:112] for at in range(5)]) / mottle.std()
    assert between_frames(movie).sigma < 0.1
    assert size < 1.2 or measure(movie[0]).sigma < 0.1


def test_differences_show_a_correlation_too_faint_to_tell_from_texture(rng):
    white = rng.normal(size=(6, 160, 161))
    noise = 20 * (white[..., 1:] + 0.15 * white[..., :-1])
    assert between_frames(GRASS + noise).correlation == pytest.approx((0, 0.15, 0, 0), abs=0.05)
