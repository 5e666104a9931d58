"""The drift is the specimen's: not its activity's, and not what the instrument lays over it."""

from functools import partial

import numpy as np
import pytest
from scipy import ndimage as ndi

from napari_fovea import Image, stabilize

SIDE, FRAMES = 128, 16
Y, X = np.indices((SIDE, SIDE))
TIMES = np.arange(FRAMES)[:, None, None]


def spots(centres, sigma=3.0):
    return np.array([np.exp(-((Y - y) ** 2 + (X - x) ** 2) / (2 * sigma**2)) for y, x in centres])


def cells(rng, path=((0, 0),), count=60):
    centres = rng.uniform(-15, SIDE + 15, (count, 2))
    return np.array([spots(centres + shift).sum(axis=0) for shift in path])


def in_turn(rng):
    lattice = 24 + 26 * np.indices((4, 4)).reshape(2, -1).T
    return np.repeat(spots(rng.permutation(lattice)[:8], 5), 2, axis=0)


def misses(result, path=0):
    return np.linalg.norm(result.transforms.shifts - path, axis=1)


ACTIVITY = {
    "firing": lambda rng: np.tensordot(
        10 + 150 * (rng.random((FRAMES, 25)) < 0.1), spots(rng.uniform(8, 120, (25, 2)), 4), 1
    ),
    "firing among quiet cells": lambda rng: 20 * cells(rng) + 100 * in_turn(rng),
    "a wave": lambda rng: 100 * cells(rng) + 200 * np.exp(-((X + Y / 2 - 9 * TIMES) ** 2) / 60),
    "a crawling cell": lambda rng: 60 * cells(rng) + 300 * spots(30 + TIMES[:, 0] * (2, 3), 5),
}
AMBIGUOUS = {
    "firing in the dark": lambda rng: 100 * in_turn(rng),
    "appearing": lambda rng: 150 * spots(rng.uniform(10, 118, (FRAMES, 2)), 2.5).cumsum(axis=0),
    "growing": lambda rng: 150 / (1 + np.exp(np.hypot(Y - 62, X - 66) - 8 - 2 * TIMES)),
}


@pytest.mark.parametrize("kind", ACTIVITY)
def test_activity_is_not_motion(rng, kind):
    result = stabilize(rng.poisson(10 + ACTIVITY[kind](rng)))
    assert result.lost == ()
    assert misses(result).max() < 1


@pytest.mark.parametrize("kind", AMBIGUOUS)
def test_what_cannot_be_told_is_flagged(rng, kind):
    result = stabilize(rng.poisson(10 + AMBIGUOUS[kind](rng)))
    assert not result.reliable or np.delete(misses(result), result.lost).max() < 1


def flashes(rng, scene):
    movie = rng.poisson(5 + 40 * scene)
    for frame, top in zip(movie[4:10], rng.integers(10, 100, 6), strict=True):
        frame[top : top + 12] = 4095
    return movie


def vignetted(rng, scene):
    radius = np.hypot(Y - 63.5, X - 63.5)
    return rng.poisson(2000 * (1 + 0.15 * scene) * (0.1 + 1 / (1 + np.exp((radius - 56) / 2))))


def captioned(rng, scene):
    movie = rng.poisson(40 + 30 * scene)
    movie[:, 112:116, 80:118] = movie[:, 100:108, 90:110:4] = 255
    return movie


def striped(slope):
    waves = np.sin((Y + slope * X - 3.5 * TIMES) / 2.2)
    return lambda rng, scene: rng.normal(100 + 30 * scene + 6 * waves, 2)


INSTRUMENT = {
    "flashes": flashes,
    "vignetting": vignetted,
    "a caption": captioned,
    "stripes": striped(0),
    "slanting stripes": striped(0.4),
    "hot pixels": lambda rng, scene: rng.poisson(
        3 + 20 * scene + 500 * (rng.random(Y.shape) < 0.003)
    ),
    "dust": lambda rng, scene: rng.poisson(
        1000 * (1 + 0.15 * scene) * (1 - spots(rng.uniform(0, SIDE, (8, 2))).max(axis=0) / 2)
    ),
    "a fixed pattern": lambda rng, scene: rng.normal(
        100 + 8 * scene + rng.normal(0, 2, Y.shape) + rng.normal(0, 2, SIDE), 2
    ),
}


@pytest.mark.parametrize("kind", INSTRUMENT)
def test_the_instrument_does_not_hold_a_movie_still(rng, kind):
    path = TIMES[:, 0] * (0.45, -0.3)
    result = stabilize(INSTRUMENT[kind](rng, cells(rng, path)))
    assert result.lost == ()
    assert misses(result, path).max() < 0.75


def test_a_strong_sensor_pattern_is_fitted_and_subtracted(rng):
    path = np.cumsum(rng.normal(0.5, 1, (FRAMES, 2)), axis=0)
    path -= path[0]
    movie = rng.normal(100 + 8 * cells(rng, path) + rng.normal(0, 4, Y.shape), 1)
    result = stabilize(movie)
    assert result.lost == ()
    assert misses(result, path).max() < 0.5


def test_a_caption_larger_than_the_specimen_does_not_hold_it_still(rng):
    path = TIMES[:, 0] * (0.3, -0.6)
    centres = [(20, 30), (40, 60), (15, 90), (45, 110), (35, 20), (22, 62)]
    movie = rng.poisson([20 + 60 * spots(centres + shift).sum(axis=0) for shift in path])
    letters = np.kron(rng.random((16, 32)) < 0.4, np.ones((4, 4))) > 0
    movie[:, 64:][:, letters] = 255
    result = stabilize(movie)
    assert result.lost == ()
    assert misses(result, path).max() < 0.75


