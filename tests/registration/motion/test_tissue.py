import dask.array as da
import numpy as np
import pytest
from registration_scenes import texture
from scipy import ndimage as ndi

from napari_fovea import Image, load_transform, save_transform, stabilize
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.registration.motion import refinement

MARGIN = 12


def breathing(rng, shape, count, amplitude=2.0):
    """A movie, and where each of its pixels lies in the tissue."""
    scene = ndi.gaussian_filter(rng.normal(size=np.add(shape, 2 * MARGIN)), 1.5)
    pixels = np.indices(shape, float)
    waves = np.sin(pixels[::-1][-len(shape) :] / 18 + 1) * np.cos(pixels[-1] / 30)
    waves[:-2] *= 0.3
    places = [pixels + MARGIN + amplitude * np.sin(time) * waves for time in range(count)]
    for time, own in enumerate(places):
        own[-1] += 4 * time / count
    frames = [ndi.map_coordinates(np.exp(0.4 * scene / scene.std()), own) for own in places]
    return rng.poisson(100 * np.array(frames).clip(0)).astype(np.uint16), places


def misses(result, places, spacing=1):
    inner = tuple(slice(length // 8, -(length // 8), 3) for length in places[0].shape[1:])
    points = np.indices(places[0].shape[1:])[:, *inner].reshape(len(inner), -1)
    found = [
        [
            ndi.map_coordinates(part, (one.map_points(points.T * spacing) / spacing).T, order=1)
            for part in own
        ]
        for one, own in zip(result.transforms, places, strict=True)
    ]
    return np.linalg.norm(found - places[0][:, *points], axis=1).mean(axis=1)


def test_breathing_is_undone_and_a_blank_frame_passed_over(rng):
    movie, places = breathing(rng, (112, 128), 10)
    movie[4] = 0
    result = stabilize(movie, "deformable")
    assert result.lost == (4,)
    assert np.delete(misses(result, places), 4).max() < 0.2
    assert misses(stabilize(movie, "rigid"), places).max() > 0.7
    np.testing.assert_array_equal(result.image.data[0], movie[0])
    assert result.table["bend"][2] > 0.5
    assert "bent" in result.report().summary


def test_a_lazy_movie_streams_in_batches_that_share_one_shape(rng, monkeypatch):
    monkeypatch.setattr(refinement, "BATCH_FRAMES", 6)
    movie, places = breathing(rng, (96, 96), 24)
    result = stabilize(da.from_array(movie, (1, -1, -1)), "deformable")
    assert isinstance(result.image.data, da.Array)
    assert misses(result, places).max() < 0.25


def test_a_calibrated_volume_bends_in_depth_too(rng):
    movie, places = breathing(rng, (16, 64, 64), 5)
    result = stabilize(Image(movie, "TZYX", (1, 1.0, 0.5, 0.5), units="um"), "deformable")
    assert misses(result, places, np.array([1, 0.5, 0.5])).max() < 0.25


def test_a_movie_free_of_noise_stays_as_it_is():
    movie = np.stack([texture((128, 128), 1)] * 3)
    np.testing.assert_allclose(stabilize(movie, "deformable").image, movie, atol=1e-3)


def test_still_tissue_is_not_bent_by_its_noise(rng):
    result = stabilize(rng.poisson(10 + 5 * np.abs(texture((96, 96))), (12, 96, 96)), "deformable")
    assert result.table["bend"].max() < 0.4


@pytest.mark.parametrize("canvas", ["keep", "crop"])
def test_the_transforms_save_and_move_other_channels_and_labels(rng, tmp_path, canvas):
    movie, places = breathing(rng, (96, 96), 5)
    result = stabilize(movie, "deformable", canvas=canvas)
    save_transform(result.transforms, tmp_path / "drift.json")
    drift = load_transform(tmp_path / "drift.json")
    np.testing.assert_array_equal(drift.apply(movie), result.image)
    assert np.asarray(result.image).all() == (canvas == "crop")
    squares = np.array([100 + (own[0] // 20 * 10 + own[1] // 20) for own in places], np.uint8)
    moved = np.asarray(drift.apply(Image(squares, "TYX", details=Metadata(is_labels=True))))
    assert set(np.unique(moved)) <= {0, *np.unique(squares)}
    assert (moved == moved[0])[:, 8:-8, 8:-8].mean() > 0.96
