import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_fovea import Image, InputError
from napari_fovea.core.image.axes import check_axes, guess_axes
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.units import conversion

STACK = Image(np.zeros((5, 8, 8)), "ZYX")


@pytest.mark.parametrize(
    "typed", ["2x0.5x0.5", "2 × 0,5 × 0,5", "2, 0.5, 0.5", "2;.5;.5", [2, 0.5, 0.5]]
)
def test_a_pixel_size_is_read_as_people_type_it(typed):
    image = Calibration.parse(" zyx", typed, "Microns").apply(STACK)
    assert (image.spacing, image.units) == ((2, 0.5, 0.5), ("µm",) * 3)
    assert str(Calibration.of(image.grid)) == "ZYX, 2 × 0.5 × 0.5 µm"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"pixel_size": "wide"}, "not a number"),
        ({"pixel_size": [1, 0]}, "above zero"),
        ({"unit": "s"}, "length"),
    ],
)
def test_a_bad_calibration_names_its_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        Calibration.parse(**given)


def test_a_unit_does_not_turn_an_unknown_step_into_a_length():
    flat = Calibration.parse(pixel_size="0.5x0.5", unit="um").apply(STACK)
    assert flat.grid.unsized("ZYX") == "Z"
    assert Calibration.parse(unit="nm").apply(flat).units == ("pixel", "nm", "nm")
    assert Calibration.parse(pixel_size=0.5, unit="um").apply(STACK).grid.unsized("ZYX") == ""


@pytest.mark.parametrize("spelling", ["px", "PX", "pixels", "voxel"])
def test_px_is_a_pixel(spelling):
    image = Image(np.zeros((8, 8)), units=spelling)
    assert image.units == ("pixel", "pixel")
    assert not image.grid.is_calibrated


def test_units_convert_however_they_are_spelt_and_others_are_refused():
    assert conversion("millimetres", "μm") == 1000
    with pytest.raises(InputError, match="banana"):
        Image(np.zeros((8, 8)), units="banana")


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 3, 32, 40), "CZYX"),
        ((3, 2, 32, 40), "ZCYX"),
        ((9, 7, 32, 40), "TZYX"),
        ((32, 40, 2), "YXC"),
    ],
)
def test_unnamed_axes(shape, axes):
    assert guess_axes("?" * len(shape), shape)[0] == axes


@given(st.lists(st.integers(1, 6), max_size=3), st.sampled_from("ZT"))
@settings(max_examples=60, derandomize=True)
def test_a_file_and_a_layer_get_one_guess(leading, stack):
    shape = (*leading, 32, 40)
    as_file = guess_axes("?" * len(leading) + "YX", shape, stack)
    assert as_file == guess_axes("?" * len(shape), shape, stack)
    check_axes(as_file[0], shape)


@pytest.mark.parametrize(
    ("old", "new", "spacing"),
    [("ZYX", "YXC", (2, 0.5, 1)), ("YXC", "CYX", (1, 0.5, 1)), ("YXS", "TYX", (1, 0.5, 1))],
)
def test_rows_and_columns_can_be_renamed_as_channels_or_time(old, new, spacing):
    image = Calibration.parse(new).apply(Image(np.zeros((20, 30, 3)), old, (2, 0.5, 0.5)))
    assert (image.axes, image.spacing) == (new, spacing)
