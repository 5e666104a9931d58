"""Each run takes one small step, on made-up data."""

import json

import imageio.v3 as iio
import numpy as np
import pytest
from skimage import data

import napari_fovea as fovea
from napari_fovea.core.execution.inference import load_network
from napari_fovea.denoising.network import SHIPPED_MODEL, SHIPPED_STACK_MODEL
from napari_fovea.training.__main__ import app
from napari_fovea.training.denoiser import clips, scenes
from napari_fovea.training.loop import Trainer
from napari_fovea.training.retina import lessons as retina_lessons
from napari_fovea.training.tubes import lessons as tube_lessons
from napari_fovea.training.tubes import volumes
from napari_fovea.vessels.retina.network import MODEL_PATH as RETINA_MODEL
from napari_fovea.vessels.segmentation.network import PLANE_MODEL, VOLUME_MODEL


@pytest.fixture(autouse=True)
def losses(monkeypatch):
    """Makes a run one step on small crops, and collects the terms of its loss."""
    found = []

    def one_step(trainer, deadline, save):
        found.extend(trainer.advance(1, 0.5))
        save(trainer.average)

    monkeypatch.setattr(Trainer, "run_until", one_step)
    for module in (scenes, clips):
        monkeypatch.setattr(module, "VOLUME", (128, 32, 32))
    monkeypatch.setattr(volumes, "BOX", (64, 64, 64))
    monkeypatch.setattr(retina_lessons, "SIDE", 96)
    monkeypatch.setattr(tube_lessons, "PLANE_CROPS", {(1, 64, 64): 40})
    monkeypatch.setattr(tube_lessons, "VOLUME_CROPS", {(8, 32, 32): 1})
    return found


@pytest.fixture
def folders(tmp_path):
    photograph = data.retina()[::4, ::4]
    vessels = np.uint8(255) * (np.indices(photograph.shape[:2]).sum(0) % 40 < 3)
    pictures, plane, eye = (tmp_path / name for name in ("pictures", "planes/a/b", "hrf-av/b"))
    for folder in (pictures, plane, eye):
        folder.mkdir(parents=True)
    iio.imwrite(pictures / "camera.png", data.camera()[:256, :256])
    for case in (plane, eye):
        iio.imwrite(case / "image.png", photograph)
        iio.imwrite(case / "truth.png", vessels)
    iio.imwrite(eye / "av.png", vessels[..., None] * np.uint8([1, 0, 0]))
    (eye / "landmarks.json").write_text(json.dumps({"disc_xy": [55, 160], "fovea_xy": [175, 175]}))
    return tmp_path


def command(*words):
    app([str(word) for word in words], exit_on_error=False, result_action="return_value")


def train(name, inputs, out, start):
    command(
        name, *inputs, "--out", out, "--seconds", 1, "--size", 0.004, "--start", start, "--seed", 0
    )


def test_the_stack_denoiser_run_writes_two_models_that_denoise_takes(folders, losses, rng):
    train("stack-denoiser", [folders / "pictures"], folders / "out.onnx", SHIPPED_STACK_MODEL)
    assert np.isfinite(losses).all()
    for name in ("out.onnx", "out.single.onnx"):
        assert np.std(fovea.denoise(rng.normal(size=(96, 96)), model=folders / name).image) < 0.3


RUNS = {
    "single-denoiser": (["pictures"], SHIPPED_MODEL),
    "retina": (["eyes", "pictures", "planes"], RETINA_MODEL),
    "plane": (["planes"], PLANE_MODEL),
    "volume": ([], VOLUME_MODEL),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_takes_a_step_and_writes_its_model(folders, losses, name):
    inputs, start = RUNS[name]
    if name == "retina":
        command("prepare-retinas", folders / "eyes", folders / "hrf-av/b")
    train(name, [folders / each for each in inputs], folders / "out.onnx", start)
    assert np.isfinite(losses).all()
    assert any(losses)
    written = load_network(folders / "out.onnx")
    assert written.metadata == load_network(start).metadata


def test_a_run_overwrites_nothing(tmp_path):
    (tmp_path / "out.onnx").write_text("mine")
    with pytest.raises(fovea.InputError, match="exists"):
        train("volume", [], tmp_path / "out.onnx", VOLUME_MODEL)
    assert (tmp_path / "out.onnx").read_text() == "mine"
