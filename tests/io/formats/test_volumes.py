"""NRRD, MetaImage and MRC."""

import mrcfile
import nrrd
import numpy as np
import pytest
from medical_phantom import PATIENT, assert_beads_in_place, nifti

import napari_fovea as fovea
from napari_fovea.io import read as reading
from napari_fovea.io.formats import can_read

sitk = pytest.importorskip("SimpleITK")
ITK_SUFFIXES = [".nrrd", ".nhdr", ".mha", ".mhd"]


def assert_phantom(image):
    assert_beads_in_place(image, lambda index: (image.affine @ (*index, 1))[:3])
    assert set(image.units) == {"mm"}


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("suffix", ITK_SUFFIXES)
def test_what_itk_wrote_lies_in_the_patient_frame(tmp_path, monkeypatch, suffix, is_compressed):
    monkeypatch.setattr(reading, "LARGEST_LOADED", 0)
    volume = sitk.ReadImage(nifti(tmp_path / "a.nii", "oblique"))
    volume.SetMetaData("PatientName", PATIENT)
    (folder := tmp_path / "out").mkdir()
    sitk.WriteImage(volume, path := folder / f"a{suffix}", is_compressed)
    assert_phantom(image := fovea.read(path))
    assert PATIENT not in repr(image.details)
    assert list(filter(can_read, folder.iterdir())) == [path]

    holder = max(folder.iterdir(), key=lambda file: (file != path, file.name))
    holder.write_bytes(holder.read_bytes()[:-60])
    with pytest.raises(fovea.InputError, match="damaged"):
        np.asarray(fovea.read(path))


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize(
    ("shape", "is_vector", "axes"),
    [((8, 9), False, "YX"), ((2, 5, 8, 9), False, "TZYX"), ((5, 8, 9, 2), True, "ZYXC")],
)
def test_planes_movies_and_channels(tmp_path, rng, suffix, shape, is_vector, axes):
    pixels = rng.normal(size=shape).astype(np.float32)
    written = sitk.GetImageFromArray(pixels, is_vector)
    written.SetSpacing((0.5, 0.25, 2, 3)[: written.GetDimension()])
    sitk.WriteImage(written, tmp_path / f"a{suffix}")
    image = fovea.read(tmp_path / f"a{suffix}").arranged(axes)
    np.testing.assert_array_equal(image, pixels)
    assert image.grid.reordered("YX").spacing == (0.25, 0.5)


def test_nrrd_in_other_spaces_and_units(tmp_path):
    pixels, path = np.zeros((4, 5, 6), ">i2"), str(tmp_path / "a.nrrd")
    place = {"space directions": np.diag([1.0, 2, 3]), "space origin": np.array([10.0, 20, 30])}
    nrrd.write(path, pixels, {"space": "right-anterior-superior", "Segment0_ID": "a", **place})
    image = fovea.read(path)
    assert ((image.affine @ (1, 1, 1, 1)).tolist(), image.is_labels) == ([33, -22, -11, 1], True)
    nrrd.write(path, pixels, {"spacings": [0.5, 0.5, np.nan], "units": ["microns"] * 3})
    assert fovea.read(path).units == ("pixel", "µm", "µm")


@pytest.mark.parametrize(("name", "compression"), [("a.mrc", None), ("a.map.gz", "gzip")])
def test_permuted_mrc_axes_are_put_in_order(tmp_path, rng, name, compression):
    volume = rng.normal(size=(4, 5, 6)).astype(np.float32)
    with mrcfile.new(tmp_path / name, volume.transpose(1, 2, 0).copy(), compression) as mrc:
        header = mrc.header
        header.mapc, header.mapr, header.maps, header.nxstart = 3, 1, 2, 10
        header.mx, header.my, header.mz = 6, 5, 4
        mrc.voxel_size = (10, 20, 30)
    image = fovea.read(tmp_path / name)
    np.testing.assert_array_equal(image, volume)
    np.testing.assert_allclose(image.affine @ (1, 1, 1, 1), (0.033, 0.002, 0.001, 1))


def test_an_mrc_stack_has_no_depth(tmp_path):
    with mrcfile.new(tmp_path / "a.mrcs", np.zeros((4, 5, 6), np.int16)) as mrc:
        mrc.set_image_stack()
        mrc.voxel_size = 2.5
    image = fovea.read(tmp_path / "a.mrcs")
    assert (image.units, image.details.guessed_axes) == (("pixel", "µm", "µm"), "Z")
    assert image.spacing == pytest.approx((1, 2.5e-4, 2.5e-4))
