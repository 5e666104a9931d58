import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_fovea as fovea
from napari_fovea import Image
from napari_fovea.core.image import arrays, run_lengths
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.channels import stack_channels
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.pixels import load
from napari_fovea.core.numerics.transforms import Affine, Deformation, rotation
from napari_fovea.registration.transform import Drift, Transform

PLANE = Image(np.random.default_rng(0).integers(1, 200, (30, 36), np.uint8))


def turned(degrees, shift, grid=PLANE.grid):
    return Transform(
        Affine.taking((15, 18), np.add((15, 18), shift), rotation(degrees)), grid, grid
    )


def gaps(image):
    return np.isnan(load(image, {}, image.axes))


@given(st.floats(-180, 180), st.floats(-9, 9), st.sampled_from(["nearest", "cubic"]))
def test_the_filled_pixels_are_padding_and_stay_so_through_another_move(degrees, shift, how):
    once = turned(degrees, shift).apply(PLANE, interpolation=how)
    np.testing.assert_array_equal(gaps(once), once.data == 0)
    twice = turned(25, -3).apply(once, interpolation=how, fill=250)
    np.testing.assert_array_equal(gaps(twice), twice.data == 250)
    assert twice.data.min() > 0


def test_a_real_pixel_of_the_fill_value_is_data_and_so_is_a_painted_one():
    moved = turned(0, (4, 0)).apply(np.zeros(PLANE.shape, np.uint8))
    moved.data[-1, 0] = 7
    expected = np.indices(PLANE.shape)[0] >= 26
    expected[-1, 0] = False
    np.testing.assert_array_equal(gaps(moved), expected)


def test_a_deformation_leaves_padding_too(rng):
    field = rng.uniform(-4, 4, (2, 4, 4)).astype(np.float32)
    bent = Deformation(turned(10, 2).mapping, field, Affine.of(12 * np.eye(2)))
    moved = Transform(bent, PLANE.grid, PLANE.grid).apply(PLANE)
    assert gaps(moved).any()
    np.testing.assert_array_equal(gaps(moved), moved.data == 0)


def test_a_wholly_covered_image_has_none():
    assert turned(0, 0).apply(PLANE).padding is None


@pytest.mark.parametrize("store", [np.asarray, da.asarray])
def test_a_moved_mask_tells_its_background_from_what_it_does_not_cover(store):
    move = turned(20, 0)
    mask = move.apply(store(PLANE.data > 99))
    np.testing.assert_array_equal(gaps(mask), move.apply(PLANE, interpolation="nearest").data == 0)
    again = turned(0, 4)
    np.testing.assert_array_equal(gaps(again.apply(mask)), again.apply(1 - gaps(mask)).data == 0)


def test_nan_can_be_the_fill_of_floats_alone():
    moved = turned(20, 3).apply(PLANE, fill=np.nan, output_type="float32")
    np.testing.assert_array_equal(np.isnan(moved), gaps(turned(20, 3).apply(PLANE)))
    with pytest.raises(fovea.InputError, match="float32"):
        turned(20, 3).apply(PLANE, fill=np.nan)


def test_it_stays_when_time_is_called_depth():
    movie = steadied().select({"Z": 2, "S": 0})
    stack = Calibration("ZYX").apply(movie)
    np.testing.assert_array_equal(gaps(stack), movie.data == 0)


@given(st.integers(0, 10**6), st.sampled_from([5, 1 << 26]))
@settings(max_examples=20, deadline=None, derandomize=True)
def test_any_outline_is_stored_exactly(seed, largest_loaded):
    rng = np.random.default_rng(seed)
    covered = rng.random(rng.integers(1, 5, 5)) < rng.choice([0, 0.1, 0.9, 1])
    with pytest.MonkeyPatch.context() as patch:
        for module in (arrays, run_lengths):
            patch.setattr(module, "LARGEST_LOADED_MASK", largest_loaded)
        found = run_lengths.decode(run_lengths.encode(covered), covered.shape)
    np.testing.assert_array_equal(found, covered)


def steadied():
    movie = Image(np.broadcast_to(PLANE.data[..., None], (3, 4, 30, 36, 3)), "TZYXS")
    grid = movie.grid.reordered("ZYX")
    moves = (Affine.translation([time, 2 * time, -3]) for time in range(3))
    return Drift(tuple(Transform(move, grid, grid) for move in moves)).apply(movie)


@pytest.mark.parametrize("index", [{}, {"T": 2, "Z": 1}, {"Z": 3, "T": 1, "X": slice(1, 30, 2)}])
def test_a_part_keeps_its_own(index):
    part = steadied().select(index)
    for time in part.grid.positions("T"):
        frame = part.select(time)
        np.testing.assert_array_equal(gaps(frame), frame.data == 0)


def test_it_follows_new_names_sizes_and_stacking_but_not_new_pixels():
    moved = turned(20, 3).apply(PLANE)
    np.testing.assert_array_equal(
        gaps(Calibration.parse("XY", 2, "mm").apply(moved)), moved.data == 0
    )
    np.testing.assert_array_equal(gaps(stack_channels([moved, moved]))[1], moved.data == 0)
    mixed = gaps(stack_channels([moved, PLANE.changed(data=0 * PLANE.data)]))
    np.testing.assert_array_equal(mixed, [moved.data == 0, 0 * moved.data])
    assert moved.changed(data=moved.data // 2).padding is None


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr", ".nii.gz"])
def test_files_keep_it(tmp_path, suffix):
    movie = steadied()
    found = fovea.read(fovea.write(movie, tmp_path / f"movie{suffix}"))
    assert found.padding.as_plain() == movie.padding.as_plain()


@pytest.mark.parametrize("other", [None, 4, "same", [1, 2], {"fill": 0, "faces": [1]}])
def test_another_programs_metadata_is_not_taken_for_it(other):
    assert Padding.from_plain(other, PLANE.grid) is None


@pytest.mark.parametrize("suffix", [".png", ".ome.tif"])
def test_a_mask_keeps_its_field_of_view_even_as_a_picture(tmp_path, suffix):
    mask = turned(20, 0).apply(PLANE.data > 99)
    np.testing.assert_array_equal(
        gaps(fovea.read(fovea.write(mask, tmp_path / f"a{suffix}"))), gaps(mask)
    )
