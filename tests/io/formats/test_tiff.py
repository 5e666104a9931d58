import numpy as np
import pytest
import tifffile
from microscope_files import lsm

import napari_fovea as fovea
from napari_fovea.io.cautions import FileWarning

SIZES = {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2}


def ome(tmp_path, axes, shape=(4,), **fields):
    pixels, path = np.zeros((*shape, 8, 9), np.uint16), tmp_path / "a.ome.tif"
    tifffile.imwrite(path, pixels, photometric="minisblack", metadata={"axes": axes, **fields})
    return fovea.read(path)


def planes(field, values, unit):
    return {field: values, f"{field}Unit": [unit] * len(values)}


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_the_positions_of_an_lsm_are_series(tmp_path, rng, compression):
    pixels = rng.integers(0, 4096, (2, 3, 2, 20, 24), np.uint16)
    colours, places = [(255, 0, 0), (0, 255, 0)], [(0, 0, 0), (1e-4, 2e-4, 3e-6)]
    path = lsm(tmp_path / "a.lsm", pixels, ["Ch1", "Ch2"], colours, places, compression)
    assert fovea.list_series(path) == ["position 1", "position 2"]
    image = fovea.read(path, series=2).arranged("CZYX")
    np.testing.assert_array_equal(image, pixels[1].swapaxes(0, 1))
    np.testing.assert_allclose(
        [image.spacing, image.affine[:-1, -1]], [(1, 2, 0.5, 0.5), (0, 3, 200, 100)]
    )
    assert image.details.channel_names == ("Ch1", "Ch2")
    assert image.details.channel_colours == ("#ff0000", "#00ff00")


@pytest.mark.parametrize("stated", [{}, {"PhysicalSizeZ": 2}])
def test_a_stack_taken_from_the_top_runs_downwards(tmp_path, stated):
    heights = planes("PositionZ", [0.1, 0.098, 0.096, 0.094], "mm")
    image = ome(tmp_path, "ZYX", Plane=heights, **SIZES, **stated)
    to_microns = {"mm": 1000, "µm": 1}[image.units[0]]
    assert (image.affine @ (3, 0, 0, 1))[0] * to_microns == pytest.approx(94)


def test_a_stage_that_stood_still_leaves_the_stated_step(tmp_path):
    image = ome(tmp_path, "ZYX", Plane=planes("PositionZ", [7] * 4, "µm"), PhysicalSizeZ=2)
    assert image.affine[0, [0, -1]].tolist() == [2, 7]


def test_the_times_of_the_planes_overrule_the_interval_that_was_asked_for(tmp_path):
    times = planes("DeltaT", [0, 20, 510, 530, 1000, 1020], "ms")
    image = ome(tmp_path, "TCYX", (3, 2), Plane=times, TimeIncrement=0.1)
    assert (image.spacing[0], image.units[0]) == (0.5, "s")


@pytest.mark.parametrize(
    ("axis", "field", "unit"), [("T", "DeltaT", "s"), ("Z", "PositionZ", "µm")]
)
def test_uneven_planes_get_no_step(tmp_path, axis, field, unit):
    with pytest.warns(FileWarning, match="unevenly"):
        image = ome(tmp_path, f"{axis}YX", Plane=planes(field, [0, 1, 2, 9], unit), PhysicalSizeZ=1)
    assert image.units[0] == "pixel"


def test_channel_colours(tmp_path):
    image = ome(tmp_path, "CYX", (2,), Channel={"Color": [-16776961, 65535]})
    assert image.details.channel_colours == ("#ff0000", "#0000ff")
    assert ome(tmp_path, "CYX", (2,), Channel={"Color": [-1, -1]}).details.channel_colours == ()

    tables = [np.outer((1, 0.5, 0), np.arange(256)), np.tile(np.arange(256) % 64, (3, 1))]
    fields = {"axes": "CYX", "mode": "composite", "LUTs": [at.astype(np.uint8) for at in tables]}
    tifffile.imwrite(
        tmp_path / "b.tif", np.zeros((2, 8, 9), np.uint8), imagej=True, metadata=fields
    )
    assert fovea.read(tmp_path / "b.tif").details.channel_colours == ("#ff7f00", "")


def test_imagej_s_unit_gives_no_depth_that_nobody_set(tmp_path):
    fields = {"axes": "ZYX", "unit": "um", "min": 5, "max": 90}
    options = {"imagej": True, "resolution": (4, 4), "metadata": fields}
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 8, 9), np.uint16), **options)
    image = fovea.read(tmp_path / "a.tif")
    assert (image.units, image.details.window) == (("pixel", "µm", "µm"), (5, 90))
