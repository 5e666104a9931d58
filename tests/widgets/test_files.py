import numpy as np
import pytest
import tifffile
from medical_phantom import VIEWS, assert_beads_in_place, dataset, dicom_series, save
from microscope_files import lif
from napari.components import ViewerModel
from napari.settings import get_settings
from npe2 import PluginManager
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QInputDialog, QLineEdit

import napari_fovea as fovea
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.io import formats
from napari_fovea.widgets.layers.geometry import layer_matrix
from napari_fovea.widgets.layers.sources import Source
from napari_fovea.widgets.plugin import open_files
from napari_fovea.widgets.plugin.upright import keep_upright

SUFFIXES = [".ome.tif", ".ome.zarr", ".nii.gz"]


@pytest.fixture(autouse=True)
def _plugins():
    """Only a viewer with a window looks for plugins by itself."""
    PluginManager.instance().discover()


def readers_of(name):
    return [each.plugin_name for each in PluginManager.instance().iter_compatible_readers(name)]


def opened(path):
    return ViewerModel().open(path, plugin="napari-fovea")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_channels_arrive_as_calibrated_layers_and_go_back(tmp_path, rng, suffix):
    pixels = rng.integers(0, 65536, (2, 3, 2, 20, 24), np.uint16)
    units = ("s", "µm", "pixel", "µm", "µm")
    details = Metadata(("DAPI", "GFP"))
    image = fovea.Image(pixels, "TZCYX", (5, 2, 1, 0.5, 0.25), units=units, details=details)
    viewer = ViewerModel()
    first, second = viewer.open(fovea.write(image, tmp_path / f"a{suffix}"), plugin="napari-fovea")
    assert (first.name, second.name) == ("a DAPI", "a GFP")
    seen = Source.of(second, Calibration(), "T").image
    assert (seen.axes, seen.spacing) == ("TZYX", (5, 2, 0.5, 0.25))
    assert seen.units == ("s", "µm", "µm", "µm")
    np.testing.assert_array_equal(seen, pixels[:, :, 1])

    second.name = "actin"
    viewer.layers.save(str(tmp_path / f"b{suffix}"))
    again = fovea.read(tmp_path / f"b{suffix}")
    assert again.details.channel_names == ("DAPI", "actin")
    np.testing.assert_array_equal(again, np.moveaxis(pixels, 2, 0))


@pytest.mark.filterwarnings("ignore:Non-orthogonal slicing")
@pytest.mark.parametrize("view", VIEWS)
def test_the_phantom_is_drawn_in_the_patient_frame(tmp_path, view):
    (layer,) = opened(dicom_series(tmp_path, view))
    assert_beads_in_place(layer.data, layer.data_to_world)
    assert (layer.metadata["modality"], layer.metadata["intensity_unit"]) == ("CT", "HU")
    # napari slices along the first axis, which must therefore run from foot to head.
    assert np.abs(layer_matrix(layer)[0, :3] / layer.scale).argmax() == 0


@pytest.mark.filterwarnings("ignore:.*right angles")
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kind", ["image", "labels"])
def test_a_saved_layer_keeps_its_place_and_kind(tmp_path, rng, suffix, kind):
    affine = np.array([[1, 0, 0, 4], [0, -1, 0.2, 0], [0, 0, 1, -7], [0, 0, 0, 1]])
    layer = getattr(ViewerModel(), f"add_{kind}")(
        rng.integers(0, 9, (5, 20, 24), np.int32),
        scale=(3, 0.5, 0.25),
        translate=(1, 2, 3),
        rotate=30,
        affine=affine,
        units="nm",
    )
    (again,) = opened(*layer.save(str(tmp_path / f"a{suffix}")))
    assert (type(again), again.units) == (type(layer), layer.units)
    np.testing.assert_allclose(layer_matrix(again), layer_matrix(layer), atol=1e-12)
    np.testing.assert_array_equal(again.data, layer.data)


def test_layers_that_do_not_lie_on_each_other_are_not_saved_as_channels(tmp_path):
    viewer = ViewerModel()
    viewer.add_image(np.zeros((20, 24)))
    viewer.add_image(np.zeros((20, 24)), translate=(5, 0))
    with pytest.raises(OSError, match="one by one"):
        viewer.layers.save(str(tmp_path / "a.ome.tif"), plugin="napari-fovea")


def test_monochrome1_is_shown_inverted_also_after_saving(tmp_path):
    pixels = np.arange(480, dtype=np.uint16).reshape(20, 24)
    (layer,) = opened(save(dataset(pixels, "MONOCHROME1"), tmp_path / "a.DCM"))
    (again,) = opened(*layer.save(str(tmp_path / "a.ome.tif")))
    for shown in (layer, again):
        assert shown.colormap.map(np.array([0.0, 1.0]))[:, 0].tolist() == [1, 0]
        assert shown.contrast_limits == [0, 479]


