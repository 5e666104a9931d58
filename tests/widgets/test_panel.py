"""What every widget gets from the shared panel, mostly seen through a widget that copies."""

import gc
import json
import time
import weakref
from threading import Event
from typing import Annotated, Literal

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from annotated_types import Interval
from qtpy.QtCore import QThreadPool

from napari_fovea.core.execution.progress import checkpoint, stage
from napari_fovea.core.image import Image, as_image
from napari_fovea.core.parameters import Display, operation
from napari_fovea.widgets.base.panel import Panel
from napari_fovea.widgets.controls.pickers import LayerPicker, LayersPicker
from napari_fovea.widgets.controls.table import Table
from napari_fovea.widgets.layers.history import made_by
from napari_fovea.widgets.layers.results import Outcome, image_layer
from napari_fovea.widgets.layers.sources import as_channels


@operation
def copy(
    image: Image,
    mode: Literal["plain", "tuned"] = "plain",
    tiny: Annotated[float, Interval(ge=0, le=1), Display(only_with=("mode", ("tuned",)))] = 1e-4,
    large: Annotated[int, Interval(ge=0), Display(advanced=True)] = 5000,
    span: tuple[float, float] = (-0.25, 1.4),
    level: float | None = None,
) -> Image:
    return Image.on(image.grid, np.array(as_image(image)))


class CopyPanel(Panel):
    def __init__(self, viewer, after=lambda image: image):
        self.image, self.after = LayerPicker("Layer", "What to copy."), after
        super().__init__(viewer, copy, [self.image])
        self.dock = viewer.window.add_dock_widget(self)

    def prepare(self):
        source, settings, after = self.source(self.image), self.settings.values(), self.after

        def work():
            result, record = (
                after(copy(source.image, **settings)),
                made_by(copy, [source], settings),
            )
            return Outcome([image_layer(result, source, "copy", record, **source.look)], "Done.")

        return work


@pytest.fixture
def pixels(rng):
    return rng.integers(0, 255, (3, 5, 20, 24), np.uint8)


def corners(layer):
    ends = np.diag(np.array(layer.data.shape[: layer.ndim]) - 1)
    return [layer.data_to_world(point) for point in (np.zeros(layer.ndim), *ends)]


def type_in(panel, column, text):
    panel.geometry_table.item(0, column).setText(text)


def shown(panel):
    return [panel.geometry_table.item(0, column).text() for column in (1, 2, 3)]


def test_controls_start_at_the_exact_defaults(viewer):
    settings = CopyPanel(viewer).settings
    assert settings.values() == {
        "mode": "plain",
        "large": 5000,
        "span": (-0.25, 1.4),
        "level": None,
    }
    settings["mode"].value, settings["level"].value = "tuned", " 2,5e-9 "
    assert (settings.values()["tiny"], settings.values()["level"]) == (1e-4, 2.5e-9)


def test_a_result_lies_on_its_input_and_says_how_it_was_made(viewer, press_run, pixels):
    layer = viewer.add_image(
        pixels[0],
        scale=(2, 0.5, 0.25),
        translate=(1, 2, 3),
        rotate=30,
        affine=[[1, 0, 0, 0], [0, 1, 0.2, 4], [0, 0, 1, 5], [0, 0, 0, 1]],
        units=("um", "nm", "nm"),
        axis_labels=("z", "y", "x"),
        colormap="magma",
        contrast_limits=(10, 90),
    )
    (first,) = press_run(CopyPanel(viewer))
    (second,) = press_run(CopyPanel(viewer))
    np.testing.assert_allclose(corners(second), corners(layer))
    for name in ("units", "axis_labels", "contrast_limits"):
        assert getattr(second, name) == getattr(layer, name)
    assert second.colormap.name == "magma"
    assert second.affine is not layer.affine
    record = json.loads(json.dumps(second.metadata["fovea"]))
    assert (record["format"], record["layers"]) == (2, [first.name])
    assert record["steps"][-1]["settings"]["large"] == 5000
    assert not layer.metadata


def test_a_cropped_result_keeps_its_place(viewer, press_run, pixels):
    layer = viewer.add_image(pixels[0, 0], scale=(2, 3), translate=(5, 7), rotate=20)
    (crop,) = press_run(CopyPanel(viewer, lambda image: image.select({"X": slice(4, None, 2)})))
    np.testing.assert_allclose(crop.data_to_world((3, 5)), layer.data_to_world((3, 14)))


