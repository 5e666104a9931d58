"""People measure from denoised images."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage as ndi
from skimage import data

import napari_fovea as fovea
from napari_fovea.core.image.pixels import load
from napari_fovea.core.numerics.transforms import Affine
from napari_fovea.denoising import denoise as operation
from napari_fovea.registration.transform import Transform


def denoised(pixels, **settings):
    return np.asarray(fovea.denoise(pixels, **settings).image, float)


def test_dim_and_bright_regions_each_keep_their_mean(rng):
    bright = np.indices((256, 256)).sum(0) > 256
    counts = rng.poisson(np.where(bright, 200, 2)).astype(np.uint16)
    result = denoised(counts)
    for region in (np.ones_like(bright), bright, ~bright):
        assert result[region].mean() == pytest.approx(counts[region].mean(), rel=0.02)


@pytest.mark.parametrize("rate", [0.2, 1.0])
def test_a_few_photons_keep_their_mean(rng, rate):
    counts = rng.poisson(rate, (192, 192)).astype(np.uint8)
    result = denoised(counts)
    assert result.mean() == pytest.approx(counts.mean(), rel=0.01)
    assert result.std() < 0.2 * counts.std()


def test_dim_cells_on_a_dark_field_keep_their_brightness(rng):
    cells = ndi.gaussian_filter(rng.normal(size=(320, 320)), 16) > 0.008
    counts = rng.poisson(ndi.gaussian_filter(np.where(cells, 2, 0.2), 2))
    result = denoised(counts)
    for region in (ndi.binary_erosion(part, iterations=6) for part in (cells, ~cells)):
        assert result[region].mean() == pytest.approx(counts[region].mean(), rel=0.03)


def test_a_16_bit_ramp_gains_no_bands(rng):
    ramp = np.tile(np.linspace(1000, 60_000, 384), (256, 1))
    noisy = (ramp + rng.normal(0, 100, ramp.shape)).round().astype(np.uint16)
    result = denoised(noisy, output_type="input")
    assert np.std(result - ramp) < 40
    steps = np.diff(result.mean(0))[8:-8]
    np.testing.assert_allclose(steps, ramp[0, 1] - ramp[0, 0], rtol=0.15)


@pytest.mark.parametrize(("width", "peak"), [(1, 5), (1.5, 10), (3, 10)])
def test_spots_keep_their_integral(rng, width, peak):
    distance = np.hypot(*(np.indices((384, 384)) % 48 - 23.7))
    spots = peak * np.exp(-0.5 * (distance / width) ** 2)
    noisy = 100 + spots + rng.normal(size=spots.shape)
    inside, around = distance < 3.5 * width, (distance > 4 * width) & (distance < 6 * width)
    before, after = (
        (each[inside] - each[around].mean()).sum() for each in (noisy, denoised(noisy))
    )
    assert after == pytest.approx(before, rel=0.035)


@pytest.mark.parametrize("blur", [0, 0.7])
def test_an_empty_field_grows_no_structure(rng, blur):
    noise = ndi.gaussian_filter(rng.normal(size=(256, 256)), blur)
    result = denoised(noise / noise.std())
    assert result.std() < (0.15 if blur else 0.06)
    assert np.abs(result[4:-4, 4:-4]).max() < 1


def streakiness(picture):
    """How far gradients line up over about 25 pixels."""
    down, across = (ndi.gaussian_filter(picture, 1, order) for order in ((1, 0), (0, 1)))
    yy, xx, xy = (ndi.gaussian_filter(each, 7) for each in (down**2, across**2, down * across))
    return np.mean(np.hypot(yy - xx, 2 * xy) / (yy + xx))


@pytest.mark.parametrize(("size", "contrast"), [(1.7, 0.25), (2.5, 0.3), (4, 0.2)])
def test_faint_mottle_stays_mottle(rng, size, contrast):
    mottle = ndi.gaussian_filter(rng.normal(size=(224, 224)), size)
    mottle *= contrast / mottle.std()
    noisy = mottle + rng.normal(size=mottle.shape)
    result = denoised(noisy)
    assert streakiness(result) < 1.1 * streakiness(mottle) + 0.05
    assert np.std(result - mottle) < 0.85 * contrast


@pytest.mark.parametrize("shape", [(16, 17), (61, 43), (250, 203)])
def test_no_checkerboard_at_any_size(rng, shape):
    result = np.mean([denoised(rng.normal(size=shape), sigma=1) for _ in range(4)], 0)
    phases = [result[row::2, column::2].mean() for row in (0, 1) for column in (0, 1)]
    assert np.ptp(phases) < 0.03


@pytest.mark.parametrize("dimming", [8, 200])
def test_tiles_leave_no_seam(rng, monkeypatch, dimming):
    noisy = rng.poisson(data.camera()[:501, :437] / dimming)
    whole = fovea.denoise(noisy)
    monkeypatch.setattr(operation, "TILING", replace(operation.TILING, side=(240, 220)))
    tiled = fovea.denoise(noisy)
    np.testing.assert_allclose(tiled.image, whole.image, atol=1e-3 * whole.noise[0].sigma)
    np.testing.assert_allclose(tiled.edges, whole.edges, atol=1e-4)


@pytest.mark.parametrize("name", ["camera", "gravel", "shepp_logan_phantom"])
def test_a_clean_image_comes_back_all_but_unchanged(name):
    clean = getattr(data, name)()[:320, :320].astype(float)
    assert np.std(denoised(clean) - clean) < 0.004 * np.ptp(clean)


def test_padding_and_saturation_keep_their_value(rng):
    noisy = data.camera()[:200, :200] + rng.normal(0, 10, (200, 200))
    noisy[:40], noisy[100:140, 100:160] = -1000, 400
    result = denoised(noisy)
    np.testing.assert_allclose(result[:40], -1000, atol=1e-3)
    np.testing.assert_allclose(result[100:140, 100:160], 400, atol=1e-3)
    assert result[41:44].mean() == pytest.approx(noisy[41:44].mean(), abs=3)


def test_a_hot_pixel_neither_spreads_nor_goes_unasked(rng):
    noisy = rng.normal(100, 5, (128, 128))
    hot = noisy.copy()
    hot[60, 70] = 60_000
    kept, removed = denoised(hot), denoised(hot, remove_hot_pixels=True)
    assert kept[60, 70] == pytest.approx(60_000, abs=20)
    kept[60, 70] = 100
    assert max(np.abs(kept - 100).max(), np.abs(removed - 100).max()) < 4


def test_the_border_that_a_move_left_stays_missing_data(rng):
    noisy = fovea.Image(rng.poisson(data.camera()[:128, :128] + 30.0).astype(np.uint16))
    moved = Transform(Affine.translation([6, -30]), noisy.grid, noisy.grid).apply(noisy)
    before, after = (load(image, {}, "YX") for image in (moved, fovea.denoise(moved).image))
    assert np.isnan(before).mean() > 0.2
    np.testing.assert_array_equal(np.isnan(after), np.isnan(before))