def test_the_file_s_colours_and_window_are_shown_and_the_user_s_are_saved(tmp_path):
    details = Metadata(channel_colours=("#ff8000", "", "#00ff00"), window=(10, 90))
    pixels = np.zeros((3, 20, 24), np.uint8)
    pixels[:, 0, 0] = 200, 1, 1
    image, viewer = (
        fovea.Image(pixels, "CYX", details=details),
        ViewerModel(),
    )
    layers = viewer.open(fovea.write(image, tmp_path / "a.ome.tif"), plugin="napari-fovea")
    shown = [layer.colormap.map(np.ones(1))[0, :3] for layer in layers]
    np.testing.assert_allclose(shown, [(1, 0.5, 0), (1, 0, 1), (0, 1, 0)], atol=0.01)
    assert [layer.contrast_limits for layer in layers[:2]] == [[10, 90], [0, 1]]
    layers[2].colormap = "blue"
    saved = fovea.read(*viewer.layers.save(str(tmp_path / "b.ome.tif")))
    assert saved.details.channel_colours == ("#ff8000", "#ff00ff", "#0000ff")


def test_side_views_of_a_scan_have_the_head_up(tmp_path):
    keep_upright(viewer := ViewerModel())
    viewer.open(dicom_series(tmp_path), plugin="napari-fovea")
    views = []
    for _ in range(4):
        viewer.dims.roll()
        views.append((viewer.dims.displayed, str(viewer.scene.camera.orientation2d[0])))
    assert set(views) == {((0, 1), "up"), ((0, 2), "up"), ((1, 2), "down")}


def test_an_xz_scan_shows_its_depth(tmp_path):
    keep_upright(viewer := ViewerModel())
    path = lif(tmp_path / "a.lif", {"xz": (np.zeros((20, 24), np.uint8), "ZX", {}, "")})
    viewer.open(path, plugin="napari-fovea")
    assert viewer.dims.displayed == (0, 2)


def test_an_unnamed_stack_is_depth_or_time_as_each_widget_needs(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 20, 24), np.uint8))
    (layer,) = opened(tmp_path / "a.tif")
    seen = [Source.of(layer, Calibration(), stack).image.axes for stack in "ZT"]
    assert seen == ["ZYX", "TYX"]


def test_a_colour_pyramid_is_a_multiscale_layer(tmp_path, rng):
    pixels = rng.integers(0, 65536, (3, 64, 96), np.uint16)
    options = {"photometric": "rgb", "planarconfig": "separate"}
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(pixels, subifds=1, **options)
        tiff.write(pixels[:, ::2, ::2], subfiletype=1, **options)
    (layer,) = opened(tmp_path / "a.tif")
    assert layer.rgb
    assert [level.shape for level in layer.data] == [(64, 96, 3), (32, 48, 3)]


def test_napari_keeps_its_own_formats(tmp_path):
    for name in ("a.png", "a.jpg", "a.jpeg", "a.ppm"):
        assert "napari-fovea" not in readers_of(name)
    for name in ("a.csv", "a.h5", "a.mp4", "a.geojson"):
        assert "napari-fovea" not in readers_of(name)
    ours = [f"A{suffix.upper()}" for suffix, kind in formats.SUFFIXES.items() if kind != "pictures"]
    for name in (*ours, "a.gif", "I1", "IM0001", "ABCDEFGHI", "1.2.840.5", "MR.1.3.12.2007"):
        assert "napari-fovea" in readers_of(name), name
    viewer = ViewerModel()
    viewer.add_image(np.zeros((20, 24), np.uint8))
    for name, written in (("a.tif", "a.tif"), ("b", "b.tif")):
        assert viewer.layers.save(str(tmp_path / name)) == [str(tmp_path / written)]
        with tifffile.TiffFile(tmp_path / written) as tiff:
            assert not tiff.is_ome


def choose_in_the_file_menu(viewer, path):
    def answer():
        dialog = QApplication.activeModalWidget()
        dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
        dialog.accept()

    menu = viewer.window.file_menu
    menu.aboutToShow.emit()
    action = menu.findAction("napari-fovea.open") or next(
        found
        for sub in menu.findChildren(type(menu))
        if (found := sub.findAction("napari-fovea.open"))
    )
    QTimer.singleShot(0, answer)
    action.trigger()


def test_the_file_menu_opens_files_and_folders(viewer, tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "update_open_history", lambda path: None)
    preferences = dict(get_settings().plugins.extension2reader)
    pixels = np.full((20, 24, 3), 40_000, np.uint16)
    choose_in_the_file_menu(viewer, fovea.write(pixels, tmp_path / "deep.png"))
    np.testing.assert_array_equal(viewer.layers["deep"].data, pixels)

    dicom_series(tmp_path / "study", SeriesNumber=1)
    dicom_series(
        tmp_path / "study", prefix="P", SeriesInstanceUID="1.2", SeriesNumber=2, Modality="PT"
    )
    monkeypatch.setattr(QInputDialog, "getItem", lambda *asked, editable: (asked[-1][1], True))
    choose_in_the_file_menu(viewer, tmp_path / "study")
    assert viewer.layers["study PT no 2"].metadata["modality"] == "PT"
    assert get_settings().plugins.extension2reader == preferences


def test_a_damaged_file_gets_a_message_and_the_others_open(viewer, tmp_path, monkeypatch):
    messages = []
    monkeypatch.setattr(open_files, "show_error", messages.append)
    (tmp_path / "bad.png").write_bytes(b"\x89PNG")
    good = fovea.write(np.zeros((20, 24), np.uint8), tmp_path / "good.png")
    open_files.open_paths(viewer, [tmp_path / "bad.png", good])
    assert [layer.name for layer in viewer.layers] == ["good"]
    assert messages == ["'bad.png' is damaged or cut short: copy or export it again."]
