import dask.array as da
import numpy as np
import pytest
import tifffile
from registration_scenes import miss, picture, pose, texture, view
from scipy import ndimage as ndi

from napari_fovea import Image, InputError, load_transform, save_transform, stabilize
from napari_fovea.core.numerics.transforms import Affine

SHAPE = (96, 96)
STEPS = np.array([[0, 0], [2, -3], [5, -1], [4, 2], [-1, 3]])


def filmed(rng, truths, photons=80, scene=None):
    """In shot noise, bleaching to half."""
    scene, fading = picture() if scene is None else scene, np.geomspace(1, 0.5, len(truths))
    frames = [
        view(scene, SHAPE, truth).clip(0) * photons * left
        for truth, left in zip(truths, fading, strict=True)
    ]
    return rng.poisson(np.array(frames) + 2).astype(np.uint16)


def errors(result, truths):
    return np.array([miss(*both, SHAPE) for both in zip(result.transforms, truths, strict=True)])


def stepping():
    pixels = (picture() * 250 + 1).astype(np.uint8)
    return np.array(
        [pixels[50 - down : 114 - down, 50 - across : 114 - across] for down, across in STEPS]
    )


def test_a_turning_bleaching_movie_is_steadied(rng):
    truths = [pose(SHAPE, 1.5 * time, shift=(0.7 * time, np.sin(time))) for time in range(10)]
    result = stabilize(filmed(rng, truths, 300), "rigid")
    assert errors(result, truths).max() < 0.3
    np.testing.assert_array_equal(result.transforms[0].matrix, np.eye(3))
    np.testing.assert_allclose(
        result.table[["y", "angle"]], np.outer(range(10), [0.7, 1.5]), atol=0.25
    )
    assert (result.reliable, result.image.dtype) == (True, np.uint16)


def test_a_few_dim_spots_are_enough(rng):
    spots = np.zeros((128, 128))
    spots[*rng.integers(35, 95, (2, 4))] = 25
    truths = [pose(SHAPE, shift=step) for step in STEPS]
    movie = filmed(rng, truths, 12, ndi.gaussian_filter(spots, 2))
    assert errors(stabilize(movie), truths).max() < 0.7


def test_three_beads_in_a_wide_noisy_field_are_followed_to_about_a_pixel(rng):
    beads = np.zeros((400, 400))
    beads[*rng.integers(50, 350, (2, 3))] = 700
    frames = [np.roll(ndi.gaussian_filter(beads, 1.2), step, (0, 1)) for step in STEPS]
    result = stabilize(rng.normal(np.add(frames, 100), 10))
    assert len(result.lost) <= 1
    assert np.abs(np.delete(result.transforms.shifts - STEPS, result.lost, 0)).max() < 1.2


def test_a_bad_frame_spoils_only_itself(rng):
    truths = [pose(SHAPE, shift=(time, -0.5 * time)) for time in range(10)]
    movie = filmed(rng, truths, 300).astype(np.float32)
    movie[1], movie[3], movie[5] = 0, rng.poisson(20, SHAPE), np.nan
    movie[7] = ndi.gaussian_filter(movie[7], 5)
    result = stabilize(movie)
    assert set(result.lost) - {7} == {1, 3, 5}
    assert np.delete(errors(result, truths), 7).max() < 0.2


def test_a_bad_first_frame_hands_over_to_the_next(rng):
    movie = stepping()
    movie[0] = rng.poisson(20, movie.shape[1:])
    result = stabilize(movie)
    assert result.lost == (0,)
    np.testing.assert_allclose(result.table[["y", "x"]][1:], STEPS[1:] - STEPS[1], atol=0.05)


def test_a_specimen_that_leaves_its_first_field_is_followed(rng):
    truths = [pose(SHAPE, shift=(11.3 * time, 0)) for time in range(14)]
    assert errors(stabilize(filmed(rng, truths, 300)), truths).max() < 0.5


def test_a_long_movie_does_not_wander(rng):
    path = np.cumsum(rng.normal(0, 0.4, (200, 2)), axis=0)
    truths = [pose(SHAPE, shift=shift) for shift in path - path[0]]
    assert errors(stabilize(filmed(rng, truths, 100)), truths).max() < 0.4


def test_another_scene_is_steadied_in_itself_and_flagged(rng):
    truths = [pose(SHAPE, shift=(0.5 * time, 0)) for time in range(14)]
    movie = filmed(rng, truths, 300)
    movie[:3] = rng.poisson(200 * np.abs(texture(SHAPE, seed=5)), (3, *SHAPE))
    result = stabilize(movie)
    assert result.lost == (0, 1, 2)
    np.testing.assert_allclose(np.diff(result.table["y"][3:]), 0.5, atol=0.15)


