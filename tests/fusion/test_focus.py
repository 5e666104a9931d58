import tracemalloc

import numpy as np
import pytest
from fusion.scenes import GREY, SCENE, focus_pair, rms, sloping_stack
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi

import napari_fovea as fovea
from napari_fovea import Image, InputError
from napari_fovea.fusion.focus import alignment, slices
from napari_fovea.fusion.focus import stacking as focus
from napari_fovea.fusion.focus.pyramid import enlarged, halved
from napari_fovea.fusion.focus.sharpness import FocusCurves

STACK, DEPTH = sloping_stack()
INSIDE = np.s_[16:-16, 16:-16]


def hand_held(stack, shift=(1.5, -1.0), growth=0.004):
    centre = (np.array(stack.shape[1:]) - 1) / 2
    moved = []
    for place, plane in enumerate(stack):
        scale = 1 + growth * place
        offset = centre * (1 - scale) + np.multiply(shift, place)
        moved.append(ndi.affine_transform(plane, np.eye(2) * scale, offset, mode="reflect"))
    return np.array(moved)


@given(st.integers(1, 20), st.integers(1, 20))
def test_halving_and_doubling_match_numpy(rows, columns):
    plane = np.random.default_rng(0).random((rows, columns), np.float32)
    even = np.pad(plane, [(0, rows % 2), (0, columns % 2)], "edge")
    small = halved(plane)
    np.testing.assert_allclose(small, even.reshape(len(small), 2, -1, 2).mean((1, 3)), atol=1e-6)
    expected = ndi.map_coordinates(
        small, np.indices(plane.shape) / 2 - 0.25, order=1, mode="nearest"
    )
    np.testing.assert_allclose(enlarged(small, plane.shape), expected, atol=1e-6)


@given(st.floats(0.6, 5.4))
def test_the_peak_of_a_focus_curve_is_found_between_slices(depth):
    curves = FocusCurves((2, 3))
    for place in range(7):
        curves.add(np.full((2, 3), np.exp(-((place - depth) ** 2) / 4), np.float32))
    np.testing.assert_allclose(curves.weights(noise_ceiling=1).depth, depth, atol=1e-3)


def test_a_stack_gives_the_sharp_scene_and_a_depth_finer_than_a_slice():
    result = fovea.fuse(STACK)
    assert (result.method, result.aligned, result.for_viewing) == ("focus", False, False)
    assert rms(result.image, GREY) < min(rms(plane, GREY) for plane in STACK) / 4
    assert np.abs(np.asarray(result.source) - DEPTH).mean() < 0.12


def test_slices_as_separate_images_give_the_same():
    np.testing.assert_array_equal(fovea.fuse(list(STACK)).image, fovea.fuse(STACK).image)


@pytest.mark.parametrize(("dtype", "gain", "offset"), [("u2", 5e4, 3000), ("i8", 1e4, 10**12)])
def test_values_keep_their_type_and_stay_within_the_slices(dtype, gain, offset):
    stored = (STACK * gain).astype(np.int64) + offset
    fused = np.asarray(fovea.fuse(stored.astype(dtype)).image)
    assert fused.dtype == dtype
    assert ((stored.min(0) <= fused) & (fused <= stored.max(0))).all()
    assert rms((fused - offset) / gain, fovea.fuse(STACK).image) < 1e-4


def test_colours_do_not_shift():
    tint = np.array([1, 0.5, 0.25], np.float32)
    fused = np.asarray(fovea.fuse(Image(STACK[..., None] * tint, "ZYXS")).image)
    np.testing.assert_allclose(
        fused, np.asarray(fovea.fuse(STACK).image)[..., None] * tint, 0, 1e-3
    )


def test_a_strong_edge_has_no_halo(rng):
    disc = 1.0 * (np.hypot(*(np.indices((200, 200)) - 100)) < 30)
    stack = np.array([ndi.gaussian_filter(disc, 1.5 * abs(place - 2)) for place in range(10)])
    fused = fovea.fuse(stack + rng.normal(0, 0.002, stack.shape)).image
    assert np.abs(ndi.gaussian_filter(fused - disc, 1)).max() < 0.01


def test_empty_background_is_neither_patchy_nor_noisier(rng):
    flicker = rng.normal(0, 2, (12, 1, 1))
    fused = np.asarray(fovea.fuse(100 + flicker + rng.normal(0, 3, (12, 160, 160))).image)
    assert fused.std() < 0.5 * 3
    assert ndi.gaussian_filter(fused, 4).std() < 0.25 * flicker.std()


