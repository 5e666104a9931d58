"""Stacks in which the sharpest-looking slice is not the one in focus, or that only seem to move."""

import numpy as np
import pytest
from fusion.scenes import GREY, rms, sloping_stack
from scipy import ndimage as ndi
from scipy.signal import fftconvolve

import napari_fovea as fovea
from napari_fovea.fusion.thumbnails import median_of_nine

STACK, DEPTH = sloping_stack()


def beads(centres, peak, rng, blur="disc", side=120, focus=5, step=2.0):
    """Ten slices of beads of radius 2.5, in 8 bits."""
    places = np.indices((side, side)).transpose(1, 2, 0)
    mask = np.any([np.linalg.norm(places - at, axis=-1) <= 2.5 for at in centres], axis=0)
    radius, stack = np.hypot(*(np.indices((45, 45)) - 22)), []
    for reach in step * abs(np.arange(10) - focus):
        spread = np.clip(0.5 + reach - radius, 0, 1)
        spread = spread if blur == "disc" else np.exp(-2 * (radius / (reach + 0.1)) ** 2)
        stack.append(fftconvolve(peak * mask, spread / spread.sum(), "same"))
    return (stack + rng.normal(5, 1, (10, side, side))).clip(0, 255).astype(np.uint8), mask


@pytest.mark.parametrize("blur", ["disc", "gaussian"])
@pytest.mark.parametrize(
    "centres", [[(40, 75)], [(30, 30), (85, 90)], [(30, 40), (50, 55), (90, 70)]]
)
def test_growing_blur_is_not_taken_for_a_move(rng, blur, centres):
    stack, mask = beads(centres, 240.0, rng, blur)
    result = fovea.fuse(stack)
    assert not result.aligned
    assert np.array_equal(np.asarray(result.image) > 125, mask)


@pytest.mark.parametrize("blur", ["disc", "gaussian"])
@pytest.mark.parametrize(("peak", "focus"), [(2000.0, 5), (8000.0, 2), (4000.0, 0)])
def test_a_saturated_highlight_grows_no_rings(rng, blur, peak, focus):
    stack, mask = beads([(40, 41), (83, 78)], peak, rng, blur, focus=focus)
    assert (np.asarray(fovea.fuse(stack).image) > 100).sum() < 1.5 * mask.sum()


@pytest.mark.parametrize("value", [0, 30])
def test_bad_pixels_neither_stop_alignment_nor_streak(rng, value):
    stack = np.array(
        [ndi.shift(one, (0.9 * at, 0), mode="reflect") for at, one in enumerate(STACK)]
    )
    stack += 2
    stack[:, *rng.integers(20, 140, (2, 30))] = value
    result = fovea.fuse(stack)
    assert result.aligned
    assert (np.abs(result.image.data - 2 - GREY)[12:-12] > 0.4).sum() <= 3


@pytest.mark.parametrize(
    "gains", [[1, 1, 1, 1.3, 1, 1, 1, 1], [1, 0.7, 1, 1, 1, 1, 0.8, 1], np.linspace(1.2, 0.8, 8)]
)
def test_flicker_is_evened_out(gains):
    result = fovea.fuse(STACK * np.float32(gains)[:, None, None])
    assert rms(result.image, fovea.fuse(STACK).image) < 0.003
    assert "evened out" in result.report().summary


@pytest.mark.parametrize("gain", [0.3, 3])
def test_a_flash_that_misfires_is_evened_out(gain):
    stack = sloping_stack(GREY * np.linspace(0.4, 1, len(GREY))[:, None])[0]
    result = fovea.fuse(stack * np.float32([1, 1, gain, 1, 1, 1, 1, 1])[:, None, None])
    assert rms(result.image, fovea.fuse(stack).image) < 0.003


def test_a_specimen_that_lies_in_one_slice_is_no_flash():
    assert fovea.fuse(0.05 + GREY * (np.arange(8) == 3)[:, None, None]).flicker == 0


def test_a_specimen_that_lies_in_few_slices_keeps_its_brightness():
    profile = np.exp(-0.5 * ((np.arange(8) - 3) / 0.8) ** 2, dtype=np.float32)[:, None, None]
    result = fovea.fuse(0.05 + GREY * profile)
    assert result.flicker == 0
    assert rms(result.image, 0.05 + GREY) < 0.02


@pytest.mark.parametrize(("focus", "slices", "step"), [(4, 11, 1.5), (6.5, 12, 1.0), (12, 21, 0.6)])
def test_transparent_cells_are_taken_in_focus(rng, focus, slices, step):
    body = np.zeros((128, 128))
    body[*rng.integers(20, 108, (2, 10))] = 250
    body = ndi.gaussian_filter(body, 6).clip(0, 1)
    wave = np.fft.fft2(
        np.exp((0.7j - 0.04) * body * (0.5 + ndi.gaussian_filter(GREY, 1)[:128, :128]))
    )
    frequency = np.add.outer(*[np.fft.fftfreq(128, 0.3) ** 2] * 2)
    stack = []
    for away in step * (np.arange(slices) - focus):
        field = np.fft.ifft2(wave * (frequency < 0.7) * np.exp(-0.5j * np.pi * away * frequency))
        stack.append(rng.poisson(8000 * ndi.gaussian_filter(abs(field) ** 2, 0.25 * abs(away))))
    depth = np.asarray(fovea.fuse(np.array(stack, np.uint16)).source)[body > 0.4]
    assert np.median(step * abs(depth - focus)) < 0.9


def test_dark_beads_in_bright_field_are_not_taken_for_transparent(rng):
    stack, mask = beads([(40, 41), (83, 78)], 200.0, rng)
    fused = 230 - np.asarray(fovea.fuse(230 - stack).image, float)
    assert np.abs(ndi.gaussian_filter(fused - 4.5 - 200 * mask, 1)).max() < 12


def test_the_median_of_nine_is_that_of_scipy_by_rows_and_columns(rng):
    plane = rng.random((9, 11), np.float32)
    expected = ndi.median_filter(ndi.median_filter(plane, (3, 1)), (1, 3))
    np.testing.assert_array_equal(median_of_nine(plane), expected)


@pytest.mark.parametrize("seed", range(8))
def test_beads_whose_blurs_merge_are_not_aligned(seed):
    rng = np.random.default_rng(seed)
    assert not fovea.fuse(
        beads(rng.integers(20, 76, (5, 2)), 240.0, rng, side=96, step=2.5)[0]
    ).aligned
