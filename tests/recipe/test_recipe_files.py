import re
from pathlib import Path

import pytest
from study import recipe_of

import napari_fovea as fovea
from napari_fovea.core.parameters import parameters
from napari_fovea.operations import OPERATIONS
from napari_fovea.recipe.files import save_recipe

STORED = Path(__file__).with_name("format_1.toml")
DENOISE = 'format = 1\n[[steps]]\noperation = "denoise"\n'


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    return fovea.load_recipe(tmp_path / "mine.toml")


def test_the_stored_recipe_of_format_1_loads_and_survives_saving(tmp_path):
    recipe = fovea.load_recipe(STORED)
    assert recipe.inputs["mri"] == {"axes": "YX", "pixel_size": [0.5, 0.5], "unit": "mm"}
    assert recipe.steps[0].inputs == {"fixed": "ct", "moving": "mri"}
    assert recipe.steps[1].settings == {"method": "variational", "limits": [[0, 255], None]}
    assert fovea.load_recipe(save_recipe(recipe, tmp_path / "again.toml")) == recipe
    with pytest.raises(fovea.InputError, match="exists"):
        save_recipe(recipe, tmp_path / "again.toml")


def test_a_step_takes_the_latest_image_and_the_last_image_is_saved():
    recipe = recipe_of("denoise", "denoise", "segment_vessels", "measure_vessels")
    assert [step.uses for step in recipe.steps] == [
        ["image"],
        ["denoised"],
        ["denoised_2"],
        ["vessels"],
    ]
    assert recipe.save == ["vessels"]


def test_the_manuals_recipes_load_and_it_lists_every_operation_and_part(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text("utf-8")
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert [len(load(tmp_path, example).steps) for example in examples] == [3, 2, 1]
    for operation, action in OPERATIONS.items():
        (row,) = re.findall(rf"^\| `{operation}`.*", manual, re.MULTILINE)
        assert all(word in row for word in (action.result, *list(action.parts)[1:], *action.tables))


def test_a_setting_that_is_a_table_stays_in_its_step(tmp_path):
    step = {"operation": "match_template", "rectangle": [[0, 0]] * 4, "rectangle_at": {"T": 3}}
    recipe = recipe_of(step, "denoise")
    assert fovea.load_recipe(save_recipe(recipe, tmp_path / "saved.toml")) == recipe


def test_notepads_form_reads_the_same(tmp_path):
    assert load(tmp_path, DENOISE.replace("\n", "\r\n"), "utf-8-sig") == recipe_of("denoise")
    with pytest.raises(fovea.InputError, match="save the recipe as UTF-8"):
        load(tmp_path, DENOISE, "utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DENOISE.replace("denoise", "denoize"), "Step 1: .*'denoize': did you mean 'denoise'"),
        (DENOISE.replace("denoise", "segment_vesels"), "did you mean 'segment_vessels'"),
        (DENOISE + "Strenght = 1", "'Strenght': did you mean 'strength'"),
        (DENOISE + "strength = 9", "strength must be a number, at least 0 and at most 3"),
        (DENOISE + 'strength = "0.5"', "strength must be a number"),
        (DENOISE + "strength = 0,5", "line 4.*decimals with a point"),
        (DENOISE + 'output_type = "float"', "did you mean 'float32'"),
        (DENOISE + 'image = "imgae"', "did you mean 'image'"),
        (DENOISE + 'image = ["image", "image"]', "Give one name"),
        (DENOISE + "image = 3", "names in quotes"),
        (DENOISE + 'model = "absent.onnx"', "absent.onnx', which is no file"),
        (DENOISE + 'result = "../up"', "cannot be a name"),
        (DENOISE + 'result = "Image"', "used twice"),
        (DENOISE + 'save = ["denoised"]', "move it up"),
        ('save = ["denoised.edge"]\n' + DENOISE, "did you mean 'denoised.edges'"),
        ('inputs = ["a", "b"]\n' + DENOISE, "denoise needs image"),
        ('inputs = ["a", "b"]\n' + DENOISE + 'image = "a"', "No step takes the input 'b'"),
        (DENOISE + "[inputs.image]\npixelsize = 1", "did you mean 'pixel_size'"),
        (DENOISE + "[inputs.image]\npixel_size = 0", "above zero"),
        (DENOISE + '[inputs.image]\nunit = "kg"', "not a unit of length"),
        (DENOISE + '[inputs.image]\naxes = "QYX"', "must hold Y and X"),
        (DENOISE.replace("steps", "step"), "did you mean 'steps'"),
        (DENOISE.replace("[[steps]]", "[steps]"), r"line \[\[steps\]\]"),
        (DENOISE.replace("format = 1", ""), "add the line format = 1"),
        (DENOISE.replace("= 1", "= 2"), "newer than this Fovea"),
        (DENOISE.replace('"', "“"), "straight quotes"),
        (DENOISE.replace("denoise", "apply_transform"), "needs image"),
    ],
)
def test_a_fault_is_named_with_its_way_out(tmp_path, text, message):
    with pytest.raises(fovea.InputError, match=f"^'mine.toml': .*{message}"):
        load(tmp_path, text)


@pytest.mark.parametrize("name", ["os.system", "__import__", "write", "train_denoiser"])
def test_a_recipe_reaches_no_code_but_the_catalogue(name):
    with pytest.raises(fovea.InputError, match="no operation"):
        recipe_of(name)
    with pytest.raises(fovea.InputError, match="no input or earlier image"):
        recipe_of("denoise", {"operation": "denoise", "image": f"denoised.{name}"})


def test_a_model_beside_the_recipe_moves_with_it(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "mine.onnx").touch()
    recipe = recipe_of({"operation": "denoise", "model": tmp_path / "a" / "mine.onnx"})
    save_recipe(recipe, tmp_path / "a" / "recipe.toml")
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert fovea.load_recipe(moved / "recipe.toml").files == [moved / "mine.onnx"]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_no_parameter_has_the_name_of_a_steps_own_key(operation):
    assert not {"operation", "result", "save"} & parameters(OPERATIONS[operation].function).keys()


@pytest.mark.parametrize(
    "step",
    [
        {"operation": "denoise", "strength": True},
        {"operation": "take_channel", "channel": True},
        {"operation": "match_template", "rectangle": [0, 0, True, 20]},
    ],
)
def test_true_is_no_number(step):
    with pytest.raises(fovea.InputError, match="True"):
        recipe_of(step)
