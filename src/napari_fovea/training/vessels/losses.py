"""What the vessel networks minimise."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from napari_fovea.training.vessels.examples import Example

BATCH_SIZE = 6
CENTRELINE_WEIGHT = 0.5
DICE_WEIGHT = 0.5


def vessel_loss(logits: Tensor, vessel: Tensor, centreline: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice. Centrelines weigh more, so that thin vessels count."""
    weights = 1 + CENTRELINE_WEIGHT * centreline
    entropy = functional.binary_cross_entropy_with_logits(logits, vessel, weights)
    found = logits.sigmoid()
    dice = (2 * (found * vessel).sum() + 1) / (found.sum() + vessel.sum() + 1)
    return entropy + DICE_WEIGHT * (1 - dice)


def batch_loss(network: nn.Module, draw: Callable[[Generator], Example], rng: Generator) -> Tensor:
    """The loss on a batch of new examples."""
    batch = zip(*(draw(rng) for _ in range(BATCH_SIZE)), strict=True)
    contrast, vessel, centreline = (
        torch.from_numpy(np.stack(part, dtype=np.float32)) for part in batch
    )
    return vessel_loss(network(contrast)[:, 0], vessel, centreline)
