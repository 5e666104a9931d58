from collections import Counter
from pathlib import Path

import dask.array
import numpy as np
import pytest
import tifffile
from study import MEASURING, noisy, recipe_of, scene, shifted_pair, vessels

import napari_fovea as fovea
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.progress import Monitor, monitored
from napari_fovea.io.scratch import DiskExecutor
from napari_fovea.recipe.running import UnreliableError
from napari_fovea.registration.files import save_transform

STORED = Path(__file__).with_name("format_1.toml")


def test_a_chain_gives_what_the_functions_give():
    image = fovea.Image(vessels(), spacing=(0.5, 0.5), units="µm")
    mask = fovea.segment_vessels(fovea.denoise(image).image).mask
    recipe = recipe_of(*MEASURING, inputs={"image": {"pixel_size": 0.5, "unit": "um"}})
    with monitored(monitor := Monitor()):
        result = fovea.run_recipe(recipe, vessels())
    np.testing.assert_array_equal(result.saved["vessels"], mask)
    assert len(result.tables["segments"]) > 3
    assert result.tables["segments"].equals(fovea.measure_vessels(mask).segments)
    assert result.method.startswith("denoise > segment_vessels (")
    assert monitor.done == pytest.approx(1)


def test_a_registered_image_is_fused_without_its_uncovered_border():
    ct, mri = shifted_pair()
    recipe = recipe_of(
        {"operation": "register", "fixed": "ct", "moving": "mri", "model": "translation"},
        {"operation": "fuse", "images": ["ct", "registered"], "method": "dwt"},
        inputs=["ct", "mri"],
    )
    fused = fovea.run_recipe(recipe, {"ct": ct, "mri": mri}).saved["fused"]
    np.testing.assert_allclose(fused, ct, atol=0.01)


def test_named_inputs_are_registered_and_fused_with_float32_between():
    ct, mri = (fovea.Image(one, spacing=(0.5, 0.5), units="mm") for one in shifted_pair())
    aligned = fovea.register(ct, mri, "translation", output_type="float32").image
    result = fovea.run_recipe(fovea.load_recipe(STORED), {"mri": mri.data, "ct": ct.data})
    assert result.saved["aligned"].dtype == np.float32
    fused = fovea.fuse([ct, aligned], "variational", limits=[(0, 255), None]).image
    np.testing.assert_array_equal(result.saved["fused"], fused)
    assert result.figures["aligned.shift_y"] == pytest.approx(1.5, abs=0.05)
    assert result.figures["aligned.shift_unit"] == "mm"


def test_a_missing_or_mistyped_input_is_named():
    recipe = fovea.load_recipe(STORED)
    with pytest.raises(fovea.InputError, match="also takes mri"):
        fovea.run_recipe(recipe, noisy())
    with pytest.raises(fovea.InputError, match="did you mean 'mri'"):
        fovea.run_recipe(recipe, {"ct": noisy(), "MRI": noisy()})


def test_an_unreliable_registration_stops_the_case():
    with pytest.raises(UnreliableError, match="No alignment") as stopped:
        fovea.run_recipe(fovea.load_recipe(STORED), {"ct": scene(1), "mri": scene(2)})
    assert list(stopped.value.so_far.findings) == ["aligned"]


def test_a_transform_moves_labels_without_new_values():
    fixed, moving = shifted_pair()
    recipe = recipe_of(
        {"operation": "register", "fixed": "a", "moving": "b", "model": "translation"},
        {"operation": "apply_transform", "image": "marks", "transform": "registered.transform"},
        "measure_vessels",
        inputs=["a", "b", "marks"],
    )
    result = fovea.run_recipe(recipe, {"a": fixed, "b": moving, "marks": moving > 150})
    assert result.saved["transformed"].dtype == bool
    assert (np.asarray(result.saved["transformed"]) == (fixed > 150))[:-4, 4:].mean() > 0.99


