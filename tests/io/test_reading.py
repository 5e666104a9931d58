import json
import struct
import zlib

import imagecodecs
import netpbmfile
import ngff_zarr
import nibabel
import numpy as np
import pytest
import tifffile
import zarr
from medical_phantom import dataset, save
from PIL import Image as Picture

import napari_fovea as fovea
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.image.pixels import covered_in
from napari_fovea.io.cautions import FileWarning
from napari_fovea.io.formats import can_read
from napari_fovea.io.series import SeveralSeriesError

IN_PIXELS = ((1, 1), ("pixel", "pixel"))


@pytest.fixture
def stack(rng):
    return rng.integers(0, 65536, (5, 40, 48), np.uint16)


def test_an_imagej_hyperstack(tmp_path, rng):
    pixels = rng.random((2, 3, 2, 8, 9), np.float32)
    fields = {"axes": "TZCYX", "unit": "micron", "spacing": 2, "finterval": 5, "xorigin": 4}
    tifffile.imwrite(tmp_path / "a.TIF", pixels, imagej=True, resolution=(4, 2), metadata=fields)
    image = fovea.read(tmp_path / "a.TIF")
    assert (image.axes, image.spacing) == ("TZCYX", (5, 2, 1, 0.5, 0.25))
    assert image.units == ("s", "µm", "pixel", "µm", "µm")
    assert (image.affine[4, -1], image.details.guessed_axes) == (-1, "")
    np.testing.assert_array_equal(image, pixels)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bigtiff": True, "byteorder": ">"},
        {"compression": "lzw", "predictor": True, "byteorder": ">"},
        {"compression": "zstd", "tile": (16, 16)},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
        {"metadata": None},
    ],
)
def test_kinds_of_tiff(tmp_path, stack, options):
    tifffile.imwrite(tmp_path / "a.tif", stack, **options)
    image = fovea.read(tmp_path / "a.tif")
    assert (image.axes, image.details.guessed_axes, image.dtype) == ("ZYX", "Z", np.uint16)
    np.testing.assert_array_equal(image, stack)


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((3, 8, 9), {"photometric": "rgb", "planarconfig": "separate"}, "SYX"),
        ((8, 9, 2), {"photometric": "minisblack", "planarconfig": "contig"}, "YXC"),
        ((6, 2, 8, 9), {}, "ZCYX"),
        ((6, 5, 8, 9), {}, "TZYX"),
        ((1, 5, 8, 9, 1), {"photometric": "minisblack"}, "ZYX"),
    ],
)
def test_the_axes_of_plain_tiffs(tmp_path, rng, shape, options, axes):
    pixels = rng.integers(0, 255, shape, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    image = fovea.read(tmp_path / "a.tif")
    assert image.axes == axes
    np.testing.assert_array_equal(image, pixels.squeeze())


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_frames_appended_one_by_one_are_a_stack(tmp_path, stack, compression):
    for plane in stack:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True, compression=compression)
    np.testing.assert_array_equal(fovea.read(tmp_path / "a.tif"), stack)


def test_a_tiff_pyramid_gives_its_finest_level_first(tmp_path, stack):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(stack, subifds=1, tile=(16, 16), metadata={"axes": "TYX"})
        tiff.write(stack[:, ::2, ::2], subfiletype=1, tile=(16, 16))
    image = fovea.read(tmp_path / "a.ome.tif")
    np.testing.assert_array_equal(image, stack)
    np.testing.assert_array_equal(image.levels[0], stack[:, ::2, ::2])


def test_several_images_in_a_tiff_give_a_choice(tmp_path, stack):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for size in (1, 2):
            tiff.write(stack[size], metadata={"PhysicalSizeX": size})
    with pytest.raises(SeveralSeriesError):
        fovea.read(tmp_path / "a.ome.tif")
    second = fovea.read(tmp_path / "a.ome.tif", series=2)
    assert second.spacing[1] == 2
    np.testing.assert_array_equal(second, stack[2])


def test_an_ome_tiff_set_is_one_image(tmp_path, stack):
    files = "".join(
        f'<TiffData FirstT="{time}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="t{time}.ome.tif">urn:uuid:{time}</UUID></TiffData>'
        for time in range(5)
    )
    for time, plane in enumerate(stack):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{time}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="48" SizeY="40" SizeZ="1" SizeC="1" SizeT="5">{files}'
            "</Pixels></Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"t{time}.ome.tif", plane, description=xml, metadata=None)
    for path in (tmp_path, tmp_path / "t3.ome.tif"):
        assert fovea.read(path).axes == "TYX"
        np.testing.assert_array_equal(fovea.read(path), stack)
    (tmp_path / "t4.ome.tif").unlink()
    with pytest.raises(fovea.InputError, match="lacks some of its planes"):
        fovea.read(tmp_path)


