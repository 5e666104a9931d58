"""What the networks of Segment Vessels learn from."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from napari_fovea.training.loop import Lessons, Schedule
from napari_fovea.training.randomness import ExamplePool
from napari_fovea.training.tubes.geometry import log_uniform
from napari_fovea.training.tubes.lessons import tube_losses
from napari_fovea.training.tubes.planes import PlaneMaker
from napari_fovea.training.vessels.examples import SIDE, Example
from napari_fovea.training.vessels.slices import CONTEXT
from napari_fovea.vessels.segmentation import contrast

SCHEDULE = Schedule(0.01, 0.003, 0.03, warm_up_steps=50, frozen_norm_share=0.2)
# At full size: the crops in a batch and in a lot, the lots in the pool, and the scenes in a bank.
BATCH, LOT, LOTS, SCENES = 48, 256, 16, 80
# Of the extra weight that centrelines and walls have in the loss.
EMPHASIS = 0.5


class ContrastLessons(Lessons):
    """`make` gives so many crops: the network's input, the label, and the weight in the loss."""

    def __init__(self, make: Callable[[int], Sequence[Tensor]], size: float) -> None:
        self._count = ceil(size * BATCH)
        self._pool = ExamplePool(partial(make, ceil(size * LOT)), ceil(size * LOTS))

    def losses(self, network: nn.Module, average: nn.Module, kind: int) -> Tensor:
        seen, label, weight = self._pool.draw(self._count)
        return tube_losses(network(seen), label, weight)

    def refresh(self, progress: float) -> None:
        self._pool.renew()


def example_lessons(draw: Callable[[Generator], Example], size: float, rng: Generator) -> Lessons:
    """Lessons from a source of single examples."""

    def make(count: int) -> list[Tensor]:
        columns = zip(*(draw(rng) for _ in range(count)), strict=True)
        seen, vessel, centreline = (torch.tensor(np.array(part, np.float32)) for part in columns)
        return [seen, vessel[:, None], 1 + EMPHASIS * centreline[:, None]]

    return ContrastLessons(make, size)


def microscopy_lessons(data: Path, size: float, rng: Generator) -> Lessons:
    """Generated planes of every kind, and the real ones in `data`."""
    maker = PlaneMaker(ceil(size * SCENES), rng, data, CONTEXT)
    field = np.ones((CONTEXT, CONTEXT), bool)

    def make(count: int) -> list[Tensor]:
        batch, seen = maker.batch(count), []
        for image in batch.image.cpu().numpy():
            typical = contrast.typical_deviation(image[0], field, contrast.MICROSCOPY_SURROUNDINGS)
            seen.append(
                contrast.fluorescence_contrast(image, field, typical * log_uniform(rng, 0.6, 2))
            )
        weight = 1 + EMPHASIS * (batch.weight[:, 1:] - 1)
        top, left = rng.choice((0, (CONTEXT - SIDE) // 2, CONTEXT - SIDE), 2)
        layers = torch.tensor(np.array(seen, np.float32)), batch.label[:, :1], weight
        return [layer[..., top : top + SIDE, left : left + SIDE] for layer in layers]

    return ContrastLessons(make, size)
