import pickle
import subprocess
import sys
import tracemalloc
from threading import Lock

import dask.array as da
import ngff_zarr
import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_fovea as fovea
from napari_fovea.core.errors import Cancelled
from napari_fovea.core.execution.progress import Monitor, monitored
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.pixels import load
from napari_fovea.io import read as reading

FULL_FORMATS = [".ome.tif", ".ome.zarr", ".nii", ".nii.gz"]


def calibrated(rng):
    affine = np.diag([0.5, 1, 2, 0.25, 0.125, 1])
    affine[2:5, -1] = 10, -20, 30
    return fovea.Image(
        rng.integers(0, 65536, (2, 3, 4, 10, 12), np.uint16),
        "TCZYX",
        affine=affine,
        units=("s", "pixel", "µm", "µm", "µm"),
        modality="PT",
        details=Metadata(("DAPI", "β <&> tubulin", "核"), "BQML", inverted=True),
    )


def assert_same(found, image):
    assert (found.axes, found.dtype, found.units) == (image.axes, image.dtype, image.units)
    assert (found.details, found.modality) == (image.details, image.modality)
    np.testing.assert_array_equal(found.affine, image.affine)
    np.testing.assert_array_equal(found, image)


@pytest.mark.parametrize("suffix", [*FULL_FORMATS, ".TIFF", ".NII.GZ", ".ZARR"])
def test_everything_survives(tmp_path, rng, suffix):
    image = calibrated(rng)
    found = fovea.read(fovea.write(image, tmp_path / "новая папка" / f"細胞 1{suffix}"))
    assert_same(found, image)
    assert found.name == "細胞 1"


@pytest.mark.parametrize("suffix", FULL_FORMATS)
@settings(max_examples=12)
@given(data=st.data())
@pytest.mark.filterwarnings("ignore:.*right angles")
def test_any_axes_type_and_orientation_survive(tmp_path_factory, suffix, data):
    extra = data.draw(st.sampled_from(["", "Z", "T", "C", "S", "TZ", "ZC", "TS", "TCZ"]))
    axes = "".join(data.draw(st.permutations(extra + "YX")))
    shape = [data.draw(st.sampled_from([3, 4] if axis == "S" else [1, 2, 3, 5])) for axis in axes]
    dtypes = ["uint8"] if "S" in axes else ["int8", "int16", "uint32", "float32", "float64"]
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    pixels = (rng.integers(0, 3, shape) * 50).astype(data.draw(st.sampled_from(dtypes)))
    affine = np.eye(len(axes) + 1)
    space = [place for place, axis in enumerate(axes) if axis in "ZYX"]
    affine[np.ix_(space, [*space, -1])] = rng.normal(size=(len(space), len(space) + 1))
    unit = data.draw(st.sampled_from(["pixel", "nm", "um", "mm"]))
    image = fovea.Image(pixels, axes, affine=affine, units=unit)
    assert_same(fovea.read(fovea.write(image, tmp_path_factory.mktemp("x") / f"a{suffix}")), image)


@pytest.mark.parametrize("suffix", FULL_FORMATS)
def test_masks_and_half_floats_are_widened(tmp_path, rng, suffix):
    values = rng.random((8, 9)).astype(np.float16)
    for name, pixels, dtype in (("mask", values > 0.5, np.uint8), ("half", values, np.float32)):
        found = fovea.read(fovea.write(pixels, tmp_path / f"{name}{suffix}"))
        assert (found.dtype, found.details.is_labels) == (dtype, name == "mask")
        np.testing.assert_array_equal(found, pixels)


def test_other_programs_see_the_calibration(tmp_path, rng):
    image = calibrated(rng)
    with tifffile.TiffFile(fovea.write(image, tmp_path / "a.ome.tif")) as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        np.testing.assert_array_equal(tiff.asarray(), image)
    assert (pixels["PhysicalSizeZ"], pixels["TimeIncrement"]) == (2, 0.5)
    assert (pixels["Plane"][1]["PositionZ"], pixels["Channel"][2]["Name"]) == (12, "核")

    store = ngff_zarr.from_ome_zarr(fovea.write(image, tmp_path / "a.ome.zarr"))
    ngff_zarr.validate(zarr.open(tmp_path / "a.ome.zarr").attrs.asdict(), version="0.4")
    (level,) = store.images
    assert (level.scale["x"], level.translation["y"]) == (0.125, -20)
    assert level.axes_units["z"] == "micrometer"
    np.testing.assert_array_equal(level.data, image)

    volume = image.select({"T": 0, "C": 0})
    in_itk = SimpleITK.ReadImage(fovea.write(volume, tmp_path / "a.nii.gz"))
    np.testing.assert_allclose(in_itk.GetSpacing(), (0.125e-3, 0.25e-3, 2e-3), rtol=1e-5)
    np.testing.assert_allclose(in_itk.GetOrigin(), (30e-3, -20e-3, 10e-3), rtol=1e-5)
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(in_itk), volume)