def test_a_palette_colours_a_picture_but_not_measurements(tmp_path, rng):
    indices = rng.integers(0, 256, (8, 9), np.uint8)
    colours = rng.integers(0, 256, (3, 256), np.uint16)
    tifffile.imwrite(tmp_path / "picture.tif", indices, colormap=colours * 257)
    np.testing.assert_array_equal(fovea.read(tmp_path / "picture.tif"), colours.T[indices])
    green = np.outer([0, 257, 0], range(256)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "green.tif", indices, colormap=green)
    np.testing.assert_array_equal(fovea.read(tmp_path / "green.tif"), indices)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("dpi", [72, 300])
def test_print_resolution_is_no_calibration(tmp_path, name, dpi):
    Picture.new("L", (9, 8)).save(tmp_path / name, dpi=(dpi, dpi))
    image = fovea.read(tmp_path / name)
    assert (image.spacing, image.units) == IN_PIXELS


def test_tiff_tags_calibrate_only_when_finer_than_print(tmp_path, stack):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, stack[0], imagej=True, resolution=(72, 72), metadata={"unit": "inch"})
    assert (fovea.read(path).spacing, fovea.read(path).units) == IN_PIXELS
    tifffile.imwrite(path, stack[0], resolution=(2e4, 2e4), resolutionunit="centimeter")
    assert (fovea.read(path).spacing, fovea.read(path).units) == ((0.5, 0.5), ("µm", "µm"))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("keyed", [False, True])
def test_kinds_of_png(tmp_path, rng, mode, keyed):
    picture = Picture.fromarray(rng.integers(0, 255, (8, 9, 4), np.uint8)).convert("RGB")
    key = {"1": 0, "L": 7, "P": 3, "RGB": (1, 2, 3)}.get(mode) if keyed else None
    picture.convert(mode).save(tmp_path / "a.png", **({} if key is None else {"transparency": key}))
    image = fovea.read(tmp_path / "a.png")
    with Picture.open(tmp_path / "a.png") as saved:
        expected = saved.convert({1: "L", 3: "RGB", 4: "RGBA"}[image.grid.size("S")])
    assert image.grid.is_colour == (mode not in ("1", "L"))
    np.testing.assert_array_equal(image, expected)


def test_sixteen_bit_ppm_and_a_jpeg_named_png(tmp_path, stack):
    colour = np.moveaxis(stack[:3], 0, -1)
    netpbmfile.imwrite(tmp_path / "a.PPM", colour)
    np.testing.assert_array_equal(fovea.read(tmp_path / "a.PPM"), colour)
    Picture.new("RGB", (9, 8), (200, 100, 0)).save(tmp_path / "a.png", "JPEG")
    np.testing.assert_allclose(fovea.read(tmp_path / "a.png").data[0, 0], (200, 100, 0), atol=2)


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_ome_zarr_from_another_program(tmp_path, stack, version):
    source = ngff_zarr.to_ngff_image(
        stack,
        dims="zyx",
        scale={"z": 3, "y": 0.5, "x": 0.25},
        translation={"z": 1, "y": 2, "x": 3},
        axes_units=dict.fromkeys("zyx", "nanometer"),
    )
    pyramid = ngff_zarr.to_multiscales(source, scale_factors=[], chunks=(2, 16, 16))
    ngff_zarr.to_ome_zarr(tmp_path / "a.zarr", pyramid, version=version)
    image = fovea.read(tmp_path / "a.zarr")
    assert (image.spacing, image.units) == ((3, 0.5, 0.25), ("nm",) * 3)
    assert image.affine[:3, 3].tolist() == [1, 2, 3]
    np.testing.assert_array_equal(image, stack)


def test_an_ome_zarr_inside_a_store_with_a_transform_for_all_levels(tmp_path, stack):
    zarr.open_group(tmp_path / "a.zarr", zarr_format=2)
    inner = fovea.write(fovea.Image(stack, "ZYX", (3, 2, 2)), tmp_path / "a.zarr" / "0.zarr")
    attributes = zarr.open(inner).attrs
    whole = {"coordinateTransformations": [{"type": "scale", "scale": [10, 1, 1]}]}
    attributes["multiscales"] = [attributes["multiscales"][0] | whole]
    assert fovea.read(tmp_path / "a.zarr").spacing == (30, 2, 2)


