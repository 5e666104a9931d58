import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from registration_scenes import body, miss, picture, pose, scan, texture, view
from scipy import ndimage as ndi
from scipy.spatial.transform import Rotation

from napari_fovea import Image, InputError, load_transform, register, samples, save_transform
from napari_fovea.core.errors import Cancelled
from napari_fovea.core.execution.progress import Monitor, monitored
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.numerics.transforms import Affine, rotation
from napari_fovea.registration.overlays import Overlays
from napari_fovea.registration.similarity import reading

SHAPE, VOLUME = (128, 150), (40, 48, 48)
CT, PET = [0, 0.5, 0.6, 0.2, 1], [0, 0.2, 1, 0.7, 0.1]
STILL = Affine.identity(2)


def views(truth, noise=0.01):
    return view(picture(), SHAPE, None, noise), view(picture(), SHAPE, truth, noise, seed=1)


@settings(max_examples=10)
@given(st.floats(-179, 179), st.floats(0.7, 1.4), st.floats(-20, 20))
def test_any_pose_is_found_and_described(degrees, scale, shift):
    truth = pose(SHAPE, degrees, scale, (shift, 5))
    result = register(*views(truth))
    assert (result.reliable, result.model, result.measure) == (True, "similarity", "correlation")
    assert miss(result.transform, truth, SHAPE) < 0.15
    found = result.transform
    np.testing.assert_allclose(
        [found.angle, found.scale, *found.shift], [degrees, scale, shift, 5], atol=0.1
    )


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        ("translation", pose(SHAPE, shift=(10.3, 72.5))),
        ("rigid", pose(SHAPE, 140, shift=(40, -30))),
        ("affine", pose(SHAPE, rotation(100) @ [[1.12, 0.1], [0, 0.9]], shift=(5, 9))),
    ],
)
def test_each_model_down_to_half_overlap(model, truth):
    result = register(*views(truth), model)
    assert result.reliable
    assert miss(result.transform, truth, SHAPE) < 0.15
    if model != "affine":
        block = result.transform.matrix[:2, :2]
        np.testing.assert_allclose(block @ block.T, np.eye(2), atol=1e-12)


def test_the_result_lies_on_the_fixed_image_and_is_filled_outside():
    fixed, moving = views(pose(SHAPE, 20, 1.2, (8, 12)), noise=0)
    result = np.asarray(register(fixed, moving, fill=-1).image)
    inside = result != -1
    assert 0.5 < inside.mean() < 0.8
    assert np.abs(result - fixed)[inside].mean() < 0.005


def test_a_whole_pixel_shift_returns_the_very_same_values():
    pixels = (picture() * 65535).astype(np.uint16)
    result = register(pixels[:128, :128], pixels[7:135, 11:139]).image
    assert result.dtype == np.uint16
    np.testing.assert_array_equal(result.data[7:, 11:], pixels[7:128, 11:128])
    assert not result.data[:7].any()


def test_a_small_image_is_found_in_a_large_one_either_way():
    large, small = picture()[:300, :300], (64, 80)
    moved = pose(small, -120, 1.2, (60, -40))
    part, truth = view(large, small, moved), moved @ Affine.translation([-118, -110])
    assert miss(register(part, large).transform, truth.inverse(), small) < 0.1
    assert miss(register(large, part).transform.inverse(), truth.inverse(), small) < 0.1


def test_a_mirror_image_is_found_only_on_request():
    truth = pose(SHAPE, rotation(70) @ np.diag([1, -1]), 1.1, (5, 9))
    result = register(*views(truth), mirrored=True)
    assert miss(result.transform, truth, SHAPE) < 0.1
    assert (result.transform.is_mirrored, round(result.transform.angle)) == (True, 70)
    assert not register(*views(truth)).reliable


def test_two_modalities():
    tissues, truth = body((150, 150)), pose((150, 150), 130, 0.85, (6, -4))
    result = register(scan(tissues, CT), view(scan(tissues, PET), tissues.shape, truth, 0.02))
    assert result.reliable
    assert result.measure != "correlation"
    assert miss(result.transform, truth, tissues.shape) < 0.7


