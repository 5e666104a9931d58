import dask.array
import numpy as np
import pytest
from mosaics import SIDE, cut, errors, photographed, placed, scene, under, vignette

import napari_fovea as fovea
from napari_fovea.core.execution.driver import Tiling
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.stitching import blending

WHOLE = scene()
VIEWS, STAGE, TRUTH = cut(WHOLE)


def unevenness(result, whole=WHOLE, offset=0):
    """The largest departure of 16 x 16 blocks from one common gain."""
    seen, expected = (
        part[:304, :304].reshape(19, 16, 19, 16).mean(axis=(1, 3))
        for part in under(result, whole, TRUTH)
    )
    ratio = (seen - offset) / expected
    return np.abs(ratio / np.median(ratio) - 1).max()


def test_shading_is_estimated_and_removed():
    tiles = photographed(3000 * VIEWS * vignette(), STAGE)
    result = fovea.stitch(tiles)
    assert unevenness(result) < 0.02
    assert unevenness(fovea.stitch(tiles, shading=False)) > 0.1
    assert np.abs(np.asarray(result.shading) - vignette() / vignette().mean()).mean() < 0.01


def test_the_cameras_offset_is_not_taken_for_light():
    whole = np.where(scene(seed=3) > 1.05, WHOLE, 0.1 * WHOLE)
    result = fovea.stitch(photographed(3000 * cut(whole)[0] * vignette(), STAGE, offset=1500))
    assert np.abs(np.asarray(result.shading) - vignette() / vignette().mean()).mean() < 0.02


def test_even_light_is_left_alone():
    result = fovea.stitch(photographed(3000 * VIEWS, STAGE))
    assert (np.asarray(result.shading) == 1).all()
    assert (result.gains == 1).all()


def test_a_brighter_tile_leaves_no_patch():
    gains = np.array([1, 1, 1, 1, 1.2, 1, 1, 0.9, 1])
    result = fovea.stitch(photographed(3000 * VIEWS * vignette() * gains[:, None, None], STAGE))
    assert result.gains == pytest.approx(gains, abs=0.02)
    assert unevenness(result) < 0.03


def test_flat_and_dark_frames_are_used():
    flat = vignette()
    flat[40:60, 40:60] *= 0.7  # Dust, which no overlap shows.
    dark = 200 + 50 * np.cos(np.arange(SIDE)) * np.ones((SIDE, 1))
    tiles = photographed(3000 * VIEWS * flat, STAGE, offset=dark)
    result = fovea.stitch(tiles, flat=900 * flat + dark, dark=np.stack([dark + 1, dark - 1]))
    assert unevenness(result, offset=200) < 0.01


def test_without_shading_the_tiles_keep_their_values():
    tiles = photographed(3000 * VIEWS * vignette(), STAGE)
    result = fovea.stitch(tiles, shading=False)
    top, left = np.rint(result.outlines[4, 0] + 0.5).astype(int)
    seen = np.asarray(result.image)[top : top + SIDE, left : left + SIDE]
    assert np.array_equal(seen[36:-36, 36:-36], np.asarray(tiles[4])[36:-36, 36:-36])


def test_labels_gain_no_new_values():
    labels = np.digitize(VIEWS, [0.9, 1, 1.1]).astype(np.uint8) * 10
    details = Metadata(is_labels=True)
    tiles = [placed(one, at, details=details) for one, at in zip(labels, STAGE, strict=True)]
    assert set(np.unique(fovea.stitch(tiles).image)) == {0, 10, 20, 30}


def test_every_channel_and_time_point_moves_alike():
    noise = np.random.default_rng(0).normal(1, 0.1, VIEWS.shape)
    frames = np.array([[noise, VIEWS], [VIEWS, 2 * VIEWS]], np.float32).transpose(2, 0, 1, 3, 4)
    details = Metadata(channel_names=("noise", "cells"))
    tiles = [placed(f, at, "TCYX", details=details) for f, at in zip(frames, STAGE, strict=True)]
    result = fovea.stitch(tiles, channel="cells")
    seen, expected = under(result, WHOLE, TRUTH)
    assert np.abs(seen[1] - [expected, 2 * expected]).mean() < 0.01
    assert result.image.details.channel_names == ("noise", "cells")
    assert not fovea.stitch(tiles, channel=0).reliable


def test_images_in_the_same_place_are_channels():
    tiles = [placed(g * one, at) for one, at in zip(VIEWS, STAGE, strict=True) for g in (1, 3)]
    result = fovea.stitch(tiles)
    assert result.image.axes == "CYX"
    assert errors(result, TRUTH).max() < 0.1


def test_missing_data_is_filled_by_a_neighbour_or_stays_missing():
    views = VIEWS.copy()
    views[4, 50:70, 50:70] = views[4, 40:80, :10] = np.nan
    result = fovea.stitch([placed(one, at) for one, at in zip(views, STAGE, strict=True)])
    seen, expected = under(result, WHOLE, TRUTH)
    assert np.isnan(seen).sum() == 400
    assert np.nanmax(np.abs(seen - expected)) < 0.06


def test_lazy_blocks_give_the_same_mosaic(monkeypatch):
    tiles = photographed(3000 * VIEWS * vignette(), STAGE)
    whole = fovea.stitch(tiles).image
    monkeypatch.setitem(blending.TILINGS, "YX", Tiling("YX", (90, 90), (0, 0)))
    lazy = fovea.stitch([tile.changed(data=dask.array.asarray(tile.data)) for tile in tiles]).image
    assert isinstance(lazy.data, dask.array.Array)
    assert np.abs(np.asarray(lazy, int) - np.asarray(whole, int)).max() <= 1
    assert np.array_equal(np.asarray(lazy.padding.covered).squeeze(), np.asarray(whole) > 0)
