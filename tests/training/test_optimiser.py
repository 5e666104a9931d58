import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from napari_fovea.training.optimiser import NEWTON_SCHULZ, Optimiser, orthogonalised


@given(st.integers(0, 1000), st.integers(2, 20), st.integers(2, 40))
def test_orthogonalising_matches_the_plain_iteration(seed, rows, columns):
    matrices = torch.randn(2, rows, columns, generator=torch.Generator().manual_seed(seed))
    linear, cubic, quintic = NEWTON_SCHULZ
    for matrix, found in zip(matrices, orthogonalised(matrices), strict=True):
        plain = matrix.double() / matrix.norm()
        for _ in range(5):
            gram = plain @ plain.T
            plain = linear * plain + (cubic * gram + quintic * gram @ gram) @ plain
        torch.testing.assert_close(found, plain.float(), atol=1e-2, rtol=0)


def test_a_gradient_that_is_not_finite_changes_no_weight():
    network = nn.Conv2d(2, 32, 3)
    before = nn.utils.parameters_to_vector(network.parameters())
    optimiser = Optimiser(network, 0.1, 0.1, 0)
    optimiser.pace.fill_(1)
    (network(torch.ones(1, 2, 3, 3)).sum() * torch.nan).backward()
    optimiser.step()
    assert torch.equal(nn.utils.parameters_to_vector(network.parameters()), before)