def test_a_field_stop_does_not_hold_the_specimen():
    shape, truth = (200, 200), pose((200, 200), 4, shift=(14, -9))
    stop = np.hypot(*(np.indices(shape) - 99.5)) < 96
    fixed, moving = (stop * (1 + 0.01 * view(texture((260, 260)), shape, p)) for p in (None, truth))
    result = register(fixed, moving, "rigid")
    assert result.reliable
    assert miss(result.transform, truth, shape) < 0.1


def test_the_sample_pair_is_aligned():
    assert register(*samples.retina_and_angiogram()).reliable


def test_pixel_sizes_units_and_origins_meet_in_the_world():
    truth = pose(SHAPE, 35, shift=(4, -6))
    fixed, moving = views(truth)
    coarse = ndi.gaussian_filter(moving, (0.8, 0))[::2]
    in_nm = [[1000, 0, 90_000], [0, 500, -20_000], [0, 0, 1]]
    result = register(
        Image(fixed, spacing=(0.5, 0.5), units="um"), Image(coarse, affine=in_nm, units="nm")
    )
    assert (result.model, result.image.units, result.image.spacing) == (
        "rigid",
        ("um", "um"),
        (0.5, 0.5),
    )
    expected = Affine.of(500 * np.eye(2), (90_000, -20_000)) @ truth @ Affine.of(2 * np.eye(2))
    assert miss(result.transform, expected, SHAPE, 0.5) < 100
    assert result.transform.scale == pytest.approx(1)


def test_an_image_with_no_pixel_size_borrows_the_others():
    truth = pose(SHAPE, 35)
    fixed, moving = views(truth)
    result = register(Image(fixed, spacing=(0.1, 0.1), units="um"), moving)
    assert miss(result.transform, truth @ Affine.of(10 * np.eye(2)), SHAPE, 0.1) < 0.1


def test_a_volume_with_anisotropic_voxels_at_any_rotation():
    whole = scan(body(VOLUME), CT)
    truth = pose(
        VOLUME, Rotation.from_rotvec([60, -110, 40], degrees=True).as_matrix(), 1, (2, -3, 1)
    )
    moving = Image(view(whole, VOLUME, truth, 0.01)[::2], spacing=(2, 1, 1), units="mm")
    result = register(Image(whole, units="mm"), moving)
    assert result.reliable
    assert miss(result.transform, truth, VOLUME) < 0.4


@pytest.mark.parametrize(
    ("model", "stretch"), [("translation", 1), ("similarity", 1.1), ("affine", (1.1, 0.95, 1))]
)
def test_the_other_models_in_a_volume(model, stretch):
    scene, truth = texture((60, 70, 70)), pose(VOLUME, np.eye(3) * stretch, 1, (2.5, -6, 3))
    result = register(view(scene, VOLUME), view(scene, VOLUME, truth), model)
    assert miss(result.transform, truth, VOLUME) < 0.1


ROWS, COLUMNS = np.indices((100, 100))


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.sin(COLUMNS / 2), "equally well"),
        ((ROWS // 10 + COLUMNS // 10) % 2, "equally well"),
        (np.hypot(ROWS - 50, COLUMNS - 50) < 25, "equally well"),
        (np.zeros((100, 100)), "no detail"),
    ],
)
def test_ambiguous_and_blank_images_are_not_reliable(pixels, cause):
    result = register(pixels, np.roll(pixels, (3, 4), (0, 1)), "rigid")
    assert not result.reliable
    assert cause in result.message


def test_unrelated_images_stay_where_they_are():
    result = register(view(picture(), SHAPE), view(picture("grass"), SHAPE))
    assert not result.reliable
    np.testing.assert_array_equal(result.transform.matrix, np.eye(3))


def test_a_model_that_cannot_fit_is_not_reliable():
    assert not register(*views(pose(SHAPE, 9, shift=(5, 9))), "translation").reliable


def test_a_mask_limits_what_is_compared():
    fixed, moving = views(pose(SHAPE, shift=(3, 5)))
    moving[:, :60] = views(pose(SHAPE, shift=(-6, -2)))[1][:, :60]
    mask = np.zeros(SHAPE, np.uint8)
    mask[10:-10, 8:55] = 3
    np.testing.assert_allclose(register(fixed, moving, "rigid").transform.shift, (3, 5), atol=0.3)
    masked = register(fixed, moving, "rigid", mask=mask)
    np.testing.assert_allclose(masked.transform.shift, (-6, -2), atol=0.1)


