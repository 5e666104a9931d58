"""What programs that know nothing of Fovea's note find in its files, and what they leave there."""

from dataclasses import replace

import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from scipy.ndimage import gaussian_filter

import napari_fovea as fovea
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.io.cautions import FileWarning

PIXELS = np.arange(4 * 20 * 24, dtype=np.uint16).reshape(4, 20, 24)


def placed(linear):
    affine = np.eye(4)
    affine[:3] = np.column_stack([linear, (5, 6, 7)])
    return fovea.Image(PIXELS, affine=affine, units="mm")


def test_a_mask_is_labels_in_ome_zarr_and_nifti(tmp_path):
    assert "image-label" in zarr.open(fovea.write(PIXELS > 9, tmp_path / "a.zarr")).attrs
    assert (
        nibabel.load(fovea.write(PIXELS > 9, tmp_path / "a.nii")).header.get_intent()[0] == "label"
    )


def test_a_tiff_has_its_resolution(tmp_path):
    image = fovea.Image(PIXELS[0], spacing=(500, 250), units="nm")
    with tifffile.TiffFile(fovea.write(image, tmp_path / "a.tif")) as tiff:
        assert tiff.pages[0].get_resolution("micrometer") == pytest.approx((4, 2))


def test_colours_and_window_go_into_the_standard_fields(tmp_path):
    details = Metadata(channel_colours=("#ff8000", "#0000ff"), window=(10, 90))
    image = fovea.Image(PIXELS[:2], "CYX", details=details)
    first, _ = zarr.open(fovea.write(image, tmp_path / "a.zarr")).attrs["omero"]["channels"]
    assert (first["color"], first["window"]["start"], first["window"]["end"]) == ("FF8000", 10, 90)
    assert 'Color="65535"' in tifffile.tiffcomment(fovea.write(image, tmp_path / "a.ome.tif"))
    assert nibabel.load(fovea.write(image, tmp_path / "a.nii")).header["cal_max"] == 90
    del zarr.open(tmp_path / "a.zarr").attrs["fovea"]
    assert fovea.read(tmp_path / "a.zarr").details == replace(details, window=())


def test_deep_colour_is_a_vector_image_in_nifti(tmp_path, rng):
    sitk = pytest.importorskip("SimpleITK")
    image = fovea.Image(rng.random((4, 20, 24, 3), np.float32), "ZYXS", (2, 1, 1, 1), units="mm")
    path = fovea.write(image, tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), image)
    np.testing.assert_array_equal(again := fovea.read(path), image)
    assert (again.axes, again.spacing) == (image.axes, image.spacing)


def test_the_user_is_told_that_itk_will_refuse_a_tilted_scan(tmp_path):
    with pytest.warns(FileWarning, match="ITK"):
        fovea.write(placed([[2, 0, 0], [0.5, 1, 0], [0, 0, 1]]), tmp_path / "a.nii")


def test_no_place_is_claimed_that_the_format_cannot_hold(tmp_path):
    mirrored = placed(np.diag([2, -1, 1]))
    level = zarr.open(fovea.write(mirrored, tmp_path / "a.zarr")).attrs["multiscales"][0][
        "datasets"
    ][0]
    assert level["coordinateTransformations"][1]["translation"] == [0, 0, 0]
    assert "Position" not in tifffile.tiffcomment(fovea.write(mirrored, tmp_path / "a.ome.tif"))
    plane = mirrored.select({"Z": 2})
    header = nibabel.load(fovea.write(plane, tmp_path / "a.nii")).header
    assert (header["sform_code"], header["qform_code"]) == (0, 0)
    np.testing.assert_array_equal(fovea.read(tmp_path / "a.nii").affine, plane.affine)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_a_mask_s_header_makes_labels_only_of_labels(tmp_path, rng, dtype):
    smooth = 128 + 400 * gaussian_filter(rng.normal(size=(8, 32, 32)), 2)
    mask = nibabel.load(fovea.write(smooth > 128, tmp_path / "mask.nii"))
    for pixels, is_labels in [(smooth, False), (smooth > 140, True)]:
        reused = nibabel.Nifti1Image(pixels.astype(dtype).T, mask.affine, mask.header, dtype=dtype)
        reused.to_filename(tmp_path / "a.nii")
        assert fovea.read(tmp_path / "a.nii").is_labels == is_labels


def test_a_lost_chunk_is_told_from_an_empty_one(tmp_path, recwarn):
    path = fovea.write(PIXELS > 1000, tmp_path / "a.zarr")
    fovea.read(path)
    assert FileWarning not in [each.category for each in recwarn]
    (path / "0" / "3" / "0" / "0").unlink()
    with pytest.warns(FileWarning, match="1 of the 4 chunk files"):
        fovea.read(path)