@pytest.mark.parametrize("most_bytes", [0, 1 << 20])
def test_each_step_is_computed_once_and_the_last_stays_lazy(monkeypatch, most_bytes):
    movie = np.stack([noisy(seed) for seed in range(3)])
    expected = fovea.denoise(fovea.denoise(movie).image, strength=0.5).image
    computed, compute = Counter(), driver.Plan.compute

    def counted(plan, block):
        computed[id(plan), len(plan.outputs)] += 1
        return compute(plan, block)

    monkeypatch.setattr(driver.Plan, "compute", counted)
    recipe = recipe_of("denoise", {"operation": "denoise", "strength": 0.5})
    lazy = dask.array.from_array(movie, (1, -1, -1))
    last = fovea.run_recipe(recipe, lazy, between_steps=DiskExecutor(most_bytes)).saved[
        "denoised_2"
    ]
    assert isinstance(last.data, dask.array.Array) == (most_bytes == 0)
    np.testing.assert_array_equal(last, expected)
    assert [(outputs, count) for (_, outputs), count in computed.items()] == [(1, 3), (1, 3)]


def test_a_guessed_axis_is_said_unless_the_recipe_names_it(tmp_path):
    tifffile.imwrite(tmp_path / "pages.tif", np.stack([noisy()] * 5), metadata=None)
    guessed = fovea.run_recipe(recipe_of("denoise"), tmp_path / "pages.tif")
    assert guessed.guesses == ["'pages' does not name its axes, so ZYX is a guess."]
    named = recipe_of("denoise", inputs={"image": {"axes": "TYX"}})
    result = fovea.run_recipe(named, tmp_path / "pages.tif")
    assert (result.guesses, result.saved["denoised"].axes) == ([], "TYX")


def test_a_movie_is_denoised_and_steadied_and_a_blank_one_is_stopped():
    movie = np.stack([scene()[step : step + 80, :80] for step in range(5)])
    recipe = recipe_of("denoise", "stabilize")
    result = fovea.run_recipe(recipe, movie)
    clean = fovea.denoise(fovea.Image(movie, "TYX")).image
    np.testing.assert_array_equal(result.saved["stabilized"], fovea.stabilize(clean).image)
    np.testing.assert_allclose(result.tables["drift"]["y"], -np.arange(5), atol=0.1)
    with pytest.raises(UnreliableError, match="the drift is not known"):
        fovea.run_recipe(recipe_of("stabilize"), np.zeros_like(movie))


def test_a_saved_transform_is_read_and_applied(tmp_path):
    found = fovea.register(*shifted_pair(), "translation")
    save_transform(found.transform, tmp_path / "shift.json")
    recipe = recipe_of(
        {"operation": "read_transform", "path": tmp_path / "shift.json"},
        {"operation": "apply_transform", "transform": "loaded"},
    )
    result = fovea.run_recipe(recipe, shifted_pair()[1])
    assert list(result.saved) == ["transformed"]
    np.testing.assert_array_equal(result.saved["transformed"], found.image)


def test_matches_are_rows_that_name_their_unit():
    step = {"operation": "match_template", "image": "a", "template": "b", "angles": [0, 0]}
    recipe = recipe_of(step, inputs={"a": {"pixel_size": 2, "unit": "mm"}, "b": {}})
    rows = fovea.run_recipe(recipe, {"a": scene(), "b": scene()[20:61, 40:81]}).tables["matches"]
    np.testing.assert_allclose(rows[["center_y", "center_x"]].iloc[0], (80, 120), atol=0.5)
    assert rows["unit"][0] == "mm"


def test_channels_are_stacked_and_taken():
    recipe = recipe_of(
        {"operation": "stack_channels", "images": ["a", "b"]},
        {"operation": "take_channel", "channel": 1},
        inputs=["a", "b"],
    )
    result = fovea.run_recipe(recipe, {"a": noisy(0), "b": noisy(1)})
    np.testing.assert_array_equal(result.saved["channel"], noisy(1))


def test_two_measurements_share_a_table_and_a_calibrated_mask_keeps_its_field():
    recipe = recipe_of(
        "segment_vessels",
        "measure_vessels",
        {"operation": "calibrate", "pixel_size": 2, "unit": "mm"},
        "measure_vessels",
    )
    result = fovea.run_recipe(recipe, vessels())
    rows = result.tables["images"]
    assert rows[["step", "unit"]].to_numpy().tolist() == [
        ["measured", "pixel"],
        ["measured_2", "mm"],
    ]
    assert rows["total_length"][1] == pytest.approx(2 * rows["total_length"][0])
    assert rows["area_fraction"][1] == rows["area_fraction"][0]
