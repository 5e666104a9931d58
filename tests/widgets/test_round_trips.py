"""From a file with several channels, through the widgets, to a recipe that the command runs."""

import numpy as np
import pytest
import tifffile
from study import table

import napari_fovea as fovea
from napari_fovea.cli import app
from napari_fovea.core.examples import phantom
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.recipe.files import save_recipe
from napari_fovea.widgets.plugin.save_recipe import recipe_of

NAMES = "DAPI", "GFP"


def two_channels(frames=0):
    def channel(seed):
        views = [
            np.asarray(phantom(10 * seed + at))[at:, seed:][:112, :112] for at in range(frames or 1)
        ]
        return np.stack(views) if frames else views[0]

    pixels = np.stack([channel(0), channel(2)], axis=-3)
    return fovea.Image(pixels, "TCYX"[-pixels.ndim :], units="um", details=Metadata(NAMES))


@pytest.fixture
def opened(viewer, tmp_path):
    return lambda image: viewer.open(
        fovea.write(image, tmp_path / "in/a.ome.tif"), plugin="napari-fovea"
    )


@pytest.fixture
def run(viewer, open_panel, press_run):
    """Returns the layers that a widget leaves selected."""

    def run_(name, layers, **settings):
        panel = open_panel(name, *layers)
        for setting, value in settings.items():
            panel.settings[setting].value = value
        assert press_run(panel), panel.message.text()
        return [layer for layer in viewer.layers if layer in viewer.layers.selection]

    return run_


@pytest.fixture
def replay(tmp_path):
    """Runs the layers' recipe on the file, and returns it with each channel of what it saved."""

    def replay_(layers):
        recipe, _ = recipe_of(layers)
        path, out = save_recipe(recipe, tmp_path / "recipe.toml"), tmp_path / "out"
        line = ["run", str(path), str(tmp_path / "in"), "--out", str(out)]
        assert app(line, result_action="return_value") == 0
        files = (out / f"a_{name.replace('.', '_')}.ome.tif" for name in recipe.save)
        return recipe, [channel for file in files for channel in fovea.read(file).channels()]

    return replay_


@pytest.mark.parametrize(
    ("widgets", "frames", "count"),
    [
        (["Denoise"], 0, 2),
        (["Denoise", "Correct Drift"], 4, 2),
        (["Segment Vessels"], 0, 2),
        (["Register"], 0, 1),
        (["Fuse"], 0, 1),
    ],
    ids=str,
)
def test_the_command_gives_the_layers_pixels(opened, run, replay, widgets, frames, count):
    layers = opened(two_channels(frames))
    for name in widgets:
        layers = run(name, layers)
    _, channels = replay(layers)
    assert len(layers) == len(channels) == count
    for layer, channel in zip(layers, channels, strict=True):
        np.testing.assert_array_equal(channel, layer.data)


def test_a_transform_moves_the_other_channel(opened, run, replay):
    first, second = opened(two_channels())
    (moved,) = run("Apply Transform", [*run("Register", [first, second]), first])
    np.testing.assert_array_equal(replay([moved])[1][0], moved.data)


def test_a_measurement_is_the_same(opened, run, replay, open_panel, tmp_path):
    lines = run("Measure Vessels", run("Segment Vessels", opened(two_channels())[1:]))
    replay(lines)
    expected = open_panel("Measure Vessels").segments.frame["length"]
    np.testing.assert_allclose(table(tmp_path / "out/segments.csv")["length"], expected)


def test_a_channel_is_remembered_by_its_name(opened, run):
    movie = two_channels(4)
    layers = run("Correct Drift", opened(movie), channel="GFP")
    recipe, _ = recipe_of(layers)
    assert [(step.operation, step.settings) for step in recipe.steps] == [
        ("stabilize", {"channel": "GFP"})
    ]
    swapped = fovea.run_recipe(recipe, movie.select({"C": slice(None, None, -1)}))
    np.testing.assert_array_equal(swapped.saved["stabilized"].select({"C": 0}), layers[1].data)


def test_saving_says_that_brush_strokes_are_left_out(opened, run):
    (mask,) = run("Segment Vessels", opened(two_channels())[:1])
    assert recipe_of([mask])[1] == []
    mask.paint((50, 50), 1 - mask.data[50, 50])
    assert "corrections" in recipe_of(run("Measure Vessels", [mask]))[1][0]


@pytest.mark.parametrize("widget", ["Denoise", "Correct Drift"])
def test_run_recipe_takes_the_channel_layers_of_a_file_with_no_axes(
    viewer, run, open_panel, replay, tmp_path, widget
):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(
        tmp_path / "in/a.tif",
        np.asarray(two_channels(5)),
        metadata=None,
        photometric="minisblack",
        planarconfig="separate",
    )
    raw = viewer.open(tmp_path / "in/a.tif", plugin="napari-fovea")
    layers = run(widget, raw)
    _, channels = replay(layers)
    open_panel("Run Recipe", *raw).settings["recipe"].value = tmp_path / "recipe.toml"
    for layer, channel, again in zip(layers, channels, run("Run Recipe", raw), strict=True):
        np.testing.assert_array_equal(channel, layer.data)
        np.testing.assert_array_equal(again.data, layer.data)
