import numpy as np
from registration_scenes import picture, pose, texture, view

import napari_fovea as fovea

SHAPE = (120, 120)
IMAGE = view(picture(), SHAPE, pose(SHAPE, 40, 1.1, (10, -12)))
TEMPLATE = view(picture(), (40, 40))


def test_untouched_it_gives_the_functions_defaults(viewer, open_panel, press_run):
    image = viewer.add_image(IMAGE, translate=(100, 0))
    panel = open_panel("Match Template", image, viewer.add_image(TEMPLATE))
    (shapes,) = press_run(panel)
    (expected,) = fovea.match_template(IMAGE, TEMPLATE).matches
    np.testing.assert_allclose(shapes.data[0], expected.corners, atol=1e-3)
    np.testing.assert_array_equal(shapes.translate, image.translate)
    found = shapes.features.loc[0, ["center_y", "center_x", "angle", "scale", "score"]]
    np.testing.assert_allclose(found, [169.5, 47.5, 40, 1.1, 1], atol=0.1)
    assert len(panel.table.frame) == 1


def test_every_setting_changes_something(viewer, open_panel, press_run):
    channels = viewer.add_image(np.array([IMAGE, 0.1 * texture(SHAPE)]), axis_labels=list("cyx"))
    panel = open_panel("Match Template", channels, viewer.add_image(TEMPLATE))
    (before,) = press_run(panel)
    changes = {"min_score": "0.1", "max_matches": "2", "channel": 0, "angles": 50, "scales": 1.3}
    assert set(changes) == set(panel.settings.values())
    for name, value in changes.items():
        control = panel.settings[name]
        (control[0] if name in ("angles", "scales") else control).value = value
        (after,) = press_run(panel)
        assert not after.features.equals(before.features), name
        before = after


def test_a_drawn_rectangle_is_found_in_every_slice(viewer, open_panel, press_run):
    stack = viewer.add_image(
        np.array([np.roll(IMAGE, 9 * step, 1) for step in range(5)]), scale=(3, 2, 2)
    )
    drawn = viewer.add_shapes(ndim=3)
    panel = open_panel("Match Template", stack, drawn)
    assert not press_run(panel)
    assert "no rectangle" in panel.message.text()
    box = np.array([[6, 60, 60], [6, 60, 140], [6, 140, 140], [6, 140, 60]])
    drawn.add_rectangles(box)
    (shapes,) = press_run(panel)
    found = sorted(corners.tolist() for corners in shapes.data)
    expected = [box / (3, 2, 2) + (step, 0, 9 * step) for step in range(-2, 3)]
    np.testing.assert_allclose(found, expected, atol=0.2)


def test_a_template_larger_than_the_image_is_explained(viewer, open_panel, press_run):
    panel = open_panel("Match Template", viewer.add_image(TEMPLATE), viewer.add_image(IMAGE))
    assert not press_run(panel)
    assert "swap" in panel.message.text()
