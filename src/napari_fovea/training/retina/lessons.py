"""What the retinal network learns from, and its losses.

Each set labels only some maps. The running average of the weights labels the others, from the
photograph as it was, and the network must give the same on a much altered one.
"""

from math import ceil
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from napari_fovea.training.loop import Lessons, Schedule
from napari_fovea.training.randomness import chance, uniform
from napari_fovea.training.retina.alterations import discoloured, diseased, exposed, rephotographed
from napari_fovea.training.retina.eyes import Crops, Eyes
from napari_fovea.training.retina.impostors import Impostors

SCHEDULE = Schedule(0.007, 0.002, 0.03, average_rate=0.004)
SIDE = 448
# Of a full batch.
EYES, IMPOSTORS = 12, 2
# The share of the crops whose black surround is said to be field.
UNMASKED_SHARE = 0.1
# The average's labels and the harshest alterations come in between these shares of the run.
TRUST_FROM, TRUST_BY = 0.1, 0.3


def _entropy(logits: Tensor, target: Tensor, weight: Tensor, scale: float) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, target, weight) / scale


def map_losses(logits: Tensor, crops: Crops, taught: Tensor, trust: Tensor) -> list[Tensor]:
    """Of vessels, arteries, the disc and the fovea. `trust` weighs the `taught` labels."""
    vessel, artery, disc, fovea = logits.chunk(4, 1)
    guess = taught.chunk(4, 1)
    traced, classed, _, marked = crops.known.chunk(4, 1)

    # A thin vessel covers part of a pixel, yet must come out connected.
    drawn = torch.maximum(
        crops.vessel, (1.3 * crops.centreline / crops.zoom.clamp(max=1)).clamp(max=0.9)
    )
    target = torch.lerp((1.3 * guess[0]).sigmoid(), drawn, traced)
    weight = crops.field * torch.lerp(0.25 * trust.expand_as(traced), traced, traced)
    found = vessel.sigmoid()
    dice = 2 * (found * target * weight).sum() / (((found + target) * weight).sum() + 1)
    vessel_loss = _entropy(vessel, target, weight * (1 + crops.centreline), 0.5) + 1 - dice

    red, blue = (functional.avg_pool2d(each, 3, 1, 1) for each in (crops.artery, crops.vein))
    sure = (guess[1].abs() > 1.2) * functional.avg_pool2d(target * (target > 0.4), 3, 1, 1)
    weight = torch.lerp(0.5 * trust * sure, (2 * (red - blue).abs()).clamp(max=1), classed)
    target = torch.lerp((2 * guess[1]).sigmoid(), (red > blue).float(), classed)
    artery_loss = _entropy(artery, 0.01 + 0.98 * target, weight * crops.field, 0.06)

    target = torch.lerp((2 * guess[2]).sigmoid(), crops.disc, crops.disc_known)
    weight = torch.lerp(0.3 * trust.expand_as(target), crops.disc_known, crops.disc_known)
    disc_loss = _entropy(disc, target, weight * crops.field, 0.08)

    target = torch.lerp(guess[3].sigmoid(), crops.fovea, marked)
    weight = crops.field * torch.lerp(0.1 * trust.expand_as(marked), marked, marked)
    return [vessel_loss, artery_loss, disc_loss, _entropy(fovea, target, weight, 0.04)]


class RetinaLessons(Lessons):
    """`folder` holds prepared photographs, and `pictures` and `planes` what is no retina."""

    # In every other batch, eyes take the place of the impostors.
    kinds = 2

    def __init__(
        self, folder: Path, pictures: Path, planes: Path, size: float, rng: Generator
    ) -> None:
        self._eyes, self._impostors = Eyes(folder), Impostors(pictures, planes, SIDE, size, rng)
        self._counts = ceil(size * EYES), ceil(size * IMPOSTORS)
        self._trust = torch.zeros(())

    def losses(self, network: nn.Module, average: nn.Module, kind: int) -> Tensor:
        count, others = (sum(self._counts), 0) if kind else self._counts
        with torch.no_grad():
            crops = self._eyes.crops(count, SIDE)
            plain = exposed(crops.image, crops.field)
            taught = torch.where(crops.field > 0, average(plain, crops.field)[0], -9)
            vessel = torch.lerp(taught[:, :1].sigmoid(), crops.vessel, crops.known[:, :1])
            false_image, false_field, has_no_vessels = self._impostors.draw(crops, others)
            is_retina = torch.cat([crops.field, torch.zeros_like(false_field)])
            crops = crops._replace(
                field=torch.where(chance(UNMASKED_SHARE, count, 1, 1, 1), 1, crops.field)
            )
            field = torch.cat([crops.field, false_field])
            image = torch.cat([diseased(crops.image, vessel), false_image])
            altered = rephotographed(image, field, torch.cat([crops.zoom, crops.zoom[:others]]))
            strength = (uniform(-0.1, 1, len(image), 1, 1, 1) * (0.8 + self._trust)).clamp(0, 1)
            unaltered = torch.cat([plain, exposed(false_image, false_field)])
            seen = discoloured(torch.lerp(unaltered, altered, strength), field)
        logits, fundus = network(seen, field)
        # Vessels that are not a retina's may be marked or not. A disc or a fovea may not.
        vessels, _, *landmarks = logits[count:].sigmoid().square().unbind(1)
        stray = (vessels * has_no_vessels + sum(landmarks)) * false_field[:, 0]
        kind_loss = _entropy(fundus, is_retina, field, 4) + 2 * stray.sum() / max(stray.numel(), 1)
        return torch.stack([*map_losses(logits[:count], crops, taught, self._trust), kind_loss])

    def refresh(self, progress: float) -> None:
        self._trust.fill_(min(max((progress - TRUST_FROM) / (TRUST_BY - TRUST_FROM), 0), 1))