@pytest.mark.parametrize("model", ["translation", "rigid", "deformable"])
@pytest.mark.parametrize("shape", [(2, 16, 16), (3, 16, 200), (3, 2, 40, 40)])
def test_the_smallest_still_movies_stay_as_they_are(model, shape):
    movie = Image(np.broadcast_to(texture(shape[1:]), shape), "TZYX" if len(shape) > 3 else "TYX")
    result = stabilize(movie, model)
    assert result.lost == ()
    np.testing.assert_allclose(result.image, movie, atol=1e-3)


@pytest.mark.parametrize("model", ["rigid", "deformable"])
def test_a_blank_movie_is_refused_and_left_alone(model):
    result = stabilize(np.full((4, 40, 40), 7, np.uint8), model)
    assert "could not be located" in result.report().refusal
    assert (np.asarray(result.image) == 7).all()


@pytest.mark.parametrize("offset", [-2.0, 0.0, 1.4])
def test_scan_lines_are_put_in_line_in_every_channel(rng, offset, tmp_path):
    clean = filmed(rng, [pose(SHAPE)] * 4, 3000).astype(np.float32)
    movie = clean.copy()
    movie[:, 1::2] = ndi.shift(clean[:, 1::2], (0, 0, offset), mode="nearest")
    result = stabilize(movie, align_lines=True)
    assert result.transforms.line_offset == pytest.approx(offset, abs=0.11)
    assert np.abs(result.image - clean)[..., 4:-4].mean() < 0.02 * clean.mean()
    save_transform(result.transforms, tmp_path / "drift.json")
    np.testing.assert_array_equal(
        load_transform(tmp_path / "drift.json").apply(movie), result.image
    )


def test_noise_alone_is_not_reliable_and_is_left_alone(rng):
    movie = rng.poisson(9, (4, *SHAPE))
    result = stabilize(movie)
    assert not result.reliable
    np.testing.assert_array_equal(result.image, movie)


def test_cropping_keeps_just_what_every_frame_covers():
    movie = stepping()
    cropped = stabilize(movie, canvas="crop").image
    np.testing.assert_array_equal(cropped, np.broadcast_to(movie[0, 1:-5, 3:-3], cropped.shape))
    np.testing.assert_array_equal(cropped.affine[1:3, -1], (1, 3))


def test_growing_loses_nothing():
    movie = stepping()
    grown = stabilize(movie, canvas="grow").image
    assert grown.shape == (5, 70, 70)
    np.testing.assert_array_equal(grown.data.sum(axis=(1, 2)), movie.sum(axis=(1, 2)))
    np.testing.assert_array_equal(grown.affine[1:3, -1], (-5, -3))


def test_one_channel_decides_for_all_in_a_lazy_volume():
    scene, shape, steps = texture((30, 60, 60)), (12, 40, 40), [(0, 0, 0), (1, 2, -3), (-1, 4, 1)]
    frames = [
        [texture(shape, seed=1), view(scene, shape, Affine.translation(step))] for step in steps
    ]
    movie = Image(da.from_array(np.array(frames)), "TCZYX", (1, 1, 2, 0.5, 0.5), units="um")
    result = stabilize(movie, channel=1)
    np.testing.assert_allclose(
        result.table[["z", "y", "x"]], np.multiply(steps, (2, 0.5, 0.5)), atol=0.05
    )
    assert isinstance(result.image.data, da.Array)
    np.testing.assert_allclose(
        result.image.data[1, 0, :-1, :-2, 3:], frames[1][0][1:, 2:, :-3], atol=0.05
    )


def test_a_drift_applies_to_another_movie_and_back():
    movie = stepping()
    drift = stabilize(movie).transforms
    back = np.asarray(drift.apply(drift.apply(movie), inverse=True))
    np.testing.assert_array_equal(back[:, 8:-8, 8:-8], movie[:, 8:-8, 8:-8])
    with pytest.raises(InputError, match="5 time points"):
        drift.apply(movie[:2])


def test_a_still_image_is_refused():
    with pytest.raises(InputError, match="no time axis"):
        stabilize(picture())


def test_the_real_movie_stands_still(shared_data):
    steadied = stabilize(
        tifffile.imread(shared_data / "register/timelapse/pc12.tif"), canvas="crop"
    )
    assert steadied.table["y"].min() < -10
    assert stabilize(steadied.image).table[["y", "x"]].abs().max(axis=None) < 0.25
