import pytest

from napari_fovea import InputError
from napari_fovea.recipe.history import History, upgraded
from napari_fovea.recipe.tidying import tidy_recipe

# As the first release wrote it, for a mask of a denoised layer.
RECORD_1 = {
    "format": 1,
    "inputs": {"eye 0_5 µm": {"layer": "eye", "pixel_size": 0.5, "unit": "µm"}},
    "steps": [
        {
            "operation": "denoise",
            "inputs": ["eye"],
            "takes": {"image": "eye 0_5 µm"},
            "settings": {"strength": 0.8, "output_type": "float32", "edges": False},
            "result": "3f1c",
            "version": "0.1.0",
        },
        {
            "operation": "segment_vessels",
            "inputs": ["eye denoised"],
            "takes": {"image": "3f1c"},
            "settings": {"sensitivity": 0.5},
            "result": "77ab",
            "version": "0.1.0",
        },
    ],
    "part": "vesselness",
    "axes": "YX",
}


def test_a_record_of_format_1_gives_its_recipe():
    history, record = History(), upgraded(RECORD_1)
    recipe, _ = tidy_recipe(history, [history.shown_by(record)])
    assert recipe.inputs == {"image": {"pixel_size": 0.5, "unit": "µm"}}
    assert [step.settings for step in recipe.steps] == [{"strength": 0.8}, {}]
    assert recipe.save == ["vessels.vesselness"]
    assert (record["layers"], record["version"], record["axes"]) == (
        ["eye denoised"],
        "0.1.0",
        "YX",
    )


def test_a_newer_record_is_refused():
    with pytest.raises(InputError, match="newer"):
        upgraded({"format": 99})


def test_all_channels_in_order_are_the_image_itself():
    history, names = History(), ["DAPI", "GFP"]
    whole = history.add_input("cells")
    parts = [history.channel_of(whole, name, names) for name in names]
    assert history.stacked(parts) == whole
    assert history.steps[history.stacked(parts[::-1])].operation == "stack_channels"


def test_points_are_noted_as_this_images_own():
    history = History()
    pair = [history.add_input(name) for name in ("CT", "MR")]
    points = {"fixed_points": [[1, 2]], "moving_points": [[3, 4]]}
    _, notes = tidy_recipe(history, [history.add_call("register", pair, {}, points)])
    assert len(notes) == 2
    assert "fixed points" in notes[0]
