import numpy as np
import pandas as pd
import pytest
from qtpy.QtCore import QPoint, Qt

from napari_fovea import measure_retina, samples
from napari_fovea.vessels.retina.labels import ARTERY, NOTICE, VEIN
from napari_fovea.vessels.retina.phantom import drawn_retina
from napari_fovea.widgets.controls import table

EYE = drawn_retina(400)
PLACEMENT = {"scale": (27, 27), "translate": (500, -300), "units": "um"}


@pytest.fixture
def panel(viewer, open_panel, press_run):
    mask = viewer.add_labels(EYE.mask.copy(), name="eye", **PLACEMENT)
    disc = viewer.add_labels(EYE.disc.astype(np.uint8), name="disc", **PLACEMENT)
    panel = open_panel("Measure Retina", mask, disc)
    press_run(panel)
    return panel


def cell(panel, name):
    return panel.summary.frame[name][0]


def test_one_press_gives_the_layers_and_a_second_measures_them(
    viewer, open_panel, press_run, qtbot
):
    photograph = viewer.add_image(np.asarray(samples.retina()[0]), name="eye", rgb=True)
    panel = open_panel("Segment Retina", photograph)
    mask, disc, fovea = press_run(panel)
    assert (mask.get_color(ARTERY).argmax(), mask.get_color(VEIN).argmax()) == (0, 2)
    assert NOTICE in panel.message.text()
    panel.measure_button.click()
    measuring = open_panel("Measure Retina")
    qtbot.waitUntil(lambda: not measuring.is_running, timeout=600_000)
    assert [picker.layer for picker in measuring.pickers] == [mask, disc, fovea, photograph]
    assert (cell(measuring, "eye"), cell(measuring, "widths_from")) == ("left", "photograph")


def test_the_row_saves_and_the_zones_lie_round_the_disc(viewer, panel, monkeypatch, tmp_path):
    monkeypatch.setattr(table, "ask_where_to_save", lambda *_: tmp_path / "saved.csv")
    panel.summary.save_button.click()
    (saved,) = pd.read_csv(tmp_path / "saved.csv").to_dict("records")
    assert saved["crae"] == pytest.approx(27 * measure_retina(EYE.mask, EYE.disc).summary["crae"])
    zones = viewer.layers["eye zones"]
    ring = np.array([zones.data_to_world(point) for point in zones.data[:360, 0]])
    assert ring.mean(axis=0) == pytest.approx(viewer.layers["disc"].data_to_world((199.5, 199.5)))
    before = zones.edge_color.copy()
    panel.trunks.view.selectRow(2)
    assert (zones.edge_color != before).any()


def test_a_click_swaps_a_vessel_and_undo_restores_it_and_each_measures_again(viewer, panel, qtbot):
    mask, avr = viewer.layers["eye"], cell(panel, "avr")
    place = np.argwhere(EYE.mask == ARTERY)[40]
    viewer.scene.camera.center, viewer.scene.camera.zoom = mask.data_to_world(place), 1
    canvas = viewer.window._qt_viewer.canvas.native
    middle = QPoint(canvas.width() // 2, canvas.height() // 2)
    qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=middle)
    assert (mask.data == EYE.mask).all()

    panel.switching.setChecked(True)
    qtbot.wait(500)  # Or it would be a double click.
    qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=middle)
    assert mask.data[*place] == VEIN
    qtbot.waitUntil(lambda: bool(cell(panel, "arteries_used") == 5), timeout=60_000)
    mask.undo()
    qtbot.waitUntil(lambda: bool(cell(panel, "avr") == avr), timeout=60_000)
    assert len(viewer.layers) == 3


def test_painting_the_disc_measures_again_and_keeps_the_brush(viewer, panel, qtbot):
    disc, diameter = viewer.layers["disc"], cell(panel, "disc_diameter")
    viewer.layers.selection.active = disc
    disc.mode, disc.brush_size = "paint", 80
    disc.paint((200, 200), 1)
    qtbot.waitUntil(lambda: bool(cell(panel, "disc_diameter") > 1.1 * diameter), timeout=60_000)
    assert (viewer.layers.selection.active, disc.mode) == (disc, "paint")


def test_another_mask_does_not_keep_the_last_eyes_disc(viewer, panel):
    panel.vessels.choose([viewer.add_labels(EYE.mask.T.copy())])
    assert panel.disc.layer is None
    assert panel.summary.isHidden()
