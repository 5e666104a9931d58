import dask.array as da
import numpy as np
import pytest

from napari_fovea import Image, InputError
from napari_fovea.core.image import as_image


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((20, 30), "YX"),
        ((20, 30, 3), "YXS"),
        ((20, 30, 4), "YXS"),
        ((3, 20, 30), "ZYX"),
        ((1, 20, 30), "ZYX"),
        ((20, 30, 1), "YXZ"),
        ((1, 20, 30, 3), "ZYXS"),
        ((1, 5, 1, 20, 30), "CZTYX"),
    ],
)
def test_axes_of_a_plain_array(shape, axes):
    assert Image(np.zeros(shape)).axes == axes


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: np.zeros(20), "two axes"),
        (lambda: np.zeros((2, 5, 20, 20)), "name them"),
        (lambda: np.zeros((0, 20)), "empty"),
        (lambda: np.zeros((5, 70)), "5 x 70"),
        (lambda: np.zeros((20, 20), complex), "real numbers"),
        (lambda: "cells.tif", "not str"),
        (lambda: Image(np.zeros((20, 20)), "ZYX"), "give 2 letters"),
        (lambda: Image(np.zeros((2, 20, 20)), "YYX"), "at most once"),
        (lambda: Image(np.zeros((20, 20, 2)), "YXS"), "use C"),
        (lambda: Image(np.zeros((20, 20)), spacing=(1, 0)), "pixel size"),
        (lambda: Image(np.zeros((20, 20)), spacing=(1,)), "2 spacings"),
    ],
)
def test_the_gate_names_the_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        as_image(make())


def test_the_gate_and_selection_load_no_pixels():
    def explode(block):
        raise AssertionError("pixels were loaded")

    lazy = da.zeros((4, 40, 40)).map_blocks(explode, meta=np.empty((0, 0, 0)))
    assert as_image(lazy).select({"Z": 1}).shape == (40, 40)


def test_a_selection_keeps_its_place_in_the_world(rng):
    image = Image(rng.random((2, 5, 20, 30)), "CZYX", (1, 3, 0.5, 0.25), units="um")
    part = image.select({"C": 1, "Y": slice(4, None, 2), "T": 0})
    assert (part.axes, part.spacing, part.units) == ("ZYX", (3, 1, 0.25), ("um",) * 3)
    np.testing.assert_array_equal(part.affine @ (1, 1, 4, 1), (3, 3, 1, 1))
    np.testing.assert_array_equal(part, image.data[1, :, 4::2])


def test_a_slice_on_edge_to_the_world_keeps_its_pixel_size():
    sagittal = np.diag([2.0, 3, 4, 1])[[2, 0, 1, 3]]
    assert Image(np.zeros((5, 20, 20)), affine=sagittal).select({"Z": 2}).spacing == (3, 4)


def test_masked_pixels_are_missing():
    image = Image(np.ma.masked_equal(np.eye(20, dtype=np.uint8), 1))
    np.testing.assert_array_equal(np.isnan(image), np.eye(20))