def test_rough_points_start_a_pose_beyond_the_search(rng):
    truth, marks = pose(SHAPE, 50, 1.9), np.array([[40.0, 50], [85, 60], [60, 100]])
    pairs = {
        "fixed_points": marks,
        "moving_points": truth.map_points(marks) + rng.normal(0, 1.5, (3, 2)),
    }
    result = register(*views(truth), **pairs)
    assert result.reliable
    assert miss(result.transform, truth, SHAPE) < 0.2


@pytest.mark.parametrize(
    "model", ["translation", "rigid", "similarity", "affine", "quadratic", "deformable"]
)
def test_points_can_be_the_whole_fit(rng, model):
    marks, blank = rng.uniform(0, 120, (10, 2)), np.zeros(SHAPE)
    targets = pose(SHAPE, 0 if model == "translation" else 50, shift=(4, 9)).map_points(marks)
    targets += rng.normal(0, 2, marks.shape) * (model == "deformable")
    result = register(
        blank, blank, model, fixed_points=marks, moving_points=targets, points_as="fit"
    )
    assert result.reliable
    np.testing.assert_allclose(result.transform.map_points(marks), targets, atol=0.1)
    shuffled = {"fixed_points": marks, "moving_points": np.roll(targets, 1, 0), "points_as": "fit"}
    assert not register(blank, blank, model, **shuffled).reliable


def test_without_resampling_the_pixels_are_shared_and_placed():
    fixed, moving = views(truth := pose(SHAPE, 35, 1.1))
    result = register(fixed, moving, resample=False)
    assert result.image.data is moving
    assert miss(Affine(result.image.affine), truth.inverse(), SHAPE) < 0.1


@pytest.mark.parametrize(("turn", "is_shared"), [((20, 0, 0), True), ((0, 8, 0), False)])
def test_a_turn_out_of_the_slice_plane_is_resampled(turn, is_shared):
    scene, truth = (
        texture((60, 70, 70)),
        pose(VOLUME, Rotation.from_rotvec(turn, degrees=True).as_matrix()),
    )
    moving = view(scene, VOLUME, truth)
    placed = register(view(scene, VOLUME), moving, "rigid", resample=False).image
    assert (placed.data is moving) == is_shared
    assert not placed.affine[0, 1:3].any()


def test_one_time_point_and_channel_decide_and_all_move():
    fixed, moving = views(pose(SHAPE, shift=(3, -5)), noise=0)
    movie = np.array(
        [[texture(SHAPE, seed=seed + channel) for channel in (0, 1)] for seed in (0, 2)]
    )
    movie[1, 1] = moving
    result = register(fixed, Image(movie, "TCYX"), time=1, channel=1)
    np.testing.assert_array_equal(result.image.data[..., :-3, 5:], movie[..., 3:, :-5])


@pytest.mark.parametrize(
    "store",
    [
        lambda pixels: (pixels * 4000 - 1024).astype(">i2"),
        lambda pixels: pixels * 1e-9,
        lambda pixels: np.dstack([pixels] * 4),
        lambda pixels: da.from_array(pixels[None], 50),
        lambda pixels: np.where(np.random.default_rng(0).random(SHAPE) < 0.05, np.nan, pixels),
    ],
)
def test_storage_and_missing_pixels_do_not_change_the_answer(store):
    fixed, moving = map(store, views(truth := pose(SHAPE, 20, shift=(3.3, 5))))
    result = register(fixed, moving)
    assert miss(result.transform, truth, SHAPE) < 0.1
    assert result.image.shape == moving.shape
    assert isinstance(result.image.data, type(moving))
    assert np.isnan(result.image).mean() < 0.06


def test_hot_pixels_do_not_hold_the_images():
    fixed, moving = views(truth := pose(SHAPE, shift=(3.3, 5)))
    fixed[::40, ::50] = moving[::40, ::50] = 1e6
    assert miss(register(fixed, moving).transform, truth, SHAPE) < 0.1