def test_a_calibration_changed_by_another_program_wins(tmp_path, rng):
    path = fovea.write(calibrated(rng), tmp_path / "a.ome.tif")
    xml = tifffile.tiffcomment(path).replace('PhysicalSizeX="0.125"', 'PhysicalSizeX="7"')
    tifffile.tiffcomment(path, xml.encode())
    assert fovea.read(path).spacing[-1] == 7

    volume = nibabel.load(fovea.write(calibrated(rng), tmp_path / "a.nii"))
    volume.set_sform(np.diag([-3.0, -3, 3, 1]))
    nibabel.save(volume, tmp_path / "moved.nii")
    assert fovea.read(tmp_path / "moved.nii").spacing[-3:] == (3, 3, 3)


@pytest.mark.parametrize("largest", [0, 1 << 26])
@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr", ".nii.gz"])
@pytest.mark.parametrize("axes", ["TYX", "TZYX"])
def test_a_mask_keeps_its_field_of_view_and_flags(
    tmp_path, rng, monkeypatch, axes, suffix, largest
):
    monkeypatch.setattr(reading, "LARGEST_LOADED", largest)
    field = rng.random((2, 3, 20, 24)[-len(axes) :]) > 0.3
    pixels, details = field & (rng.random(field.shape) > 0.8), Metadata(flags={(1, 0): "blurred"})
    mask = fovea.Image(pixels, axes, details=details, padding=Padding.around(field, axes))
    again = fovea.read(fovea.write(mask, tmp_path / f"a{suffix}"))
    assert (again.is_labels, again.flags) == (True, {(1, 0): "blurred"})
    np.testing.assert_array_equal(load(again, {}, axes), np.where(field, pixels, np.nan))


