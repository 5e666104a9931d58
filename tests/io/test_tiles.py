import numpy as np
import pytest
import tifffile

from napari_fovea.batch.protection import Protected
from napari_fovea.core.errors import InputError
from napari_fovea.io.tiles import open_tiles
from napari_fovea.recipe.geometry import open_input

CLEAN = """# Define the number of dimensions we are working on
dim = 2

# Define the image coordinates
t10.tif; ; (30.5, -2.0)
t2.tif; ; (0.0, 1.0E1)
"""


@pytest.fixture
def folder(tmp_path):
    for name in ("t1", "t2", "t10", "flat"):
        tifffile.imwrite(
            tmp_path / f"{name}.tif",
            np.zeros((20, 40), np.uint8),
            imagej=True,
            resolution=(2, 2),
            metadata={"unit": "um"},
        )
    return tmp_path


def listed(folder, text):
    (folder / "TileConfiguration.txt").write_bytes(text.encode())
    return folder / "TileConfiguration.txt"


def test_a_folder_gives_its_numbered_images_in_natural_order(folder):
    assert [tile.name for tile in open_tiles(folder)] == ["t1", "t2", "t10"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Slide 4, 2024-03-01\n" + CLEAN.replace("; ; ", ";;").replace(", ", ","),
        CLEAN.upper(),
        CLEAN.replace("t10", "D:\\scans\\t10").replace("-2.0)", "-2.0)  # moved by hand"),
    ],
)
def test_a_configuration_places_the_tiles_however_it_was_saved(folder, text):
    for path in (listed(folder, text), folder):
        places = [tile.affine[:2, 2].tolist() for tile in open_tiles(path)]
        assert places == [[-1, 15.25], [5, 0]]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("t1.tif; ; (3,5, 0,0)", "Line 7"),
        ("t1.tif; ; (3,5, 0)", "Line 7"),
        ("t1.tif; ; (nan, 0)", "Line 7"),
        ("t2.tif; ; (9, 9)", "two places"),
        ("t7.tif; ; (9, 9)", "'t7.tif'"),
    ],
)
def test_a_doubtful_line_is_named(folder, line, words):
    with pytest.raises(InputError, match=words):
        open_tiles(listed(folder, CLEAN + line))


def test_a_folder_may_hold_only_some_of_the_listed_tiles(folder):
    listed(folder, CLEAN + "t7.tif; ; (9, 9)")
    assert len(open_tiles(folder)) == 2


def test_a_listed_tile_is_an_input_that_no_result_replaces(folder):
    protected = Protected([listed(folder, CLEAN)])
    protected.check(folder / "stitched.tif")
    with pytest.raises(InputError, match="would change an input"):
        protected.check(folder / "t2.tif")


def test_a_recipe_takes_a_list_of_files_as_separate_tiles(folder):
    tiles, _ = open_input([folder / "t2.tif", folder / "t1.tif"], "tiles", {}, "Z", as_tiles=True)
    assert [tile.name for tile in tiles] == ["t2", "t1"]
