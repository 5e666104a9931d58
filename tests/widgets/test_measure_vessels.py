import numpy as np
import pandas as pd
import pytest
from vessel_phantoms import fundus, line, tubes

from napari_fovea import Image, measure_vessels
from napari_fovea.widgets.annotations import centrelines
from napari_fovea.widgets.controls import table
from napari_fovea.widgets.controls.click_switch import Click

FORK = tubes([line((60, 60), end) for end in ((10, 55), (95, 15), (100, 100))], 3, (120, 120))
PLACEMENT = {"scale": (0.5, 0.5), "translate": (100, 200), "units": "um"}


def test_an_untouched_widget_gives_the_default_tables_and_saves_them(
    viewer, open_panel, press_run, monkeypatch, tmp_path
):
    mask = viewer.add_labels(FORK.astype(np.uint8), name="=1+1", **PLACEMENT)
    panel = open_panel("Measure Vessels", mask)
    lines, points = press_run(panel)
    expected = measure_vessels(Image(FORK, spacing=(0.5, 0.5))).segments
    assert panel.segments.frame["length"].tolist() == pytest.approx(expected["length"].tolist())
    assert points.data_to_world(points.data[0]) == pytest.approx((130, 230), abs=1)
    assert FORK[*np.rint(lines.data[:, 0]).astype(int).T].all()
    assert lines.units == mask.units
    assert not panel.histogram.isHidden()

    monkeypatch.setattr(table, "ask_where_to_save", lambda *_: tmp_path / "saved.csv")
    panel.segments.save_button.click()
    saved = pd.read_csv(tmp_path / "saved.csv")
    assert (set(saved["mask"]), set(saved["unit"])) == ({"'=1+1"}, {"µm"})
    assert set(saved["pixel_size"]) == {"0.5 × 0.5"}
    assert {"shortest_branch", "version"} <= set(saved)


def test_any_column_colours_the_lines_and_a_row_shows_its_segment(viewer, open_panel, press_run):
    series = np.stack([FORK, FORK.T]).astype(np.uint8)
    panel = open_panel("Measure Vessels", viewer.add_labels(series, axis_labels=tuple("tyx")))
    lines, _ = press_run(panel)
    pictures = set()
    for place in range(panel.colour_by.count()):
        panel.colour_by.setCurrentIndex(place)
        panel.colour_by.activated.emit(place)
        pictures.add(lines.edge_color.tobytes())
    assert len(pictures) > 5
    panel.segments.view.selectRow(4)
    is_red = np.isclose(lines.edge_color, centrelines.CHOSEN).all(axis=1)
    drawn = np.linalg.norm(lines.data[is_red, 1], axis=1).sum()
    assert drawn == pytest.approx(panel.segments.frame["length"][4], rel=0.01)
    assert viewer.dims.point[0] == 1
    assert FORK.T[*np.rint(viewer.scene.camera.center[-2:]).astype(int)]
    viewer.layers.remove(lines)
    panel.segments.view.selectRow(0)
    assert "press Run" in panel.message.text()


def test_a_drawn_region_and_a_movie_of_intensities(viewer, open_panel, press_run):
    movie = viewer.add_image(np.stack([FORK * level for level in (3, 4, 5, 6, 7)]))
    mask = viewer.add_labels(FORK.astype(np.uint8), **PLACEMENT)
    box = [(105, 205), (105, 255), (145, 255), (145, 205)]
    region = viewer.add_shapes([box], shape_type="ellipse", units="um")
    panel = open_panel("Measure Vessels", movie, mask, region)
    press_run(panel)
    assert panel.summary.frame["area_used"][0] == pytest.approx(np.pi * 20 * 25, rel=0.01)
    assert panel.segments.frame["mean_intensity"][::3].tolist() == pytest.approx([3, 4, 5, 6, 7])
    panel.segments.view.selectRow(14)
    region.data = []
    assert not press_run(panel)
    assert "draw a rectangle" in panel.message.text()


def test_a_segmented_layer_brings_its_field_and_flags(viewer, open_panel, press_run):
    pixels, _, field = fundus(200)
    blank = np.where(field[..., None], np.uint8([200, 100, 40]), np.uint8(0))
    photographs = viewer.add_image(np.stack([pixels, blank]), rgb=True, axis_labels=tuple("tyx"))
    (mask,) = press_run(open_panel("Segment Vessels", photographs))
    mask.data[1, 100:104, 50:150] = 1
    panel = open_panel("Measure Vessels", mask)
    lines, _ = press_run(panel)
    summary = panel.summary.frame
    assert summary["area_used"].tolist() == pytest.approx([field.sum()] * 2, rel=0.03)
    assert summary["total_length"].isna().tolist() == [False, True]
    assert "Flagged in 1 of 2 frames" in panel.message.text()
    assert len(lines.metadata["fovea"]["steps"]) == 2
    panel.settings["measure_flagged"].value = True
    press_run(panel)
    assert panel.summary.frame["total_length"][1] == pytest.approx(96, abs=2)


def test_an_empty_mask_adds_no_layer_and_says_why(viewer, open_panel, press_run):
    panel = open_panel("Measure Vessels", viewer.add_labels(np.zeros((40, 40), np.uint8)))
    assert not press_run(panel)
    assert "the mask is empty" in panel.message.text()


@pytest.mark.parametrize("ndisplay", [2, 3])
def test_a_click_deletes_a_segment_and_undo_puts_it_back(
    viewer, open_panel, press_run, qtbot, ndisplay
):
    volume = np.pad(np.stack([FORK] * 5), ((4, 4), (0, 0), (0, 0))).astype(np.uint8)
    mask = viewer.add_labels(volume.copy(), scale=(1, 1, 1), translate=(0, 100, 200))
    panel = open_panel("Measure Vessels", mask)
    press_run(panel)
    viewer.dims.ndisplay = ndisplay
    panel.deleting.setChecked(True)

    def click(*position):
        sight = {2: None, 3: (1, 0, 0)}[ndisplay]
        panel.delete_at(Click(position, sight, viewer.dims.displayed))
        qtbot.waitUntil(lambda: not panel.is_running, timeout=60_000)
        return len(panel.segments.frame)

    depth = {2: 6, 3: -50}[ndisplay]
    assert click(depth, 110, 310) == 3
    assert click(depth, 130, 258) == 1
    assert "after deleting 1" in panel.message.text()
    assert len(viewer.layers) == 3
    assert panel.deleting.isChecked()
    assert np.array_equal(mask.data, volume)
    panel.undo.click()
    qtbot.waitUntil(lambda: not panel.is_running, timeout=60_000)
    assert len(panel.segments.frame) == 3


def test_the_foveal_zone_is_drawn(viewer, open_panel, press_run):
    ring = np.abs(np.hypot(*(np.indices((120, 120)) - 60)) - 30) < 2
    panel = open_panel("Measure Vessels", viewer.add_labels(ring.astype(np.uint8)))
    panel.settings["foveal_zone"].value = True
    outline = press_run(panel)[-1]
    assert np.hypot(*(outline.data[:, 0] - 60).T) == pytest.approx(28, abs=1)
