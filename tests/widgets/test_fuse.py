import numpy as np
import pytest
from fusion.scenes import GREY, focus_pair, head, modalities, sloping_stack

import napari_fovea as fovea

STACK, DEPTH = sloping_stack(slices=5)
CT, RADIUS = head()
MR = (900 * GREY[:96, :96] * (RADIUS < 0.6)).astype(np.uint16)


@pytest.fixture
def fuse_panel(viewer, open_panel):
    return lambda *images, **options: open_panel(
        "Fuse", *(viewer.add_image(image, **options) for image in images)
    )


@pytest.mark.parametrize("images", [[STACK], focus_pair(), modalities(), [CT, MR]])
def test_untouched_it_gives_the_functions_defaults(fuse_panel, press_run, images):
    panel, expected = fuse_panel(*images), fovea.fuse(images)
    (result,) = press_run(panel)
    np.testing.assert_array_equal(result.data, expected.image, strict=True)
    assert f"chose {expected.method}" in panel.message.text()
    assert ("for viewing" in panel.message.text()) == expected.for_viewing
    assert result.metadata["fovea"]["method"] == expected.method


def test_every_setting_changes_something(viewer, fuse_panel, press_run):
    tried = {"method"}

    def each_changes(panel, **changes):
        before = press_run(panel)[0]
        for name, value in changes.items():
            panel.settings[name].value = value
            after = press_run(panel)[0]
            assert not np.array_equal(after.data, before.data), name
            before = after
        tried.update(changes)

    panel = fuse_panel(*modalities())
    weights = {"edge_preservation": 2, "total_variation": 1, "bilateral_smoothness": 1}
    each_changes(panel, data_term="mean", norm="mse", **weights, output_type="float32")
    offered = set(panel.settings.values())
    each_changes(panel, method="pcnn", levels="2", iterations=100)
    offered |= set(panel.settings.values())
    assert "dwt" not in panel.settings["method"].choices
    panel.baselines.value = True
    each_changes(panel, method="dwt")
    shifted = np.array([np.roll(plane, 2 * place, 0) for place, plane in enumerate(STACK)])
    panel.images.choose([viewer.add_image(one) for one in (shifted, shifted[::-1])])
    panel.settings["method"].value = "focus"
    each_changes(panel, depth_channel="1", align="never")
    panel.settings["align"].value, panel.settings["depth_channel"].value = "auto", ""
    panel.images.choose([viewer.add_image(shifted)])
    each_changes(panel, reference="3")
    assert tried == offered


def test_the_depth_map_is_in_the_stacks_units(fuse_panel, press_run):
    panel = fuse_panel(
        STACK, scale=(2, 0.5, 0.5), translate=(10, 3, 4), units="um", colormap="cyan"
    )
    panel.add_map.value = True
    sharp, depth = press_run(panel)
    assert sharp.colormap.name == "cyan"
    assert np.abs(depth.data - (10 + 2 * DEPTH)).mean() < 0.4
    np.testing.assert_allclose(depth.extent.world, panel.images.layers[0].extent.world[:, 1:])


def test_channel_layers_come_back_as_layers_with_one_depth(viewer, open_panel, press_run):
    channels = viewer.add_image(np.array([STACK, STACK[::-1]]), channel_axis=0, name=["a", "b"])
    panel = open_panel("Fuse", *channels)
    panel.add_map.value, panel.settings["depth_channel"].value = True, "1"
    added = press_run(panel)
    assert [layer.name for layer in added] == ["a fused", "b fused", "b depth"]
    assert added[1].colormap.name == channels[1].colormap.name
    np.testing.assert_array_equal(added[1].data, fovea.fuse(STACK[::-1]).image)


def test_contrast_limits_and_colormaps_are_taken_from_the_layers(viewer, open_panel, press_run):
    ct = viewer.add_image(CT, contrast_limits=(0, 400))
    coarse = viewer.add_image(MR[::2, ::2], scale=(2, 2), colormap="green")
    panel = open_panel("Fuse", ct, coarse)
    panel.add_map.value = True
    fused, sources, _ = press_run(panel)
    images = [CT, fovea.Image(coarse.data, spacing=(2, 2))]
    expected = fovea.fuse(images, limits=[(0, 400), None], colormaps=[None, "lime"])
    np.testing.assert_array_equal(fused.data, expected.image)
    assert fused.rgb
    assert (sources.data[48, 17], sources.data[48, 48]) == (1, 2)
    panel.grey_only.value = True
    assert not press_run(panel)[0].rgb


def test_sources_that_do_not_overlap_get_a_sentence(viewer, open_panel, press_run):
    panel = open_panel("Fuse", viewer.add_image(GREY), viewer.add_image(GREY, translate=(900, 0)))
    assert not press_run(panel)
    assert "do not overlap" in panel.message.text()


@pytest.mark.parametrize(
    ("images", "method"), [([STACK], "auto"), ([CT, MR], "auto"), ([STACK, STACK[::-1]], "focus")]
)
def test_the_preview_shows_what_run_gives(viewer, fuse_panel, press_run, qtbot, images, method):
    panel = fuse_panel(*images)
    panel.settings["method"].value, panel.preview.switch.value = method, True
    qtbot.waitUntil(lambda: "Updating" not in (panel.message.text() or "Updating"), timeout=600_000)
    previewed = viewer.layers["fused preview"]
    (result, *_) = press_run(panel)
    np.testing.assert_array_equal(previewed.data, result.data)
    assert previewed.contrast_limits == result.contrast_limits


def test_the_preview_follows_a_slider_that_only_one_source_has(viewer, open_panel, qtbot):
    movie = viewer.add_image(np.array([MR, MR.T]), axis_labels=list("tyx"))
    viewer.dims.set_point(0, 1)
    finer = viewer.add_image(np.kron(CT, np.ones((2, 2))), scale=(0.5, 0.5))
    panel = open_panel("Fuse", finer, movie)
    panel.preview.switch.value = True
    qtbot.waitUntil(lambda: "is a preview" in panel.message.text(), timeout=600_000)
    assert viewer.layers["fused preview"].data_to_world((0, 0, 0))[0] == 1


def test_an_overlay_comes_with_its_colour_bar(viewer, open_panel, press_run):
    panel = open_panel("Fuse", *viewer.open_sample("napari-fovea", "pet_and_mri"))
    fused, scale = press_run(panel)
    assert fused.rgb
    assert scale.colorbar.visible
    assert f"to {scale.contrast_limits[1]:.0f}" in panel.message.text()