def test_a_plain_zarr_array(tmp_path, stack):
    zarr.save_array(tmp_path / "a.zarr", stack)
    assert fovea.read(tmp_path / "a.zarr").details.guessed_axes == "Z"
    np.testing.assert_array_equal(fovea.read(tmp_path / "a.zarr"), stack)


def write_slices(folder, names):
    for value, name in enumerate(names):
        fovea.write(np.full((8, 9), value, np.uint16), folder / name)


@pytest.mark.filterwarnings("ignore:.*gap between")
@pytest.mark.parametrize(
    "names",
    [
        ["s8.png", "s9.PNG", "S10.png", "s011.png"],
        ["z_-10.tif", "z_-5.tif", "z_0.tiff", "z_5.tif"],
        ["slice-8.png", "slice-9.png", "slice-10.png", "slice-11.png"],
        ["1 near.png", "2 middle.png", "10 far.png", "11 end.png"],
    ],
)
def test_slices_come_in_natural_order(tmp_path, names):
    folder = tmp_path / "срезы 1"
    write_slices(folder, names)
    for stray in (".DS_Store", "Thumbs.db", "._s1.png", "log.txt"):
        (folder / stray).write_bytes(b"stray")
    image = fovea.read(folder)
    assert (image.data[:, 0, 0].tolist(), image.name) == ([0, 1, 2, 3], "срезы 1")
    assert sum(map(can_read, folder.iterdir())) == 4
    assert can_read(folder)


@pytest.mark.parametrize("pattern", ["z{}.png", "t1_slice_{:03}.png", "t{}.png", "DSC_{:04}.png"])
def test_a_gap_in_the_numbers_is_refused_in_depth_and_else_told(tmp_path, pattern):
    names = [pattern.format(number) for number in (1, 2, 3, 7, 8)]
    write_slices(tmp_path / "a", names)
    is_depth, told = "z" in pattern or "slice" in pattern, "gap between 3 and 7"
    with (pytest.raises if is_depth else pytest.warns)(
        fovea.InputError if is_depth else FileWarning, match=told
    ):
        fovea.read(tmp_path / "a")
    assert fovea.read([tmp_path / "a" / name for name in names]).shape[0] == 5


def test_names_that_count_along_two_axes(tmp_path):
    write_slices(tmp_path, [f"a_t{time}_c{channel}.png" for time, channel in np.ndindex(3, 2)])
    write_slices(tmp_path, ["overview.png"])
    image = fovea.read(tmp_path)
    assert (image.axes, image.data[..., 0, 0].tolist()) == ("TCYX", [[0, 1], [2, 3], [4, 5]])
    (tmp_path / "a_t1_c1.png").unlink()
    with pytest.raises(fovea.InputError, match="several axes"):
        fovea.read(tmp_path)


def test_two_numbered_stacks_in_one_folder_are_not_joined(tmp_path):
    write_slices(tmp_path, [f"run{run}_{place}.png" for run in (3, 4) for place in range(run)])
    with pytest.raises(fovea.InputError, match="several axes"):
        fovea.read(tmp_path)


def test_two_runs_of_slices_give_a_choice_and_odd_slices_a_message(tmp_path):
    write_slices(tmp_path, ["dapi1.png", "dapi2.png", "gfp1.png", "gfp2.png"])
    with pytest.raises(SeveralSeriesError, match=r"2 files like gfp1\.png"):
        fovea.read(tmp_path)
    assert fovea.read(tmp_path, series=2).data[:, 0, 0].tolist() == [2, 3]
    fovea.write(np.zeros((8, 9), np.uint8), tmp_path / "gfp3.png")
    with pytest.raises(fovea.InputError, match=r"'gfp3\.png' is uint8"):
        fovea.read(tmp_path, series=2)


def test_axes_pixel_size_and_unit_can_be_given(tmp_path, stack):
    path = fovea.write(fovea.Image(stack, "ZYX", (3, 2, 2), units="nm"), tmp_path / "a.tif")
    movie = fovea.read(path, axes="tyx", spacing=0.5, unit="um")
    assert (movie.axes, movie.spacing, movie.units) == ("TYX", (1, 0.5, 0.5), ("pixel", "µm", "µm"))
    assert fovea.read(path, spacing=(4, 5)).spacing == (3, 4, 5)
    for wrong in ({"axes": "YX"}, {"spacing": 0}, {"spacing": [1] * 4}, {"unit": "kg"}):
        with pytest.raises(fovea.InputError, match=r"a\.tif"):
            fovea.read(path, **wrong)


