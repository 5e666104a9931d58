import numpy as np
import pytest
from registration_scenes import picture, pose, view

import napari_fovea as fovea
from napari_fovea.core.image.calibration import Calibration

SHAPE = (96, 110)
TRUTH = pose(SHAPE, 25, 1.1, (4, -6))
FIXED, MOVING = ((250 * view(picture(), SHAPE, at)).astype(np.uint8) for at in (None, TRUTH))
MARKS = np.array([[30.0, 30], [30, 70], [60, 70], [60, 30]])
ON_MOVING = {"scale": (500, 500), "translate": (4000, 0), "units": ("nm", "nm")}


@pytest.fixture
def registered(viewer, open_panel, press_run):
    def run(model="similarity"):
        fixed = viewer.add_image(FIXED, scale=(0.5, 0.5), units=("um", "um"), name="fixed")
        panel = open_panel("Register", fixed, viewer.add_image(MOVING, **ON_MOVING, name="moving"))
        panel.settings["model"].value = model
        return press_run(panel)[0]

    return run


def test_untouched_it_repeats_the_registration_and_every_setting_changes_something(
    viewer, open_panel, press_run, registered
):
    result = registered()
    panel = open_panel("Apply Transform", result, viewer.layers["moving"])
    (before,) = press_run(panel)
    np.testing.assert_array_equal(before.data, result.data, strict=True)
    np.testing.assert_allclose(before.extent.world, result.extent.world)
    assert before.units == result.units
    changes = {"interpolation": "nearest", "fill": 9, "output_type": "float32", "inverse": True}
    assert set(changes) == set(panel.settings.values())
    for name, value in changes.items():
        panel.settings[name].value = value
        (after,) = press_run(panel)
        assert after.data.dtype != before.data.dtype or (after.data != before.data).any(), name
        before = after


@pytest.mark.parametrize("model", ["similarity", "deformable"])
def test_labels_points_and_shapes_follow_and_come_back(
    viewer, open_panel, press_run, registered, model
):
    result, marks = registered(model), TRUTH.map_points(MARKS)
    labels = viewer.add_labels(np.where(MOVING > 150, 9, 4), **ON_MOVING)
    points = viewer.add_points(marks, features={"cell": list("abcd")}, **ON_MOVING)
    shapes = viewer.add_shapes(
        [marks, marks, marks[:2]], shape_type=["rectangle", "ellipse", "line"], **ON_MOVING
    )
    panel = open_panel("Apply Transform", result, labels, points, shapes)
    new_labels, new_points, new_shapes = press_run(panel)
    assert set(np.unique(new_labels.data)) == {0, 4, 9}
    assert ((new_labels.data == 9) == (FIXED > 150))[20:-20, 20:-20].mean() > 0.95
    np.testing.assert_allclose(
        new_points.data_to_world(new_points.data[1]), 500 * MARKS[1], atol=100
    )
    assert list(new_points.features["cell"]) == list("abcd")
    np.testing.assert_allclose(new_shapes.data[0][0], new_points.data[0], atol=1e-3)
    assert new_shapes.shape_type[0] == ("rectangle" if model == "similarity" else "polygon")
    panel.targets.choose([new_points])
    panel.settings["inverse"].value = True
    np.testing.assert_allclose(press_run(panel)[0].data, marks, atol=0.05)


def test_a_pixel_size_typed_in_register_need_not_be_typed_again(
    viewer, open_panel, press_run, monkeypatch
):
    moving = viewer.add_image(MOVING[::2, ::2])
    panel = open_panel("Register", moving, viewer.add_image(FIXED))
    panel.swap()
    monkeypatch.setattr(
        panel.geometry_table,
        "correction",
        lambda layer: Calibration.parse(pixel_size="2" * (layer is moving)),
    )
    (result,) = press_run(panel)
    (again,) = press_run(open_panel("Apply Transform", result, moving))
    np.testing.assert_allclose(again.data, result.data.astype(int), atol=1)


def test_a_drift_from_a_file_moves_each_point_by_its_frame(viewer, open_panel, press_run, tmp_path):
    movie = np.array([np.roll(FIXED, 3 * time, 0)[15:] for time in range(5)])
    steadied = fovea.stabilize(movie)
    fovea.save_transform(steadied.transforms, tmp_path / "drift.json")
    panel = open_panel(
        "Apply Transform", viewer.add_image(movie), viewer.add_points([[0, 20, 5], [4, 32, 5]])
    )
    assert not press_run(panel)
    assert "No transform is chosen" in panel.message.text()
    panel.file.value = tmp_path / "drift.json"
    image, points = press_run(panel)
    np.testing.assert_array_equal(image.data, steadied.image)
    np.testing.assert_allclose(points.data, [[0, 20, 5], [4, 20, 5]], atol=0.01)
