import numpy as np
import pytest
from microscope_files import lif

import napari_fovea as fovea

SIZES = {"Y": 5e-7, "X": 5e-7}


def tile_scan(places, **flags):
    tiles = "".join(f'<Tile PosY="{y}e-6" PosX="{x}e-6"/>' for y, x in places)
    options = " ".join(f'{name}="{value}"' for name, value in flags.items())
    return f'<Attachment Name="TileScanInfo" {options}>{tiles}</Attachment>'


def test_each_image_of_a_project_is_a_series(tmp_path, rng):
    stack = rng.integers(0, 4096, (2, 3, 2, 20, 24), np.uint16)
    colour, spectrum = rng.integers(0, 256, (20, 24, 3), np.uint8), stack[0, :, 0].copy()
    path = lif(
        tmp_path / "a.lif",
        {
            "stack": (stack, "TZCYX", {"T": 5, "Z": -2e-6, **SIZES}, ""),
            "camera": (colour[..., ::-1].copy(), "YXS", {}, ""),
            "lambda": (spectrum, "WYX", {"W": 1e-8, **SIZES}, ""),
            "line": (spectrum[0], "ZX", {"Z": 1e-6, **SIZES}, ""),
        },
    )
    assert fovea.list_series(path) == ["stack", "camera", "lambda", "line"]
    movie, picture, scan, line = (fovea.read(path, series=number) for number in (1, 2, 3, 4))
    np.testing.assert_array_equal(movie, stack.swapaxes(1, 2))
    np.testing.assert_allclose(np.diag(movie.affine), (5, 1, -2, 0.5, 0.5, 1))
    assert (movie.name, movie.details.channel_colours) == ("a stack", ("#00ffff", "#ff0000"))
    np.testing.assert_array_equal(picture, colour)
    assert (picture.axes, picture.units[0]) == ("YXS", "pixel")
    assert scan.details.channel_names == ("500 nm", "510 nm", "520 nm")
    np.testing.assert_array_equal(line.data[:, 0], spectrum[0])
    assert (line.axes, line.shape, line.units) == ("ZYX", (20, 1, 24), ("µm", "pixel", "µm"))


@pytest.mark.parametrize(
    ("places", "flags"), [([(3, 0), (3, 10)], {}), ([(0, 3), (-10, 3)], {"SwapXY": 1, "FlipX": 1})]
)
def test_tiles_that_touch_are_a_mosaic(tmp_path, rng, places, flags):
    scene = rng.integers(0, 256, (20, 44), np.uint8)
    tiles = np.stack([scene[:, :24], scene[:, 20:]])
    path = lif(tmp_path / "a.lif", {"scan": (tiles, "MYX", SIZES, tile_scan(places, **flags))})
    np.testing.assert_array_equal(fovea.read(path), scene)
    corners = [tile.affine[:2, 2] for tile in fovea.read_tiles(path)]
    np.testing.assert_allclose(corners, [(3, 0), (3, 10)])


def test_positions_far_apart_are_series(tmp_path, rng):
    tiles = rng.integers(0, 256, (2, 20, 24), np.uint8)
    path = lif(tmp_path / "a.lif", {"P": (tiles, "MYX", SIZES, tile_scan([(0, 0), (900, 40)]))})
    second = fovea.read(path, series=2)
    np.testing.assert_array_equal(second, tiles[1])
    np.testing.assert_allclose(second.affine[:2, 2], (900, 40))
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(fovea.InputError, match=r"'a\.lif' is damaged"):
        fovea.read(path, series=2)
