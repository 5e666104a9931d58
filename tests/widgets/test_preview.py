from threading import Event

import numpy as np
import pytest
import zarr
from skimage import data

import napari_fovea as fovea
from napari_fovea.io import scratch
from napari_fovea.widgets.base import first_frame, preview, view


@pytest.fixture
def movie(viewer, rng, monkeypatch):
    monkeypatch.setattr(view, "WINDOW_SIDE", 64)
    monkeypatch.setattr(view, "WINDOW_STEP", 8)
    frames = rng.poisson(data.camera()[:160, 100:300] / 8, (3, 160, 200))
    return viewer.add_image(frames, name="movie", scale=(1, 0.5, 0.5), translate=(0, 10, 20))


def settled(qtbot, panel):
    qtbot.wait(150)
    qtbot.waitUntil(lambda: "outlined" in panel.message.text(), timeout=600_000)
    layer = panel.viewer.layers["movie preview"]
    corner = panel.viewer.layers["movie"].world_to_data(layer.data_to_world((0, 0, 0)))
    return layer, tuple(np.rint(corner).astype(int))


def test_it_follows_view_and_settings_and_matches_run(viewer, open_panel, qtbot, movie):
    panel = open_panel("Denoise", movie)
    viewer.dims.set_point(0, 0)
    panel.preview.switch.value = True
    first, corner = settled(qtbot, panel)
    assert corner == (0, 48, 64)

    viewer.dims.set_point(0, 2)
    viewer.scene.camera.center = (0, 10 + 0.5 * 40, 1000)
    panel.settings["strength"].value = 1.5
    layer, corner = settled(qtbot, panel)
    assert corner == (2, 8, 136)
    expected = np.asarray(fovea.denoise(movie.data, strength=1.5).image)
    np.testing.assert_allclose(layer.data, expected[2:, 8:72, 136:], atol=0.005)
    assert layer.bounding_box.visible
    assert list(viewer.layers) == [movie, layer]
    assert layer.unique_id == first.unique_id
    assert viewer.layers.selection == {movie}
    assert panel.images.count() == 1


def test_it_computes_only_the_latest_of_many_requests(
    viewer, open_panel, qtbot, movie, monkeypatch
):
    panel, release, lefts = open_panel("Denoise", movie), Event(), []

    def stalled(planned, windows, compute=preview._compute):
        lefts.append(windows[0]["X"].start)
        release.wait()
        return compute(planned, windows)

    monkeypatch.setattr(preview, "_compute", stalled)
    panel.preview.switch.value = True
    qtbot.waitUntil(lambda: bool(lefts), timeout=600_000)
    for column in (40, 70, 130, 1000):
        viewer.scene.camera.center = (0, 50, 20 + 0.5 * column)
        qtbot.wait(100)
    release.set()
    assert settled(qtbot, panel)[1][2] == 136
    assert lefts == [64, 136]


def test_it_covers_channels_that_add_up(viewer, open_panel, qtbot, movie):
    other = viewer.add_image(movie.data, name="other", blending="additive")
    movie.blending = "additive"
    panel = open_panel("Denoise", movie, other)
    panel.preview.switch.value = True
    assert settled(qtbot, panel)[0].blending != "additive"
    assert viewer.layers["other preview"].blending == "additive"


@pytest.mark.parametrize("ending", ["switch", "run", "close", "untick"])
def test_it_leaves_no_layer_behind(viewer, open_panel, qtbot, movie, ending):
    panel = open_panel("Denoise", movie)
    panel.preview.switch.value = True
    settled(qtbot, panel)
    {
        "switch": lambda: panel.preview.switch.native.click(),
        "run": panel.run_button.click,
        "close": lambda: viewer.window.remove_dock_widget(panel),
        "untick": lambda: panel.images.choose([]),
    }[ending]()
    qtbot.waitUntil(lambda: not any(map(view.is_temporary, viewer.layers)), timeout=60_000)


def test_a_large_result_shows_its_frame_early_and_lives_on_disk(
    viewer, open_panel, press_run, movie, monkeypatch
):
    monkeypatch.setattr(first_frame, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(scratch, "LARGEST_PLAIN_SIDE", 180)
    monkeypatch.setattr(scratch, "COARSEST_SIDE", 100)
    viewer.dims.set_point(0, 2)
    frames_seen = []
    viewer.layers.events.inserted.connect(
        lambda event: frames_seen.append(event.value.translate[0])
    )
    (result,) = press_run(open_panel("Denoise", movie))
    assert frames_seen == [2, 0]
    assert result.multiscale
    assert isinstance(result.data[0], zarr.Array)
    np.testing.assert_array_equal(result.data[0][:], fovea.denoise(movie.data).image)


@pytest.mark.parametrize("largest_plain_side", [180, 1000])
def test_a_mask_on_disk_can_be_painted_or_says_why_not(
    viewer, open_panel, press_run, monkeypatch, largest_plain_side
):
    monkeypatch.setattr(first_frame, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(scratch, "LARGEST_PLAIN_SIDE", largest_plain_side)
    monkeypatch.setattr(scratch, "COARSEST_SIDE", 200)
    retina = data.retina()[::4, ::4]
    panel = open_panel("Segment Vessels", viewer.add_image(retina))
    (mask,) = press_run(panel)
    expected = np.array(fovea.segment_vessels(retina).mask)
    assert ("cannot paint" in panel.message.text()) == mask.multiscale == (not mask.editable)
    if mask.editable:
        mask.brush_size = 1
        for place, label in (((3, 3), 1), (tuple(np.argwhere(expected)[0]), 0)):
            mask.paint(place, label)
            expected[place] = label
    np.testing.assert_array_equal(mask.data[0] if mask.multiscale else mask.data, expected)
    measuring = open_panel("Measure Vessels", mask)
    assert press_run(measuring), measuring.message.text()