def test_a_large_image_is_registered_from_a_bounded_copy(monkeypatch):
    monkeypatch.setattr(reading.shrink_factors, "__defaults__", (5000,))
    monkeypatch.setitem(reading.READ_SIDES, 2, 50)
    truth = pose(SHAPE, 20, shift=(3.3, 5))
    assert miss(register(*views(truth)).transform, truth, SHAPE) < 0.2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"moving": np.zeros((20, 20, 20))}, "is a volume"),
        ({"moving": np.zeros((5, 7))}, "only 5 x 7"),
        ({"moving": Image(np.zeros((2, 20, 20)), "CYX"), "channel": 2}, "no channel 2"),
        ({"mask": np.zeros(SHAPE)}, "marks too little"),
        ({"mask": np.ones((20, 20))}, "fixed image's size"),
        ({"fixed_points": [[1, 2]]}, "come in pairs"),
        ({"fixed_points": [[1, 2]], "moving_points": [[1, 2], [3, 4]]}, "1 fixed and 2 moving"),
        ({"fixed_points": [[1, 2]], "moving_points": [[1, 2]], "points_as": "fit"}, "at least 2"),
        ({"fixed": np.broadcast_to(0.0, (10**6, 10**6))}, "GB of memory"),
    ],
)
def test_bad_input_names_its_cause(settings, cause):
    with pytest.raises(InputError, match=cause):
        register(**dict(zip(("fixed", "moving"), views(STILL), strict=True)) | settings)


def test_progress_rises_and_a_search_can_be_cancelled():
    class Stopping(Monitor):
        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            if name == "done" and value > 0.3:
                self.cancel.set()

    with pytest.raises(Cancelled), monitored(monitor := Stopping()):
        register(view(picture(), SHAPE), view(picture("grass"), SHAPE))
    assert monitor.done < 0.5


def test_the_pictures_to_judge_by_show_both_images():
    fixed = Image(view(picture(), SHAPE))
    inverted = Image(1 - fixed.data)
    pictures = Overlays(fixed, inverted, register(fixed, inverted).transform)
    red, green, blue = np.moveaxis(pictures.overlay().data.astype(int), -1, 0)
    np.testing.assert_array_equal(red, blue)
    np.testing.assert_allclose(red + green, 255, atol=1)
    board = pictures.checkerboard().data
    np.testing.assert_array_equal(board[:10, :10], red[:10, :10])
    np.testing.assert_array_equal(board[:10, 20:30], green[:10, 20:30])


def test_mirrored_points_are_fitted_only_on_request(rng):
    marks, truth = rng.uniform(0, 120, (5, 2)), pose(SHAPE, rotation(30) @ np.diag([1, -1]), 1.2)
    pairs = {"fixed_points": marks, "moving_points": truth.map_points(marks), "points_as": "fit"}
    assert miss(register(*views(STILL), mirrored=True, **pairs).transform, truth, SHAPE) < 1e-6
    assert not register(*views(STILL), **pairs).reliable


@pytest.mark.parametrize("settings", [{}, {"resample": False}])
def test_the_result_shares_the_fixed_images_frame_of_reference(settings, tmp_path):
    fixed, moving = (
        Image(pixels, details=Metadata(frame_of_reference=name))
        for pixels, name in zip(views(pose(SHAPE, 5)), "ab", strict=True)
    )
    result = register(fixed, moving, **settings)
    assert result.image.details.frame_of_reference == "a"
    save_transform(result.transform, tmp_path / "t.json")
    assert (
        load_transform(tmp_path / "t.json").apply(fixed, inverse=True).details.frame_of_reference
        == "b"
    )


def test_no_length_is_given_along_an_axis_of_unknown_size():
    scene, truth = texture((60, 70, 70)), pose(VOLUME, np.eye(3), 1, (2, -4, 6))
    grid = {"spacing": (1, 0.5, 0.5), "units": ("pixel", "um", "um")}
    pair = (Image(view(scene, VOLUME, at), **grid) for at in (None, truth))
    report = register(*pair, "translation").report()
    assert "Shift y -2, x 3 um, z 2 pixel." in report.summary
    assert "shift_z" not in report.figures
    assert (report.figures["shift_z_pixels"], report.figures["error_unit"]) == (2, "pixel")
