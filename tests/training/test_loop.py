import time

import pytest
import torch
from torch import nn

from napari_fovea.training.loop import Lessons, Schedule, Trainer

SCHEDULE = Schedule(0.02, 0.02, 0, warm_up_steps=5, frozen_norm_share=0.15, average_rate=0.3)
NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Doubling(Lessons):
    kinds = 2

    def losses(self, network, average, kind):
        image = torch.randn(8, 1, 4 + kind, 4)
        return (network(image) - 2 * image).square().mean()[None]

    def refresh(self, progress):
        self.progress = progress


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 32, 1), nn.BatchNorm2d(32), nn.Conv2d(32, 1, 1))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_CUDA)])
def test_the_average_learns_and_batch_norm_is_frozen_at_the_end(device):
    with torch.device(device):
        network = small_network()
        trainer = Trainer(network, Doubling(), SCHEDULE, replays=device == "cuda")
        for tenth in range(10):
            trainer.advance(15, tenth / 10)
            assert network.training == (tenth < 9)
        assert Doubling().losses(trainer.average, None, 0).item() < 0.02


def test_a_run_by_the_clock_ends_with_a_save():
    lessons, saved = Doubling(), []
    trainer = Trainer(small_network(), lessons, SCHEDULE)
    trainer.run_until(time.monotonic() + 0.2, saved.append)
    assert saved[-1] is trainer.average
    assert 0 <= lessons.progress < 1
