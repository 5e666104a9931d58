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
        "channel": 1,
        "model": "rigid",
        "canvas": "grow",
        "interpolation": "linear",
        "fill": 9,
        "output_type": "float32",
    }
    assert {*changes, "along", "align_lines"} == set(panel.settings.values()) - {"patch_size"}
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
    assert panel.message.text().splitlines()[0].endswith("from 0): 2.")


def test_layers_of_unequal_size_become_one_aligned_stack(viewer, open_panel, press_run):
    shapes = (96, 96), (110, 90), (90, 104)
    sections = [view(picture(), shape, pose(shape, 100 * at)) for at, shape in enumerate(shapes)]
    panel = open_panel("Correct Drift", *map(viewer.add_image, sections))
    panel.settings["along"].value = "Z"
    (result,) = press_run(panel)
    np.testing.assert_array_equal(result.data, fovea.stabilize(sections, along="Z").image)
    steps = result.metadata["fovea"]["steps"]
    assert [step["operation"] for step in steps] == ["stack_sections", "stabilize"]


def test_points_on_sections_follow_their_own_section(viewer, open_panel, press_run):
    poses = [pose((96, 96), 70 * at) for at in range(3)]
    stack = np.array([view(picture(), (96, 96), one) for one in poses])
    panel = open_panel("Correct Drift", viewer.add_image(stack))
    panel.settings["along"].value, panel.settings["model"].value = "Z", "deformable"
    (aligned,) = press_run(panel)
    points = viewer.add_points([(at, *one.map_points((40, 55))) for at, one in enumerate(poses)])
    (moved,) = press_run(open_panel("Apply Transform", aligned, points))
    np.testing.assert_allclose(moved.data, [(at, 40, 55) for at in range(3)], atol=0.3)
