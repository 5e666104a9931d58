import pytest
import torch

from napari_fovea.training.denoiser.network import Denoiser
from napari_fovea.training.loop import Lessons, Schedule, Trainer
from napari_fovea.training.retina.network import RetinaNetwork
from napari_fovea.training.tubes.network import TubeNetwork

MOVES = {
    "flip": lambda planes: planes.flip(-1),
    "turn": lambda planes: planes.rot90(1, (-2, -1)),
}


def trained_on_one_side(network, answer):
    """A lopsided target, which an untied network would follow."""
    network.keep_symmetric()

    class Lopsided(Lessons):
        def losses(self, network, average, kind):
            return (answer() - torch.linspace(0, 1, 32)).square().mean()[None]

        def refresh(self, progress):
            pass

    schedule = Schedule(0.005, 0.001, 0.01, warm_up_steps=1, frozen_norm_share=1)
    Trainer(network, Lopsided(), schedule).advance(3, 0)
    return network.eval()


@pytest.mark.parametrize("move", MOVES)
def test_a_tied_denoiser_moves_its_answers_with_the_image(move):
    torch.manual_seed(0)
    network, (image, level) = Denoiser(), torch.rand(2, 1, 1, 32, 32) + 0.1
    correlation = torch.tensor([0.5, 0.1, 0.2, 0]).view(1, 4, 1, 1)
    trained_on_one_side(network, lambda: sum(network(image, level, correlation)))
    moved_correlation = correlation[:, [1, 0, 3, 2]] if move == "turn" else correlation
    found = network(MOVES[move](image), MOVES[move](level), moved_correlation)
    for moved, unmoved in zip(found, network(image, level, correlation), strict=True):
        torch.testing.assert_close(moved, MOVES[move](unmoved), atol=1e-4, rtol=0)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("shape", [(32, 32), (8, 32, 32)])
def test_a_tied_vessel_network_moves_its_answer_with_the_image(move, shape):
    torch.manual_seed(0)
    network, image = TubeNetwork(len(shape)), torch.randn(1, 1, *shape)
    trained_on_one_side(network, lambda: network(image, torch.ones(1)))
    expected = MOVES[move](network(image, torch.ones(1)))
    found = network(MOVES[move](image), torch.ones(1))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("move", MOVES)
def test_a_tied_retinal_network_moves_its_maps_with_the_eye(move):
    torch.manual_seed(0)
    network, image, field = RetinaNetwork(), torch.rand(1, 3, 32, 32), torch.ones(1, 1, 32, 32)
    trained_on_one_side(network, lambda: torch.cat(network(image, field), 1))
    found = network(MOVES[move](image), field)
    for moved, unmoved in zip(found, network(image, field), strict=True):
        torch.testing.assert_close(moved, MOVES[move](unmoved), atol=1e-4, rtol=0)
