"""Neighbours help, and a movie stays safe to measure from."""

import pickle
from collections import Counter
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage as ndi
from skimage import data

import napari_fovea as fovea
from napari_fovea.core.execution import driver
from napari_fovea.core.execution.executors import executed_by
from napari_fovea.denoising import denoise as operation
from napari_fovea.denoising.neighbours import REACH, Neighbourhoods, RunningMeans, TileFrame
from napari_fovea.denoising.network import GROUPS

SCENE = data.camera()[96:192, 192:288] / 255


def frame_of(values, missing):
    return TileFrame(
        values, values, missing, np.zeros((1, 2, *(-(-n // 2) for n in missing.shape)))
    )


def denoised(movie, axes="TYX", **settings):
    return np.asarray(fovea.denoise(fovea.Image(movie, axes), **settings).image, float)


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def spot(row, column, width=1.5):
    rows, columns = np.indices(SCENE.shape)
    return np.exp(-0.5 * ((rows - row) ** 2 + (columns - column) ** 2) / width**2)


@given(st.integers(0, 99), st.lists(st.integers(0, 39), min_size=1, max_size=6))
def test_running_means_match_plain_ones_by_any_path(seed, path):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(40, 1, 3, 3)) ** 5).astype(np.float32)
    missing = rng.random((40, 3, 3)) < 0.3

    def read(at):
        return frame_of(values[at], missing[at])

    running = RunningMeans(40)
    for at in path:
        _, found = running.move_to(at, read)
    np.testing.assert_array_equal(found.means, RunningMeans(40).move_to(at, read)[1].means)
    others = ~missing & np.isin(abs(np.arange(40) - at), range(1, 15))[:, None, None]
    rest = np.ma.array(values[:, 0], dtype=float, mask=~others).mean(0).filled(values[at, 0])
    for group, (first, last) in enumerate(GROUPS):
        part = slice(max(at + first, 0), max(at + last + 1, 0))
        known = (~missing[part]).sum(0)
        total = (values[part, 0] * ~missing[part]).sum(0, dtype=float)
        expected = np.where(known, total / np.maximum(known, 1), rest)
        np.testing.assert_allclose(found.means[0, group], expected, rtol=1e-5, atol=1e-6)
        assert found.counts[group] == known.max()


def test_memory_does_not_grow_with_the_length():
    def blank(_):
        return frame_of(np.zeros((1, 8, 8), np.float32), np.zeros((8, 8), bool))

    running, sizes = RunningMeans(200), []
    for at in range(200):
        running.move_to(at, blank)
        sizes.append(running.nbytes)
    assert max(sizes) == sizes[REACH]
    neighbourhoods = Neighbourhoods("T", 200)
    neighbourhoods.around("tile", 50, blank)
    assert len(pickle.dumps(neighbourhoods)) < 200


def test_frames_in_the_order_that_dask_takes_them_are_seldom_read_twice():
    blank = frame_of(np.zeros((1, 2, 2), np.float32), np.zeros((2, 2), bool))
    neighbourhoods, reads = Neighbourhoods("T", 1200), []
    for at in sorted(range(1200), key=str, reverse=True):
        neighbourhoods.around("tile", at, lambda place: reads.append(place) or blank)
    assert len(reads) < 1.2 * 1200


class Counted:
    """An array that counts the reads of each part."""

    def __init__(self, pixels):
        self.pixels, self.shape, self.dtype = pixels, pixels.shape, pixels.dtype
        self.ndim, self.reads = pixels.ndim, Counter()

    def __getitem__(self, key):
        self.reads[repr(key)] += 1
        return self.pixels[key]


def test_each_frame_is_read_once(rng):
    movie = Counted(rng.poisson(9, (35, 2, 16, 16)))

    def after_the_estimate(plan):
        movie.reads.clear()
        return driver.run(plan)

    with executed_by(after_the_estimate):
        fovea.denoise(fovea.Image(movie, "TCYX"))
    assert Counter(movie.reads.values()) == {1: 70}


@pytest.mark.parametrize(
    ("axes", "asked", "used", "mixed"),
    [
        ("TZYX", "auto", "time", 0),
        ("ZTYX", "auto", "time", 1),
        ("TZYX", "depth", "depth", 1),
        ("CZYX", "auto", "depth", 1),
        ("TZYX", "none", "none", None),
    ],
)
def test_only_frames_along_the_chosen_axis_affect_each_other(rng, axes, asked, used, mixed):
    movie = rng.normal(size=(2, 2, 24, 24))
    movie[..., 0, :2] = -6, 6
    changed = movie.copy()
    changed[0, 0, 8:16, 8:16] *= -1
    before, after = (
        fovea.denoise(fovea.Image(each, axes), 1, neighbours=asked) for each in (movie, changed)
    )
    moved = np.abs(np.subtract(before.image, after.image)).max((2, 3)) > 1e-3
    np.testing.assert_array_equal(moved, [[True, mixed == 1], [mixed == 0, False]])
    assert before.neighbours == before.report().figures["neighbours"] == used


def test_neighbours_that_are_not_there(rng, tmp_path):
    movie = rng.normal(size=(3, 24, 24))
    assert fovea.denoise(movie, neighbours="time").neighbours == "time"
    tifffile.imwrite(tmp_path / "unnamed.tif", movie, photometric="minisblack")
    assert (
        fovea.denoise(fovea.read(tmp_path / "unnamed.tif"), neighbours="time").image.axes == "TYX"
    )
    assert fovea.denoise(movie[0], neighbours="time").neighbours == "none"
    with pytest.raises(fovea.InputError, match="no neighbours in depth"):
        denoised(movie, neighbours="depth")


@pytest.mark.parametrize("colour", [False, True])
def test_neighbours_take_away_far_more_noise(rng, colour):
    clean = data.astronaut()[96:160, 192:256] / 255 if colour else SCENE
    movie, axes = clean + rng.normal(0, 0.2, (9, *clean.shape)), "TYXS"[: clean.ndim + 1]
    alone = denoised(movie, axes, neighbours="none")
    assert rms(denoised(movie, axes) - clean) < 0.7 * rms(alone - clean)


def test_chunks_and_the_order_of_frames_change_nothing(rng):
    movie = rng.poisson(9 * SCENE[:32, :32], (33, 32, 32))
    expected = denoised(movie)
    lazy = fovea.denoise(fovea.Image(da.from_array(movie, (7, 20, 32)), "TYX")).image
    for at in (20, 3, 32, 4):
        np.testing.assert_array_equal(lazy.data[at], expected[at])
    np.testing.assert_array_equal(lazy, expected)


def test_tiles_leave_no_seam(rng, monkeypatch):
    movie = rng.poisson(data.camera()[200:248] / 30, (4, 48, 512))
    whole = denoised(movie)
    monkeypatch.setattr(operation, "TILING", replace(operation.TILING, side=(99, 171)))
    np.testing.assert_allclose(denoised(movie), whole, atol=0.005)


def test_gaps_and_cosmic_rays_stay_in_their_frames(rng):
    movie = SCENE + rng.normal(0, 0.1, (7, *SCENE.shape))
    plain = denoised(movie)
    movie[1], movie[2, :, :30], movie[5, 40:50, 40:50], movie[4, 70, 70] = (
        np.nan,
        np.nan,
        np.inf,
        900,
    )
    result = denoised(movie)
    np.testing.assert_array_equal(np.isnan(result), ~np.isfinite(movie))
    assert result[4, 70, 70] == pytest.approx(900, abs=1)
    assert np.abs(result[3] - SCENE)[64:77, 64:77].max() < 0.3
    assert rms(result[3, :, :30] - SCENE[:, :30]) < 1.35 * rms(plain[3, :, :30] - SCENE[:, :30])


@pytest.mark.parametrize("height", [8, 500])
def test_a_flash_keeps_its_size_and_stays_in_its_frame(rng, height):
    # Three takes, since the noise under nine faint spots moves their sum by a few percent.
    takes = ndi.gaussian_filter(SCENE, 1) + rng.normal(0, 0.1, (3, 11, *SCENE.shape))
    flash = 0.1 * height * sum(spot(row, column) for row in (16, 48, 80) for column in (16, 48, 80))
    is_lit, near = np.arange(11) == 5, flash > 0.005 * flash.max()
    added = [denoised(still + flash * is_lit[:, None, None]) - denoised(still) for still in takes]
    shares = np.mean(added, 0)[:, near].sum(1) / flash[near].sum()
    np.testing.assert_allclose(shares, is_lit, atol=0.05)


def test_a_moving_spot_leaves_no_trail(rng):
    spots = np.array([sum(spot(row, 8 + 8 * at) for row in (16, 48, 80)) for at in range(11)])
    result = denoised(8 * spots + rng.normal(size=spots.shape)) / 8
    peaks = spots == spots.max((1, 2), keepdims=True)
    assert result[peaks].mean() > 0.85
    assert abs(result[1:][peaks[:-1]].mean()) < 0.03


@pytest.mark.parametrize("kind", ["unrelated", "cut", "interleaved", "fixed pattern"])
def test_misleading_neighbours_cost_nothing(rng, kind):
    scenes = [
        getattr(data, name)()[100:196, 200:296] / 255 for name in ("camera", "coins", "brick")
    ]
    clean = {
        "unrelated": [np.rot90(scene, turn) for turn in (0, 1) for scene in scenes],
        "cut": [scenes[0]] * 3 + [scenes[1]] * 3,
        "interleaved": scenes[:2] * 6,
        "fixed pattern": [scenes[0]] * 6,
    }[kind]
    movie = clean + rng.normal(0, 0.07, np.shape(clean))
    movie += rng.normal(0, 0.1, (96, 96) if kind == "fixed pattern" else movie.shape)
    alone = denoised(movie, neighbours="none")
    assert rms(denoised(movie) - clean) < 1.02 * rms(alone - clean)


def test_frames_with_nothing_in_common_are_denoised_alone_unless_asked(rng):
    movie = [np.rot90(SCENE, turn) for turn in range(4)] + rng.normal(0, 0.05, (4, 96, 96))
    result = fovea.denoise(movie)
    assert result.neighbours == "none"
    assert "show other things" in result.report().summary
    assert fovea.denoise(movie, neighbours="depth").neighbours == "depth"


@pytest.mark.parametrize(("radius", "photons"), [(2.5, 1), (4, 1), (7, 0.6), (3, 3)])
def test_a_transient_of_few_photons_keeps_its_size(rng, radius, photons):
    cells = np.hypot(*(np.indices((96, 96)) % 24 - 11.7)) <= radius
    counts = rng.poisson([0.3 + photons * cells * level for level in np.repeat([1, 2], 8)])
    raw, kept = (
        (each[8:, cells].mean() - 0.3) / (each[:8, cells].mean() - 0.3)
        for each in (counts, denoised(counts))
    )
    assert kept == pytest.approx(raw, abs=0.12)