def test_channels_can_share_the_depth_of_one():
    markers = np.broadcast_to(np.arange(8, dtype=np.float32)[:, None, None], STACK.shape)
    shared = fovea.fuse(Image(np.array([markers, STACK]), "CZYX"), depth_channel=1)
    assert (shared.image.axes, shared.source.axes) == ("CYX", "YX")
    assert np.abs(np.asarray(shared.image)[0] - DEPTH).mean() < 0.25
    np.testing.assert_array_equal(fovea.fuse([markers, STACK], depth_channel=1).image, shared.image)
    own = fovea.fuse([STACK[::-1], STACK], "focus").source
    np.testing.assert_allclose(np.sum(own, axis=0), 7, atol=0.01)
    with pytest.raises(InputError, match="no channel 2"):
        fovea.fuse([markers, STACK], depth_channel=2)


def test_a_time_series_of_stacks_gives_a_time_series():
    series = Image(np.array([STACK, hand_held(STACK)]), "TZYX", (5, 2, 0.5, 0.5), units="um")
    fused = fovea.fuse(series).image
    assert (fused.axes, fused.spacing) == ("TYX", (5, 0.5, 0.5))
    np.testing.assert_allclose(fused.data[0], fovea.fuse(STACK).image, atol=1e-5)
    assert rms(fused.data[1][INSIDE], GREY[INSIDE]) < 0.025


def test_a_hand_held_stack_is_aligned_first():
    moved = hand_held(STACK)
    aligned, unaligned = fovea.fuse(moved), fovea.fuse(moved, align="never")
    assert aligned.aligned
    assert np.isfinite(aligned.image).all()
    errors = [rms(result.image.data[INSIDE], GREY[INSIDE]) for result in (aligned, unaligned)]
    assert errors[0] < errors[1] / 5


def test_moved_slices_with_a_large_offset_keep_their_digits():
    slices = hand_held(STACK).astype(np.float64)
    np.testing.assert_allclose(
        fovea.fuse(slices + 1e9).image.data - 1e9, fovea.fuse(slices).image, atol=2e-3
    )


def test_a_hand_held_pair_is_still_a_focus_set_and_is_aligned():
    left, right = focus_pair()
    result = fovea.fuse([left, np.roll(right, (5, -6), (0, 1))])
    assert (result.method, result.aligned) == ("focus", True)
    assert rms(result.image.data[INSIDE], GREY[INSIDE]) < 0.015


def test_a_pair_three_pixels_out_of_line_is_aligned():
    near, far = sloping_stack(slices=2, blur=1.2)[0]
    result = fovea.fuse([near, np.roll(far, 3, 0)])
    assert (result.method, result.aligned) == ("focus", True)
    assert rms(result.image.data[INSIDE], fovea.fuse([near, far]).image.data[INSIDE]) < 0.005


def test_an_aligned_stack_is_not_resampled_dust_and_all():
    dusty = STACK.copy()
    dusty[:, 40, 50] = dusty[:, 90, 140] = 0
    fused = fovea.fuse(dusty).image
    np.testing.assert_array_equal(fused, fovea.fuse(dusty, align="never").image)
    assert fused.data[40, 50] == fused.data[90, 140] == 0


def test_a_gap_in_one_slice_is_filled_by_the_others():
    holed = STACK.copy()
    holed[0], holed[4, 50:70, 100:120], holed[:, 5, 5] = np.nan, np.inf, np.nan
    result = fovea.fuse(holed)
    assert np.argwhere(np.isnan(result.image)).tolist() == [[5, 5]]
    assert np.argwhere(np.isnan(result.source)).tolist() == [[5, 5]]
    assert rms(result.image.data[10:, 30:], GREY[10:, 30:]) < 0.02


def test_slices_in_different_types_meet_on_one_scale():
    left, right = focus_pair(SCENE[..., 0])
    result = fovea.fuse([left, right.astype(np.uint16) * 257], "focus")
    assert not result.keeps_units
    assert np.corrcoef(np.ravel(result.image), SCENE[..., 0].ravel())[0, 1] > 0.98


@pytest.mark.parametrize("halvings", [1, 2])
def test_tiles_match_the_whole_frame_when_slices_move(halvings, monkeypatch):
    monkeypatch.setattr(slices, "SIDES_FOR_A_HALVING", (0,) * halvings)
    moved = hand_held(sloping_stack(np.tile(GREY, (1, 4)), slices=4)[0])
    whole = fovea.fuse(moved).image
    monkeypatch.setattr(focus, "TILE_SIDE", 150)
    np.testing.assert_allclose(fovea.fuse(moved).image, whole, atol=0.01)


def test_memory_does_not_grow_with_the_number_of_slices():
    plane = np.tile(GREY, (3, 3))

    def peak(slices):
        tracemalloc.start()
        fovea.fuse(np.broadcast_to(plane, (slices, *plane.shape)), align="never")
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    fovea.fuse(STACK)
    assert peak(60) - peak(5) < 6 * plane.nbytes


def test_an_aligned_stack_is_known_without_fitting_and_a_slight_zoom_is_not_missed(monkeypatch):
    assert fovea.fuse(hand_held(STACK, (0, 0), 0.006)).aligned
    monkeypatch.setattr(alignment, "best_move", lambda *_: pytest.fail("It was fitted."))
    assert not fovea.fuse(STACK).aligned
