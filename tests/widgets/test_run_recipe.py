import json

import numpy as np
import pytest
from scipy import ndimage as ndi
from study import (
    MEASURING,
    folder_of,
    noisy,
    pixels,
    recipe_of,
    scene,
    shifted_pair,
    table,
    vessels,
)

import napari_fovea as fovea
from napari_fovea.cli import app
from napari_fovea.recipe.files import save_recipe
from napari_fovea.widgets.plugin import save_recipe as saving


@pytest.fixture
def run(open_panel, press_run):
    """Runs a widget on some layers with some settings, and returns the new layers."""

    def run_(name, *layers, **settings):
        panel = open_panel(name, *layers)
        for picker in panel.pickers:  # A panel that is open already keeps its earlier choice.
            layers = picker.start_with(list(layers))
        for setting, value in settings.items():
            panel.settings[setting].value = value
        return press_run(panel)

    return run_


def recipe_behind(*layers):
    return saving.recipe_of(layers)[0]


def type_geometry(panel, **cells):
    for name, text in cells.items():
        panel.geometry_table.item(0, ["axes", "size", "unit"].index(name) + 1).setText(text)


def operations(recipe):
    return [step.operation for step in recipe.steps]


def test_widgets_their_recipe_python_and_the_command_give_the_same(
    viewer, run, open_panel, press_run, tmp_path, monkeypatch
):
    raw = viewer.add_image(vessels(), name="eye.1")
    type_geometry(open_panel("Denoise", raw), size="0.5", unit="um")
    (clean,) = run("Denoise", raw, strength=0.8, output_type="input")
    (mask,) = run("Segment Vessels", clean)
    lines, _ = run("Measure Vessels", mask)
    measured = open_panel("Measure Vessels").segments.frame

    path = tmp_path / "mine.toml"
    monkeypatch.setattr(saving, "ask_where_to_save", lambda *_: path)
    panel = open_panel("Run Recipe", lines)
    panel.save_button.click()
    assert "Saved denoise, segment_vessels, measure_vessels" in panel.message.text()
    first = {"operation": "denoise", "strength": 0.8, "output_type": "input"}
    inputs = {"image": {"pixel_size": 0.5, "unit": "µm"}}
    assert fovea.load_recipe(path) == recipe_of(first, *MEASURING[1:], inputs=inputs)

    panel.settings["recipe"].value = path
    (again,) = run("Run Recipe", raw)
    fovea.write(vessels(), tmp_path / "eye.png")
    command = ["run", str(path), str(tmp_path / "eye.png"), "--out", str(tmp_path / "out")]
    assert app(command, result_action="return_value") == 0
    in_python = fovea.run_recipe(fovea.load_recipe(path), vessels())
    from_command = pixels(tmp_path / "out" / "eye_vessels.ome.tif")
    for result in (again.data, in_python.saved["vessels"], from_command):
        np.testing.assert_array_equal(result, mask.data)
    for rows in (panel.tables["segments"].frame, table(tmp_path / "out" / "segments.csv")):
        np.testing.assert_allclose(rows["length"], measured["length"])

    # The recipe's layer lies on its input, passes the pixel size on, and has a recipe in turn.
    np.testing.assert_array_equal(again.scale, raw.scale)
    assert panel.geometry_table.correction(again).pixel_size == (0.5,)
    replayed = fovea.run_recipe(recipe_behind(again), vessels()).saved["vessels"]
    np.testing.assert_array_equal(replayed, mask.data)
    assert replayed.spacing == (0.5, 0.5)
    json.dumps(again.metadata["fovea"])


def test_a_pixel_size_typed_for_a_result_becomes_a_step(viewer, run, open_panel):
    (mask,) = run("Segment Vessels", viewer.add_image(vessels()))
    type_geometry(open_panel("Measure Vessels", mask), size="2 x 3", unit="mm")
    recipe = recipe_behind(run("Measure Vessels", mask)[0])
    assert operations(recipe) == ["segment_vessels", "calibrate", "measure_vessels"]
    assert recipe.steps[1].settings == {"pixel_size": [2, 3], "unit": "mm"}


def test_a_typed_pixel_size_goes_before_the_recipes(viewer, run, open_panel, tmp_path):
    recipe = recipe_of("denoise", inputs={"image": {"pixel_size": 2, "unit": "mm"}})
    panel = open_panel("Run Recipe", raw := viewer.add_image(noisy()))
    panel.settings["recipe"].value = save_recipe(recipe, tmp_path / "mm.toml")
    assert "pixel size 2, unit mm" in panel.steps.text()
    type_geometry(panel, size="3")
    correction = panel.geometry_table.correction(run("Run Recipe", raw)[0])
    assert (correction.pixel_size, correction.unit) == ((3,), ("mm",))


def test_a_side_layer_is_passed_on_as_that_part_or_as_an_input(viewer, run, open_panel):
    raw = viewer.add_image(vessels())
    panel = open_panel("Denoise", raw)
    panel.add_removed.value = panel.add_edges.value = True
    _, removed, edges = run("Denoise", raw)
    assert recipe_behind(edges).save == ["denoised.edges"]
    assert operations(recipe_behind(removed)) == ["denoise"]
    twice = run("Denoise", edges, sigma="0.1")[0]
    result = fovea.run_recipe(recipe_behind(twice), raw.data)
    np.testing.assert_array_equal(result.saved["denoised"], twice.data)
    assert operations(recipe_behind(run("Denoise", removed)[0])) == ["denoise"]


