"""Projections, brackets and overlays, and how `auto` tells them apart."""

import numpy as np
import pytest
from fusion.scenes import GREY, SCENE, head, rms, sloping_stack
from matplotlib import colormaps
from scipy import ndimage as ndi

import napari_fovea as fovea
from napari_fovea import Image, InputError
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.fusion.exposure import mixing

STACK = sloping_stack()[0]
SPOT = np.exp(-np.sum((np.indices((96, 96)) - 48) ** 2, axis=0) / 60)


def bracket(stops=(1, 8)):
    """A scene whose right half has 12 times the light."""
    light = (SCENE / 255) ** 2.2 * np.where(np.arange(SCENE.shape[1]) < 96, 0.08, 1)[:, None]
    return [(255 * (stop * light).clip(0, 1) ** (1 / 2.2)).astype(np.uint8) for stop in stops]


@pytest.mark.parametrize("axes", ["ZYX", "TYX"])
@pytest.mark.parametrize(("method", "reduce"), [("max", np.nanmax), ("mean", np.nanmean)])
def test_projections_match_numpy(method, reduce, axes):
    holed = STACK.copy()
    holed[2:5, :30] = np.nan
    result = fovea.fuse(Image(holed, axes), method)
    np.testing.assert_allclose(result.image, reduce(holed, axis=0), 1e-6)
    np.testing.assert_array_equal(result.source, np.nanargmax(holed, axis=0))
    assert not result.for_viewing


def test_a_projection_keeps_channels_types_and_names():
    pixels = (np.array([STACK, STACK[:, ::-1]]) * 6e4).astype(np.uint16)
    details = Metadata(channel_names=("DAPI", "GFP"))
    flat = fovea.fuse(Image(pixels, "CZYX", details=details), "max").image
    assert (flat.dtype, flat.details.channel_names) == (np.uint16, ("DAPI", "GFP"))
    np.testing.assert_array_equal(flat, pixels.max(axis=1))


