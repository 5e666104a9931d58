import numpy as np
import pytest
from scipy import ndimage as ndi
from skimage import data

import napari_fovea as fovea
from napari_fovea.denoising import rician

RADIUS = np.hypot(*np.indices((192, 192)) - 96)
AIR, DARK = RADIUS > 82, RADIUS < 16
HEAD = ndi.gaussian_filter(
    np.select([RADIUS < 22, RADIUS < 76], [18, 60 + 0.6 * data.brick()[:192, :192]]), 0.6
)


def magnitude(rng, signal, sigma):
    return np.hypot(rng.normal(signal, sigma), rng.normal(0, sigma, np.shape(signal)))


@pytest.mark.parametrize("signal", [0, 1, 2.5, 8, 5000])
def test_the_tables_match_simulated_magnitudes(rng, signal):
    values = magnitude(rng, np.full(200_000, signal), 1)
    mean = np.float32([values.mean()])
    assert mean - rician.bias(mean) == pytest.approx(signal, abs=0.03)
    assert rician.deviation(mean) == pytest.approx(values.std(), abs=0.01)


@pytest.mark.parametrize("frames", [1, 4])
def test_magnitude_mri_loses_its_floor(rng, frames):
    scan = magnitude(rng, np.array([HEAD] * frames), 12).round().astype(np.uint16)
    result = fovea.denoise(scan)
    assert result.noise[0].sigma == pytest.approx(12, rel=0.03)
    assert "Rician" in result.report().summary
    clean = np.asarray(result.image)
    assert 0 <= clean[:, AIR].mean() < 0.2 * scan[:, AIR].mean()
    assert clean[:, DARK].mean() == pytest.approx(18, abs=1.8)
    kept = np.asarray(fovea.denoise(scan, remove_floor=False).image)
    assert kept[:, AIR].mean() == pytest.approx(scan[:, AIR].mean(), rel=0.02)


@pytest.mark.parametrize(
    "acquire",
    [
        lambda rng: rng.poisson(3.66 + HEAD / 12),
        lambda rng: rng.poisson(3.66 + HEAD),
        lambda rng: rng.normal(HEAD + 19, 10).clip(0),
        lambda rng: rng.gamma(3.66 + HEAD / 5),
        lambda rng: fovea.Image(magnitude(rng, HEAD, 12), modality="CT"),
    ],
)
def test_other_dim_backgrounds_keep_their_brightness(rng, acquire):
    noisy = acquire(rng)
    result = np.asarray(fovea.denoise(noisy).image)
    assert result[AIR].mean() == pytest.approx(np.asarray(noisy)[AIR].mean(), rel=0.03)
