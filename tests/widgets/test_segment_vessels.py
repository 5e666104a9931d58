import numpy as np
import pytest
from vessel_phantoms import bed, fluorescence, fundus

from napari_fovea import segment_vessels
from napari_fovea.widgets.panels import segment_vessels as widget

PHOTOGRAPH = fundus(200)[0]
PICTURE = fluorescence(bed(96))


def test_an_untouched_widget_gives_the_default_mask_on_its_input(viewer, open_panel, press_run):
    source = viewer.add_image(PHOTOGRAPH, rgb=True, scale=(2, 2), translate=(5, 7), units="um")
    panel = open_panel("Segment Vessels", source)
    (mask,) = press_run(panel)
    assert np.array_equal(mask.data, segment_vessels(PHOTOGRAPH).mask)
    assert np.array_equal(mask.extent.world, source.extent.world)
    assert mask.units == source.units
    assert mask.metadata["fovea"]["steps"][0]["operation"] == "segment_vessels"
    assert "with dark vessels" in panel.message.text()


def test_every_setting_changes_the_result(viewer, open_panel, press_run):
    panel = open_panel("Segment Vessels", viewer.add_image(PHOTOGRAPH, rgb=True))
    changes = {
        "sensitivity": 0.7,
        "vessel_width": "4",
        "kind": "fundus",
        "method": "phase",
        "vessels": "bright",
        "literal": True,
        "mask_field": False,
    }
    assert set(changes) >= set(panel.settings.values())
    (before,) = press_run(panel)
    for name, value in changes.items():
        panel.settings[name].value = value
        (after,) = press_run(panel)
        assert not np.array_equal(before.data, after.data), name
        before = after
    panel.add_vesselness.value = True
    assert press_run(panel)[1].name.endswith("vesselness")


@pytest.mark.parametrize("instant_pixels", [0, 10**6])
def test_the_slider_redraws_the_last_mask_and_keeps_brush_strokes(
    viewer, open_panel, press_run, qtbot, monkeypatch, instant_pixels
):
    monkeypatch.setattr(widget, "INSTANT_PIXELS", instant_pixels)
    panel = open_panel("Segment Vessels", viewer.add_image(PICTURE))
    (earlier,), (mask,) = press_run(panel), press_run(panel)
    first, erased = mask.data.copy(), tuple(np.argwhere(mask.data)[50])
    mask.data[2, 2], mask.data[erased] = 1, 0
    for sensitivity in (0.05, 0.9):
        panel.slider.value = sensitivity
        qtbot.waitUntil(lambda: not panel.is_running)
    expected = np.array(segment_vessels(PICTURE, sensitivity=0.9).mask)
    expected[2, 2], expected[erased] = True, False
    assert np.array_equal(mask.data, expected)
    assert mask.metadata["fovea"]["steps"][-1]["settings"]["sensitivity"] == 0.9
    assert panel.settings.values()["sensitivity"] == 0.9
    assert np.array_equal(earlier.data, first)
    viewer.layers.remove(mask)
    assert panel.slider.native.isHidden()


def test_the_preview_shows_runs_mask_and_leaves_no_layer(viewer, open_panel, qtbot):
    source = viewer.add_image(PICTURE)
    panel = open_panel("Segment Vessels", source)
    panel.preview.switch.value = True
    qtbot.waitUntil(lambda: "is a preview" in panel.message.text(), timeout=600_000)
    assert np.array_equal(
        viewer.layers[f"{source.name} preview"].data, segment_vessels(PICTURE).mask
    )
    panel.preview.switch.value = False
    assert list(viewer.layers) == [source]
