"""What the denoiser learns from: clips in every kind of noise, photographs, and faint mottle."""

from math import ceil
from pathlib import Path

import torch
from torch import Tensor, nn

from napari_fovea.training.denoiser import scenes
from napari_fovea.training.denoiser.clips import SIDE, ClipMaker
from napari_fovea.training.denoiser.losses import denoiser_losses
from napari_fovea.training.denoiser.network import Denoiser
from napari_fovea.training.denoiser.noise import (
    DenoiserBatch,
    GroupedClips,
    grouped,
    in_white_noise,
    with_noise,
)
from napari_fovea.training.loop import Lessons, Schedule
from napari_fovea.training.randomness import ExamplePool, flipped, log_uniform, uniform

SCHEDULE = Schedule(0.004, 0.0008, 0.01, decay_share=0.9, frozen_norm_share=1)
# The clips, photographs and faint patches of a full batch.
STACK_MIX, SINGLE_MIX = (92, 6, 6), (44, 48, 12)


def _patches(tiles: Tensor, count: int) -> Tensor:
    """(count, 1, SIDE, SIDE) parts of `tiles`, not resampled and so fully sharp."""
    chosen = torch.randint(len(tiles), (count, 1, 1))
    rows, columns = torch.randint(scenes.TILE - SIDE + 1, (2, count, 1)) + torch.arange(SIDE)
    return flipped(tiles[chosen, rows[:, :, None], columns[:, None]][:, None])[0]


class DenoiserLessons(Lessons):
    """`folder` holds clean pictures. `size` scales the batches and the pools."""

    steps_a_refresh = 32

    def __init__(self, folder: Path, mix: tuple[int, int, int], size: float) -> None:
        self._counts = [ceil(size * count) for count in mix]
        self._pictures = scenes.picture_tiles(folder)
        textures = scenes.textures(ceil(len(self._pictures) * 0.4))
        standard = textures / textures.std((1, 2), keepdim=True)
        self._faint = torch.cat([standard, scenes.mottle(2 * len(textures))])
        volumes = torch.cat([scenes.volume() for _ in range(ceil(200 * size))])
        maker = ClipMaker(torch.cat([self._pictures, textures]), volumes)
        self._clips = ExamplePool(lambda: grouped(maker.clips(ceil(256 * size))), ceil(32 * size))

    def batch(self) -> DenoiserBatch:
        clips, photographs, faint = self._counts
        # Detail that is lost in the noise must stay mottle, and not be drawn as fibres.
        mottle = _patches(self._faint, faint) * log_uniform(0.03, 1.2, faint, 1, 1, 1)
        planes, *rest = self._clips.draw(clips)
        parts = [
            with_noise(GroupedClips(*flipped(planes), *rest)),
            in_white_noise(
                _patches(self._pictures, photographs), uniform(6, 56, photographs, 1, 1, 1) / 255
            ),
            in_white_noise(mottle, torch.ones(faint, 1, 1, 1)),
        ]
        return DenoiserBatch(*(torch.cat(field) for field in zip(*parts, strict=True)))

    def losses(self, network: nn.Module, average: nn.Module, kind: int) -> Tensor:
        def alone(image: Tensor, _: Tensor, __: Tensor, *noise: Tensor) -> tuple[Tensor, Tensor]:
            answer: tuple[Tensor, Tensor] = network(image, *noise)
            return answer

        return denoiser_losses(alone if isinstance(network, Denoiser) else network, self.batch())

    def refresh(self, progress: float) -> None:
        self._clips.renew()
