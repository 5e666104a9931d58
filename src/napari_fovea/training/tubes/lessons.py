"""What the plane and volume networks learn from, and their loss."""

from collections.abc import Callable, Mapping
from functools import partial
from math import ceil
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from napari_fovea.training.loop import Lessons, Schedule
from napari_fovea.training.randomness import ExamplePool, chance, log_uniform
from napari_fovea.training.tubes.canvas import Shape
from napari_fovea.training.tubes.imaging import TubeBatch
from napari_fovea.training.tubes.planes import PlaneMaker
from napari_fovea.training.tubes.volumes import VolumeMaker

SCHEDULE = Schedule(0.008, 0.002, 0.03, warm_up_steps=60)
DICE_WEIGHT = 0.5
# Deep, shallow and thin stacks take turns, so many to a full batch.
VOLUME_CROPS: dict[Shape, int] = {(32, 64, 64): 20, (16, 96, 96): 20, (8, 192, 192): 13}
# Small planes have borders all round, and large ones room for a vessel 150 pixels wide.
PLANE_CROPS: dict[Shape, int] = {(1, 128, 128): 72, (1, 352, 352): 16}
# Scenes are made this much larger along Z, Y and X, so that each draw cuts another crop.
MARGINS = (2, 16, 16)
# At full size: the scenes in a bank, and the lots in a pool.
SCENES, LOTS = 256, 16
# How often each scene is drawn before another takes its place.
DRAWS = 9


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
    """A pool for each shape of `crops`, of which `make` gives `lot` batches at once."""

    def __init__(
        self,
        make: Callable[[int, Shape], TubeBatch],
        crops: Mapping[Shape, int],
        lot: int,
        size: float,
    ) -> None:
        self._counts, self.kinds = [ceil(size * count) for count in crops.values()], len(crops)
        scenes = [(z + MARGINS[0] * (z > 1), y + MARGINS[1], x + MARGINS[2]) for z, y, x in crops]
        self._pools = [
            ExamplePool(partial(make, lot * count, shape), ceil(size * LOTS))
            for shape, count in zip(scenes, self._counts, strict=True)
        ]
        self.steps_a_refresh = DRAWS * self.kinds * lot

    def losses(self, network: nn.Module, average: nn.Module, kind: int) -> Tensor:
        *layers, z_step = self._pools[kind].draw(self._counts[kind])
        image, label, weight = _cropped(torch.cat(layers, 1)).split_with_sizes(
            [layer.shape[1] for layer in layers], 1
        )
        each = (len(image), *(1,) * (image.dim() - 1))
        image = image * log_uniform(0.7, 1.4, *each)
        return tube_losses(network(image, z_step), label, weight)

    def refresh(self, progress: float) -> None:
        for pool in self._pools:
            pool.renew()


def _cropped(layers: Tensor) -> Tensor:
    """Less the MARGINS, at a random place. Stacks may be turned upside down."""
    for axis in range(2 - layers.dim(), 0):
        kept = torch.arange(layers.shape[axis] - MARGINS[axis])
        if axis == -3:
            kept = torch.where(chance(0.5), kept, kept.flip(0))
        layers = layers.index_select(axis, kept + torch.randint(MARGINS[axis] + 1, ()))
    return layers


def plane_lessons(data: Path, size: float, rng: Generator) -> TubeLessons:
    return TubeLessons(PlaneMaker(ceil(size * SCENES), rng, data).batch, PLANE_CROPS, 12, size)


def volume_lessons(size: float, rng: Generator) -> TubeLessons:
    return TubeLessons(VolumeMaker(ceil(size * SCENES), rng).batch, VOLUME_CROPS, 4, size)
