import pickle

import numpy as np
import pytest
from microscope_files import czi, czi_scaling

import napari_fovea as fovea
from napari_fovea.core.image.pixels import load
from napari_fovea.io import lazy
from napari_fovea.io import read as reading
from napari_fovea.io.cautions import FileWarning
from napari_fovea.io.formats.czi import reader

DIMENSIONS = "<Information><Image><Dimensions>{}</Dimensions></Image></Information>"


@pytest.mark.parametrize("compression", [0, 2, 4, 5, 6])
def test_a_movie_of_stacks_comes_with_all_that_is_known_of_it(tmp_path, rng, compression):
    pixels = rng.integers(0, 4096, (3, 2, 2, 20, 24), np.uint16)
    blocks = [(pixels[at], dict(zip("TCZ", at, strict=True))) for at in np.ndindex(3, 2, 2)]
    xml = czi_scaling(X=0.25, Y=0.25, Z=2) + DIMENSIONS.format(
        '<Channels><Channel Name="DAPI"><Color>#FF0000FF</Color></Channel><Channel Name="GFP"/>'
        "</Channels><T><Positions><List><Offsets>0 30.1 60</Offsets></List></Positions></T>"
    )
    image = fovea.read(czi(tmp_path / "a.CZI", blocks[::-1], xml, compression))
    np.testing.assert_array_equal(image, pixels)
    assert (image.axes, image.units) == ("TCZYX", ("s", "pixel", "µm", "µm", "µm"))
    assert image.spacing == pytest.approx((30, 1, 2, 0.25, 0.25))
    assert (image.details.channel_names, image.padding) == (("DAPI", "GFP"), None)
    assert image.details.channel_colours == ("#0000ff", "")


@pytest.mark.parametrize("compression", [0, 4, 6])
def test_colour_is_red_first_and_a_size_of_zero_is_none(tmp_path, rng, compression):
    pixels = rng.integers(0, 256, (20, 24, 3), np.uint8)
    image = fovea.read(czi(tmp_path / "a.czi", [(pixels, {})], czi_scaling(X=0, Y=0), compression))
    np.testing.assert_array_equal(image, pixels)
    assert (image.axes, set(image.units)) == ("YXS", {"pixel"})


@pytest.mark.parametrize("largest", [0, 1 << 26])
def test_scenes_are_series_and_a_mosaic_gives_its_tiles(tmp_path, rng, monkeypatch, largest):
    monkeypatch.setattr(reading, "LARGEST_LOADED", largest)
    scene, lone = rng.integers(1, 256, (2, 36, 44), np.uint8)
    corners = [(0, 0), (0, 20), (16, 20)]
    blocks = [
        (scene[y : y + 20, x : x + 24], {"Y": y - 100, "X": x + 50, "M": tile, "S": 0})
        for tile, (y, x) in enumerate(corners)
    ]
    scenes = '<S><Scenes><Scene Index="0" Name="left/eye"/></Scenes></S>'
    xml = czi_scaling(X=0.5, Y=0.5) + DIMENSIONS.format(scenes)
    path = czi(tmp_path / "a.czi", [*blocks, (lone, {"M": 0, "S": 1})], xml)
    assert fovea.list_series(path) == ["left eye", "scene 2"]
    np.testing.assert_array_equal(fovea.read(path, series=2), lone)

    mosaic = pickle.loads(pickle.dumps(fovea.read(path, series=1)))
    expected = scene.astype(np.float32)
    expected[20:, :20] = np.nan
    np.testing.assert_array_equal(load(mosaic, {}, "YX"), expected)
    np.testing.assert_array_equal(mosaic.data[17:2:-3, 5::7], scene[17:2:-3, 5::7])
    tiles = fovea.read_tiles(path, series=1)
    assert [tile.affine[:2, 2].tolist() for tile in tiles] == [[-50, 25], [-50, 35], [-42, 35]]
    np.testing.assert_array_equal(tiles[2], scene[16:, 20:])


def test_a_slide_has_its_pyramid(tmp_path, rng, monkeypatch):
    for module in (reader, lazy):
        monkeypatch.setattr(module, "LARGEST_WHOLE_PLANE", 100)
    pixels = rng.integers(0, 256, (40, 48), np.uint8)
    image = fovea.read(czi(tmp_path / "a.czi", [(pixels[::2, ::2], {"scale": 2}), (pixels, {})]))
    np.testing.assert_array_equal(image, pixels)
    np.testing.assert_array_equal(*image.levels, pixels[::2, ::2])


def test_planes_that_were_never_taken_hold_no_data(tmp_path):
    blocks = [(np.ones((20, 24), np.uint8), {"C": c, "Z": z}) for c, z in [(0, 0), (0, 1), (1, 1)]]
    with pytest.warns(FileWarning, match="lacks 1 of its planes"):
        image = fovea.read(czi(tmp_path / "a.czi", blocks))
    assert np.isnan(load(image, {"C": 1}, "ZYX")).all(axis=(1, 2)).tolist() == [True, False]


def test_a_truncated_file_is_refused_by_name(tmp_path):
    path = czi(tmp_path / "a.czi", [(np.ones((20, 24), np.uint8), {"Z": z}) for z in range(4)])
    path.write_bytes(path.read_bytes()[:2500])
    with pytest.raises(fovea.InputError, match=r"'a\.czi' is damaged"):
        fovea.list_series(path)