def test_a_projected_movie_follows_the_time_slider_at_every_depth(viewer, press_run, pixels):
    layer = viewer.add_image(pixels, scale=(4, 2, 1, 1), axis_labels=tuple("tzyx"))
    (flat,) = press_run(CopyPanel(viewer, lambda image: image.select({"Z": 2})))
    np.testing.assert_allclose(corners(flat), corners(layer))
    np.testing.assert_array_equal(flat.data[:, 4], pixels[:, 2])
    again = CopyPanel(viewer)
    assert again.source(again.image).image.grid.sizes("TZ") == (3, 1)
    np.testing.assert_allclose(corners(press_run(again)[0]), corners(layer))


def test_multiscale_dask_and_rgba_are_taken_at_full_resolution(viewer, press_run, rng):
    full = rng.integers(0, 255, (64, 48, 4), np.uint8)
    viewer.add_image([da.from_array(full), full[::2, ::2]], multiscale=True, rgb=True)
    (result,) = press_run(CopyPanel(viewer))
    assert result.rgb
    np.testing.assert_array_equal(result.data, full)


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((9, 20, 20), {}, "ZYX"),
        ((9, 20, 20), {"axis_labels": ("Time", "-2", "-1")}, "TYX"),
        ((9, 20, 20), {"units": ("s", "um", "um")}, "TYX"),
        ((20, 20, 2), {}, "YXC"),
        ((9, 8, 20, 20), {}, "TZYX"),
        ((9, 2, 20, 20), {}, "ZCYX"),
        ((9, 8, 2, 20, 20), {}, "TZCYX"),
        ((1, 9, 20, 20), {}, "CZYX"),
    ],
)
def test_axes_are_guessed(viewer, shape, options, axes):
    viewer.add_image(np.zeros(shape), **options)
    assert shown(CopyPanel(viewer))[0] == axes


def test_a_correction_is_used_and_passed_on_but_moves_nothing(viewer, press_run, pixels):
    layer = viewer.add_image(pixels[0])
    panel = CopyPanel(viewer)
    for column, text in enumerate(("tyx", "0,5 x 0.25", "Microns"), 1):
        type_in(panel, column, text)
    image = panel.source(panel.image).image
    assert (image.axes, image.spacing[1:], image.units[-1]) == ("TYX", (0.5, 0.25), "µm")
    (result,) = press_run(panel)
    np.testing.assert_array_equal([layer.scale, result.scale], 1)
    assert shown(CopyPanel(viewer)) == ["TYX", "0.5 × 0.25", "µm"]


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        (1, "YX", "3 letters"),
        (2, "wide", "not a number"),
        (2, "0", "above zero"),
        (3, "kg", "length"),
    ],
)
def test_a_bad_correction_is_explained(viewer, press_run, pixels, column, text, cause):
    viewer.add_image(pixels[0])
    panel = CopyPanel(viewer)
    type_in(panel, column, text)
    assert not press_run(panel)
    assert cause in panel.message.text()


def test_every_failure_is_one_sentence(viewer, press_run):
    panel = CopyPanel(viewer)
    assert not press_run(panel)
    assert "No layer is chosen" in panel.message.text()
    panel.image.choose([viewer.add_image(np.zeros((4, 4)), name="<b>dot</b>")])
    assert not press_run(panel)
    assert "'<b>dot</b>' is only 4 x 4" in panel.message.text()

    def crash(image):
        raise RuntimeError("a bug")

    panel.after = crash
    panel.image.choose([viewer.add_image(np.zeros((20, 20)))])
    assert not press_run(panel)
    assert "RuntimeError: a bug" in panel.message.text()


def test_a_long_name_in_a_message_is_not_clipped(viewer):
    panel, name = CopyPanel(viewer), "plate_1_well_B07_" * 6
    panel.say(f"'{name}' is empty.", trouble=True)
    assert name in panel.message.text().replace("\n", "")
    width_of = panel.message.fontMetrics().horizontalAdvance
    assert max(map(width_of, panel.message.text().split())) < panel.minimumWidth()


def test_pickers_keep_their_choice_as_layers_come_and_go(viewer, pixels):
    first, second, third = (viewer.add_image(plane, name="a") for plane in pixels[:, 0])
    viewer.layers.selection = {third, first}
    picker = LayersPicker("Layers", "")
    panel = Panel(viewer, copy, [picker])
    viewer.layers.selection = {second}
    viewer.add_points()
    first.name = "renamed"
    viewer.layers.remove(second)
    assert picker.layers == [first, third]
    assert picker.item(1).text() == "renamed"
    np.testing.assert_array_equal(as_channels(panel.sources(picker)), pixels[::2, 0])