def test_saturated_beads_are_not_a_caption(rng):
    beads = 2000 * spots(rng.uniform(10, 118, (8, 2)), 1.5).sum(axis=0)
    crawling = 100 * spots(30 + TIMES[:, 0] * (2, 3), 4)
    assert misses(stabilize(rng.poisson(10 + beads + crawling).clip(0, 255))).max() < 0.3


def tissue(rng, path):
    """Detail everywhere, from about 0 to 1."""
    scene = 0.5 + 2 * ndi.gaussian_filter(rng.normal(size=(SIDE, SIDE)), 3, mode="wrap")
    return np.array([ndi.shift(scene, shift, mode="grid-wrap") for shift in path])


def dusty(rng, scene, count=50):
    shadows = spots(rng.uniform(0, SIDE, (count, 2)), 2.5).max(axis=0)
    return rng.poisson(1000 * (1 + 0.15 * scene) * (1 - shadows / 2))


def blurred_letters(rng, scene):
    """As lossy compression leaves a caption: no pixel of it is the same in two frames."""
    letters = np.kron(rng.random((32, 32)) < 0.25, np.ones((4, 4))) * (Y > 40)
    return rng.normal((40 + 30 * scene) * (1 - letters) + 255 * letters, 3)


def patterned(rng, scene, grain=0):
    pattern = ndi.gaussian_filter(rng.normal(size=Y.shape), grain)
    return rng.normal(100 + 8 * scene + 6 / (1 + 2 * grain) * pattern / pattern.std(), 1)


@pytest.mark.parametrize("length", [0, 3, 10])
@pytest.mark.parametrize(("spoilt", "specimen"), [(patterned, cells), (dusty, tissue)])
def test_a_drift_is_found_under_a_stronger_fixed_layer(rng, spoilt, specimen, length):
    path = np.linspace(0, length, FRAMES)[:, None] * (0.6, -0.8)
    result = stabilize(spoilt(rng, specimen(rng, path)))
    assert result.lost == ()
    assert misses(result, path).max() < 0.6
    assert not result.is_ambiguous or (length and spoilt is dusty)


@pytest.mark.parametrize("length", [0, 3, 10])
@pytest.mark.parametrize("spoilt", [dusty, blurred_letters, partial(patterned, grain=1)])
def test_cells_that_could_be_crawling_over_the_fixed_layer_give_a_warning(rng, spoilt, length):
    path = np.linspace(0, length, FRAMES)[:, None] * (0.6, -0.8)
    assert stabilize(spoilt(rng, cells(rng, path))).is_ambiguous == (length > 0)


@pytest.mark.parametrize("axes", ["TYX", "TZYX"])
def test_dust_holds_neither_a_long_movie_nor_a_volume(rng, axes):
    path = np.linspace(0, 6, 50)[:, None] * (0.6, -0.8)
    movie = dusty(rng, tissue(rng, path))
    if "Z" in axes:
        movie = rng.poisson(10 * movie[:, None] * np.hanning(7)[1:-1, None, None])
    shifts = stabilize(Image(movie, axes, [1] * (len(axes) - 2) + [0.5, 0.5])).transforms.shifts
    assert np.abs(2 * shifts[:, -2:] - path).max() < 0.6


def test_what_moves_in_one_part_alone_is_flagged_and_not_followed(rng):
    blood = (np.abs(Y - 60) < 8) * cells(rng, TIMES[:, 0] * (0, 1), 200)
    result = stabilize(rng.poisson(10 + 100 * cells(rng) + 60 * blood))
    assert misses(result).max() < 0.5
    assert "check that the specimen stands still" in result.report().warning


@pytest.mark.parametrize("contrast", [0.6, -0.3])
@pytest.mark.parametrize("ground", [cells, tissue])
def test_cells_that_crawl_one_way_are_not_followed(rng, ground, contrast):
    centres, steps = rng.uniform(0, SIDE, (14, 2)), rng.normal((0, 0.5), 0.1, (14, 2))
    crawling = np.array([spots(centres + time * steps).sum(axis=0) for time in range(FRAMES)])
    movie = rng.poisson(100 * (1.5 + 1.5 * ground(rng, [(0, 0)]) + contrast * crawling))
    assert misses(stabilize(movie)).max() < 0.75


def test_a_narrow_strip_is_split_although_its_halves_have_fewer_frequencies(rng):
    path = TIMES[:, 0] * (0, 0.4)
    movie = patterned(rng, cells(rng, path, 120))
    assert misses(stabilize(movie[:, :33]), path).max() < 0.75


@pytest.mark.parametrize("length", [0, 4])
def test_fading_and_a_change_of_focus_hide_no_drift(rng, length):
    path = np.linspace(0, length, FRAMES)[:, None] * (0.6, -0.8)
    movie = [ndi.gaussian_filter(frame, time / 6) for time, frame in enumerate(cells(rng, path))]
    result = stabilize(rng.poisson(10 + 600 * 0.95**TIMES * movie))
    assert not result.report().warning
    assert misses(result, path).max() < 0.3


def test_a_small_drift_is_found_under_dust_in_large_frames(rng):
    path = np.linspace(0, 3, 10)[:, None] * (0.6, -0.8)
    scene = 1 + 3 * ndi.gaussian_filter(rng.normal(size=(448, 448)), 5)
    dust = 1 - ndi.gaussian_filter(30.0 * (rng.random(scene.shape) < 0.004), 2.5).clip(0, 0.8)
    movie = [1000 * ndi.shift(scene, shift, order=1, mode="reflect") * dust for shift in path]
    assert misses(stabilize(rng.poisson(movie)), path).max() < 0.6
