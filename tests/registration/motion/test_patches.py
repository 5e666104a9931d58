import numpy as np
import pytest
from scipy import ndimage as ndi

from napari_fovea import Image
from napari_fovea.registration.motion.comparison.features import destripe
from napari_fovea.registration.motion.comparison.patches import means_without, patch_terms
from napari_fovea.registration.motion.series import FrameSeries


@pytest.mark.parametrize("shape", [(45, 70), (13, 30, 41)])
@pytest.mark.parametrize("seed", range(3))
def test_the_terms_give_a_small_shift_whatever_the_gain(shape, seed):
    rng = np.random.default_rng(seed)
    template = ndi.gaussian_filter(rng.normal(size=shape), 2).astype(np.float32)
    shift = rng.uniform(-0.2, 0.2, len(shape))
    frame = rng.uniform(0.3, 3) * ndi.shift(template, -shift, mode="nearest")
    frame[..., 5:9, 7:20] = np.nan
    level = FrameSeries(Image(np.stack([template] * 2), "T" + "ZYX"[-len(shape) :]), "T").levels[0]
    terms = patch_terms(frame[None], template[None], level)
    found = np.linalg.solve(terms.hessian.sum(axis=(2, 3)), terms.gradient.sum(axis=(1, 2)))
    np.testing.assert_allclose(found, shift, atol=0.05)


def test_each_frame_is_left_out_of_its_own_mean(rng):
    frames = rng.random((4, 9, 11), np.float32)
    frames[1, 2:4] = np.nan
    total, weight = np.nansum(frames, axis=0), np.isfinite(frames).sum(axis=0, dtype=np.float32)
    expected = [np.nanmean(np.delete(frames, frame, 0), axis=0) for frame in range(4)]
    found = means_without(total, weight, frames, np.ones(4, bool), 0.5)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_only_striped_frames_lose_their_medians(rng):
    frames = rng.normal(size=(2, 80, 90)).astype(np.float32)
    striped = frames.copy()
    striped[1] += rng.normal(0, 5, (80, 1)) + rng.normal(0, 5, 90)
    destripe(striped)
    np.testing.assert_array_equal(striped[0], frames[0])
    assert (striped[1] - frames[1]).std() < 0.35
