import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import napari_fovea as fovea


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_a_photograph_stands_as_its_camera_was_held(tmp_path, rng, suffix, orientation):
    picture, path = (
        Image.fromarray(rng.integers(0, 256, (16, 24, 3), np.uint8)),
        tmp_path / f"a{suffix}",
    )
    tags = picture.getexif()
    tags[274] = orientation
    if suffix == ".tif":
        tifffile.imwrite(path, np.asarray(picture), extratags=[(274, "H", 1, orientation, True)])
    else:
        picture.save(path, exif=tags)
    with Image.open(path) as stored:
        expected = ImageOps.exif_transpose(stored if suffix == ".jpg" else picture)
    np.testing.assert_array_equal(fovea.read(path), expected)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp"])
def test_oblong_pixels_keep_their_shape(tmp_path, suffix):
    Image.new("L", (24, 16)).save(tmp_path / f"a{suffix}", dpi=(200, 100))
    image = fovea.read(tmp_path / f"a{suffix}")
    assert (image.spacing, image.units) == ((2, 1), ("pixel", "pixel"))


@pytest.mark.parametrize("suffix", [".bmp", ".gif"])
@pytest.mark.parametrize("mode", ["1", "L", "P"])
def test_a_palette_gives_colour_only_if_it_has_any(tmp_path, rng, suffix, mode):
    picture = Image.fromarray(rng.integers(0, 256, (16, 23, 3), np.uint8)).convert(mode)
    picture.save(path := tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(fovea.read(path), picture.convert("RGB" if mode == "P" else "L"))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(fovea.InputError, match="damaged"):
        fovea.read(path)


@pytest.mark.parametrize("suffix", [".gif", ".png"])
def test_an_animation_is_a_movie(tmp_path, rng, suffix):
    pixels = rng.integers(0, 256, (3, 16, 24), np.uint8)
    first, *others = map(Image.fromarray, pixels)
    first.save(tmp_path / f"a{suffix}", save_all=True, append_images=others, duration=40)
    movie = fovea.read(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(movie, pixels)
    assert (movie.axes, movie.spacing[0], movie.units[0]) == ("TYX", 0.04, "s")
