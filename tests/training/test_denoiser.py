import imageio.v3 as iio
import numpy as np
import onnx
import pytest
import torch
from skimage import data

import napari_fovea as fovea
from napari_fovea.denoising.network import FORMAT_KEY, SHIPPED_MODEL, load_denoiser, predict
from napari_fovea.training.denoiser import __main__ as command
from napari_fovea.training.denoiser import export, losses, operation
from napari_fovea.training.denoiser.patches import PatchSource
from napari_fovea.vessels.segmentation.network import model_path

SCENE = data.camera()[:256, 128:384].astype(float)


def striped(rng):
    """A scanner's line noise, which the shipped network has never seen."""
    return SCENE + rng.normal(0, 5, SCENE.shape) + rng.normal(0, 15, (len(SCENE), 1))


def test_the_shipped_file_is_small_and_loads_back_into_pytorch(rng):
    assert SHIPPED_MODEL.stat().st_size < 5e6
    network = export.from_onnx(SHIPPED_MODEL)
    assert network.denoising_module.encode_fine[0].norm.running_var.std() > 0
    plane, level = rng.random((2, 40, 56), np.float32) + 0.1
    noise, edges = predict(load_denoiser(), plane, level, (0.3, 0.2, 0.1, 0))
    inputs = torch.tensor(plane)[None, None], torch.tensor(level)[None, None]
    with torch.no_grad():
        expected, logits = network(*inputs, torch.tensor([0.3, 0.2, 0.1, 0]).view(1, 4, 1, 1))
    np.testing.assert_allclose(noise, expected[0, 0], atol=1e-4)
    np.testing.assert_allclose(edges, logits[0, 0].sigmoid(), atol=1e-4)


def test_bfloat16_gives_nearly_the_same_loss(rng):
    network = export.from_onnx(SHIPPED_MODEL).train()
    picture = (SCENE / 255).astype(np.float32)
    batch = PatchSource([picture], [picture]).batch(2, rng)
    exact = losses.total_loss(network, batch).item()
    network.trains_in_bfloat16 = True
    assert 0 < abs(losses.total_loss(network, batch).item() - exact) < 0.05


def test_a_file_of_other_layers_is_not_trained_on():
    with pytest.raises(fovea.InputError, match="other layers"):
        export.from_onnx(model_path("fundus"))


def test_the_edge_loss_weighs_both_classes_alike():
    labels = torch.zeros(1, 1, 10, 10)
    labels[..., 0] = 1
    logits = torch.zeros(1, 4, 10, 10, requires_grad=True)
    losses.edge_loss(logits, labels).backward()
    assert logits.grad[..., 0].sum() == pytest.approx(-logits.grad[..., 1:].sum())


def test_edge_labels_mark_a_step_only_above_the_noise():
    step = (torch.arange(32) >= 16).float().expand(1, 1, 32, 32)
    labels = losses.edge_labels(step, torch.full_like(step, 0.1))
    assert set(labels.nonzero()[:, 3].tolist()) <= {15, 16}
    assert labels.sum() >= 32
    assert not losses.edge_labels(step, torch.full_like(step, 5)).any()


def test_one_command_trains_a_model_that_denoise_takes(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(command, "GENERATED_PICTURES", 4)
    monkeypatch.setattr(command.pictures, "OPEN_PICTURES", ())
    iio.imwrite(tmp_path / "scene.png", SCENE.astype(np.uint8))
    command.main(tmp_path, tmp_path / "model.onnx", steps=2, start=SHIPPED_MODEL)
    noisy = SCENE + rng.normal(0, 20, SCENE.shape)
    assert np.std(fovea.denoise(noisy, model=tmp_path / "model.onnx").image - SCENE) < 12
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("kind", ["clean", "clean, unsaid", "second take", "frames"])
def test_fine_tuning_learns_new_noise_and_the_file_keeps_the_gain(rng, tmp_path, kind):
    arguments, settings = {
        "clean": ((striped(rng), 3 * SCENE + 50), {"target_is": "clean"}),
        "clean, unsaid": ((striped(rng), SCENE), {}),
        "second take": ((striped(rng), striped(rng)), {}),
        "frames": ((np.array([striped(rng) for _ in range(5)]),), {}),
    }[kind]
    trained = fovea.train_denoiser(*arguments, **settings, steps=40)
    assert trained.is_better
    trained.save(tmp_path / "mine.onnx")
    fresh = striped(rng)
    mine, shipped = (fovea.denoise(fresh, model=path) for path in (tmp_path / "mine.onnx", None))
    assert np.std(mine.image - SCENE) < 0.97 * np.std(shipped.image - SCENE)
    assert np.mean(mine.image) == pytest.approx(fresh.mean(), rel=0.002)
    with pytest.raises(FileExistsError):
        trained.save(tmp_path / "mine.onnx")


def test_stopping_keeps_the_best_so_far(rng):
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


@pytest.mark.parametrize(
    ("metadata", "cause"), [({}, "not a Fovea"), ({FORMAT_KEY: "2"}, "update")]
)
def test_other_models_and_later_formats_are_refused(tmp_path, metadata, cause):
    model = onnx.load(SHIPPED_MODEL)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(fovea.InputError, match=cause):
        fovea.denoise(SCENE, model=tmp_path / "other.onnx")


def test_a_stored_model_of_format_1_runs_whatever_its_layers(tmp_path, rng):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18], metadata_props: ["fovea_denoiser_format": "1"]>
        blur (float[1,1,Y,X] image, float[1,1,Y,X] noise_level, float[1,4,1,1] correlation)
            => (float[1,1,Y,X] noise, float[1,4,Y,X] edge_logits) {
            smooth = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (image)
            noise = Sub (image, smooth)
            edge_logits = Mul (noise_level, correlation)
        }""")
    onnx.save(model, tmp_path / "stored.onnx")
    result = fovea.denoise(rng.normal(size=(96, 96)), model=tmp_path / "stored.onnx")
    assert np.std(result.image) == pytest.approx(1 / 3, rel=0.1)