def test_a_picker_signals_only_what_concerns_its_layers(viewer, pixels):
    chosen, picker, signals = viewer.add_image(pixels[0, 0]), LayersPicker("Layers", ""), []
    panel = Panel(viewer, copy, [picker])
    picker.changed.connect(lambda: signals.append(picker.layers))
    other = viewer.add_image(pixels[1, 0])
    other.name = "other"
    assert picker.item(0).text() == "other"
    viewer.layers.remove(other)
    assert not signals
    chosen.scale = 2, 2
    assert shown(panel)[1].startswith("2")
    viewer.layers.remove(chosen)
    assert signals[-1] == []


@pytest.fixture
def stalled(viewer, qtbot, pixels):
    """A panel that stays at half way until it is released."""
    release = Event()

    def stall(image):
        with stage(0, 0.5):
            pass
        while not release.is_set():
            checkpoint()
            time.sleep(0.005)
        return image

    viewer.add_image(pixels[0])
    panel = CopyPanel(viewer, stall)
    panel.run_button.click()
    qtbot.waitUntil(lambda: panel.progress.value() == 50, timeout=60_000)
    yield panel, release
    release.set()


def wait_for_workers(qtbot):
    qtbot.waitUntil(lambda: not QThreadPool.globalInstance().activeThreadCount(), timeout=60_000)
    qtbot.wait(100)


@pytest.mark.parametrize("ending", ["cancel", "close the panel", "close the viewer"])
def test_a_run_that_is_ended_stops_and_adds_nothing(viewer, qtbot, stalled, ending):
    panel, _ = stalled
    {
        "cancel": panel.cancel_button.click,
        "close the panel": panel.dock.destroyOnClose,
        "close the viewer": viewer.close,
    }[ending]()
    wait_for_workers(qtbot)
    assert "copy" not in viewer.layers


@pytest.mark.parametrize("is_hidden", [False, True])
def test_closing_the_window_cancels_at_once_since_napari_then_waits_for_workers(
    viewer, stalled, is_hidden
):
    panel, _ = stalled
    panel.dock.setHidden(is_hidden)
    assert panel.is_running
    viewer.close()
    assert QThreadPool.globalInstance().waitForDone(60_000)


def test_an_input_may_be_removed_in_mid_run_and_is_then_freed(viewer, qtbot, stalled, pixels):
    _, release = stalled
    layer = weakref.ref(viewer.layers.pop(0))
    release.set()
    qtbot.waitUntil(lambda: "copy" in viewer.layers, timeout=60_000)
    np.testing.assert_array_equal(viewer.layers["copy"].data, pixels[0])
    wait_for_workers(qtbot)
    gc.collect()
    assert layer() is None


def test_an_additive_result_hides_its_input_and_no_other_layer(viewer, press_run, pixels):
    other, raw = (viewer.add_image(plane, blending="additive") for plane in pixels[0, :2])
    (result,) = press_run(CopyPanel(viewer))
    assert (other.visible, raw.visible, result.visible) == (True, False, True)


def test_a_table_says_what_it_is_of_and_goes_with_its_layers(viewer, press_run, pixels):
    viewer.add_image(pixels[0, 0], name="nuclei")
    panel = CopyPanel(viewer)
    panel.below.addWidget(table := Table(panel, "bright_spots.csv"))
    (result,) = press_run(panel)
    table.show_frame(pd.DataFrame({"area": [3]}))
    assert (table.title.text(), table.isHidden()) == ("Bright spots of nuclei", False)
    viewer.layers.remove(result)
    assert table.isHidden()


def test_a_long_pixel_size_leaves_room_for_the_name(viewer, qtbot, pixels):
    viewer.add_image(pixels[0], scale=(2.12345678, 0.12345678, 0.23456789), units="um")
    table = CopyPanel(viewer).geometry_table
    qtbot.waitUntil(table.isVisible)
    assert table.columnWidth(0) > 0.3 * table.width()


def test_a_result_in_a_temporary_folder_says_so(viewer, press_run, pixels, tmp_path):
    viewer.add_image(pixels[0, 0])
    stored = zarr.create_array(tmp_path / "a.zarr", data=pixels[0, 0])
    press_run(panel := CopyPanel(viewer, lambda image: image.changed(data=stored)))
    assert "temporary folder" in panel.message.text()
