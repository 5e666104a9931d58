import numpy as np
import pytest
from scipy import ndimage as ndi
from scipy.signal import resample
from skimage import data

from napari_fovea import Image
from napari_fovea.denoising.estimation.channel import estimate

SIDE = 160


def head(rng):
    folds = ndi.gaussian_filter(rng.normal(size=(SIDE, SIDE)), 4)
    folds /= folds.std()
    inside = np.hypot(*(np.indices(folds.shape) - SIDE / 2) / [[[68]], [[56]]]) < 1
    return ndi.gaussian_filter(inside * (100.0 + 30 * (folds > 0.3) - 30 * (folds < -0.8)), 0.5)


def zero_filled(factor):
    side = int(factor * SIDE)
    return lambda signal: np.abs(resample(resample(signal, side, axis=0), side, axis=1))


def interpolated(factor, order):
    return lambda signal: ndi.zoom(np.abs(signal), factor, order=order)


RESAMPLED = {
    "zero-filled by 1.5": zero_filled(1.5),
    "zero-filled by 2": zero_filled(2),
    "zero-filled by 4": zero_filled(4),
    "linear by 2": interpolated(2, 1),
    "linear by 4": interpolated(4, 1),
    "cubic by 3": interpolated(3, 3),
    "turned": lambda signal: ndi.rotate(np.abs(signal), 7, order=1, reshape=False, mode="reflect"),
}


@pytest.mark.parametrize("has_air", [True, False])
@pytest.mark.parametrize("kind", RESAMPLED)
def test_the_noise_of_a_resampled_scan_is_found(rng, kind, has_air):
    signal = head(rng) + 0j
    noise = rng.normal(0, 4, (SIDE, SIDE, 2)) @ [1, 1j]
    clean, noisy = RESAMPLED[kind](signal), RESAMPLED[kind](signal + noise)
    tissue = clean > 30
    pixels = (noisy * (tissue | has_air)).astype(np.float32)
    level = estimate(Image(pixels)).in_image_units().level(pixels)
    assert level[tissue].mean() == pytest.approx((noisy - clean)[tissue].std(), rel=0.35)


@pytest.mark.parametrize("factor", [1, 2, 3])
@pytest.mark.parametrize("name", ["grass", "gravel"])
def test_enlarged_texture_is_not_noise(name, factor):
    inside = np.hypot(*np.indices((256, 256)) - 128) < 110
    picture = ndi.zoom(inside * (40 + 0.7 * getattr(data, name)()[:256, :256]), factor)
    assert estimate(Image(picture)).in_image_units().sigma < 1


def test_a_fine_scan_has_noise_although_no_tissue_is_flat(rng):
    shading = ndi.gaussian_filter(rng.normal(size=(4, SIDE, SIDE)), (0, 4, 4))
    noise = ndi.gaussian_filter(rng.normal(size=shading.shape), (0, 0.6, 0.6))
    volume = (head(rng) > 30) * (head(rng) + 6 * shading / shading.std() + 2 * noise / noise.std())
    found = estimate(Image(volume, "ZYX", units="mm"), along="Z").in_image_units()
    assert found.sigma == pytest.approx(2, rel=0.3)
