import numpy as np
import pytest
from skimage import data

import napari_fovea as fovea
from napari_fovea.widgets.layers.file_layers import image_of, layers_of

SCENE = data.camera()[:128, 128:256]


@pytest.fixture
def noisy(rng):
    counts = rng.poisson(SCENE / 4).astype(np.uint16)
    counts[20, 20] = 5000
    return counts


def test_untouched_it_gives_the_functions_defaults(viewer, open_panel, press_run, noisy):
    panel = open_panel("Denoise", viewer.add_image(noisy))
    (result,) = press_run(panel)
    np.testing.assert_array_equal(result.data, fovea.denoise(noisy).image, strict=True)
    assert "Noise σ" in panel.message.text()
    assert "Ran on the" in panel.message.text()


def test_every_setting_changes_something(viewer, open_panel, press_run, noisy):
    panel = open_panel("Denoise", viewer.add_image(noisy))
    (before,) = press_run(panel)
    changes = {"sigma": "3", "strength": 1.5, "remove_hot_pixels": True, "output_type": "input"}
    assert {*changes, "model", "neighbours", "remove_floor"} == set(panel.settings.values())
    for name, value in changes.items():
        panel.settings[name].value = value
        (after,) = press_run(panel)
        assert not np.array_equal(after.data, before.data), name
        before = after


def test_channel_layers_each_get_their_result_and_the_extras(viewer, open_panel, press_run, noisy):
    channels = viewer.add_image(np.array([noisy, noisy.T]), channel_axis=0, name=["a", "b"])
    panel = open_panel("Denoise", *channels)
    panel.add_removed.value = panel.add_edges.value = True
    added = {layer.name: layer for layer in press_run(panel)}
    assert list(added)[:4] == ["a denoised", "b denoised", "a removed", "a edges"]
    assert added["b denoised"].colormap.name == channels[1].colormap.name
    np.testing.assert_allclose(added["a denoised"].data + added["a removed"].data, noisy, atol=1e-3)


def test_a_colour_result_has_its_colours_in_its_thumbnail(viewer, open_panel, press_run):
    source = viewer.add_image(data.astronaut()[::4, ::4])
    (result,) = press_run(open_panel("Denoise", source))
    result.refresh()
    means = [layer.thumbnail.mean(axis=(0, 1)) for layer in (result, source)]
    np.testing.assert_allclose(*means, atol=10)


def test_thick_sagittal_slices_are_denoised_and_previewed_as_in_python(
    viewer, open_panel, press_run, qtbot, rng
):
    slices = SCENE[:40, :48] + rng.normal(0, 9, (20, 40, 48))
    sagittal = fovea.Image(slices, "ZYX", affine=np.diag([3, 1, 1, 1])[[1, 2, 0, 3]], name="head")
    layer = viewer.add_layer(layers_of(sagittal)[0].create())
    expected = np.asarray(fovea.denoise(sagittal).image).transpose(1, 2, 0)
    panel = open_panel("Denoise", layer)
    panel.preview.switch.value = True
    qtbot.waitUntil(lambda: "edge on" in panel.message.text(), timeout=600_000)
    viewer.dims.order = (2, 0, 1)
    viewer.dims.set_point(2, 21)
    qtbot.waitUntil(lambda: "is a preview" in panel.message.text(), timeout=600_000)
    np.testing.assert_allclose(viewer.layers["head preview"].data, expected[..., 7:8], atol=1e-3)
    (result,) = press_run(panel)
    np.testing.assert_allclose(result.data, expected, atol=1e-3)
    assert image_of([result]).axes == image_of([layer]).axes


def test_the_panel_says_which_neighbours_it_used_and_when_not_to_trust_it(
    viewer, open_panel, press_run, rng
):
    movie = rng.poisson(SCENE[:64, :64] / 500, (4, 64, 64))
    panel = open_panel("Denoise", viewer.add_image(movie))
    (together,) = press_run(panel)
    assert "neighbours in depth" in panel.message.text()
    panel.settings["neighbours"].value = "time"
    assert panel.geometry_table.item(0, 1).text() == "TYX"
    np.testing.assert_array_equal(press_run(panel)[0].data, together.data)
    assert "neighbours in time" in panel.message.text()
    assert "too weak" in panel.message.text()
    panel.settings["neighbours"].value = "none"
    (alone,) = press_run(panel)
    assert "in time" not in panel.message.text()
    assert not np.array_equal(alone.data, together.data)


def test_a_job_too_large_for_memory_and_disk_is_refused(viewer, open_panel, press_run):
    huge = np.broadcast_to(SCENE, (100_000, 10_000, *SCENE.shape))
    panel = open_panel("Denoise", viewer.add_image(huge))
    assert not press_run(panel)
    assert "GB" in panel.message.text()


def test_a_denoised_stack_can_still_be_taken_for_a_movie(viewer, open_panel, press_run, noisy):
    (result,) = press_run(open_panel("Denoise", viewer.add_image(np.array([noisy] * 5))))
    assert open_panel("Correct Drift", result).geometry_table.item(0, 1).text() == "TYX"