def test_small_files_need_neither_dask_nor_zarr_nor_pandas(tmp_path):
    code = (
        "import sys, numpy, napari_fovea as fovea\n"
        "for name, shape in [('a.png', (40, 50, 3)), ('a.ome.tif', (5, 40, 50))]:\n"
        "    fovea.read(fovea.write(numpy.ones(shape, 'u1'), name))\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"dask", "zarr", "pandas", "numba"} & set(loaded)


def test_a_note_of_format_1_is_read(tmp_path):
    grid = {"shape": [4, 5], "axes": "YX", "affine": np.eye(3).tolist(), "units": ["pixel"] * 2}
    path = fovea.write(np.ones((4, 5), np.uint8), tmp_path / "a.zarr")
    zarr.open(path).attrs["fovea"] = {
        "format": 1,
        "stored": grid,
        "image": grid | {"affine": [[0, 1, 0], [1, 0, 0], [0, 0, 1]]},
        "modality": "CT",
        "channel_names": [],
        "intensity_unit": "HU",
        "inverted": False,
        "is_labels": True,
    }
    image = fovea.read(path)
    assert (image.modality, image.affine[0, 1]) == ("CT", 1)
    assert image.details == Metadata(intensity_unit="HU", is_labels=True, modality="CT")


@pytest.mark.parametrize("shape", [(9, 7), (9, 7, 3), (9, 7, 4)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", ">u2"])
def test_png_keeps_its_bits(tmp_path, rng, shape, dtype):
    pixels = rng.integers(0, np.iinfo(dtype).max, shape).astype(dtype)
    found = fovea.read(fovea.write(pixels, tmp_path / "a.png"))
    assert found.dtype.name == pixels.dtype.name
    np.testing.assert_array_equal(found, pixels)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        ("a.png", (8, 8), "float32"),
        ("a.png", (8, 8), "int16"),
        ("a.png", (5, 8, 8), "uint8"),
        ("a.ome.tif", (8, 8), "int64"),
        ("a.jpg", (8, 8), "uint8"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, shape, dtype):
    with pytest.raises(fovea.InputError, match=name):
        fovea.write(np.zeros(shape, dtype), tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [*FULL_FORMATS, ".png"])
def test_a_file_is_replaced_only_when_asked(tmp_path, suffix):
    path = fovea.write(np.zeros((8, 8), np.uint8), tmp_path / f"a{suffix}")
    with pytest.raises(fovea.InputError, match="exists"):
        fovea.write(np.ones((9, 9), np.uint8), path)
    assert fovea.read(path).shape == (8, 8)
    fovea.write(np.ones((9, 9), np.uint8), path, overwrite=True)
    assert fovea.read(path).shape == (9, 9)
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_of_other_things_is_never_replaced(tmp_path):
    (tmp_path / "a.zarr").mkdir()
    (tmp_path / "a.zarr" / "thesis.txt").touch()
    with pytest.raises(fovea.InputError, match="folder"):
        fovea.write(np.ones((9, 9)), tmp_path / "a.zarr", overwrite=True)
    assert (tmp_path / "a.zarr" / "thesis.txt").exists()


@pytest.mark.parametrize("suffix", FULL_FORMATS)
def test_a_cancelled_write_leaves_the_old_file_and_nothing_else(tmp_path, suffix):
    path, monitor = fovea.write(np.ones((8, 8), np.uint8), tmp_path / f"a{suffix}"), Monitor()

    def frame(block, block_id):
        if block_id[0] == 1:
            monitor.cancel.set()
        return block

    movie = da.zeros((4, 1024, 1024), chunks=(1, -1, -1), dtype="f4").map_blocks(frame, dtype="f4")
    with pytest.raises(Cancelled), monitored(monitor):
        fovea.write(movie, path, overwrite=True)
    assert 0 < monitor.done < 1
    assert list(tmp_path.iterdir()) == [path]
    assert fovea.read(path).shape == (8, 8)


@pytest.mark.parametrize("suffix", FULL_FORMATS)
@pytest.mark.parametrize("chunks", [(1, 1, 1024, 1024), (2, 1, 512, 512), (1, 2, 300, 1024)])
def test_each_chunk_is_computed_once(tmp_path, suffix, chunks):
    calls, lock = [], Lock()

    def count(block, block_id):
        with lock:
            calls.append(block_id)
        return block + 2 * block_id[0] + block_id[1]

    data = da.zeros((3, 2, 1024, 1024), chunks=chunks, dtype="f4")
    data = data.map_blocks(count, meta=np.empty((0,) * 4, "f4"))
    path = fovea.write(fovea.Image(data, "TZYX"), tmp_path / f"a{suffix}")
    assert len(calls) == len(set(calls)) == data.npartitions
    np.testing.assert_array_equal(fovea.read(path), data)


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr", ".nii"])
def test_memory_does_not_grow_with_the_frames(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(reading, "LARGEST_LOADED", 0)

    def peak(frames):
        movie = da.ones((frames, 1024, 1024), chunks=(1, -1, -1), dtype="f4")
        source = fovea.write(movie, tmp_path / f"{frames}{suffix}")
        tracemalloc.start()
        fovea.write(fovea.read(source), tmp_path / f"copy of {frames}{suffix}")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(30) < 1.3 * peak(3)


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr", ".nii"])
def test_a_huge_plane_is_read_in_picklable_parts(tmp_path, suffix):
    rows, columns = np.arange(4301, dtype="u4"), np.arange(4100, dtype="u4")
    plane = da.from_array(rows, 1000)[:, None] * 8 + da.from_array(columns, 1000) * 4
    image = fovea.read(fovea.write(plane, tmp_path / f"a{suffix}"))
    assert isinstance(image.data, da.Array)
    assert image.data.npartitions > 3
    copy = pickle.loads(pickle.dumps(image.data))
    np.testing.assert_array_equal(copy[4000:, 2040:2060], plane[4000:, 2040:2060])
    np.testing.assert_array_equal(copy[::-997, 5], plane[::-997, 5])
    if suffix == ".ome.zarr":
        assert [level.shape for level in image.levels] == [(2151, 2050), (1076, 1025)]
        means = da.coarsen(np.mean, plane[:4300], {0: 4, 1: 4})
        np.testing.assert_array_equal(image.levels[1][:-1, :9], means[:, :9])


def test_a_file_replaced_under_a_lazy_image_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "LARGEST_LOADED", 0)
    image = fovea.read(fovea.write(np.ones((5, 8, 8), "f4"), tmp_path / "a.tif"))
    fovea.write(np.ones((6, 9, 9), "f4"), tmp_path / "a.tif", overwrite=True)
    with pytest.raises(fovea.InputError, match="has changed"):
        np.asarray(image)