def test_several_inputs_are_named_after_their_parts_and_get_a_picker_each(
    viewer, run, open_panel, tmp_path
):
    ct, mri = (
        viewer.add_image(one, name=name)
        for one, name in zip(shifted_pair(), ["CT", "MRI T1"], strict=True)
    )
    moved = run("Register", ct, mri, model="translation")[0]
    (fused,) = run("Fuse", ct, moved, method="pcnn")
    recipe = recipe_behind(fused)
    assert [step.uses for step in recipe.steps] == [["fixed", "moving"], ["fixed", "registered"]]
    panel = open_panel("Run Recipe", ct, mri)
    panel.settings["recipe"].value = save_recipe(recipe, tmp_path / "pair.toml")
    assert [(one.label, one.layer) for one in panel.pickers] == [("fixed", ct), ("moving", mri)]
    np.testing.assert_array_equal(run("Run Recipe", ct, mri)[0].data, fused.data)
    assert run("Run Recipe", ct, viewer.add_image(scene(5))) == []
    assert "No alignment was found" in panel.message.text()


def test_moved_labels_follow_the_pixel_size_typed_for_the_registration(
    viewer, run, open_panel, press_run
):
    fixed, moving = shifted_pair()
    fixed = ndi.shift(fixed, 0.4, mode="nearest")
    arrays = {"a": fixed, "b": moving, "marks": 7 * (moving > 150).astype(np.uint8)}
    pair = [viewer.add_image(arrays[name], name=name) for name in "ab"]
    marks = viewer.add_labels(arrays["marks"], name="marks")
    table = open_panel("Register", *pair).geometry_table
    for row in range(2):
        table.item(row, 2).setText("0.25")
    (moved,) = run("Apply Transform", run("Register", *pair)[0], marks)
    result = fovea.run_recipe(
        recipe_behind(moved), dict(zip(["fixed", "moving", "image"], arrays.values(), strict=True))
    )
    np.testing.assert_array_equal(result.saved["transformed"], moved.data)


def test_channel_layers_are_stacked_and_split_again(viewer, run):
    movies = {
        name: np.stack([scene(seed)[step : step + 64, :64] for step in range(5)])
        for seed, name in enumerate(["red", "green"])
    }
    layers = [viewer.add_image(movie, name=name) for name, movie in movies.items()]
    second = run("Correct Drift", *layers)[1]
    recipe = recipe_behind(second)
    assert operations(recipe) == ["stack_channels", "stabilize", "take_channel"]
    np.testing.assert_array_equal(
        fovea.run_recipe(recipe, dict(zip(recipe.inputs, movies.values(), strict=True))).saved[
            "channel"
        ],
        second.data,
    )


def test_a_folder_gives_files_and_a_page(run, open_panel, tmp_path):
    inputs, out = folder_of(tmp_path / "in", ["a.png", "b.png"]), tmp_path / "out"
    (inputs / "c.png").write_text("no image")
    path = save_recipe(recipe_of("denoise"), tmp_path / "clean.toml")
    assert run("Run Recipe", recipe=path, apply_to="a folder", folder=inputs) == []
    panel = open_panel("Run Recipe")
    assert "a folder for the results" in panel.message.text()
    run("Run Recipe", out=out, file_format="ome.zarr")
    assert panel.message.text().startswith("3 cases: 1 failed, 2 done.\nc: 'c.png' is damaged")
    assert not panel.page_button.isHidden()
    np.testing.assert_array_equal(pixels(out / "a_denoised.ome.zarr"), fovea.denoise(noisy()).image)
    (tmp_path / "cases.csv").write_text("case,image\nfirst,in/a.png")
    run("Run Recipe", apply_to="a table of cases", cases=tmp_path / "cases.csv")
    assert (out / "first_denoised.ome.zarr").is_dir()


def test_faults_are_sentences(viewer, run, open_panel, tmp_path):
    panel = open_panel("Run Recipe", viewer.add_image(noisy(), name="raw"))
    panel.save_button.click()
    assert "Fovea did not make 'raw'" in panel.message.text()
    run("Run Recipe")
    assert "No recipe is chosen" in panel.message.text()
    (tmp_path / "typo.toml").write_text('format = 1\n[[steps]]\noperation = "denoize"')
    panel.settings["recipe"].value = tmp_path / "typo.toml"
    assert "did you mean 'denoise'" in panel.message.text()


def test_the_menu_saves_the_selected_layers_recipe(viewer, run, tmp_path, monkeypatch):
    run("Denoise", viewer.add_image(noisy()))
    monkeypatch.setattr(saving, "ask_where_to_save", lambda *_: tmp_path / "mine.toml")
    saving.save_selected_recipe()
    assert fovea.load_recipe(tmp_path / "mine.toml") == recipe_of("denoise")
