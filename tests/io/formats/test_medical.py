import pickle
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from medical_phantom import (
    PATIENT,
    VIEWS,
    assert_beads_in_place,
    dataset,
    dicom_multiframe,
    dicom_series,
    item,
    nifti,
    save,
    scan,
)

import napari_fovea as fovea
from napari_fovea.io import read as reading
from napari_fovea.io.series import SeveralSeriesError

# These come with pydicom.
EXAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
FLAT = np.full((6, 8), 100, np.uint16)


def axial(depth, pixels=FLAT, **fields):
    geometry = {
        "ImagePositionPatient": [0, 0, depth],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [0.5, 0.25],
    }
    return dataset(pixels, **geometry | fields)


def assert_phantom(image):
    assert (image.axes, image.units) == ("ZYX", ("mm",) * 3)
    assert_beads_in_place(image, lambda index: (image.affine @ [*index, 1])[:3])


@pytest.mark.parametrize("view", VIEWS)
def test_the_phantom_lands_on_the_same_points_from_every_format(tmp_path, view):
    series = fovea.read(dicom_series(tmp_path / "series", view))
    assert_phantom(series)
    assert_phantom(fovea.read(dicom_multiframe(tmp_path / "one.DCM", view)))
    assert_phantom(fovea.read(nifti(tmp_path / "one.nii.gz", view)))

    written = SimpleITK.ReadImage(fovea.write(series, tmp_path / "written.nii"))
    assert_beads_in_place(
        SimpleITK.GetArrayFromImage(written),
        lambda index: written.TransformContinuousIndexToPhysicalPoint(index[::-1].tolist())[::-1],
    )


def test_a_mirrored_nifti_keeps_left_and_right(tmp_path):
    stored = nibabel.load(nifti(tmp_path / "a.nii", "oblique"))
    nibabel.save(stored.as_reoriented([[0, -1], [1, 1], [2, 1]]), tmp_path / "mirrored.nii")
    assert_phantom(fovea.read(tmp_path / "mirrored.nii"))


def test_nifti_values_are_rescaled(tmp_path):
    volume = nibabel.Nifti1Image(np.linspace(-5, 900, 120).reshape(4, 5, 6), np.eye(4))
    volume.set_data_dtype(np.int16)
    nibabel.save(volume, tmp_path / "a.nii")
    np.testing.assert_allclose(fovea.read(tmp_path / "a.nii"), volume.get_fdata().T, atol=0.01)


def test_each_slice_has_its_own_slope(tmp_path):
    for place in range(3):
        fields = {"RescaleSlope": 0.5 * (place + 1), "RescaleIntercept": -place}
        save(axial(place, Modality="PT", Units="BQML", **fields), tmp_path / f"{9 - place}.dcm")
    image = fovea.read(tmp_path)
    assert image.data[:, 0, 0].tolist() == [50, 99, 148]
    assert (image.modality, image.details.intensity_unit) == ("PT", "BQML")
    assert image.spacing == (1, 0.5, 0.25)


def test_twelve_bit_ct_stays_in_sixteen_bits(tmp_path):
    fields = {"BitsStored": 12, "HighBit": 11, "RescaleSlope": 1, "RescaleIntercept": -1024}
    image = fovea.read(save(axial(0, **fields), tmp_path / "a.dcm"))
    assert (image.dtype, image.data[0, 0], image.details.intensity_unit) == (np.int16, -924, "HU")


def test_monochrome1_keeps_its_values_and_says_how_to_show_them(tmp_path):
    image = fovea.read(save(dataset(FLAT, "MONOCHROME1"), tmp_path / "a.dcm"))
    assert image.details.inverted
    assert (image.data[0, 0], image.units) == (100, ("pixel", "pixel"))


def test_a_tilted_gantry_shears_the_stack(tmp_path):
    for place in range(3):
        tilted = axial(2 * place, ImageOrientationPatient=[1, 0, 0, 0, 0.96, 0.28])
        save(tilted, tmp_path / f"{place}.dcm")
    affine = fovea.read(tmp_path).affine
    np.testing.assert_allclose(affine[:3, :2], [[2, 0.14], [0, 0.48], [0, 0]])


def test_repeated_positions_are_time(tmp_path):
    for number, (time, depth) in enumerate(np.ndindex(2, 3)):
        frame = axial(depth, FLAT + 10 * time + depth, TemporalPositionIdentifier=time)
        save(frame, tmp_path / f"{9 - number}.dcm")
    image = fovea.read(tmp_path)
    assert (image.axes, image.details.guessed_axes) == ("TZYX", "")
    assert image.data[..., 0, 0].tolist() == [[100, 101, 102], [110, 111, 112]]
    (tmp_path / "9.dcm").unlink()
    with pytest.raises(fovea.InputError, match="more images at some positions"):
        fovea.read(tmp_path)


