import numpy as np
import pandas as pd
import pytest
from fusion.scenes import GREY, head, modalities, sloping_stack

import napari_fovea as fovea
from napari_fovea.widgets.controls import table
from napari_fovea.widgets.panels.fusion_quality import shortened


def test_fusions_compare_side_by_side_and_save(
    viewer, open_panel, press_run, tmp_path, monkeypatch
):
    images = modalities()
    sources = [viewer.add_image(image) for image in images]
    brightest = viewer.add_image(np.maximum(*images), name="=brightest")
    panel = open_panel("Fusion Quality", *sources, brightest)
    assert (panel.originals.layers, panel.fusions.layers) == (sources, [brightest])
    panel.fusions.choose([brightest, viewer.add_image(np.minimum(*images), name="darkest")])
    maps = press_run(panel)
    np.testing.assert_array_equal(maps[0].data, fovea.lost_edges(brightest.data, images))
    monkeypatch.setattr(table, "ask_where_to_save", lambda *_: tmp_path / "quality.csv")
    panel.table.save_button.click()
    saved = pd.read_csv(tmp_path / "quality.csv")
    assert list(saved) == ["measure", "'=brightest", "darkest", "better", "meaning"]
    expected = fovea.fusion_quality(brightest.data, images)
    assert list(saved["'=brightest"]) == pytest.approx(list(expected.values()))
    panel.table.view.selectRow(2)
    assert panel.meaning.text().startswith("SSIM")
    assert panel.meaning.text().endswith("Higher is better.")
    for layer in maps:
        viewer.layers.remove(layer)
    assert not panel.meaning.text()
    panel.add_maps.value = False
    assert not press_run(panel)


def test_a_result_of_fuse_brings_its_sources_and_their_limits(viewer, open_panel, press_run):
    images = [head()[0], GREY[:96, :96]]
    sources = [viewer.add_image(images[0], contrast_limits=(0, 400)), viewer.add_image(images[1])]
    (fused,) = press_run(open_panel("Fuse", *sources))
    panel = open_panel("Fusion Quality", fused)
    assert panel.originals.layers == sources
    press_run(panel)
    expected = fovea.fusion_quality(fused.data, images, limits=[(0, 400), None])
    assert list(panel.table.frame[fused.name]) == list(expected.values())


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (["near focus (simulated)", "far focus (simulated)"], ["near", "far"]),
        (["a long stack, 0", "a long stack, 1"], ["0", "1"]),
        (["mean", "near (simulated) fused"], ["mean", "…fused"]),
        (["CT scan", "MRI scan"], ["CT scan", "MRI scan"]),
        (["left_eye_week_01", "right_eye_week_01"], ["1: …_week_01", "2: …_week_01"]),
    ],
)
def test_shortened_names_stay_apart(names, short):
    assert shortened(names, 9) == short


def test_a_stack_is_one_source_layer(viewer, open_panel, press_run):
    stack = viewer.add_image(sloping_stack(slices=3)[0], name="stack")
    panel = open_panel("Fusion Quality", stack, viewer.add_image(GREY))
    assert press_run(panel)
    assert "Survival of stack, 2" in list(panel.table.frame["measure"])
