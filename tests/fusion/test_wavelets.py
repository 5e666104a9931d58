import numpy as np
import pytest
from fusion.scenes import GREY, SCENE, focus_pair, modalities, rms
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi
from skimage.io import imread

import napari_fovea as fovea
from napari_fovea.fusion.wavelet import lswt, pcnn

METHODS = ["pcnn", "dwt", "lswt", "lswt-pcnn"]
sides = st.integers(1, 40)


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def reference_split(values, axis, step):
    taps = np.zeros(2 * step + 1)
    taps[[0, -1]] = 1
    detail = values - ndi.correlate1d(values, taps / 2, axis)
    return values + ndi.correlate1d(detail, taps / 4, axis), detail


def reference_counts(stimulus, link_strength, iterations):
    weights = np.array([[0.5**0.5, 1, 0.5**0.5], [1, 0, 1], [0.5**0.5, 1, 0.5**0.5]])
    link, threshold, pulses, counts = np.zeros((4, *stimulus.shape))
    for _ in range(iterations):
        link = np.exp(-1) * link + ndi.correlate(pulses, weights, mode="constant")
        threshold = np.exp(-0.2) * threshold + 20 * pulses
        pulses = 1.0 * (stimulus * (1 + link_strength * link) > threshold)
        counts += pulses
    return counts


def test_the_transform_matches_plain_lifting():
    plane, expected = noise((37, 45)), []
    low = plane.astype(float)
    for level in range(3):
        smooth, rough = reference_split(low, 0, 2**level)
        low, detail = reference_split(smooth, 1, 2**level)
        expected += [detail, *reference_split(rough, 1, 2**level)]
    np.testing.assert_allclose(lswt.decompose(plane, 3), [*expected, low], atol=1e-5)


@given(sides, sides, st.integers(1, 5))
def test_reconstruction_is_perfect(rows, columns, levels):
    plane = noise((rows, columns))
    np.testing.assert_allclose(lswt.reconstruct(lswt.decompose(plane, levels)), plane, atol=1e-5)


def test_a_shifted_image_has_shifted_bands():
    plane = noise((64, 64))
    bands, moved = (np.array(lswt.decompose(one, 2)) for one in (plane, np.roll(plane, 1, 1)))
    np.testing.assert_allclose(moved[..., 11:51], bands[..., 10:50], atol=1e-6)


def test_the_stimulus_and_the_link_strength_match_their_formulas():
    band = noise((20, 31))
    padded = np.pad(band, 1, "edge")

    def at(down, across):
        return padded[1 + down :, 1 + across :][:20, :31]

    bends = sum(
        weight * abs(2 * band - at(down, across) - at(-down, -across))
        for down, across, weight in [(0, 1, 1), (1, 0, 1), (1, 1, 0.7071), (1, -1, 0.7071)]
    )
    window = np.array([[1, 2, 1], [2, 3, 2], [1, 2, 1]]) / 15
    np.testing.assert_allclose(
        pcnn.sum_modified_laplacian(band), ndi.correlate(bends, window), 1e-4
    )
    straight = (at(0, 1) - band) ** 2 + (at(1, 0) - band) ** 2
    slanted = (at(1, 1) - band) ** 2 + (at(1, -1) - band) ** 2
    expected = ndi.uniform_filter(np.sqrt(straight + slanted / 2), 3)
    np.testing.assert_allclose(pcnn.clarity(band), expected, 1e-4)


@given(sides, sides, st.integers(1, 70), st.floats(0, 3), st.integers(0, 99))
def test_firing_counts_match_the_plain_network(rows, columns, iterations, strength, seed):
    stimulus = np.clip(noise((rows, columns), seed) * 1.2 - 0.2, 0, 1).round(3)
    link_strength = strength * noise((rows, columns), seed + 1)
    expected = reference_counts(stimulus, link_strength, iterations)
    np.testing.assert_array_equal(pcnn.firing_counts(stimulus, link_strength, iterations), expected)


@pytest.mark.parametrize("method", METHODS)
def test_copies_fuse_to_themselves(method):
    np.testing.assert_array_equal(fovea.fuse([SCENE] * 3, method).image, SCENE, strict=True)


@pytest.mark.parametrize("method", METHODS)
def test_a_focus_pair_comes_out_sharp_and_says_where_from(method):
    pair = focus_pair()
    result = fovea.fuse(pair, method)
    assert rms(result.image, GREY) < rms(pair[0], GREY) / 3
    assert np.mean(np.asarray(result.source) == (np.arange(192) >= 96)) > 0.95


def test_grey_and_colour_mix():
    grey = modalities()[0]
    fused = np.asarray(fovea.fuse([grey, SCENE[:128, :160]], "pcnn").image, float)
    wanted = SCENE[:128, :160].astype(float)
    redness = [(image[..., 0] - image[..., 2]).ravel() for image in (fused, wanted)]
    assert np.corrcoef(redness)[0, 1] > 0.8


def test_the_papers_medical_figures_are_reached(shared_data):
    pair = [
        imread(path) for path in sorted((shared_data / "fusion/modal/classic/med256").iterdir())
    ]
    reports = {name: fovea.fusion_quality(fovea.fuse(pair, name).image, pair) for name in METHODS}
    assert reports["pcnn"]["qabf"] > 0.7423
    assert reports["pcnn"]["mi"] > 4.2346
    assert reports["dwt"]["qabf"] == pytest.approx(0.5524, abs=0.005)
