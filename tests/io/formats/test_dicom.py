"""What DICOM's fields mean for sizes, times and values, and which files belong together."""

import numpy as np
import pytest
from medical_phantom import dataset, item, save

import napari_fovea as fovea
from napari_fovea.io.cautions import FileWarning
from napari_fovea.recipe.geometry import open_input

PLANE = np.arange(480, dtype=np.uint16).reshape(20, 24)
DETECTOR = {"Modality": "XA", "ImagerPixelSpacing": [0.3, 0.3]}


def opened(tmp_path, pixels=PLANE, **fields):
    return fovea.read(save(dataset(pixels, **fields), tmp_path / "a.dcm"))


def slices(folder, depths, prefix="IM", **fields):
    folder.mkdir(parents=True, exist_ok=True)
    place = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}
    return [
        save(
            dataset(PLANE, ImagePositionPatient=[0, 0, z], **place, **fields),
            folder / f"{prefix}{z}",
        )
        for z in depths
    ]


def region(down, kind=1):
    units = {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    return item(RegionSpatialFormat=kind, PhysicalDeltaY=down, PhysicalDeltaX=0.01, **units)


@pytest.mark.parametrize(
    "fields",
    [
        {"EstimatedRadiographicMagnificationFactor": 1.5},
        {"DistanceSourceToDetector": 1200, "DistanceSourceToPatient": 800},
        {"EstimatedRadiographicMagnificationFactor": 1.5, "PixelSpacing": [0.3, 0.3]},
        {"EstimatedRadiographicMagnificationFactor": 1.2, "PixelSpacing": [0.2, 0.2]},
    ],
)
def test_sizes_are_those_in_the_patient(tmp_path, fields):
    assert opened(tmp_path, **DETECTOR, **fields).spacing == pytest.approx((0.2, 0.2))


@pytest.mark.parametrize("repeated", [{}, {"PixelSpacing": [0.3, 0.3]}])
def test_a_size_at_the_detector_alone_is_no_calibration(tmp_path, repeated):
    with pytest.warns(FileWarning, match=r"0\.3 mm.*detector"):
        assert not opened(tmp_path, **DETECTOR, **repeated).grid.is_calibrated
    assert opened(tmp_path, PixelAspectRatio=[3, 2]).spacing == (1.5, 1)


def test_ultrasound_regions(tmp_path):
    assert opened(tmp_path, SequenceOfUltrasoundRegions=region(0.02) * 2).spacing == (0.2, 0.1)
    with pytest.warns(FileWarning, match="different pixel sizes"):
        image = opened(tmp_path, SequenceOfUltrasoundRegions=region(0.02) + region(0.03))
    assert not image.grid.is_calibrated
    with pytest.warns(FileWarning, match="trace"):
        opened(tmp_path, SequenceOfUltrasoundRegions=region(0.02) + region(5, kind=3))


@pytest.mark.parametrize("fields", [{"FrameTimeVector": [0, 49, 51, 50]}, {"CineRate": 20}])
def test_a_cine_has_its_frame_time(tmp_path, fields):
    movie = opened(tmp_path, np.stack([PLANE] * 4), **fields)
    assert (movie.axes, movie.spacing[0], movie.units[0]) == ("TYX", 0.05, "s")


def test_an_uneven_cine_is_a_movie_in_frames(tmp_path):
    with pytest.warns(FileWarning, match="unevenly timed"):
        movie = opened(tmp_path, np.stack([PLANE] * 4), FrameTimeVector=[0, 250, 250, 1000])
    assert (movie.axes, movie.units[0]) == ("TYX", "pixel")


def test_volumes_are_ordered_and_timed_by_the_clock(tmp_path):
    moments = {"C": "20200101235958", "B": "20200102000000", "A": "20200102000002"}
    for value, (prefix, moment) in enumerate(moments.items()):
        slices(tmp_path, (0, 2), prefix, AcquisitionDateTime=moment, RescaleIntercept=value)
    movie = fovea.read(tmp_path)
    assert (movie.spacing[0], movie.units[0], movie.data[:, 0, 0, 0].tolist()) == (
        2,
        "s",
        [0, 1, 2],
    )


@pytest.mark.parametrize(
    ("frames", "shared", "field", "values"),
    [
        (3, {"FrameTime": 66}, "InstanceNumber", (1, 2)),
        (1, {"Modality": "XA"}, "PositionerSecondaryAngle", (0, 20)),
        (1, {"Modality": "OT"}, "Laterality", "RL"),
        (1, {"Modality": "MG"}, "InstanceNumber", (1, 2)),
        (1, {}, "FrameOfReferenceUID", ("1.1", "1.2")),
        (1, {}, "ImageType", (["DERIVED", "PRIMARY", "DIXON", kind] for kind in ("WATER", "FAT"))),
    ],
)
def test_separate_acquisitions_are_series(tmp_path, frames, shared, field, values):
    for number, value in enumerate(values):
        pixels = np.squeeze([PLANE + number] * frames)
        save(dataset(pixels, **shared, **{field: value}), tmp_path / f"{number}.dcm")
    assert len(set(fovea.list_series(tmp_path))) == 2
    assert np.min(fovea.read(tmp_path, series=2).data) == 1


def test_two_passes_over_one_part_are_series_but_a_hole_is_refused(tmp_path):
    slices(tmp_path / "passes", (0, 2, 4, 6), "A", AcquisitionNumber=1)
    slices(tmp_path / "passes", (2, 4), "B", AcquisitionNumber=2)
    assert [fovea.read(tmp_path / "passes", series=at).shape[0] for at in (1, 2)] == [4, 2]
    slices(tmp_path / "hole", (0, 2), "A", AcquisitionNumber=1)
    slices(tmp_path / "hole", (6, 8), "B", AcquisitionNumber=2)
    with pytest.raises(fovea.InputError, match="unevenly"):
        fovea.read(tmp_path / "hole")


def test_slices_that_each_have_their_own_frame_of_reference_are_one_volume(tmp_path):
    for depth in range(3):
        slices(tmp_path, [depth], FrameOfReferenceUID=f"1.{depth}")
    assert fovea.read(tmp_path).shape[0] == 3


def test_slices_taken_with_other_settings_are_channels(tmp_path):
    slices(tmp_path, (0, 2), "A", DiffusionBValue=800.0)
    slices(tmp_path, (0, 2), "B", DiffusionBValue=0.0)
    image = fovea.read(tmp_path)
    assert (image.axes, image.details.channel_names) == ("CZYX", ("b 0", "b 800"))
    slices(tmp_path, (0, 2), "C", DiffusionBValue=800.0)
    assert len(fovea.list_series(tmp_path)) == 2


@pytest.mark.parametrize("prefix", ["IM", "1.2.840.", "A0F"])
@pytest.mark.parametrize("kept", [0, 100, 131, 140])
def test_an_end_slice_that_lost_its_mark_is_named(tmp_path, prefix, kept):
    last = slices(tmp_path / "study" / "series", range(4), prefix)[-1]
    (last.parent / "LOCKFILE").touch()
    assert fovea.read(tmp_path / "study").shape[0] == 4
    last.write_bytes(last.read_bytes()[:kept])
    with pytest.raises(fovea.InputError, match=f"'{last.name}' is damaged"):
        fovea.read(tmp_path / "study")


def test_missing_end_slices_are_told_where_the_files_count_them(tmp_path):
    slices(tmp_path, range(3), NumberOfSlices=4)
    with pytest.warns(FileWarning, match="3 of 4 slices"):
        fovea.read(tmp_path)


def test_a_siemens_mosaic_is_refused(tmp_path):
    with pytest.raises(fovea.InputError, match="dcm2niix"):
        opened(tmp_path, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"])


@pytest.mark.parametrize("suffix", [".ome.tif", ".ome.zarr", ".nii"])
def test_window_and_frame_of_reference_are_kept_but_no_uid(tmp_path, suffix):
    uid = "1.2.840.20200101.77"
    image = opened(
        tmp_path, WindowCenter=[40, -600], WindowWidth=[400, 1500], FrameOfReferenceUID=uid
    )
    again = fovea.read(path := fovea.write(image, tmp_path / f"b{suffix}"))
    assert (again.details, image.details.window) == (image.details, (-160, 240))
    others = [opened(tmp_path, FrameOfReferenceUID=at).details for at in (uid, uid + "1")]
    assert [at.frame_of_reference == again.details.frame_of_reference for at in others] == [
        True,
        False,
    ]
    assert not any(
        b"20200101" in at.read_bytes() for at in (path, *path.rglob("*")) if at.is_file()
    )


def pet(folder, injected="100000", **fields):
    tracer = item(
        RadionuclideTotalDose=280e6,
        RadionuclideHalfLife=3600,
        RadiopharmaceuticalStartTime=injected,
    )
    usual = {"Modality": "PT", "Units": "BQML", "PatientWeight": 70, "DecayCorrection": "START"}
    usual |= {"SeriesDate": "20200102", "SeriesTime": "110000", "RescaleSlope": 2}
    slices(folder, (0, 2), RadiopharmaceuticalInformationSequence=tracer, **usual | fields)
    return fovea.read(folder, suv=True)


@pytest.mark.parametrize(
    ("fields", "factor"),
    [
        ({}, 5e-4),
        ({"injected": "233000", "SeriesTime": "003000"}, 5e-4),
        (
            {"SeriesTime": "150000", "AcquisitionDate": "20200102", "AcquisitionTime": "110000"},
            5e-4,
        ),
        ({"DecayCorrection": "ADMIN"}, 2.5e-4),
        ({"Units": "GML"}, 1),
    ],
)
def test_pet_in_suv(tmp_path, fields, factor):
    image = pet(tmp_path, **fields)
    np.testing.assert_allclose(image.data[0], 2 * factor * PLANE, rtol=1e-6)
    assert image.details.intensity_unit == "SUV"


def test_suv_is_not_made_up(tmp_path):
    with pytest.raises(fovea.InputError, match="weight"):
        pet(tmp_path, PatientWeight=None)
    assert fovea.read(tmp_path).details.intensity_unit == "BQML"


def test_a_recipe_reads_a_list_of_files_in_suv(tmp_path):
    pet(tmp_path)
    (image,), _ = open_input(sorted(tmp_path.iterdir()), "pet", {"suv": True}, "Z")
    assert image.details.intensity_unit == "SUV"
