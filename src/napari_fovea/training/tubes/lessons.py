"""What the plane and volume networks learn from, and their loss."""

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from napari_fovea.training.loop import Lessons, Schedule
from napari_fovea.training.randomness import ExamplePool, flipped
from napari_fovea.training.tubes.canvas import Shape
from napari_fovea.training.tubes.imaging import TubeBatch
from napari_fovea.training.tubes.planes import PlaneMaker
from napari_fovea.training.tubes.volumes import VolumeMaker

SCHEDULE = Schedule(0.012, 0.003, 0.03)
DICE_WEIGHT = 0.5
PLANE_SIDE = 192
# Deep, shallow and thin stacks take turns. The sides are not all multiples of the strides.
VOLUME_SHAPES: tuple[Shape, ...] = ((48, 96, 96), (18, 152, 152), (32, 112, 112), (10, 224, 224))
# At full size: the scenes in a bank, the crops in a batch, and the lots in a pool.
SCENES, PLANES, VOLUMES, LOTS = 128, 72, 12, 10


def tube_losses(logits: Tensor, label: Tensor, weight: Tensor) -> Tensor:
    """Weighted cross-entropy, and soft Dice crop by crop, so that sparse crops count too."""
    entropy = functional.binary_cross_entropy_with_logits(logits, label, weight)
    found, voxels = logits.sigmoid(), tuple(range(2, logits.dim()))
    # This keeps a crop with next to no vessel from deciding the gradient.
    slack = 0.004 * label[0, 0].numel()
    overlap, total = (weight * found * label).sum(voxels), (weight * (found + label)).sum(voxels)
    dice = ((2 * overlap + slack) / (total + slack)).mean()
    return torch.stack([entropy, DICE_WEIGHT * (1 - dice)])


class TubeLessons(Lessons):
    """Batches of `count` crops, from a pool for each of `makers`, which make `lot` at a time."""

    def __init__(
        self, makers: Sequence[Callable[[int], TubeBatch]], count: int, lot: int, size: float
    ) -> None:
        self._count, self.kinds = ceil(size * count), len(makers)
        self._pools = [
            ExamplePool(partial(make, max(2, ceil(size * lot))), ceil(size * LOTS))
            for make in makers
        ]
        # Each crop is then drawn about four times.
        self.steps_a_refresh = 4 * self.kinds * lot // count

    def losses(self, network: nn.Module, average: nn.Module, kind: int) -> Tensor:
        *layers, z_step = self._pools[kind].draw(self._count)
        image, label, weight = flipped(*layers)
        return tube_losses(network(image, z_step), label, weight)

    def refresh(self, progress: float) -> None:
        for pool in self._pools:
            pool.renew()


def plane_lessons(data: Path, size: float, rng: Generator) -> TubeLessons:
    maker = PlaneMaker(ceil(size * SCENES), rng, data, PLANE_SIDE)
    return TubeLessons([maker.batch], PLANES, 5 * PLANES, size)


def volume_lessons(size: float, rng: Generator) -> TubeLessons:
    maker = VolumeMaker(ceil(size * SCENES), rng)
    makers = [partial(maker.batch, shape=shape) for shape in VOLUME_SHAPES]
    return TubeLessons(makers, VOLUMES, 2 * VOLUMES, size)
