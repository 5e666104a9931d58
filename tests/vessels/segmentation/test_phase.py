import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi
from skimage.transform import downscale_local_mean
from vessel_phantoms import dice, distance_to, fundus, line

from napari_fovea import segment_vessels
from napari_fovea.core.numerics.field_of_view import find_field
from napari_fovea.core.numerics.resize import resize
from napari_fovea.vessels.segmentation import phase
from napari_fovea.vessels.segmentation.clustering import class_boundaries, kernel_fuzzy_c_means


def plain_phase_congruency(plane, settings):
    """The formula in NumPy alone, for a plane whose padded size suits the FFT."""
    padded = np.pad(plane, phase.PADDING, "symmetric")
    inner = np.s_[..., phase.PADDING : -phase.PADDING, phase.PADDING : -phase.PADDING]
    radial, angular = phase.log_gabor_bank(padded.shape, settings)
    responses = np.fft.ifft2(np.fft.fft2(padded) * radial * angular[:, None])[inner]
    noise = [phase.noise_threshold(finest[::4, ::4], settings) for finest in responses[:, 0]]
    noise, amplitude = np.reshape(noise, (-1, 1, 1)), np.abs(responses).sum(axis=1)
    if settings.bright_lines:
        energy = np.maximum(responses.real.sum(axis=1) - noise, 0)
        energy = np.minimum(energy, phase.MOST_ENERGY * plane).clip(0)
        return (energy / (amplitude + settings.epsilon)).max(axis=0)
    spread = (amplitude / np.abs(responses).max(axis=1) - 1) / (len(radial) - 1)
    weight = 1 / (1 + np.exp(phase.SPREAD_GAIN * (phase.SPREAD_CUT_OFF - spread)))
    energy = weight * np.maximum(np.abs(responses.sum(axis=1)) - noise, 0)
    return energy.sum(axis=0) / (amplitude.sum(axis=0) + settings.epsilon)


@given(st.integers(0, 1000), st.sampled_from([phase.TUNED, phase.LITERAL]))
def test_phase_congruency_matches_plain_numpy(seed, settings):
    plane = np.random.default_rng(seed).normal(0, 0.3, (32, 48)).astype(np.float32)
    plane[:, 20:23] += 3
    found = phase.phase_congruency(plane, np.ones(plane.shape, bool), settings)
    np.testing.assert_allclose(found, plain_phase_congruency(plane, settings), atol=1e-4)
    assert 19 <= found.mean(axis=0).argmax() <= 23


def test_hats_raise_peaks_and_deepen_dips():
    profile = np.tile(np.float32([1, 1, 1, 1.5, 1, 1, 1, 0.75, 1, 1, 1]), (5, 1))
    assert phase.enhance_by_hats(profile, 3)[2, [0, 3, 7]].tolist() == [1, 2, 0.5]


@given(st.integers(0, 1000), st.sampled_from([3, 15]))
def test_hats_match_scipy(seed, window):
    plane = np.random.default_rng(seed).random((11, 40), np.float32)
    expected = plane + ndi.white_tophat(plane, window) - ndi.black_tophat(plane, window)
    np.testing.assert_allclose(phase.enhance_by_hats(plane, window), expected.clip(0), atol=1e-6)


def test_clustering_finds_three_modes(rng):
    values = np.concatenate(
        [rng.normal(at, 0.02, n) for at, n in ((0.1, 9000), (0.5, 900), (0.9, 300))]
    )
    counts, edges = np.histogram(values, 200, (0, 1))
    assert kernel_fuzzy_c_means(edges[1:] - 0.0025, counts) == pytest.approx(
        (0.1, 0.5, 0.9), abs=0.01
    )
    assert class_boundaries(7 * values) == pytest.approx((2.1, 4.9), abs=0.1)
    assert class_boundaries(np.zeros(9)) == (0, 0)


def test_resize_averages_down_and_keeps_a_ramp_up(rng):
    values = rng.random((6, 9, 12), np.float32)
    np.testing.assert_allclose(
        resize(values, (3, 3, 3)), downscale_local_mean(values, (2, 3, 4)), 1e-5
    )
    ramp = resize(np.arange(10, dtype=np.float32)[None], (1, 20))[0]
    np.testing.assert_allclose(ramp[1:-1], np.arange(1, 19) / 2 - 0.25)


@pytest.mark.parametrize("surround", [0, 20, 255])
@pytest.mark.parametrize("rows", [slice(None), slice(40, -40)])
def test_the_field_is_found_in_any_surround_and_when_cut(surround, rows):
    pixels, _, field = fundus(surround=surround)
    found = find_field(pixels[rows].transpose(2, 0, 1) / np.float32(255))
    assert dice(found.inside, field[rows]) > 0.99
    assert found.diameter == pytest.approx(0.94 * len(pixels), rel=0.015)


def test_a_picture_with_no_round_field_has_none(rng):
    square = np.pad(np.ones((1, 80, 80), np.float32), ((0, 0), (20, 20), (20, 20)))
    for picture in (square, np.zeros_like(square), rng.random(square.shape, np.float32)):
        assert find_field(picture) is None


def test_the_defaults_beat_the_literal_settings_and_the_field_mask_helps_those():
    pixels, truth, field = fundus()
    tuned, literal, unmasked = (
        np.asarray(segment_vessels(pixels, "phase", **settings).mask)
        for settings in ({}, {"literal": True}, {"literal": True, "mask_field": False})
    )
    assert dice(tuned, truth) > 0.85
    assert dice(tuned, truth) > dice(literal, truth) > 0.2
    assert (unmasked & ~field).sum() > 5 * (literal & ~field).sum()


@pytest.mark.parametrize(("contrast", "noise"), [(-120, 2), (900, 1), (-40, 0.2)])
def test_no_rosette_grows_at_a_tip(contrast, noise, rng):
    distance = distance_to([line((30, 25), (95, 100))], (128, 128), farthest=200)
    picture = rng.normal(200 + contrast * np.exp(-(distance**2) / 12), noise)
    mask = np.asarray(segment_vessels(picture, "phase").mask)
    assert mask[distance < 1].mean() > 0.95
    assert distance[mask].max() < 8
