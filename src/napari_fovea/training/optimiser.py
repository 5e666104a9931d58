"""Muon for the hidden convolutions and Adam for the rest, with no step that waits for the host."""

from collections import defaultdict

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# A convolution with no more outputs than this gives the answer, or is too small for Muon.
MOST_ADAM_OUTPUTS = 16


def orthogonalised(matrices: Tensor) -> Tensor:
    """A stack of `matrices` with their singular values brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices


class Optimiser:
    """Muon makes momentum steps orthogonal, and so reaches an error in fewer steps than Adam.

    PyTorch's own takes no convolutions. Those of one shape are stepped together, since a GPU is
    slow to start many small products. `pace` scales both rates.
    """

    def __init__(
        self, network: nn.Module, muon_rate: float, adam_rate: float, weight_decay: float
    ) -> None:
        self._muon_rate, self._adam_rate, self._decay = muon_rate, adam_rate, weight_decay
        self._weights: list[Tensor] = list(network.parameters())
        self._hidden: dict[torch.Size, list[Tensor]] = defaultdict(list)
        self._rest: list[Tensor] = []
        for weight in self._weights:
            is_hidden = weight.ndim >= 4 and len(weight) > MOST_ADAM_OUTPUTS
            (self._hidden[weight.shape] if is_hidden else self._rest).append(weight)
        zeros = self._weights[0].new_zeros
        self.pace = zeros(())
        self._velocities = [
            zeros(len(weights), shape[0], shape[1:].numel())
            for shape, weights in self._hidden.items()
        ]
        self._sizes = [weight.numel() for weight in self._rest]
        self._mean, self._square = zeros(sum(self._sizes)), zeros(sum(self._sizes)) + 1e-4

    @torch.no_grad()
    def step(self) -> None:
        """Follow the gradient, clipped to a norm of 1. One that is not finite counts as zero."""
        norm = torch.stack(torch._foreach_norm(_gradients(self._weights))).norm()
        clip = (1 / norm).clamp(max=1)
        for weights, velocity in zip(self._hidden.values(), self._velocities, strict=True):
            gradient = (torch.stack(_gradients(weights)).flatten(2) * clip).nan_to_num(0, 0, 0)
            velocity.lerp_(gradient, 1 - MOMENTUM)
            update = orthogonalised(gradient.lerp(velocity, MOMENTUM))
            update = update.reshape(-1, *weights[0].shape) + self._decay * torch.stack(weights)
            torch._foreach_sub_(weights, (update * (self._muon_rate * self.pace)).unbind())

        gradient = torch.cat([part.flatten() for part in _gradients(self._rest)])
        gradient = (gradient * clip).nan_to_num(0, 0, 0)
        self._mean.lerp_(gradient, 0.1)
        self._square.lerp_(gradient * gradient, 0.01)
        update = self._adam_rate * self.pace * self._mean / (self._square.sqrt() + 1e-8)
        parts = zip(update.split_with_sizes(self._sizes), self._rest, strict=True)
        torch._foreach_sub_(self._rest, [part.view(weight.shape) for part, weight in parts])


def _gradients(weights: list[Tensor]) -> list[Tensor]:
    return [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
