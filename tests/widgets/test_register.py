import numpy as np
import pytest
from registration_scenes import picture, pose, texture, view

import napari_fovea as fovea
from napari_fovea.widgets.annotations import transforms

SHAPE = (96, 110)
TRUTH = pose(SHAPE, 25, 1.1, (4, -6))
FIXED, MOVING = ((250 * view(picture(), SHAPE, at)).astype(np.uint8) for at in (None, TRUTH))
MARKS = np.array([[30.0, 30], [60, 40], [45, 80]])


@pytest.fixture
def layers(viewer):
    return viewer.add_image(FIXED, name="fixed"), viewer.add_image(MOVING, name="moving")


def test_untouched_it_gives_the_functions_defaults(open_panel, press_run, layers):
    panel = open_panel("Register", *layers)
    (result,) = press_run(panel)
    np.testing.assert_array_equal(result.data, fovea.register(FIXED, MOVING).image, strict=True)
    assert "Angle 25.0" in panel.message.text()
    assert "scale 1.100" in panel.message.text()
    panel.swap_button.click()
    press_run(panel)
    assert "Angle -25.0" in panel.message.text()


def test_every_setting_changes_something(viewer, open_panel, press_run):
    movie = np.array(
        [
            [view(picture(), SHAPE, pose(SHAPE, 5 * time + channel + 3)) for channel in (0, 1)]
            for time in (0, 1)
        ]
    )
    moving = viewer.add_image((250 * movie[..., ::-1]).astype(np.uint8), axis_labels=list("tcyx"))
    panel = open_panel("Register", moving, viewer.add_image(FIXED))
    panel.swap()
    (before,) = press_run(panel)
    changes = [
        ("mirrored", True),
        ("time", 1),
        ("channel", 1),
        ("interpolation", "linear"),
        ("fill", 9),
        ("output_type", "float32"),
        ("resample", False),
        ("model", "deformable"),
        ("smoothness", 30),
    ]
    assert {*dict(changes), "points_as", "start", "accept_doubtful"} == {
        *panel.settings.values(),
        "smoothness",
    }
    for name, value in changes:
        panel.settings[name].value = value
        (after,) = press_run(panel)
        assert not np.array_equal(after.data, before.data), name
        before = after


def test_the_fill_around_a_small_copy_lets_the_fixed_layer_show(
    viewer, open_panel, press_run, layers
):
    panel = open_panel("Register", *layers)
    assert press_run(panel)[0].opacity == 1
    panel.moving.choose([crop := viewer.add_image(FIXED[20:80, 30:90])])
    (result,) = press_run(panel)
    assert result.opacity < 1
    assert press_run(open_panel("Apply Transform", result, crop))[0].opacity == result.opacity


def test_fuse_leaves_out_the_fill_of_a_registered_layer(open_panel, press_run, layers):
    (registered,) = press_run(open_panel("Register", *layers))
    (fused,) = press_run(open_panel("Fuse", layers[0], registered))
    moved = fovea.register(FIXED, MOVING).image
    np.testing.assert_array_equal(fused.data, fovea.fuse([FIXED, moved]).image)
    assert (fused.data != np.asarray(fovea.fuse([FIXED, moved.data]).image)).any()


def test_a_failure_is_said_plainly(viewer, open_panel, press_run):
    panel = open_panel("Register", viewer.add_image(FIXED), viewer.add_image(texture(SHAPE)))
    (result,) = press_run(panel)
    assert panel.message.text().startswith("No alignment was found")
    assert panel.message.styleSheet()
    assert "NOT aligned" in result.name
    panel.settings["accept_doubtful"].value = True
    (accepted,) = press_run(panel)
    assert accepted.name.endswith("doubtful")
    assert panel.message.text().startswith("Accepted although doubtful")


def test_the_shared_pixels_are_drawn_where_the_copy_is(viewer, open_panel, press_run):
    fixed = viewer.add_image(FIXED, scale=(0.5, 0.5), translate=(7, 3), units=("um", "um"))
    moving = viewer.add_image(MOVING, scale=(500, 500), rotate=40, units=("nm", "nm"))
    panel = open_panel("Register", fixed, moving)
    panel.settings["model"].value, panel.settings["resample"].value = "similarity", False
    (result,) = press_run(panel)
    assert np.shares_memory(result.data, moving.data)
    assert result.units == fixed.units
    reached = result.data_to_world(TRUTH.map_points(MARKS[0]))
    np.testing.assert_allclose(reached, fixed.data_to_world(MARKS[0]), atol=0.05)


def test_the_extras_lie_on_the_fixed_layer(viewer, open_panel, press_run, layers):
    layers[0].translate = (20, 5)
    panel = open_panel("Register", *layers)
    panel.settings["model"].value = "deformable"
    panel.add_overlay.value = panel.add_checkerboard.value = panel.add_field.value = True
    panel.add_jacobian.value = True
    result, overlay, board, field, jacobian = press_run(panel)
    assert np.median(jacobian.data) == pytest.approx(1.1**2, abs=0.02)
    assert (overlay.rgb, board.rgb, field.data.shape[1:]) == (True, False, (2, 2))
    for layer in (result, overlay, board, field, jacobian):
        np.testing.assert_allclose(layer.data_to_world((3, 4)), (23, 9))


def test_a_mask_and_points_are_used(viewer, open_panel, press_run, layers):
    mask = viewer.add_labels(np.zeros(SHAPE, np.uint8))
    marks = viewer.add_points(MARKS), viewer.add_points(MARKS / 2 + 1, scale=(2, 2))
    panel = open_panel("Register", *layers, mask, *marks)
    assert panel.aids.heading.isChecked()
    assert not press_run(panel)
    assert "marks too little" in panel.message.text()
    mask.data[20:70, 20:70] = 1
    panel.settings["points_as"].value = "fit"
    (result,) = press_run(panel)
    np.testing.assert_array_equal(result.data[:-2, :-2], MOVING[2:, 2:])


def test_the_transform_saves_and_exports(open_panel, press_run, layers, tmp_path, monkeypatch):
    monkeypatch.setattr(transforms, "ask_where_to_save", lambda _, title, name: tmp_path / name)
    panel = open_panel("Register", *layers)
    (result,) = press_run(panel)
    panel.save_buttons.save_button.click()
    panel.save_buttons.export_button.click()
    loaded = fovea.load_transform(tmp_path / "transform.json")
    np.testing.assert_array_equal(loaded.apply(MOVING), result.data)
    assert "AffineTransform" in (tmp_path / "transform.tfm").read_text()


@pytest.mark.parametrize("resample", [True, False])
def test_other_channels_move_along(viewer, open_panel, press_run, layers, resample):
    panel = open_panel("Register", *layers, viewer.add_image(MOVING.copy(), colormap="green"))
    panel.settings["resample"].value = resample
    result, companion = press_run(panel)
    np.testing.assert_array_equal(companion.data, result.data)
    np.testing.assert_allclose(companion.extent.world, result.extent.world)
    assert companion.colormap.name == "green"
