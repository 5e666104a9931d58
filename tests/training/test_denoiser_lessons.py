import pytest
import torch

from napari_fovea.training.denoiser import losses
from napari_fovea.training.denoiser.clips import FRAMES, REACH, SIDE
from napari_fovea.training.denoiser.noise import grouped, with_noise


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


def test_a_whole_clip_gives_the_means_of_its_groups_of_frames():
    torch.manual_seed(0)
    clips = grouped((torch.arange(FRAMES) - REACH).float().view(1, -1, 1, 1).expand(20, -1, 1, 1))
    whole = clips.planes[clips.counts.sum(1) == FRAMES]
    assert whole[0].flatten().tolist() == pytest.approx([0, -10, -4, -2, -1, 1, 2, 4, 10])


def test_the_stated_noise_level_is_about_the_true_one():
    torch.manual_seed(0)
    batch = with_noise(grouped(torch.linspace(0.2, 1, SIDE).expand(24, FRAMES, SIDE, SIDE)))
    ratios = ((batch.image - batch.clean) / batch.noise_level).std((1, 2, 3))
    assert ratios.median().item() == pytest.approx(1, abs=0.1)