def test_the_channels_of_a_stack_are_each_brought_into_focus():
    channels = [STACK, STACK[::-1, ::-1]]
    result = fovea.fuse(channels, colormaps=["lime", "magenta"])
    assert (result.method, result.image.axes) == ("focus", "CYX")
    np.testing.assert_array_equal(result.image.data[1], fovea.fuse(channels[1]).image)
    scan = head((24, 64, 64))[0]
    assert fovea.fuse([scan, scan // 2]).method == "variational"


@pytest.mark.parametrize("width", [0.2, 1, 8])
@pytest.mark.parametrize("gain", [1, 1.1])
def test_enhancement_is_no_change_of_focus(rng, width, gain):
    lesion = 0.3 * SPOT ** (1 / width)
    before = ndi.gaussian_filter(GREY, 1)[:96, :96]
    scans = [one + rng.normal(0, 0.004, one.shape) for one in (before, gain * before + lesion)]
    result = fovea.fuse(scans)
    assert result.method == "variational"
    assert (result.image - before)[48, 48] > 0.27


@pytest.mark.parametrize("stops", [(1, 8), (8, 1, 3), (3, 0.5, 1, 8, 16)])
def test_a_bracket_keeps_the_detail_of_shadows_and_highlights(stops):
    frames = bracket(stops)
    for given in (frames, Image(np.array(frames), "ZYXS")):
        result = fovea.fuse(given)
        assert (result.method, result.image.dtype) == ("exposure", np.uint8)
    for half in (np.s_[:, :80], np.s_[:, 112:]):
        own, *others = (
            ndi.laplace(np.asarray(one, float)[half][..., 1]).std()
            for one in (result.image, *frames)
        )
        assert own > 0.9 * max(others)
    assert np.mean(np.asarray(result.image) == 255) < 0.03


def test_equal_exposures_pass_through_and_tiles_match(monkeypatch):
    assert np.abs(fovea.fuse([SCENE, SCENE], "exposure").image.data * 1.0 - SCENE).max() <= 1
    monkeypatch.setattr(mixing, "MOST_LEVELS", 3)
    whole = fovea.fuse(bracket()).image.data * 1.0
    monkeypatch.setattr(mixing, "TILE_SIDE", 64)
    assert np.abs(fovea.fuse(bracket()).image - whole).max() <= 2


def test_patches_leave_no_seams(monkeypatch):
    frames = [frame[:157, :191] for frame in bracket()]
    whole = fovea.fuse(frames, output_type="float32")
    monkeypatch.setattr(mixing, "PATCH_SIDE", 48)
    patched = fovea.fuse(frames, output_type="float32")
    np.testing.assert_allclose(patched.image, whole.image, atol=0.01)
    np.testing.assert_array_equal(patched.source, whole.source)


def test_tiny_exposures_are_fused():
    frames = [frame[:16, :17] for frame in bracket()]
    assert fovea.fuse(frames, "exposure").image.shape == frames[0].shape


def test_a_bracket_taken_by_hand_is_aligned():
    frames = bracket((1, 8, 3))
    still = fovea.fuse(frames)
    assert (still.aligned, still.warning) == (False, "")
    frames[1] = ndi.shift(frames[1], (3, -4, 0), order=0, mode="nearest")
    result = fovea.fuse(frames)
    assert (result.method, result.aligned, result.warning) == ("exposure", True, "")
    assert rms(result.image, still.image.data) < 2
    assert rms(fovea.fuse(frames, "exposure", align="never").image, still.image.data) > 5


def test_the_border_of_an_exposure_draws_no_line():
    frames = [frame / np.float32(255) for frame in bracket()]
    whole = fovea.fuse(frames, "exposure").image.data
    frames[1][:20] = np.nan
    assert rms(fovea.fuse(frames, "exposure").image.data[:30], whole[:30]) < 0.02


def test_something_that_moved_between_exposures_is_flagged():
    frames = bracket()
    frames[1][60:80, 120:140] = 20
    assert "Something moved" in fovea.fuse(frames, "exposure").report().warning


def test_a_tumour_shows_in_its_own_colours_over_soft_tissue():
    ct, pet = head()[0], Image(10 * SPOT, modality="PT", details=Metadata(intensity_unit="SUV"))
    result = fovea.fuse([ct, pet], limits=[None, (0, 10)], colormaps=[None, "inferno"])
    picture, hot = np.asarray(result.image), SPOT > 0.6
    np.testing.assert_allclose(picture[hot], colormaps["inferno"](SPOT[hot])[:, :3], atol=0.02)
    # 40 HU is the middle of the window, and bone is its top.
    np.testing.assert_allclose(picture[48, [22, 17]], [[0.4] * 3, [0.8] * 3], atol=0.01)
    assert (result.method, result.colour_scales[0].range) == ("overlay", "from 0 to 10 SUV")


def test_the_files_window_is_used():
    ct = Image(head()[0], modality="CT", details=Metadata(window=(0, 160)))
    picture = np.asarray(fovea.fuse([ct, Image(SPOT, modality="PT")]).image)
    np.testing.assert_allclose(picture[48, 22], 0.8 * 40 / 160, atol=0.01)


def test_faint_fluorescence_stands_out_from_bright_field(rng):
    field = (200 + 30 * GREY[:96, :96]).astype(np.uint8)
    glow = rng.poisson(10 + 40 * SPOT).astype(np.uint8)
    picture = np.asarray(fovea.fuse([field, glow], colormaps=[None, "lime"]).image) / 255
    assert picture[46:50, 46:50].mean(axis=(0, 1)) == pytest.approx((0, 0.9, 0), abs=0.12)
    assert np.ptp(picture[:20], axis=-1).mean() < 0.02


def test_scans_from_different_frames_of_reference_get_a_word():
    def scans(*worlds):
        return [Image(GREY, details=Metadata(frame_of_reference=world)) for world in worlds]

    assert "run Register" in fovea.fuse(scans("a", "b")).report().warning
    assert not fovea.fuse(scans("a", "a", "")).report().warning


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        ("focus", {"total_variation": 50}),
        ("focus", {"limits": [(0, 1), None]}),
        ("max", {"align": "always"}),
        ("variational", {"levels": 2}),
        ("auto", {"iterations": 5}),
    ],
)
def test_the_settings_of_another_method_are_refused(method, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        fovea.fuse(list(STACK[:2]), method, **setting)
