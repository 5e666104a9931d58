import numpy as np
import tifffile
from mosaics import cut, scene

VIEWS, STAGE, TRUTH = cut(scene(), 2, 3)


def test_a_stack_is_drawn_before_the_run_and_outlined_after(viewer, open_panel, press_run, qtbot):
    panel = open_panel("Stitch Tiles", viewer.add_image(VIEWS, scale=(1, 0.5, 0.5)))
    assert panel.tile_map.tile_layout is None
    assert "no known places" in panel.tile_map.note
    panel.settings["columns"].value = "3"
    qtbot.waitUntil(lambda: panel.tile_map.tile_layout is not None)
    assert panel.tile_map.tile_layout.origins[4].round().tolist() == [115, 115]
    mosaic, outlines = press_run(panel)
    assert mosaic.ndim == 2
    first_corners = np.array([outlines.data_to_world(ring[0]) for ring in outlines.data])
    assert np.abs(first_corners - first_corners[0] - (TRUTH - TRUTH[0]) / 2).max() < 0.1
    assert np.abs(outlines.extent.world - mosaic.extent.world).max() < 1
    assert list(panel.table.frame["state"]) == ["matched"] * 6


def test_channels_that_came_as_layers_go_back_as_layers(viewer, open_panel, press_run):
    layers = [
        viewer.add_image(view, translate=at, colormap=colour)
        for view, at in zip(VIEWS, STAGE, strict=True)
        for colour in ("green", "magenta")
    ]
    *channels, _ = press_run(open_panel("Stitch Tiles", *layers))
    assert [layer.colormap.name for layer in channels] == ["green", "magenta"]
    assert not any(layer.visible for layer in layers)


def test_a_folder_is_stitched_without_layers(
    viewer, open_panel, press_run, qtbot, tmp_path, monkeypatch
):
    lines = []
    for number, (view, (y, x)) in enumerate(zip(VIEWS, STAGE, strict=True)):
        tifffile.imwrite(tmp_path / f"{number}.tif", view.astype(np.float32))
        lines.append(f"{number}.tif; ; ({x}, {y})")
    (tmp_path / "TileConfiguration.txt").write_text("\n".join(lines))
    panel = open_panel("Stitch Tiles")
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path.parent))
    qtbot.keyClicks(panel.path, f"~/{tmp_path.name}")
    panel.path.editingFinished.emit()
    qtbot.waitUntil(lambda: panel.tile_map.tile_layout is not None, timeout=60_000)
    mosaic, _ = press_run(panel)
    assert mosaic.name == f"{tmp_path.name} stitched"
    assert "Matched 6 of 6" in panel.message.text()
