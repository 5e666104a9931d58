from functools import partial

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from vessel_phantoms import bed, fluorescence, fundus

from napari_fovea.core.execution.inference import load_network
from napari_fovea.training.loop import Schedule, Trainer
from napari_fovea.training.vessels import examples, export, microscopy, retina
from napari_fovea.training.vessels.__main__ import main
from napari_fovea.training.vessels.losses import batch_loss
from napari_fovea.training.vessels.trees import draw_tree
from napari_fovea.vessels.segmentation.network import model_path


@pytest.fixture
def source_of(tmp_path, monkeypatch, rng):
    """Examples of one kind, from one labelled phantom and little that is generated."""
    monkeypatch.setattr(retina, "PAINTED_LESIONS", 8)
    monkeypatch.setattr(microscopy, "GENERATED_IMAGES", 2)
    monkeypatch.setattr(microscopy, "DECOYS", 5)
    monkeypatch.setattr(microscopy, "GENERATED_VOLUMES", 3)

    def source(kind):
        if kind == "volume":
            return microscopy.VolumeExamples(rng)
        pixels, truth = fundus()[:2] if kind == "fundus" else (fluorescence(bed()), bed() > 0.5)
        (tmp_path / "case").mkdir()
        iio.imwrite(tmp_path / "case" / "image.png", pixels)
        iio.imwrite(tmp_path / "case" / "truth.png", 255 * truth.astype(np.uint8))
        kind_of_source = (
            retina.RetinaExamples if kind == "fundus" else microscopy.MicroscopyExamples
        )
        return kind_of_source([tmp_path], rng)

    return source


@pytest.mark.parametrize("kind", export.PLANES)
def test_examples_fit_their_network_and_their_labels(kind, source_of, rng):
    draw = source_of(kind)
    contrast, vessel, _ = map(np.stack, zip(*(draw(rng) for _ in range(30)), strict=True))
    assert contrast.shape == (30, export.PLANES[kind], examples.SIDE, examples.SIDE)
    assert np.isfinite(contrast).all()
    sign = -1 if kind == "fundus" else 1
    assert sign * np.corrcoef(contrast[:, 0].ravel(), vessel.ravel())[0, 1] > 0.15


def test_training_lowers_the_loss(source_of):
    torch.manual_seed(0)
    network = export.untrained("microscopy")
    loss_at = partial(batch_loss, network, source_of("microscopy"))
    trainer = Trainer(network, loss_at, Schedule(100, warm_up_steps=1), seed=0)
    losses = [trainer.step() for _ in range(10)]
    assert np.mean(losses[-3:]) < 0.8 * losses[0]


@pytest.mark.parametrize("kind", export.PLANES)
def test_a_shipped_file_is_small_and_loads_back_into_pytorch(kind, rng):
    path = model_path(kind)
    assert path.stat().st_size < 5e6
    contrast = rng.standard_normal((1, export.PLANES[kind], 48, 80), np.float32)
    (expected,) = load_network(path)({"contrast": contrast}, ["logits"])
    found = export.from_onnx(path, kind)(torch.from_numpy(contrast)).detach()
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_the_volume_network_starts_as_the_flat_one():
    flat, planes = export.untrained("microscopy").eval(), torch.randn(1, 6, 32, 32)
    torch.testing.assert_close(export.for_volumes(flat).eval()(planes), flat(planes[:, :2]))


def test_a_drawn_vessel_has_its_radius():
    balls = np.column_stack([np.full(200, 20.3), np.linspace(-10, 70, 200), [4] * 200, [1] * 200])
    assert draw_tree(balls, (40, 60))[0].sum(axis=0) == pytest.approx(8, abs=0.05)


def test_the_command_replaces_no_file_and_wants_cases(tmp_path):
    with pytest.raises(SystemExit, match="exists"):
        main("volume", model_path("volume"))
    with pytest.raises(SystemExit, match="subfolder a case"):
        main("fundus", tmp_path / "new.onnx", tmp_path)
