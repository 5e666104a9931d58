import numpy as np
import pytest
import torch

from napari_fovea.training.tubes.bank import SceneBank
from napari_fovea.training.tubes.canvas import Canvas
from napari_fovea.training.tubes.imaging import TubeBatch, with_wrong_signs


def straight_tube(rng, box):
    return np.array([[0, 32, -8, 0, 0, 80, 3, 0, 0, 1]], np.float32)


@pytest.mark.parametrize("zoom", [1.0, 2.0])
def test_a_tube_is_drawn_at_its_true_width_at_any_angle(rng, zoom):
    torch.manual_seed(0)
    canvas = Canvas(16, (1, 128, 128))
    tubes = SceneBank([straight_tube], (1, 64, 64), 1, rng).crop(canvas, zoom * canvas.z_step)
    length = (tubes.distance < 1).sum() / 2
    # The round ends add a little.
    assert (tubes.label().sum() / length).item() == pytest.approx(6 * zoom, rel=0.08)


def test_an_inverted_crop_holds_no_vessel():
    torch.manual_seed(0)
    label = (torch.arange(32) % 8 == 0).float().expand(30, 1, 32, 32)
    batch = with_wrong_signs(TubeBatch(label, label, 1 + label, torch.ones(30)), 0.5)
    is_bright = batch.image[:, 0, 0, 0] > batch.image[:, 0, 0, 1]
    assert 0 < is_bright.sum() < 30
    assert torch.equal(batch.label.sum((1, 2, 3)) > 0, is_bright)
