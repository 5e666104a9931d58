import numpy as np
import pytest
from scipy import ndimage as ndi
from skimage import data

import napari_fovea as fovea
from napari_fovea.training.loop import Schedule
from napari_fovea.training.tuning import fine_tuning
from napari_fovea.training.tuning import train_denoiser as operation
from napari_fovea.training.tuning.pairs import cut_pairs

SCENE = data.camera()[:256, 128:384].astype(float)


def striped(rng, *frames):
    """A scanner's line noise, which the shipped network has never seen."""
    lines = rng.normal(0, 15, (*frames, len(SCENE), 1))
    return SCENE + rng.normal(0, 5, (*frames, *SCENE.shape)) + lines


@pytest.mark.parametrize("kind", ["clean", "second take"])
def test_fine_tuning_learns_new_noise_and_the_file_keeps_the_gain(rng, tmp_path, kind):
    target, target_is = (3 * SCENE + 50, "clean") if kind == "clean" else (striped(rng), "noisy")
    trained = fovea.train_denoiser(striped(rng), target, target_is=target_is, steps=40)
    assert trained.is_better
    trained.save(tmp_path / "mine.onnx")
    fresh = striped(rng)
    mine, shipped = (fovea.denoise(fresh, model=path) for path in (tmp_path / "mine.onnx", None))
    assert np.std(mine.image - SCENE) < 0.97 * np.std(shipped.image - SCENE)
    assert np.mean(mine.image) == pytest.approx(fresh.mean(), rel=0.002)
    with pytest.raises(fovea.InputError, match="exists"):
        trained.save(tmp_path / "mine.onnx")


def test_a_movie_with_no_target_teaches_its_noise_and_a_flash_still_shows(rng, tmp_path):
    trained = fovea.train_denoiser(striped(rng, 8), steps=200)
    assert trained.is_better
    trained.save(tmp_path / "mine.onnx")
    still, flash = striped(rng, 7)[:, :128, :128], np.zeros((7, 128, 128))
    flash[3, 32::32, 32::32] = 2500
    flash = ndi.gaussian_filter(flash, (0, 2, 2))
    shipped, mine, lit = (
        np.asarray(fovea.denoise(fovea.Image(movie, "TYX"), model=model).image)
        for movie, model in (
            (still, None),
            (still, tmp_path / "mine.onnx"),
            (still + flash, tmp_path / "mine.onnx"),
        )
    )
    assert np.std(mine - SCENE[:128, :128]) < 0.97 * np.std(shipped - SCENE[:128, :128])
    assert (lit - mine)[flash > 5].sum() == pytest.approx(flash[flash > 5].sum(), rel=0.15)


def test_a_frames_target_is_not_among_its_neighbours(rng):
    pairs = cut_pairs(fovea.Image(SCENE // 64 + rng.normal(0, 1, (6, *SCENE.shape)), "TYX"), None)
    assert (pairs.counts.sum(1) == 4).all()
    apart = (pairs.tiles[:, :-2] - pairs.tiles[:, -1:]).std((2, 3))
    assert apart.min() > 0.6 * apart[:, 0].mean()


def test_a_movie_that_moves_is_not_learnt_from_itself(rng):
    movie = np.array([np.roll(data.grass()[:128, :128], step, 1) for step in range(6)])
    with pytest.raises(fovea.InputError, match="drift"):
        fovea.train_denoiser(movie + rng.normal(0, 10, movie.shape))


def test_with_nothing_learnt_it_stops_by_itself_and_equals_the_shipped(rng, monkeypatch, tmp_path):
    monkeypatch.setattr(operation, "STEPS_A_CHECK", 2)
    monkeypatch.setattr(operation, "PATIENCE", 3)
    monkeypatch.setattr(fine_tuning, "SCHEDULE", Schedule(0, 0, 0, frozen_norm_share=1))
    noisy = SCENE[:128, :128] + rng.normal(0, 20, (128, 128))
    trained = fovea.train_denoiser(noisy, SCENE[:128, :128], target_is="clean")
    assert trained.history[-1].step == 6
    assert "No gain" in trained.report().warning
    trained.save(tmp_path / "mine.onnx")
    mine, shipped = (fovea.denoise(noisy, model=path) for path in (tmp_path / "mine.onnx", None))
    np.testing.assert_allclose(mine.image, shipped.image, atol=0.2)


def test_stopping_keeps_the_best_so_far(rng, monkeypatch):
    monkeypatch.setattr(operation, "STEPS_A_CHECK", 3)
    trained = fovea.train_denoiser(striped(rng), striped(rng), keep_going=lambda check: False)
    (check,) = trained.history
    assert trained.gain == max(check.gain, 0)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (lambda noisy: None, "one frame"),
        (lambda noisy: noisy, "same noise"),
        (lambda noisy: noisy[:200], "differ in shape"),
        (lambda noisy: np.random.default_rng(1).random(noisy.shape), "same scene"),
    ],
)
def test_pairs_that_teach_nothing_are_refused(rng, target, cause):
    noisy = striped(rng)
    with pytest.raises(fovea.InputError, match=cause):
        fovea.train_denoiser(noisy, target(noisy))


def test_without_pytorch_it_says_how_to_install_it(rng, monkeypatch):
    monkeypatch.setattr(operation, "find_spec", lambda name: None)
    with pytest.raises(fovea.InputError, match=r"napari-fovea\[train\]"):
        fovea.train_denoiser(striped(rng), SCENE)