def test_nuclear_medicine_and_cine_frames(tmp_path):
    frames = np.stack([FLAT, FLAT + 1, FLAT + 2])
    detector = item(ImagePositionPatient=[0, 0, 9], ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    spect = dataset(
        frames, DetectorInformationSequence=detector, SpacingBetweenSlices=-4, PixelSpacing=[4, 4]
    )
    image = fovea.read(save(spect, tmp_path / "spect.dcm"))
    assert (image.data[:, 0, 0].tolist(), image.affine[0, -1]) == ([102, 101, 100], 1)
    cine = fovea.read(save(dataset(frames, FrameTime=40), tmp_path / "cine.dcm"))
    assert (cine.axes, cine.spacing[0], cine.units[0]) == ("TYX", 0.04, "s")


def test_several_series_give_a_choice_without_patient_details(tmp_path):
    dicom_series(tmp_path, "axial", SeriesNumber=2)
    dicom_series(tmp_path, "sagittal", "B", SeriesInstanceUID="1.2.4", SeriesNumber=7)
    with pytest.raises(SeveralSeriesError, match=r"2: CT no\. 7, 22 sagittal images") as raised:
        fovea.read(tmp_path)
    assert PATIENT not in str(raised.value)
    assert pickle.loads(pickle.dumps(raised.value)).choices == raised.value.choices
    np.testing.assert_array_equal(fovea.read(tmp_path, series=2), scan("sagittal")[0])
    with pytest.raises(fovea.InputError, match="no series 3"):
        fovea.read(tmp_path, series=3)


@pytest.mark.parametrize("depths", [(0, 1, 2, 4), (0, 2.5, 5, 8, 11)])
def test_uneven_slices_are_refused(tmp_path, depths):
    for depth in depths:
        save(axial(depth), tmp_path / f"{depth}.dcm")
    with pytest.raises(fovea.InputError, match="unevenly spaced"):
        fovea.read(tmp_path)


def test_strays_copies_and_reports_change_nothing(tmp_path):
    dicom_series(tmp_path)
    for name in (".DS_Store", "Thumbs.db", "._IM3", "notes.txt"):
        (tmp_path / name).write_bytes(b"stray")
    (tmp_path / "IM3 copy").write_bytes((tmp_path / "IM3").read_bytes())
    (tmp_path / "report.dcm").write_bytes((EXAMPLES / "reportsi.dcm").read_bytes())
    assert_phantom(fovea.read(tmp_path))


@pytest.mark.parametrize("kept", [140, 400, 700, -1])
def test_a_truncated_slice_is_named(tmp_path, kept):
    victim = dicom_series(tmp_path) / "IM5"
    victim.write_bytes(victim.read_bytes()[:kept])
    with pytest.raises(fovea.InputError, match="'IM5' is damaged"):
        fovea.read(tmp_path)


@pytest.mark.filterwarnings("ignore:End of file")
@pytest.mark.parametrize("kind", ["jp2klossless", "jpeg_ls_lossless", "RLE"])
def test_a_truncated_compressed_file_is_named(tmp_path, kind):
    (tmp_path / "a.dcm").write_bytes((EXAMPLES / f"MR_small_{kind}.dcm").read_bytes()[:-900])
    with pytest.raises(fovea.InputError, match=r"'a\.dcm' is damaged"):
        fovea.read(tmp_path / "a.dcm")


def test_no_patient_detail_reaches_the_image_or_its_files(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(reading, "LARGEST_LOADED", 0)
    caplog.set_level("DEBUG")
    image = fovea.read(dicom_series(tmp_path / "series"))
    assert b"Secret" not in pickle.dumps(image)
    assert_phantom(pickle.loads(pickle.dumps(image)))
    for name in ("a.nii", "a.ome.tif"):
        assert b"Secret" not in fovea.write(image, tmp_path / name).read_bytes()
    assert "Secret" not in caplog.text


@pytest.mark.parametrize("kind", ["jp2klossless", "jpeg_ls_lossless", "RLE", "bigendian"])
def test_compressed_dicom_is_exact(kind):
    expected = pydicom.dcmread(EXAMPLES / "MR_small.dcm").pixel_array
    np.testing.assert_array_equal(fovea.read(EXAMPLES / f"MR_small_{kind}.dcm"), expected)


def test_jpeg_lossless_and_twelve_bit_jpeg():
    expected = pydicom.dcmread(EXAMPLES / "SC_rgb_rle.dcm").pixel_array
    np.testing.assert_array_equal(fovea.read(EXAMPLES / "SC_rgb_jpeg_gdcm.dcm"), expected)
    in_itk = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(EXAMPLES / "JPGExtended.dcm"))
    np.testing.assert_allclose(fovea.read(EXAMPLES / "JPGExtended.dcm"), in_itk[0], atol=1)