WRITERS = {
    "plain.tif": lambda path, stack: tifffile.imwrite(path, stack),
    "pages.tif": lambda path, stack: tifffile.imwrite(
        path, stack, compression="zlib", metadata=None
    ),
    "imagej.tif": lambda path, stack: tifffile.imwrite(path, stack, imagej=True),
    "a.ome.tif": lambda path, stack: fovea.write(stack, path),
    "a.nii": lambda path, stack: fovea.write(stack, path),
    "a.nii.gz": lambda path, stack: fovea.write(stack, path),
    "a.png": lambda path, stack: fovea.write(stack[0], path),
    "a.jpg": lambda path, stack: Picture.fromarray(stack[0].astype(np.uint8)).save(path),
    "a.pgm": lambda path, stack: netpbmfile.imwrite(path, stack[0]),
    "a.dcm": lambda path, stack: save(dataset(stack), path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused_by_name(tmp_path, stack, name):
    path = tmp_path / name
    WRITERS[name](path, stack)
    whole = path.read_bytes()
    for share in (0, 0.002, 0.02, 0.21, 0.5, 0.79, 0.9):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(fovea.InputError, match=name):
            fovea.read(path)


def test_an_ome_tiff_cut_in_its_closing_xml_is_not_read_as_a_plain_stack(tmp_path, stack):
    path = fovea.write(fovea.Image(stack, "TYX"), tmp_path / "a.ome.tif")
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(fovea.InputError, match="cut short"):
        fovea.read(path)


def test_files_that_declare_too_many_pixels_are_refused_unread(tmp_path):
    png = bytearray(imagecodecs.png_encode(np.zeros((8, 8), np.uint8)))
    png[16:24] = struct.pack(">II", 100_000, 100_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    (tmp_path / "a.pgm").write_bytes(b"P5 100000 100000 255 " + bytes(64))
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((8, 8), np.uint8), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages[0].tags[tag].overwrite(2_000_000_000)
    header = nibabel.Nifti1Image(np.zeros((8, 8, 8)), np.eye(4)).header
    header.set_data_shape((32_000,) * 3)
    header.set_data_offset(352)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(64))
    save(dataset(np.zeros((8, 8), np.uint8), Rows=65_000, Columns=65_000), tmp_path / "a.dcm")
    zarr.create_array(tmp_path / "a.zarr", shape=(10**8, 10**8), chunks=(512, 512), dtype="u1")
    for path in tmp_path.iterdir():
        with pytest.raises(fovea.InputError, match=f"'{path.name}' declares .* over the limit"):
            fovea.read(path)


def test_paths_that_hold_no_image(tmp_path):
    (tmp_path / "notes.txt").write_text("no image")
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "missing.tif"):
        assert not can_read(path)
        with pytest.raises(fovea.InputError, match=path.name):
            fovea.read(path)


def test_the_formats_own_test_files(shared_data):
    folder = shared_data / "formats"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        image = fovea.read(folder / name)
        assert dict(zip(image.axes, image.shape, strict=True)) == expected["sizes"], name
        if "mean" in expected:
            assert np.asarray(image, float).mean() == pytest.approx(expected["mean"], 1e-4), name
        for axis, size in expected.get("spacing", {}).items():
            assert image.spacing[image.axes.index(axis)] == pytest.approx(size, 1e-3), name


@pytest.mark.parametrize("largest_loaded", [0, 1 << 26])
@pytest.mark.parametrize("samples", [(), (3,)])
def test_slices_keep_their_padding_and_flags(tmp_path, monkeypatch, largest_loaded, samples):
    monkeypatch.setattr("napari_fovea.io.read.LARGEST_LOADED", largest_loaded)
    covered = np.indices((20, 24))[1] >= 5
    dark = fovea.Image(np.zeros((20, 24, *samples), np.uint8))
    moved = dark.changed(
        padding=Padding.around(covered, "YX"), details=Metadata(flags={(0, 0): "blurred"})
    )
    for number, image in enumerate((dark, moved, dark)):
        fovea.write(image, tmp_path / f"t{number}.ome.tif")
    movie = fovea.read(tmp_path)
    assert movie.flags == {(1, 0): "blurred"}
    assert covered_in(movie, {"T": 0}, "YX").all()
    np.testing.assert_array_equal(covered_in(movie, {"T": 1}, "YX"), covered)
