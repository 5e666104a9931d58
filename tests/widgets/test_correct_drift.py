import numpy as np
import pandas as pd
from registration_scenes import picture, pose, view

import napari_fovea as fovea
from napari_fovea.widgets.controls import table

SHAPE = (64, 64)
MOVIE = np.array(
    [250 * view(picture(), SHAPE, pose(SHAPE, time, 1, (1.5 * time, 0))) for time in range(5)]
).astype(np.uint8)


def test_untouched_it_gives_the_functions_defaults(
    viewer, open_panel, press_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(table, "ask_where_to_save", lambda _, title, name: tmp_path / name)
    panel = open_panel("Correct Drift", viewer.add_image(MOVIE))
    (result,) = press_run(panel)
    expected = fovea.stabilize(MOVIE)
    np.testing.assert_array_equal(result.data, expected.image, strict=True)
    np.testing.assert_allclose(panel.plot.figure.axes[0].lines[0].get_ydata(), expected.table["y"])
    panel.table.save_button.click()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "drift.csv"), expected.table)


def test_every_setting_changes_something_in_every_channel(viewer, open_panel, press_run):
    channels = viewer.add_image(MOVIE, colormap="green"), viewer.add_image(MOVIE[::-1] // 4)
    panel = open_panel("Correct Drift", *channels)
    before = press_run(panel)
    assert before[0].colormap.name == "green"
    changes = {
        "channel": "1",
        "model": "rigid",
        "canvas": "grow",
        "interpolation": "linear",
        "fill": 9,
        "output_type": "float32",
    }
    assert set(changes) == set(panel.settings.values())
    for name, value in changes.items():
        panel.settings[name].value = value
        after = press_run(panel)
        assert not any(
            np.array_equal(new.data, old.data) for new, old in zip(after, before, strict=True)
        ), name
        before = after


def test_a_grown_canvas_keeps_the_first_frame_in_place(viewer, open_panel, press_run):
    panel = open_panel(
        "Correct Drift", viewer.add_image(MOVIE, scale=(2, 0.5, 0.5), translate=(0, 9, 4))
    )
    panel.settings["canvas"].value = "grow"
    (result,) = press_run(panel)
    _, top, left = np.rint(result.world_to_data((0, 9, 4))).astype(int)
    assert top == 6
    np.testing.assert_array_equal(result.data[0, top : top + 64, left : left + 64], MOVIE[0])


def test_lost_frames_are_named(viewer, open_panel, press_run):
    panel = open_panel(
        "Correct Drift", viewer.add_image(MOVIE * (np.arange(5) != 2)[:, None, None])
    )
    press_run(panel)
    assert panel.message.text().endswith("neighbours: 2.")
